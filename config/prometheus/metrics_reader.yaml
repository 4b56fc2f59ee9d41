# Bind this to Prometheus's ServiceAccount.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: latchkey-system-metrics-reader
rules:
- nonResourceURLs: [/metrics]
  verbs: [get]
