image:
  # A packaged chart has the image that was released with it. In a checkout, name the one that you pushed.
  repository: registry.example.com/latchkey
  # Default: the chart's appVersion.
  tag: ""
  # Such as sha256:0123…. It wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
# Secrets in the release's namespace, such as [{name: pull-secret}].
imagePullSecrets: []

# The ExtensionConfig's name, with which the handlers' names in a class end.
# Default: the release's name, with "latchkey-" before it unless it starts with "latchkey".
extensionName: ""
# The namespaces to serve, with those that hold their classes and shared Secrets. Default: all.
namespaces: []
# Further flags of "latchkey serve", such as [--probes-per-cluster=10].
extraArgs: []
# Further variables, as in a container, such as HTTPS_PROXY.
extraEnv: []

# Cluster API's manager exits at start if it cannot discover a registered extension, so one replica must always answer.
replicas: 2
resources:
  requests: {cpu: 50m, memory: 128Mi}
# Go collects garbage harder from here on. Keep it below any memory limit, and raise it from about 1,000 Clusters, or 500 with live delivery.
goMemLimit: 700MiB

nodeSelector:
  kubernetes.io/os: linux
tolerations:
- key: node-role.kubernetes.io/control-plane
  effect: NoSchedule
affinity: {}
# Default: spread the replicas over nodes where there are several.
topologySpreadConstraints: []
priorityClassName: ""
podAnnotations: {}
podLabels: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault

certificate:
  # A Secret of your own in the release's namespace, with tls.crt, tls.key and ca.crt, for the host
  # SERVICE.NAMESPACE.svc. Default: cert-manager issues one.
  secretName: ""

monitoring:
  # These two need the Prometheus Operator's CRDs.
  serviceMonitor: false
  alerts: false
  # A ConfigMap that Grafana's sidecar loads.
  dashboard: false
  # Labels for those three, by which your Prometheus selects them.
  labels: {}
  # The ServiceAccounts that may read the metrics, such as [{namespace: monitoring, name: prometheus-k8s}].
  readers: []

networkPolicy:
  # Refuse every other caller. A wrong namespace here cuts Cluster API off from Latchkey.
  enabled: false
  clusterAPINamespace: capi-system
  monitoringNamespace: monitoring
