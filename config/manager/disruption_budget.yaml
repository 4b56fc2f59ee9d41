apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: latchkey
  namespace: latchkey-system
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: latchkey
