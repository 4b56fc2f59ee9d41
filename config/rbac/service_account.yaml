apiVersion: v1
kind: ServiceAccount
metadata:
  name: latchkey
  namespace: latchkey-system
