apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: SandboxMachinePoolTemplate
metadata:
  name: linux
spec:
  template:
    spec: {osType: Linux}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: SandboxMachinePoolTemplate
metadata:
  name: windows
  annotations:
    latchkey.cluster.x-k8s.io/os: windows
spec:
  template:
    metadata:
      annotations:
        latchkey.cluster.x-k8s.io/os: windows
    spec: {osType: Windows}
