{{- $monitoring := .Values.monitoring }}
{{- $reader := print (include "latchkey.rolePrefix" .) ":metrics-reader" | quote }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $reader }}
  labels: {{- include "latchkey.labels" . | nindent 4 }}
rules:
- {nonResourceURLs: [/metrics], verbs: [get]}
{{- with $monitoring.readers }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $reader }}
  labels: {{- include "latchkey.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $reader }}}
subjects:
{{- range . }}
- {{ merge (dict "kind" "ServiceAccount") . | toJson }}
{{- end }}
{{- end }}
{{- if $monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "latchkey.metadata" (dict "root" . "labels" $monitoring.labels) }}
spec:
  selector:
    matchLabels: {{- include "latchkey.selector" . | nindent 6 }}
  endpoints:
  - port: metrics
    scheme: https
    bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
    tlsConfig: {insecureSkipVerify: true}
{{- end }}
{{- if $monitoring.alerts }}
{{- $lease := printf "name=%q" (include "latchkey.name" .) }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "latchkey.metadata" (dict "root" . "labels" $monitoring.labels) }}
spec: {{- (.Files.Get "files/rules.yaml" | replace `name="latchkey"` $lease | fromYaml).spec | toYaml | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
{{ include "latchkey.metadata" (dict "root" . "suffix" "-dashboard" "labels" (merge (dict) ($monitoring.labels | default dict) (dict "grafana_dashboard" "1"))) }}
data:
  latchkey.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
