# The subscription, the identity and the region are made up: put in your own.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: AzureClusterTemplate
metadata:
  name: rke2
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
        # Nodes register with RKE2's supervisor, which listens beside the API server.
        additionalAPIServerLBPorts:
        - {name: supervisor, port: 9345}
        subnets:
        - name: servers
          role: control-plane
          securityGroup:
            securityRules:
            - name: supervisor
              description: Nodes join through the RKE2 supervisor
              direction: Inbound
              action: Allow
              priority: 2300
              protocol: Tcp
              source: "*"
              sourcePorts: "*"
              destination: "*"
              destinationPorts: "9345"
            - name: api-server
              description: The Kubernetes API
              direction: Inbound
              action: Allow
              priority: 2301
              protocol: Tcp
              source: "*"
              sourcePorts: "*"
              destination: "*"
              destinationPorts: "6443"
        - name: agents
          role: node
          natGateway:
            name: agents
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: RKE2ControlPlaneTemplate
metadata:
  name: rke2-servers
  namespace: default
spec:
  template:
    spec:
      # No privateRegistriesConfig here: Latchkey writes registries.yaml.
      registrationMethod: control-plane-endpoint
      rolloutStrategy:
        type: RollingUpdate
        rollingUpdate:
          maxSurge: 1
      serverConfig:
        # RKE2's default, Canal, does not run on Windows.
        cni: calico
        cloudProviderName: external
        disableComponents:
          kubernetesComponents: [cloudController]
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: AzureMachineTemplate
metadata:
  name: rke2-servers
  namespace: default
spec:
  template:
    spec:
      vmSize: Standard_D4s_v5
      # RKE2 installs all that it needs, so a plain image will do.
      image:
        marketplace: {publisher: Canonical, offer: ubuntu-24_04-lts, sku: server, version: latest}
      osDisk:
        osType: Linux
        diskSizeGB: 256
      identity: UserAssigned
      userAssignedIdentities:
      - providerID: /subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/identities/providers/Microsoft.ManagedIdentity/userAssignedIdentities/cloud-provider
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: RKE2ConfigTemplate
metadata:
  name: rke2-agents
  namespace: default
spec:
  template:
    spec:
      agentConfig:
        kubelet:
          extraArgs: [--cloud-provider=external]
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: AzureMachineTemplate
metadata:
  name: rke2-agents
  namespace: default
spec:
  template:
    spec:
      vmSize: Standard_D2s_v5
      image:
        marketplace: {publisher: Canonical, offer: ubuntu-24_04-lts, sku: server, version: latest}
      osDisk:
        osType: Linux
        diskSizeGB: 128
