apiVersion: apps/v1
kind: Deployment
metadata:
  name: streamreg
  labels: &labels {app.kubernetes.io/name: streamreg}
spec:
  replicas: 3
  selector:
    matchLabels: *labels
  # A pod can answer queries before it processes input. This keeps a rollout from running ahead.
  minReadySeconds: 10
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The service commits and exits within 10 s of SIGTERM.
      terminationGracePeriodSeconds: 15
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: *labels
      containers:
        - name: streamreg
          image: streamreg
          args: [run, -c, /etc/streamreg/config.yaml]
          terminationMessagePolicy: FallbackToLogsOnError
          ports:
            - {name: http, containerPort: 8080}
          # New series are rejected once the known ones could fill the limit. `streamreg check`
          # estimates the memory for a number of series, and the log says how many fit.
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 90
          # Fails on a stall, and not during a restore or an outage of Kafka.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          # /readyz would remove every endpoint in an outage of Kafka, although queries still work.
          readinessProbe:
            httpGet: {path: /readyz/queries, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 3
          volumeMounts:
            - {name: config, mountPath: /etc/streamreg, readOnly: true}
            - {name: secrets, mountPath: /etc/secrets, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: streamreg}
        - name: secrets
          secret: {secretName: streamreg, defaultMode: 288}  # 0440
        - name: tmp
          emptyDir: {sizeLimit: 256Mi}
