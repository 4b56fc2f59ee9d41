variables:
  registryAuth: {pullSecrets: [{name: pull-secret}]}
  acrPull: {identityID: /subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/ids/providers/Microsoft.ManagedIdentity/userAssignedIdentities/pull, acceptNodeIdentityChange: true}
infrastructure: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: AzureClusterTemplate}
pools:
- kind: ControlPlane
  machine: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: AzureMachineTemplate}
  bootstrap: {apiVersion: controlplane.cluster.x-k8s.io/v1beta1, kind: RKE2ControlPlaneTemplate, spec: {serverConfig: {cni: calico}}}
- name: linux
  machine: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: AzureMachineTemplate, spec: {osDisk: {osType: Linux}}}
  bootstrap: {apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: RKE2ConfigTemplate, spec: {preRKE2Commands: [own command]}}
