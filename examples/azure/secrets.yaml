# A made-up login. Create the real one with "kubectl create secret docker-registry".
apiVersion: v1
kind: Secret
metadata:
  name: pull-secret
  namespace: default
type: kubernetes.io/dockerconfigjson
stringData:
  .dockerconfigjson: '{"auths": {"registry.example.com": {"username": "nodes", "password": "made-up-password"}}}'
