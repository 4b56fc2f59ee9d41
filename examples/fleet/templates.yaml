# Replace the names of the flavors, the images and the external network with your cloud's.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: OpenStackClusterTemplate
metadata:
  name: fleet
  namespace: platform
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
      managedSecurityGroups:
        allowAllInClusterTraffic: true
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlaneTemplate
metadata:
  name: fleet-control-plane
  namespace: platform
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
  name: fleet-control-plane
  namespace: platform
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
  name: fleet-linux
  namespace: platform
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
  name: fleet-linux
  namespace: platform
spec:
  template:
    spec:
      flavor: m1.large
      image:
        filter:
          name: ubuntu-2404-kube-v1.34.1
