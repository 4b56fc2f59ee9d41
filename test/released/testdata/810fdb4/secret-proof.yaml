apiVersion: v1
data:
  state: eyJrZXkiOiJWMWMzVkRKS1VWSlFOelZGUTBaWFZVMUpTRXRGU1ZjeU0wOD0iLCJ1bmNoZWNrZWQiOlsiY29udHJvbC1wbGFuZSIsIm1kLWxpbnV4Il19
kind: Secret
metadata:
  annotations:
    latchkey.cluster.x-k8s.io/format: "1"
  creationTimestamp: "2026-12-25T20:32:01Z"
  labels:
    cluster.x-k8s.io/cluster-name: demo
    latchkey.cluster.x-k8s.io/derived: proof
  name: demo-latchkey-proof
  namespace: default
  ownerReferences:
  - apiVersion: cluster.x-k8s.io/v1beta2
    kind: Cluster
    name: demo
    uid: 786bedbb-9166-49bf-a134-eb6fe3b4b101
  uid: 442199a8-687f-4788-80aa-ab1d139d6117
type: cluster.x-k8s.io/secret
