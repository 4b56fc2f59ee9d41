# CAPZ builds the cluster as this identity. It needs Managed Identity Operator on each identity that it assigns.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: AzureClusterIdentity
metadata:
  name: capz
  namespace: default
  labels:
    clusterctl.cluster.x-k8s.io/move-hierarchy: "true"
spec:
  type: WorkloadIdentity
  tenantID: 22222222-2222-2222-2222-222222222222
  clientID: 33333333-3333-3333-3333-333333333333
  allowedNamespaces:
    list: [default]
