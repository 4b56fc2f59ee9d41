# It is not part of config/default, because it cuts off a Cluster API that runs in another namespace.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: latchkey
  namespace: latchkey-system
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: latchkey
  policyTypes: [Ingress]
  ingress:
  - ports: [{port: hooks}]
    from:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: capi-system}
  - ports: [{port: metrics}]
    from:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
  - ports: [{port: health}]
