# The subscription, the identities and the region are made up: put in your own.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: AzureClusterTemplate
metadata:
  name: azure
  namespace: default
spec:
  template:
    spec:
      subscriptionID: 11111111-1111-1111-1111-111111111111
      location: westeurope
      identityRef:
        apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
        kind: AzureClusterIdentity
        name: capz
      networkSpec:
        subnets:
        - name: control-plane
          role: control-plane
        - name: nodes
          role: node
          natGateway:
            name: nodes
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlaneTemplate
metadata:
  name: azure-control-plane
  namespace: default
spec:
  template:
    spec:
      kubeadmConfigSpec:
        clusterConfiguration:
          controllerManager:
            extraArgs:
            - {name: cloud-provider, value: external}
            - {name: allocate-node-cidrs, value: "false"}
        initConfiguration:
          nodeRegistration:
            name: '{{ ds.meta_data["local_hostname"] }}'
            kubeletExtraArgs:
            - {name: cloud-provider, value: external}
        joinConfiguration:
          nodeRegistration:
            name: '{{ ds.meta_data["local_hostname"] }}'
            kubeletExtraArgs:
            - {name: cloud-provider, value: external}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: AzureMachineTemplate
metadata:
  name: azure-control-plane
  namespace: default
spec:
  template:
    spec:
      vmSize: Standard_D4s_v5
      osDisk:
        osType: Linux
        diskSizeGB: 256
        managedDisk:
          storageAccountType: Premium_LRS
      # The cloud controller acts as this identity.
      identity: UserAssigned
      userAssignedIdentities:
      - providerID: /subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/identities/providers/Microsoft.ManagedIdentity/userAssignedIdentities/cloud-provider
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  name: azure-linux
  namespace: default
spec:
  template:
    spec:
      joinConfiguration:
        nodeRegistration:
          name: '{{ ds.meta_data["local_hostname"] }}'
          kubeletExtraArgs:
          - {name: cloud-provider, value: external}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: AzureMachineTemplate
metadata:
  name: azure-linux
  namespace: default
spec:
  template:
    spec:
      vmSize: Standard_D2s_v5
      osDisk:
        osType: Linux
        diskSizeGB: 128
      # Latchkey appends the pull identity, so azure.json keeps naming this one.
      identity: UserAssigned
      userAssignedIdentities:
      - providerID: /subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/identities/providers/Microsoft.ManagedIdentity/userAssignedIdentities/workers
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
# For image-builder's current images, whose kubelet is a native service that starts by itself. Latchkey gives it these flags.
kind: KubeadmConfigTemplate
metadata:
  name: azure-windows
  namespace: default
spec:
  template:
    spec:
      joinConfiguration:
        nodeRegistration:
          name: '{{ ds.meta_data["local_hostname"] }}'
          criSocket: npipe:////./pipe/containerd-containerd
          kubeletExtraArgs:
          - {name: cloud-provider, value: external}
          - {name: windows-priorityclass, value: ABOVE_NORMAL_PRIORITY_CLASS}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: AzureMachineTemplate
metadata:
  name: azure-windows
  namespace: default
spec:
  template:
    spec:
      vmSize: Standard_D4s_v5
      osDisk:
        # This is how Latchkey knows that the pool runs Windows.
        osType: Windows
        diskSizeGB: 128
        managedDisk:
          storageAccountType: Premium_LRS
      identity: UserAssigned
      userAssignedIdentities:
      - providerID: /subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/identities/providers/Microsoft.ManagedIdentity/userAssignedIdentities/workers
