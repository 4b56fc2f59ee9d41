# Made-up logins. For a cloud with a private CA, add its PEM certificate under the key cacert.
apiVersion: v1
kind: Secret
metadata:
  name: clouds
  namespace: default
stringData:
  clouds.yaml: |
    clouds:
      builder:
        region_name: RegionOne
        auth:
          auth_url: https://keystone.example.com:5000/v3
          username: cluster-api
          password: "made-up-password"
          user_domain_name: Default
          project_id: 0f6c1a52d3b44e0c9a7d8e21b5c4f370
      workload:
        region_name: RegionOne
        auth_type: v3applicationcredential
        auth:
          auth_url: https://keystone.example.com:5000/v3
          application_credential_id: 9b1d7e40c2a64f58b3e6d0a7c8f21945
          application_credential_secret: "made-up-secret"
---
apiVersion: v1
kind: Secret
metadata:
  name: pull-secret
  namespace: default
type: kubernetes.io/dockerconfigjson
stringData:
  .dockerconfigjson: '{"auths": {"registry.example.com": {"username": "nodes", "password": "made-up-password"}}}'
