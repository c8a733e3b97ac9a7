{{- define "headgate.name" -}}
{{- ternary .Release.Name (print .Release.Name "-headgate") (contains "headgate" .Release.Name) | trunc 56 | trimSuffix "-" -}}
{{- end -}}

{{- /* One label, which differs between releases, selects a release's pods. */ -}}
{{- define "headgate.labels" -}}
{app.kubernetes.io/name: {{ include "headgate.name" . }}}
{{- end -}}

{{- /* The fronts that are on, each with its listener's flag and its port. */ -}}
{{- define "headgate.fronts" -}}
{{- if and .Values.proxy.upstreams (not .Values.proxy.enabled) }}{{ fail "proxy.upstreams is set, so set proxy.enabled=true too" }}{{ end -}}
{{- if and .Values.kv.upstream (not .Values.kv.enabled) }}{{ fail "kv.upstream is set, so set kv.enabled=true too" }}{{ end -}}
{{- if and .Values.proxy.enabled (not .Values.proxy.upstreams) (not (hasKey (fromYaml .Values.policy) "upstreams")) }}
{{- fail "the proxy needs proxy.upstreams, or upstreams in the policy" }}
{{- end -}}
{{- if not (or .Values.proxy.enabled .Values.api.enabled .Values.envoy.enabled .Values.kv.enabled) }}
{{- fail "enable at least one of proxy, api, envoy and kv" }}
{{- end -}}
{{- if .Values.proxy.enabled }}
- {name: proxy, flag: listen, port: 8080, protocol: http}
{{- end }}
{{- if .Values.api.enabled }}
- {name: api, flag: api-listen, port: 8081, protocol: http}
{{- end }}
{{- if .Values.envoy.enabled }}
- {name: grpc, flag: grpc-listen, port: 8082, protocol: kubernetes.io/h2c}
{{- end }}
{{- if .Values.kv.enabled }}
- {name: kv, flag: kv-listen, port: 6380, protocol: tcp}
{{- end }}
{{- end -}}
