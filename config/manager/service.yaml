apiVersion: v1
kind: Service
metadata:
  name: latchkey
  namespace: latchkey-system
  labels:
    app.kubernetes.io/name: latchkey
spec:
  selector:
    app.kubernetes.io/name: latchkey
  ports:
  - {name: hooks, port: 443, targetPort: hooks}
  - {name: metrics, port: 8443, targetPort: metrics}
