{{- $service := dict "name" (include "latchkey.name" .) "namespace" .Release.Namespace "port" 443 }}
apiVersion: runtime.cluster.x-k8s.io/v1beta2
kind: ExtensionConfig
metadata:
  name: {{ include "latchkey.extensionName" . | quote }}
  labels: {{- include "latchkey.labels" . | nindent 4 }}
  annotations:
    runtime.cluster.x-k8s.io/inject-ca-from-secret: {{ .Release.Namespace }}/{{ include "latchkey.certificateSecret" . }}
    # Argo CD creates a later wave last, and deletes it first.
    argocd.argoproj.io/sync-wave: "1"
spec:
  clientConfig:
    service: {{ toJson $service }}
  namespaceSelector:
    {{- with .Values.namespaces }}
    matchExpressions:
    - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}
    {{- else }} {}
    {{- end }}
{{- /*
Helm would delete the ExtensionConfig last, and Cluster API's manager exits at start while a registered extension does
not answer. Before it creates a hook, Helm deletes what has the hook's name. So this hook, which is then deleted
itself, removes the ExtensionConfig first, with no Job, image or permission of its own.

"helm template" cannot look anything up, and so leaves the hook out for tools that would apply it. The API server ignores
the namespace, which lets a post-renderer tell the two objects apart.
*/}}
{{- if lookup "v1" "Namespace" "" "kube-system" }}
---
apiVersion: runtime.cluster.x-k8s.io/v1beta2
kind: ExtensionConfig
metadata:
  name: {{ include "latchkey.extensionName" . | quote }}
  namespace: kube-system
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
    cluster.x-k8s.io/paused: ""
spec:
  clientConfig:
    service: {{ toJson $service }}
{{- end }}
