apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- rules.yaml
- service_monitor.yaml
- metrics_reader.yaml
configMapGenerator:
- name: latchkey-dashboard
  namespace: latchkey-system
  files: [latchkey.json=dashboard.json]
  options:
    disableNameSuffixHash: true
    labels: {grafana_dashboard: "1"}
