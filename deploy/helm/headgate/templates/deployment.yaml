apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "headgate.name" . }}
  labels: {{ include "headgate.labels" . }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  selector:
    matchLabels: {{ include "headgate.labels" . }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  template:
    metadata:
      labels: {{ include "headgate.labels" . }}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9090"
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
      automountServiceAccountToken: false
      # Kubernetes would add HEADGATE_PORT and others, for the Service's name.
      enableServiceLinks: false
      # The drain's delay and timeout, and time to hand leases back to Redis.
      terminationGracePeriodSeconds: 35
      # A preference, so that a lost zone's pods can start in the others.
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{ include "headgate.labels" . }}
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{ include "headgate.labels" . }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: headgate
          image: {{ print .Values.image.repository ":" (.Values.image.tag | default .Chart.AppVersion) | quote }}
          args:
            - serve
            - --policy=/etc/headgate/policy.yaml
            {{- range include "headgate.fronts" . | fromYamlArray }}
            - --{{ .flag }}=:{{ .port }}
            {{- end }}
            {{- if not .Values.api.enabled }}
            - --api-listen=off
            {{- end }}
            {{- if not .Values.envoy.enabled }}
            - --grpc-listen=off
            {{- end }}
            {{- range .Values.proxy.upstreams }}
            - {{ print "--upstream=" . | quote }}
            {{- end }}
            {{- with .Values.kv.upstream }}
            - {{ print "--kv-upstream=" . | quote }}
            {{- end }}
            - --admin-listen=:9090
            # The fewest pods: one that starts without Redis divides each limit by it.
            - --min-nodes={{ .Values.replicas }}
            # Callers keep arriving until every proxy has heard that the pod is going.
            - --drain-delay=5s
            - --drain-timeout=20s
            - --state-dir=/var/lib/headgate
            - --log-format=json
            {{- if .Values.accessLog }}
            - --access-log=-
            {{- end }}
            {{- with .Values.extraArgs }}{{ toYaml . | nindent 12 }}{{ end }}
          env:
            - name: HEADGATE_REDIS
              valueFrom:
                secretKeyRef: {name: {{ .Values.secretName | quote }}, key: redis-url}
            - name: HEADGATE_SECRET
              valueFrom:
                secretKeyRef: {name: {{ .Values.secretName | quote }}, key: secret}
            - name: HEADGATE_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ .Values.secretName | quote }}, key: admin-token}
            - name: HEADGATE_VIEWER_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ .Values.secretName | quote }}, key: viewer-token, optional: true}
            - name: HEADGATE_API_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ .Values.secretName | quote }}, key: api-token, optional: true}
            {{- if and .Values.kv.enabled (not .Values.kv.upstream) }}
            - name: HEADGATE_KV_UPSTREAM
              valueFrom:
                secretKeyRef: {name: {{ .Values.secretName | quote }}, key: kv-upstream}
            {{- end }}
            - name: HEADGATE_ZONE
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['topology.kubernetes.io/zone']"}
            # Below the container's limit, so that Go collects before the kernel kills.
            - name: GOMEMLIMIT
              value: {{ .Values.goMemLimit | quote }}
            {{- with .Values.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            {{- range include "headgate.fronts" . | fromYamlArray }}
            - {name: {{ .name }}, containerPort: {{ .port }}}
            {{- end }}
            - {name: admin, containerPort: 9090}
          # Neither probe depends on Redis: its outage must not take the pods out too.
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 10
            timeoutSeconds: 5
          # No CPU limit: throttling would add its pauses to every caller's latency.
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # The whole directory: a subPath mount never sees a change.
            - {name: policy, mountPath: /etc/headgate, readOnly: true}
            - {name: state, mountPath: /var/lib/headgate}
            {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: policy
          configMap: {name: {{ include "headgate.name" . }}-policy}
        # It outlasts a restart of the container, but not the pod.
        - name: state
          emptyDir: {}
        {{- with .Values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
