# The defaults run the decision API and the services for Envoy (rate limits and
# ext_proc). proxy and kv add the other fronts, and one release can run them all.

image:
  repository: headgate # where you pushed the image
  tag: "" # the chart's appVersion if empty
imagePullSecrets: []

# The Secret with the keys redis-url, secret, admin-token and, if you like,
# viewer-token and api-token. The chart does not make it.
secretName: headgate

# The policy's text: --set-file policy=policy.yaml. Pods load a change by themselves.
policy: |
  version: 1
  limits:
    - name: per-user
      key: [user]
      rate: 100/s
      burst: 500
      mode: shadow # counts, and denies nothing until this line goes

api:
  enabled: true
envoy:
  enabled: true
proxy:
  enabled: false
  # The replicas of the service, such as http://shop:3000. It may be empty if the
  # policy has upstreams.
  upstreams: []
kv:
  enabled: false
  # The store to protect, such as redis://store:6379. If the URL holds a password,
  # leave this empty and give the Secret the key kv-upstream.
  upstream: ""

accessLog: false # to standard output
extraArgs: []
extraEnv: [] # such as OTEL_EXPORTER_OTLP_ENDPOINT
extraVolumes: [] # such as certificates, or keys for jwt
extraVolumeMounts: []

# With autoscaling, the fewest pods. A pod that starts without Redis divides each
# limit by it.
replicas: 6 # two in each of three zones
autoscaling:
  enabled: true
  maxReplicas: 60
  cpuPercent: 60 # so that two zones can take over the third's traffic

# No CPU limit: throttling would add its pauses to every caller's latency.
resources:
  requests: {cpu: "1", memory: 1Gi}
  limits: {memory: 1Gi}
# Below the memory limit, so that Go collects before the kernel kills.
goMemLimit: 900MiB

podAnnotations: {}
nodeSelector: {}
tolerations: []

service:
  # Callers use their own zone's pods while it has any. Before Kubernetes 1.35, use PreferClose.
  trafficDistribution: PreferSameZone

networkPolicy:
  enabled: true
  # Who may use the decision API, the services for Envoy and the key-value gateway.
  # Add a namespaceSelector for clients in another namespace. Anyone may use the proxy.
  clients:
    - podSelector:
        matchLabels: {headgate-client: "true"}
  monitoring:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
