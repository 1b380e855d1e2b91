# Scales the Deployment of kubernetes.yaml by the seats in use. Needs KEDA and Prometheus. See docs/scaling.md.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: streamtts
spec:
  scaleTargetRef:
    name: streamtts
  minReplicaCount: 1
  maxReplicaCount: 8
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        # A pod that is removed closes its sockets.
        scaleDown:
          stabilizationWindowSeconds: 900
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus:9090
        # How many pods' worth of seats are wanted. Each pod is kept about 70% full.
        query: sum(avg_over_time(((streamtts_turns_speaking + streamtts_turns_queued) / streamtts_turns_limit)[1m:]))
        threshold: "0.7"
