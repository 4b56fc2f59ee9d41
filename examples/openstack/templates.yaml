# Replace the names of the flavors, the images and the external network with your cloud's.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: OpenStackClusterTemplate
metadata:
  name: openstack
  namespace: default
spec:
  template:
    spec:
      identityRef:
        type: Secret
        name: clouds
        cloudName: builder
      apiServerLoadBalancer:
        enabled: true
      externalNetwork:
        filter:
          name: public
      managedSubnets:
      - cidr: 10.20.0.0/24
      # windowsCalico adds its rules to these groups.
      managedSecurityGroups:
        allowAllInClusterTraffic: false
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlaneTemplate
metadata:
  name: openstack-control-plane
  namespace: default
spec:
  template:
    spec:
      kubeadmConfigSpec:
        clusterConfiguration:
          controllerManager:
            extraArgs:
            - {name: cloud-provider, value: external}
        initConfiguration:
          nodeRegistration:
            name: "{{ v1.local_hostname }}"
            kubeletExtraArgs:
            - {name: cloud-provider, value: external}
            - {name: provider-id, value: "openstack:///{{ v1.instance_id }}"}
        joinConfiguration:
          nodeRegistration:
            name: "{{ v1.local_hostname }}"
            kubeletExtraArgs:
            - {name: cloud-provider, value: external}
            - {name: provider-id, value: "openstack:///{{ v1.instance_id }}"}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: OpenStackMachineTemplate
metadata:
  name: openstack-control-plane
  namespace: default
spec:
  template:
    spec:
      flavor: m1.large
      image:
        filter:
          name: ubuntu-2404-kube-v1.34.1
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  name: openstack-linux
  namespace: default
spec:
  template:
    spec:
      joinConfiguration:
        nodeRegistration:
          name: "{{ v1.local_hostname }}"
          kubeletExtraArgs:
          - {name: cloud-provider, value: external}
          - {name: provider-id, value: "openstack:///{{ v1.instance_id }}"}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: OpenStackMachineTemplate
metadata:
  name: openstack-linux
  namespace: default
spec:
  template:
    spec:
      flavor: m1.large
      image:
        filter:
          name: ubuntu-2404-kube-v1.34.1
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  name: openstack-windows
  namespace: default
spec:
  template:
    spec:
      joinConfiguration:
        nodeRegistration:
          name: "{{ v1.local_hostname }}"
          kubeletExtraArgs:
          - {name: cloud-provider, value: external}
          - {name: provider-id, value: "openstack:///{{ v1.instance_id }}"}
          criSocket: npipe:////./pipe/containerd-containerd
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: OpenStackMachineTemplate
metadata:
  name: openstack-windows
  namespace: default
  annotations:
    # An OpenStack template has no field for the operating system.
    latchkey.cluster.x-k8s.io/os: windows
spec:
  template:
    spec:
      flavor: m1.xlarge
      image:
        filter:
          name: windows-2022-kube-v1.34.1
