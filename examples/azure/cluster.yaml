# Workers pull from contoso.azurecr.io with a managed identity, and get Docker Hub's images from its cache.
# Every node pulls from registry.example.com with a login. Rollouts and upgrades wait until workers have proved it.
#
#   latchkey render -f examples/azure
#   latchkey render -f examples/azure --file acr.json --pool windows
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: contoso
  namespace: default
spec:
  clusterNetwork:
    pods:
      cidrBlocks: [192.168.0.0/16]
  topology:
    classRef:
      name: azure
    version: v1.34.1
    controlPlane:
      replicas: 3
      variables:
        overrides:
        # The control plane has no identity, so it goes without the mirror.
        - name: registryAuth
          value:
            pullSecrets:
            - name: pull-secret
    workers:
      machineDeployments:
      - name: linux
        class: linux
        replicas: 2
      - name: windows
        class: windows
        replicas: 3
    variables:
    - name: acrPull
      value:
        identityID: /subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/identities/providers/Microsoft.ManagedIdentity/userAssignedIdentities/acr-pull
        registries: [contoso.azurecr.io]
    - name: registryAuth
      value:
        pullSecrets:
        - name: pull-secret
        mirrors:
        - registry: docker.io
          fallback: false
          endpoints:
          - {url: "https://contoso.azurecr.io/v2/hub", overridePath: true}
    - name: cloudConfig
      value:
        azure:
          disableOutboundSNAT: true
          tags: team=contoso
    - name: pullCheck
      value:
        images:
        - image: contoso.azurecr.io/probe/pause:3.10
          nodes: Workers
        - image: registry.example.com/probe/pause:3.10
          nodes: All
    - name: windowsCalico
      value: {}
