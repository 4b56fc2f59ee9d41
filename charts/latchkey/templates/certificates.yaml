{{- if not .Values.certificate.secretName }}
{{- $name := include "latchkey.name" . }}
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "latchkey.metadata" (dict "root" . "suffix" "-selfsigned") }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "latchkey.metadata" (dict "root" . "suffix" "-ca") }}
spec:
  isCA: true
  commonName: latchkey-ca
  secretName: {{ $name }}-ca
  duration: 87600h
  renewBefore: 8760h
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: {{ $name }}-selfsigned}
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "latchkey.metadata" (dict "root" . "suffix" "-ca") }}
spec:
  ca: {secretName: {{ $name }}-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "latchkey.metadata" (dict "root" . "suffix" "-serving-cert") }}
spec:
  secretName: {{ include "latchkey.certificateSecret" . }}
  dnsNames:
  - {{ $name }}.{{ .Release.Namespace }}.svc
  - {{ $name }}.{{ .Release.Namespace }}.svc.cluster.local
  duration: 2160h
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  issuerRef: {kind: Issuer, name: {{ $name }}-ca}
{{- end }}
