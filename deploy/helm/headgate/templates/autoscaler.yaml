{{- if .Values.autoscaling.enabled -}}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ include "headgate.name" . }}
  labels: {{ include "headgate.labels" . }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "headgate.name" . }}}
  minReplicas: {{ .Values.replicas }}
  maxReplicas: {{ max .Values.replicas .Values.autoscaling.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ .Values.autoscaling.cpuPercent }}}
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 600
      policies:
        - {type: Percent, value: 10, periodSeconds: 60}
{{- end }}
