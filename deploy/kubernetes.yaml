# One server on one NVIDIA GPU, for Kubernetes 1.30 or later. See docs/deploy.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: streamtts
spec:
  replicas: 1
  # A rolling update needs a spare GPU, and volumes that two nodes can mount.
  strategy:
    type: Recreate
  progressDeadlineSeconds: 2400
  selector:
    matchLabels:
      app: streamtts
  template:
    metadata:
      labels:
        app: streamtts
    spec:
      # Longer than the preStop sleep and timeouts.drain_s together.
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: streamtts
          image: registry.example/streamtts:gpu
          args: ["--model", "openbmb/VoxCPM2", "--device", "cuda"]
          envFrom:
            - secretRef:
                name: streamtts
          ports:
            - name: http
              containerPort: 8000
          resources:
            # There is no CPU limit, as a throttled server leaves gaps in its audio.
            requests:
              cpu: "8"
              memory: 24Gi
            limits:
              nvidia.com/gpu: 1
          # Half an hour for the first download.
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 180
          livenessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            # SIGTERM makes the server refuse new turns, so it waits until the Service has stopped sending them.
            preStop:
              sleep: {seconds: 5}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: models, mountPath: /models}
            - {name: voices, mountPath: /voices}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: streamtts-models}
        - name: voices
          persistentVolumeClaim: {claimName: streamtts-voices}
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: streamtts
spec:
  selector:
    app: streamtts
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: streamtts-models
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 40Gi
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: streamtts-voices
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 10Gi
