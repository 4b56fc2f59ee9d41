apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: OpenStackClusterTemplate
metadata:
  name: sandbox
spec:
  template:
    spec:
      identityRef: {name: clouds, cloudName: openstack}
      managedSubnets: [{cidr: 10.6.0.0/24}]
      managedSecurityGroups: {allowAllInClusterTraffic: false}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: OpenStackMachineTemplate
metadata:
  name: control-plane
spec:
  template:
    spec:
      flavor: m1.medium
      image: {filter: {name: ubuntu}}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: OpenStackMachineTemplate
metadata:
  name: linux
spec:
  template:
    spec:
      flavor: m1.medium
      image: {filter: {name: ubuntu}}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: OpenStackMachineTemplate
metadata:
  name: windows
  annotations:
    latchkey.cluster.x-k8s.io/os: windows
spec:
  template:
    spec:
      flavor: m1.medium
      image: {filter: {name: windows-2022}}
