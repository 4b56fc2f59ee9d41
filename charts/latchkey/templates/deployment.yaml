{{- $name := include "latchkey.name" . }}
{{- $image := .Values.image }}
{{- range .Values.extraArgs }}
{{- if regexMatch "^--namespace($|[= ])" . }}
{{- fail "extraArgs has --namespace. Use the value namespaces, which also tells Cluster API" }}
{{- end }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
{{ include "latchkey.metadata" (dict "root" .) }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "latchkey.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{ merge (include "latchkey.selector" . | fromYaml) (.Values.podLabels | default dict) | toJson }}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      terminationGracePeriodSeconds: 45
      {{- range $field, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- if $value }}
      {{ $field }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
      {{- with .Values.topologySpreadConstraints }} {{ toJson . }}
      {{- else }}
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        matchLabelKeys: [pod-template-hash]
        labelSelector:
          matchLabels: {{- include "latchkey.selector" . | nindent 12 }}
      {{- end }}
      securityContext: {{ .Values.podSecurityContext | default dict | toJson }}
      containers:
      - name: manager
        image: {{ print $image.repository (empty $image.digest | ternary (print ":" ($image.tag | default .Chart.AppVersion)) (print "@" $image.digest)) | quote }}
        imagePullPolicy: {{ $image.pullPolicy }}
        args:
        - serve
        - --leader-elect
        - --webhook-cert-dir=/certs
        {{- if ne $name "latchkey" }}
        - --leader-elect-id={{ $name }}
        {{- end }}
        {{- with .Values.namespaces }}
        - --namespace={{ join "," . }}
        {{- end }}
        {{- range .Values.extraArgs }}
        - {{ toJson . }}
        {{- end }}
        env:
        - {name: GOMEMLIMIT, value: {{ .Values.goMemLimit | quote }}}
        {{- range .Values.extraEnv }}
        - {{ toJson . }}
        {{- end }}
        ports:
        - {name: hooks, containerPort: 9443}
        - {name: health, containerPort: 9440}
        - {name: metrics, containerPort: 8443}
        readinessProbe: {httpGet: {path: /readyz, port: health}, periodSeconds: 2, timeoutSeconds: 2, failureThreshold: 2}
        livenessProbe: {httpGet: {path: /healthz, port: health}, initialDelaySeconds: 10, timeoutSeconds: 5}
        resources: {{ .Values.resources | default dict | toJson }}
        securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - {name: certs, mountPath: /certs, readOnly: true}
      volumes:
      - name: certs
        secret:
          secretName: {{ include "latchkey.certificateSecret" . | quote }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "latchkey.metadata" (dict "root" .) }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "latchkey.selector" . | nindent 6 }}
---
apiVersion: v1
kind: Service
{{ include "latchkey.metadata" (dict "root" .) }}
spec:
  selector: {{- include "latchkey.selector" . | nindent 4 }}
  ports:
  - {name: hooks, port: 443, targetPort: hooks}
  - {name: metrics, port: 8443, targetPort: metrics}
