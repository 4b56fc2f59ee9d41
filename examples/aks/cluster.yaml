# The scale sets pull from ACR as the identity below, and an upgrade waits until each node has proved it.
#
#   latchkey render -f examples/aks
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: fabrikam
  namespace: default
spec:
  topology:
    classRef:
      name: aks
    version: v1.34.1
    workers:
      machinePools:
      - name: system
        class: system
        replicas: 2
      - name: apps
        class: apps
        replicas: 3
    variables:
    - name: acrPull
      value:
        identityID: /subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/identities/providers/Microsoft.ManagedIdentity/userAssignedIdentities/acr-pull
    - name: pullCheck
      value:
        images:
        - image: fabrikam.azurecr.io/probe/pause:3.10
          nodes: Workers
