apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: AzureClusterTemplate
metadata:
  name: sandbox
spec:
  template:
    spec:
      location: westeurope
      subscriptionID: 11111111-1111-1111-1111-111111111111
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: AzureMachineTemplate
metadata:
  name: control-plane
spec:
  template:
    spec:
      vmSize: Standard_D2s_v3
      osDisk: {osType: Linux, diskSizeGB: 128}
      sshPublicKey: ""
      identity: UserAssigned
      userAssignedIdentities:
      - providerID: azure:///subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/sandbox/providers/Microsoft.ManagedIdentity/userAssignedIdentities/nodes
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: AzureMachineTemplate
metadata:
  name: linux
spec:
  template:
    spec:
      vmSize: Standard_D2s_v3
      osDisk: {osType: Linux, diskSizeGB: 128}
      sshPublicKey: ""
      identity: UserAssigned
      userAssignedIdentities:
      - providerID: azure:///subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/sandbox/providers/Microsoft.ManagedIdentity/userAssignedIdentities/nodes
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: AzureMachineTemplate
metadata:
  name: windows
spec:
  template:
    spec:
      vmSize: Standard_D2s_v3
      osDisk: {osType: Windows, diskSizeGB: 128}
      sshPublicKey: ""
      identity: UserAssigned
      userAssignedIdentities:
      - providerID: azure:///subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/sandbox/providers/Microsoft.ManagedIdentity/userAssignedIdentities/nodes
