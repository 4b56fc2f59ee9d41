{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "latchkey.metadata" (dict "root" .) }}
spec:
  podSelector:
    matchLabels: {{- include "latchkey.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
  - ports: [{port: hooks}]
    from:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: {{ .Values.networkPolicy.clusterAPINamespace | quote }}}
  - ports: [{port: metrics}]
    from:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: {{ .Values.networkPolicy.monitoringNamespace | quote }}}
  - ports: [{port: health}]
{{- end }}
