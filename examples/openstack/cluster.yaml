# The cloud controller and Cinder CSI get a cloud.conf with an application credential, while CAPO builds
# the cluster with a password. Windows workers pull with a login, and Calico's ports are opened.
#
#   latchkey render -f examples/openstack
#   latchkey render -f examples/openstack --file cloud.conf
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: harbour
  namespace: default
spec:
  clusterNetwork:
    pods:
      cidrBlocks: [192.168.0.0/16]
  topology:
    classRef:
      name: openstack
    version: v1.34.1
    controlPlane:
      replicas: 3
    workers:
      machineDeployments:
      - name: linux
        class: linux
        replicas: 2
      - name: windows
        class: windows
        replicas: 2
    variables:
    - name: cloudConfig
      value:
        source:
          name: clouds
          cloudName: workload
        loadBalancer:
          provider: ovn
        blockStorage:
          ignoreVolumeAZ: true
    - name: registryAuth
      value:
        nodes: Windows
        pullSecrets:
        - name: pull-secret
    - name: pullCheck
      value:
        images:
        - image: registry.example.com/probe/pause:3.10
    - name: windowsCalico
      value: {}
