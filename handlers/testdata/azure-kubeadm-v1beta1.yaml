variables:
  registryAuth: {pullSecrets: [{name: pull-secret}]}
  acrPull: {identityID: /subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/ids/providers/Microsoft.ManagedIdentity/userAssignedIdentities/pull, acceptNodeIdentityChange: true}
  pullCheck: {images: [{image: registry.example.com/probe:1}], startupTaint: true}
  windowsRuntime: {containerd: {url: "https://example.com/containerd.tar.gz", sha256: abababababababababababababababababababababababababababababababab}}
infrastructure: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: AzureClusterTemplate, spec: {location: westeurope}}
pools:
- kind: ControlPlane
  machine: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: AzureMachineTemplate, spec: {osDisk: {osType: Linux}}}
  bootstrap:
    apiVersion: controlplane.cluster.x-k8s.io/v1beta1
    kind: KubeadmControlPlaneTemplate
    spec: {kubeadmConfigSpec: {preKubeadmCommands: [own command]}}
- name: linux
  machine:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
    kind: AzureMachineTemplate
    spec:
      osDisk: {osType: Linux}
      identity: UserAssigned
      userAssignedIdentities: [{providerID: "azure:///subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/ids/providers/Microsoft.ManagedIdentity/userAssignedIdentities/own"}]
      fieldOfALaterRelease: {kept: true}
  bootstrap:
    apiVersion: bootstrap.cluster.x-k8s.io/v1beta1
    kind: KubeadmConfigTemplate
    spec:
      files: [{path: /etc/own, content: own, fieldOfALaterRelease: kept}]
      joinConfiguration: {nodeRegistration: {kubeletExtraArgs: {cloud-provider: external}}}
- name: windows
  machine: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: AzureMachineTemplate, spec: {osDisk: {osType: Windows}}}
  bootstrap: {apiVersion: bootstrap.cluster.x-k8s.io/v1beta1, kind: KubeadmConfigTemplate}
- name: flatcar
  overrides:
    acrPull: {identityID: /subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/ids/providers/Microsoft.ManagedIdentity/userAssignedIdentities/other, acceptNodeIdentityChange: true}
  machine: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: AzureMachineTemplate, spec: {osDisk: {osType: Linux}}}
  bootstrap: {apiVersion: bootstrap.cluster.x-k8s.io/v1beta1, kind: KubeadmConfigTemplate, spec: {format: ignition}}
- name: out
  overrides:
    acrPull: {enabled: false}
    registryAuth: {pullSecrets: [{name: pull-secret}], delivery: Live}
  machine: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: AzureMachineTemplate, spec: {osDisk: {osType: Linux}}}
  bootstrap: {apiVersion: bootstrap.cluster.x-k8s.io/v1beta1, kind: KubeadmConfigTemplate}
