# A made-up login, for the namespaces that have the label fleet=main. Their Clusters take a change in waves.
apiVersion: v1
kind: Secret
metadata:
  name: pull-secret
  namespace: platform
  annotations:
    latchkey.cluster.x-k8s.io/allowed-namespaces: fleet=main
    latchkey.cluster.x-k8s.io/wave-namespaces: fleet=main
type: kubernetes.io/dockerconfigjson
stringData:
  .dockerconfigjson: '{"auths": {"registry.example.com": {"username": "fleet", "password": "made-up-password"}}}'
