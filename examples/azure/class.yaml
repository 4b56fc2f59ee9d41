# A kubeadm class for Azure with Linux and Windows workers, on CAPZ's reference images.
# Install cloud-provider-azure, Calico and kube-proxy for Windows in the workload cluster as usual.
apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
metadata:
  name: azure
  namespace: default
spec:
  infrastructure:
    templateRef:
      apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
      kind: AzureClusterTemplate
      name: azure
  controlPlane:
    templateRef:
      apiVersion: controlplane.cluster.x-k8s.io/v1beta2
      kind: KubeadmControlPlaneTemplate
      name: azure-control-plane
    machineInfrastructure:
      templateRef:
        apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
        kind: AzureMachineTemplate
        name: azure-control-plane
  workers:
    machineDeployments:
    - class: linux
      readinessGates:
      - conditionType: RegistryPullVerified
      bootstrap:
        templateRef:
          apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
          kind: KubeadmConfigTemplate
          name: azure-linux
      infrastructure:
        templateRef:
          apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
          kind: AzureMachineTemplate
          name: azure-linux
    - class: windows
      readinessGates:
      - conditionType: RegistryPullVerified
      bootstrap:
        templateRef:
          apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
          kind: KubeadmConfigTemplate
          name: azure-windows
      infrastructure:
        templateRef:
          apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
          kind: AzureMachineTemplate
          name: azure-windows
  patches:
  # CAPZ names the Secret that holds azure.json after each machine template, whose name is generated.
  - name: azure-json
    definitions:
    - selector:
        apiVersion: controlplane.cluster.x-k8s.io/v1beta2
        kind: KubeadmControlPlaneTemplate
        matchResources:
          controlPlane: true
      jsonPatches:
      - op: add
        path: /spec/template/spec/kubeadmConfigSpec/files
        valueFrom:
          template: |
            - path: /etc/kubernetes/azure.json
              owner: root:root
              permissions: "0644"
              contentFrom:
                secret:
                  name: "{{ .builtin.controlPlane.machineTemplate.infrastructureRef.name }}-azure-json"
                  key: control-plane-azure.json
      - op: add
        path: /spec/template/spec/kubeadmConfigSpec/clusterConfiguration/controllerManager/extraArgs/-
        valueFrom:
          template: |
            name: cluster-name
            value: "{{ .builtin.cluster.name }}"
    - selector:
        apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
        kind: KubeadmConfigTemplate
        matchResources:
          machineDeploymentClass:
            names: [linux]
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
                  name: "{{ .builtin.machineDeployment.infrastructureRef.name }}-azure-json"
                  key: worker-node-azure.json
    - selector:
        apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
        kind: KubeadmConfigTemplate
        matchResources:
          machineDeploymentClass:
            names: [windows]
      jsonPatches:
      - op: add
        path: /spec/template/spec/files
        valueFrom:
          template: |
            - path: C:/k/azure.json
              contentFrom:
                secret:
                  name: "{{ .builtin.machineDeployment.infrastructureRef.name }}-azure-json"
                  key: worker-node-azure.json
  # Last, because the patch above replaces lists that Latchkey adds to.
  - name: latchkey
    external:
      discoverVariablesExtension: discover-variables-v1.latchkey
      generatePatchesExtension: generate-patches-v1.latchkey
      validateTopologyExtension: validate-topology-v1.latchkey
