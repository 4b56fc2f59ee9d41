apiVersion: apps/v1
kind: Deployment
metadata:
  name: latchkey
  namespace: latchkey-system
spec:
  # Cluster API's manager exits at start if it cannot discover a registered extension, so one replica
  # must always answer.
  replicas: 2
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: latchkey
  template:
    metadata:
      labels:
        app.kubernetes.io/name: latchkey
    spec:
      serviceAccountName: latchkey
      terminationGracePeriodSeconds: 45
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
      - key: node-role.kubernetes.io/control-plane
        effect: NoSchedule
      topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        # A management cluster may have a single node.
        whenUnsatisfiable: ScheduleAnyway
        matchLabelKeys: [pod-template-hash]
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: latchkey
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: manager
        # No image is published. Replace this name with the one that you pushed.
        image: registry.example.com/latchkey:v0.1.0
        args:
        - serve
        - --leader-elect
        - --webhook-cert-dir=/certs
        env:
        # Collect garbage harder from here on. See docs/performance.md before you serve more than 1,000 Clusters.
        - {name: GOMEMLIMIT, value: 700MiB}
        ports:
        - {name: hooks, containerPort: 9443}
        - {name: health, containerPort: 9440}
        - {name: metrics, containerPort: 8443}
        readinessProbe:
          httpGet: {path: /readyz, port: health}
          # A replica that has lost its Lease must be out of the Service within --shutdown-delay.
          periodSeconds: 2
          timeoutSeconds: 2
          failureThreshold: 2
        livenessProbe:
          httpGet: {path: /healthz, port: health}
          initialDelaySeconds: 10
          timeoutSeconds: 5
        resources:
          requests: {cpu: 50m, memory: 128Mi}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - {name: certs, mountPath: /certs, readOnly: true}
      volumes:
      - name: certs
        secret:
          secretName: latchkey-serving-cert
