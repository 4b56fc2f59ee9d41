apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: latchkey
  namespace: latchkey-system
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: latchkey
  endpoints:
  - port: metrics
    scheme: https
    bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
    # Each replica makes its own certificate for this port, as Cluster API's managers do.
    tlsConfig: {insecureSkipVerify: true}
