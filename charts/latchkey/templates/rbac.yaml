{{- $name := include "latchkey.name" . }}
apiVersion: v1
kind: ServiceAccount
{{ include "latchkey.metadata" (dict "root" .) }}
{{- range .Files.Get "files/role.yaml" | splitList "---" | compact }}
{{- $role := fromYaml . }}
{{- $metadata := include "latchkey.metadata" (dict "root" $) | fromYaml }}
{{- if eq $role.kind "ClusterRole" }}
{{- $_ := set (unset $metadata.metadata "namespace") "name" (print (include "latchkey.rolePrefix" $) ":manager") }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role.kind }}
{{ toYaml $metadata }}
rules: {{- toYaml $role.rules | nindent 0 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role.kind }}Binding
{{ toYaml $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $role.kind }}, name: {{ $metadata.metadata.name | quote }}}
subjects:
- {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
