# For the Prometheus Operator. It is not part of config/default, because it needs that operator's CRD.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: latchkey
  namespace: latchkey-system
spec:
  groups:
  - name: latchkey
    rules:
    - alert: LatchkeyHasNoLeader
      expr: absent(leader_election_master_status{name="latchkey"} == 1)
      for: 5m
      labels: {severity: critical}
      annotations:
        summary: No Latchkey replica runs the controllers. New gated Machines stay unavailable, and upgrades are held.
    - alert: LatchkeyHookPanics
      expr: sum by (handler) (latchkey_hook_duration_seconds_count{result="panic"}) > 0
      labels: {severity: warning}
      annotations:
        summary: The handler {{ $labels.handler }} has panicked. The stack is in Latchkey's log.
    - alert: LatchkeyHookIsSlow
      expr: histogram_quantile(0.99, sum by (handler, le) (rate(latchkey_hook_duration_seconds_bucket[10m]))) > 1
      for: 15m
      labels: {severity: warning}
      annotations:
        summary: The handler {{ $labels.handler }} takes over a second. Cluster API gives up after ten.
    - alert: LatchkeyHoldsACluster
      expr: max by (cluster_namespace, cluster, gate) (latchkey_pull_check_held_seconds) > 1800
      labels: {severity: warning}
      annotations:
        summary: The {{ $labels.gate }} gate has held for half an hour. Run "latchkey status -n {{ $labels.cluster_namespace }} {{ $labels.cluster }}".
    - alert: LatchkeyNodesCannotPull
      expr: max by (cluster_namespace, cluster) (latchkey_pull_check_nodes{verdict="Failed"}) > 0
      for: 15m
      labels: {severity: warning}
      annotations:
        summary: Nodes cannot pull the probe image. Run "latchkey status -n {{ $labels.cluster_namespace }} {{ $labels.cluster }}".
    - alert: LatchkeyConditionIsFalse
      expr: max by (cluster_namespace, cluster, type, reason) (latchkey_cluster_condition{status="False", type!="RegistryPullVerified"})
      for: 30m
      labels: {severity: warning}
      annotations:
        summary: "{{ $labels.type }} is false on Cluster {{ $labels.cluster_namespace }}/{{ $labels.cluster }}: {{ $labels.reason }}. Its message gives the fix."
    - alert: LatchkeyCredentialIsOld
      expr: max by (cluster_namespace, cluster) (latchkey_credential_age_seconds) > 90 * 86400
      labels: {severity: info}
      annotations:
        summary: The registry logins of Cluster {{ $labels.cluster_namespace }}/{{ $labels.cluster }} have not changed for 90 days.
    - alert: LatchkeyCloudCredentialExpires
      expr: min by (cluster_namespace, cluster) (latchkey_cloud_credential_expiry_timestamp_seconds{minted="false"}) - time() < 14 * 86400
      labels: {severity: warning}
      annotations:
        summary: The application credential of Cluster {{ $labels.cluster_namespace }}/{{ $labels.cluster }} expires within 14 days. Put a new one in its Secret.
    - alert: LatchkeyMintedCredentialExpires
      expr: min by (cluster_namespace, cluster) (latchkey_cloud_credential_expiry_timestamp_seconds{minted="true"}) - time() < 10 * 3600
      labels: {severity: critical}
      annotations:
        summary: The minted credential of Cluster {{ $labels.cluster_namespace }}/{{ $labels.cluster }} has not been replaced, and expires within ten hours. CloudConfigReady says why.
