# One class for every team. Its defaults give each Cluster the same logins, mirror and pull check.
#
#   latchkey render -f examples/fleet --variables
apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
metadata:
  name: fleet
  namespace: platform
  annotations:
    latchkey.cluster.x-k8s.io/wave-namespaces: fleet=main
spec:
  infrastructure:
    templateRef:
      apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
      kind: OpenStackClusterTemplate
      name: fleet
  controlPlane:
    templateRef:
      apiVersion: controlplane.cluster.x-k8s.io/v1beta2
      kind: KubeadmControlPlaneTemplate
      name: fleet-control-plane
    machineInfrastructure:
      templateRef:
        apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
        kind: OpenStackMachineTemplate
        name: fleet-control-plane
  workers:
    machineDeployments:
    - class: linux
      readinessGates:
      - conditionType: RegistryPullVerified
      bootstrap:
        templateRef:
          apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
          kind: KubeadmConfigTemplate
          name: fleet-linux
      infrastructure:
        templateRef:
          apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
          kind: OpenStackMachineTemplate
          name: fleet-linux
  patches:
  - name: latchkey
    external:
      discoverVariablesExtension: discover-variables-v1.latchkey
      generatePatchesExtension: generate-patches-v1.latchkey
      validateTopologyExtension: validate-topology-v1.latchkey
      settings:
        defaults.registryAuth: |
          pullSecrets: [{name: pull-secret, namespace: platform}]
          mirrors:
          - registry: docker.io
            endpoints: [{url: "https://mirror.example.com"}]
          delivery: Both
          live: {restartContainerd: true}
        defaults.pullCheck: |
          images: [{image: "registry.example.com/probe/pause:3.10", nodes: All}]
