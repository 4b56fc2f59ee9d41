apiVersion: v1
kind: Node
metadata:
  annotations:
    cluster.x-k8s.io/annotations-from-machine: ""
    cluster.x-k8s.io/cluster-name: demo
    cluster.x-k8s.io/cluster-namespace: default
    cluster.x-k8s.io/labels-from-machine: ""
    cluster.x-k8s.io/machine: demo-windows-kk6v7-5nxbm-cdmjf
    cluster.x-k8s.io/owner-kind: MachineSet
    cluster.x-k8s.io/owner-name: demo-windows-kk6v7-5nxbm
    latchkey.cluster.x-k8s.io/proof: v1 9ea7375f310233450f1600222b12ad8f {"node":"11fc8481-f025-4dab-a16c-c2598f630057","machine":"demo-windows-kk6v7-5nxbm-cdmjf","version":"v1.33.0","kubelet":"9bbbe4a42a97","revision":"48c9e7c02446","ended":"2026-12-25T20:32:14.885Z","results":[{"image":"registry.example.com/probe:1"}]}
    latchkey.cluster.x-k8s.io/revision: 44013902a390
  creationTimestamp: "2026-12-25T20:32:13Z"
  labels:
    kubernetes.io/arch: amd64
    kubernetes.io/hostname: demo-windows-kk6v7-5nxbm-cdmjf
    kubernetes.io/os: windows
    latchkey.node-restriction.kubernetes.io/pool: md-windows-929745a6
    node.kubernetes.io/windows-build: 10.0.20348
  name: demo-windows-kk6v7-5nxbm-cdmjf
  uid: 11fc8481-f025-4dab-a16c-c2598f630057
spec:
  providerID: sandbox://machine/default/demo-windows-kk6v7-5nxbm-cdmjf
status:
  conditions:
  - lastHeartbeatTime: null
    lastTransitionTime: "2026-12-25T20:32:13Z"
    reason: KubeletReady
    status: "True"
    type: Ready
  - lastHeartbeatTime: null
    lastTransitionTime: "2026-12-25T20:32:13Z"
    status: "False"
    type: MemoryPressure
  - lastHeartbeatTime: null
    lastTransitionTime: "2026-12-25T20:32:13Z"
    status: "False"
    type: DiskPressure
  - lastHeartbeatTime: null
    lastTransitionTime: "2026-12-25T20:32:13Z"
    status: "False"
    type: PIDPressure
  daemonEndpoints:
    kubeletEndpoint:
      Port: 0
  nodeInfo:
    architecture: amd64
    bootID: ""
    containerRuntimeVersion: containerd://2.1.4
    kernelVersion: 10.0.20348.1
    kubeProxyVersion: ""
    kubeletVersion: v1.33.0
    machineID: ""
    operatingSystem: windows
    osImage: Simulated windows
    systemUUID: ""
