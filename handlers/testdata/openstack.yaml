variables:
  registryAuth: {pullSecrets: [{name: pull-secret}], nodes: Workers}
  cloudConfig: {nodeFile: ControlPlane}
  windowsCalico: {}
infrastructure:
  apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
  kind: OpenStackClusterTemplate
  spec: {identityRef: {name: clouds, cloudName: prod}, managedSecurityGroups: {}}
pools:
- kind: ControlPlane
  machine: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: OpenStackMachineTemplate}
  bootstrap: {apiVersion: controlplane.cluster.x-k8s.io/v1beta2, kind: KubeadmControlPlaneTemplate}
- name: windows
  machine:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
    kind: OpenStackMachineTemplate
    annotations: {latchkey.cluster.x-k8s.io/os: windows}
  bootstrap: {apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: KubeadmConfigTemplate}
- kind: MachinePool
  name: linux
  machine: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: OtherMachinePoolTemplate}
  bootstrap: {apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: KubeadmConfigTemplate}
