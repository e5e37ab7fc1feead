apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: streamreg
  labels: {app.kubernetes.io/name: streamreg}
spec:
  maxUnavailable: 1
  # Pods are unready while Kafka is down, which must not stop a node from draining.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: streamreg}
