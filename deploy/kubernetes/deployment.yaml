# Generated from deploy/helm by make manifests.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: headgate
  labels: {app.kubernetes.io/name: headgate}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: headgate}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  template:
    metadata:
      labels: {app.kubernetes.io/name: headgate}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9090"
    spec:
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
            matchLabels: {app.kubernetes.io/name: headgate}
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {app.kubernetes.io/name: headgate}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: headgate
          image: "headgate:dev"
          args:
            - serve
            - --policy=/etc/headgate/policy.yaml
            - --api-listen=:8081
            - --grpc-listen=:8082
            - --admin-listen=:9090
            # The fewest pods: one that starts without Redis divides each limit by it.
            - --min-nodes=6
            # Callers keep arriving until every proxy has heard that the pod is going.
            - --drain-delay=5s
            - --drain-timeout=20s
            - --state-dir=/var/lib/headgate
            - --log-format=json
          env:
            - name: HEADGATE_REDIS
              valueFrom:
                secretKeyRef: {name: "headgate", key: redis-url}
            - name: HEADGATE_SECRET
              valueFrom:
                secretKeyRef: {name: "headgate", key: secret}
            - name: HEADGATE_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: {name: "headgate", key: admin-token}
            - name: HEADGATE_VIEWER_TOKEN
              valueFrom:
                secretKeyRef: {name: "headgate", key: viewer-token, optional: true}
            - name: HEADGATE_API_TOKEN
              valueFrom:
                secretKeyRef: {name: "headgate", key: api-token, optional: true}
            - name: HEADGATE_ZONE
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['topology.kubernetes.io/zone']"}
            # Below the container's limit, so that Go collects before the kernel kills.
            - name: GOMEMLIMIT
              value: "900MiB"
          ports:
            - {name: api, containerPort: 8081}
            - {name: grpc, containerPort: 8082}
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
          resources:
            limits:
              memory: 1Gi
            requests:
              cpu: "1"
              memory: 1Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # The whole directory: a subPath mount never sees a change.
            - {name: policy, mountPath: /etc/headgate, readOnly: true}
            - {name: state, mountPath: /var/lib/headgate}
      volumes:
        - name: policy
          configMap: {name: headgate-policy}
        # It outlasts a restart of the container, but not the pod.
        - name: state
          emptyDir: {}
