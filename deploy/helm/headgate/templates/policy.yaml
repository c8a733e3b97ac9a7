# Running pods load a change by themselves, once the kubelet has delivered it.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "headgate.name" . }}-policy
  labels: {{ include "headgate.labels" . }}
data:
  policy.yaml: {{- toYaml .Values.policy | indent 2 | trimPrefix " " }}
