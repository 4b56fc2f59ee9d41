# Made-up logins. Create the real ones with "kubectl create secret docker-registry".
apiVersion: v1
kind: Secret
metadata:
  name: pull-secret
  namespace: default
type: kubernetes.io/dockerconfigjson
stringData:
  .dockerconfigjson: |
    {"auths": {
      "registry.example.com": {"username": "nodes", "password": "made-up-password"},
      "mirror.example.com": {"username": "cache", "password": "made-up-mirror-password"}
    }}
---
apiVersion: v1
kind: Secret
metadata:
  name: windows-images
  namespace: default
type: kubernetes.io/dockerconfigjson
stringData:
  .dockerconfigjson: |
    {"auths": {"windows.example.com": {"username": "agents", "password": "made-up-windows-password"}}}
