apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "headgate.name" . }}
  labels: {{ include "headgate.labels" . }}
spec:
  selector:
    matchLabels: {{ include "headgate.labels" . }}
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
