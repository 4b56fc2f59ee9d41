# No Cluster has a variable of Latchkey's. Each namespace also needs the Secret "clouds" for the OpenStack provider.
apiVersion: v1
kind: Namespace
metadata:
  name: team-a
  labels: {fleet: main}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: shop
  namespace: team-a
  labels: {latchkey.cluster.x-k8s.io/wave: "1"}
spec:
  topology:
    classRef: {name: fleet, namespace: platform}
    version: v1.34.1
    controlPlane: {replicas: 3}
    workers:
      machineDeployments:
      - {name: linux, class: linux, replicas: 2}
---
apiVersion: v1
kind: Namespace
metadata:
  name: team-b
  labels: {fleet: main}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: search
  namespace: team-b
  labels: {latchkey.cluster.x-k8s.io/wave: "2"}
spec:
  topology:
    classRef: {name: fleet, namespace: platform}
    version: v1.34.1
    controlPlane: {replicas: 3}
    workers:
      machineDeployments:
      - {name: linux, class: linux, replicas: 2}
---
apiVersion: v1
kind: Namespace
metadata:
  name: team-c
  labels: {fleet: main}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: billing
  namespace: team-c
  labels: {latchkey.cluster.x-k8s.io/wave: "3"}
spec:
  topology:
    classRef: {name: fleet, namespace: platform}
    version: v1.34.1
    controlPlane: {replicas: 3}
    workers:
      machineDeployments:
      - {name: linux, class: linux, replicas: 2}
