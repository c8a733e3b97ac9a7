{{- if .Values.networkPolicy.enabled -}}
# Whoever can ask for a decision can spend any caller's limit, so only pods that
# are labelled as clients may.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "headgate.name" . }}
  labels: {{ include "headgate.labels" . }}
spec:
  podSelector:
    matchLabels: {{ include "headgate.labels" . }}
  policyTypes: [Ingress, Egress]
  ingress:
    {{- range include "headgate.fronts" . | fromYamlArray }}
    - ports: [{port: {{ .name }}}]
      {{- if ne .name "proxy" }}
      from: {{- toYaml $.Values.networkPolicy.clients | nindent 8 }}
      {{- end }}
    {{- end }}
    - ports: [{port: admin}]
      from: {{- toYaml .Values.networkPolicy.monitoring | nindent 8 }}
  egress:
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
      ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
    # Redis and upstreams, on any port: managed services use 6380, 10000 and others,
    # and a cluster or Sentinel names more. To narrow this, add a `to` that names yours.
    - ports:
        - {protocol: TCP}
{{- end }}
