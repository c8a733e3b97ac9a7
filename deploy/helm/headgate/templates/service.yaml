apiVersion: v1
kind: Service
metadata:
  name: {{ include "headgate.name" . }}
  labels: {{ include "headgate.labels" . }}
spec:
  selector: {{ include "headgate.labels" . }}
  {{- with .Values.service.trafficDistribution }}
  # Callers use their own zone's pods while it has any.
  trafficDistribution: {{ . }}
  {{- end }}
  ports:
    {{- range include "headgate.fronts" . | fromYamlArray }}
    - {name: {{ .name }}, port: {{ .port }}, targetPort: {{ .name }}, appProtocol: {{ .protocol }}}
    {{- end }}
---
# Every pod's own address: for Prometheus, and for gRPC clients that balance
# their calls, which a Service would pin to one pod.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "headgate.name" . }}-pods
  labels: {{ include "headgate.labels" . }}
spec:
  selector: {{ include "headgate.labels" . }}
  clusterIP: None
  ports:
    {{- if .Values.envoy.enabled }}
    - {name: grpc, port: 8082, targetPort: grpc, appProtocol: kubernetes.io/h2c}
    {{- end }}
    - {name: admin, port: 9090, targetPort: admin, appProtocol: http}
