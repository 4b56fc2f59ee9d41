# An AKS class with a system pool and a pool for applications.
# The subscription, the identities and the region are made up: put in your own.
apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
metadata:
  name: aks
  namespace: default
spec:
  infrastructure:
    templateRef:
      apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
      kind: AzureManagedClusterTemplate
      name: aks
  controlPlane:
    templateRef:
      apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
      kind: AzureManagedControlPlaneTemplate
      name: aks
  workers:
    machinePools:
    - class: system
      bootstrap:
        templateRef:
          apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
          kind: KubeadmConfigTemplate
          name: aks-placeholder
      infrastructure:
        templateRef:
          apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
          kind: AzureManagedMachinePoolTemplate
          name: aks-system
    - class: apps
      bootstrap:
        templateRef:
          apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
          kind: KubeadmConfigTemplate
          name: aks-placeholder
      infrastructure:
        templateRef:
          apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
          kind: AzureManagedMachinePoolTemplate
          name: aks-apps
  patches:
  - name: resource-group
    definitions:
    - selector:
        apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
        kind: AzureManagedControlPlaneTemplate
        matchResources:
          controlPlane: true
      jsonPatches:
      - op: add
        path: /spec/template/spec/resourceGroupName
        valueFrom:
          variable: builtin.cluster.name
  - name: latchkey
    external:
      discoverVariablesExtension: discover-variables-v1.latchkey
      generatePatchesExtension: generate-patches-v1.latchkey
      validateTopologyExtension: validate-topology-v1.latchkey
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: AzureManagedClusterTemplate
metadata:
  name: aks
  namespace: default
spec:
  template:
    spec: {}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: AzureManagedControlPlaneTemplate
metadata:
  name: aks
  namespace: default
spec:
  template:
    spec:
      subscriptionID: 11111111-1111-1111-1111-111111111111
      location: westeurope
      # The CRD requires both. The patch sets the group, and the Cluster sets the version.
      resourceGroupName: set-by-the-patch
      version: v1.34.1
      networkPlugin: azure
      identityRef:
        apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
        kind: AzureClusterIdentity
        name: capz
      # AKS takes a kubelet identity only from a control plane with a user-assigned identity.
      # This one needs Managed Identity Operator on the kubelet identity.
      identity:
        type: UserAssigned
        userAssignedIdentityResourceID: /subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/identities/providers/Microsoft.ManagedIdentity/userAssignedIdentities/aks-control-plane
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: AzureManagedMachinePoolTemplate
metadata:
  name: aks-system
  namespace: default
spec:
  template:
    spec:
      name: system
      mode: System
      sku: Standard_D4s_v5
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: AzureManagedMachinePoolTemplate
metadata:
  name: aks-apps
  namespace: default
spec:
  template:
    spec:
      name: apps
      mode: User
      sku: Standard_D4s_v5
---
# A machine pool class must name a bootstrap template, although AKS never reads it.
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  name: aks-placeholder
  namespace: default
spec:
  template:
    spec:
      format: cloud-config
