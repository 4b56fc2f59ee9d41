{{/* The name of most objects. A release's name has at most 53 characters, so this fits a Service. */}}
{{- define "latchkey.name" -}}
{{ ternary "" "latchkey-" (hasPrefix "latchkey" .Release.Name) }}{{ .Release.Name | replace "." "-" }}
{{- end }}

{{/* The start of a cluster-wide role's name, which releases in other namespaces must not share. */}}
{{- define "latchkey.rolePrefix" -}}
{{ .Release.Namespace }}:{{ include "latchkey.name" . }}
{{- end }}

{{- define "latchkey.extensionName" -}}
{{ .Values.extensionName | default (include "latchkey.name" .) }}
{{- end }}

{{- define "latchkey.certificateSecret" -}}
{{ .Values.certificate.secretName | default (print (include "latchkey.name" .) "-serving-cert") }}
{{- end }}

{{/* The manifests in config select by the name alone, so a release beside them must have another. */}}
{{- define "latchkey.selector" -}}
app.kubernetes.io/name: {{ include "latchkey.name" . }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "latchkey.labels" -}}
{{ include "latchkey.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service | quote }}
{{- end }}

{{/* The metadata of an object in the release's namespace. It takes the root, and may take a suffix and more labels. */}}
{{- define "latchkey.metadata" -}}
metadata:
  name: {{ include "latchkey.name" .root }}{{ .suffix }}
  namespace: {{ .root.Release.Namespace | quote }}
  labels: {{ merge (include "latchkey.labels" .root | fromYaml) (.labels | default dict) | toJson }}
{{- end }}
