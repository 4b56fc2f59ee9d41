# RKE2 on Azure. Linux nodes get registries.yaml at bootstrap. Windows agents join outside Cluster API:
# they start from a script, live delivery keeps them current, and upgrades wait for their proof.
#
#   latchkey render -f examples/rke2 --file registries.yaml --pool linux
#   latchkey render -f examples/rke2 --file windows-agent.ps1 --show-secrets > windows-agent.ps1
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: fabrikam
  namespace: default
spec:
  clusterNetwork:
    pods:
      cidrBlocks: [10.42.0.0/16]
    services:
      cidrBlocks: [10.43.0.0/16]
  topology:
    classRef:
      name: rke2
    version: v1.34.1+rke2r1
    controlPlane:
      replicas: 3
    workers:
      machineDeployments:
      - name: linux
        class: linux
        replicas: 2
    variables:
    - name: registryAuth
      value:
        delivery: Both
        pullSecrets:
        - name: pull-secret
        - name: windows-images
          nodes: Windows
        mirrors:
        - registry: docker.io
          endpoints:
          - url: https://mirror.example.com
    - name: pullCheck
      value:
        images:
        - image: registry.example.com/probe/pause:3.10
          nodes: All
    - name: windowsCalico
      value: {}
