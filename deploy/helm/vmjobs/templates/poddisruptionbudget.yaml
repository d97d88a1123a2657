apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "vmjobs.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  # No worker is ready while RabbitMQ or Redis is down, and that must not block draining a node.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "vmjobs.selector" . | nindent 6 }}
