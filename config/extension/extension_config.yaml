apiVersion: runtime.cluster.x-k8s.io/v1beta2
kind: ExtensionConfig
metadata:
  name: latchkey
  annotations:
    runtime.cluster.x-k8s.io/inject-ca-from-secret: latchkey-system/latchkey-serving-cert
spec:
  clientConfig:
    service:
      name: latchkey
      namespace: latchkey-system
      port: 443
