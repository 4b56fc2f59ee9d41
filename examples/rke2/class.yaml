# The RKE2 provider writes bootstrap data for Linux only, so this class has no Windows workers.
# Install cloud-provider-azure in the workload cluster as usual.
apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
metadata:
  name: rke2
  namespace: default
spec:
  infrastructure:
    templateRef:
      apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
      kind: AzureClusterTemplate
      name: rke2
  controlPlane:
    templateRef:
      apiVersion: controlplane.cluster.x-k8s.io/v1beta2
      kind: RKE2ControlPlaneTemplate
      name: rke2-servers
    machineInfrastructure:
      templateRef:
        apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
        kind: AzureMachineTemplate
        name: rke2-servers
  workers:
    machineDeployments:
    - class: linux
      bootstrap:
        templateRef:
          apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
          kind: RKE2ConfigTemplate
          name: rke2-agents
      infrastructure:
        templateRef:
          apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
          kind: AzureMachineTemplate
          name: rke2-agents
      readinessGates:
      - conditionType: RegistryPullVerified
  patches:
  # The cloud controller runs on the servers, and reads the azure.json that CAPZ writes for their template.
  - name: azure-json
    definitions:
    - selector:
        apiVersion: controlplane.cluster.x-k8s.io/v1beta2
        kind: RKE2ControlPlaneTemplate
        matchResources:
          controlPlane: true
      jsonPatches:
      - op: add
        path: /spec/template/spec/files
        valueFrom:
          template: |
            - path: /etc/kubernetes/azure.json
              owner: root:root
              permissions: "0644"
              contentFrom:
                secret:
                  name: "{{ .builtin.controlPlane.machineTemplate.infrastructureRef.name }}-azure-json"
                  key: control-plane-azure.json
  - name: latchkey
    external:
      discoverVariablesExtension: discover-variables-v1.latchkey
      generatePatchesExtension: generate-patches-v1.latchkey
      validateTopologyExtension: validate-topology-v1.latchkey
