# Values for Envoy Gateway's Helm chart that put Headgate in the place of its rate
# limit service. Your BackendTrafficPolicies stay as they are.
config:
  envoyGateway:
    rateLimit:
      backend:
        type: Redis
        redis:
          url: redis.redis-system.svc.cluster.local:6379
      # Longer than Headgate waits for Redis, so that limits hold while Redis is down.
      timeout: 1s
    provider:
      type: Kubernetes
      kubernetes:
        rateLimitDeployment:
          replicas: 2
          pod:
            volumes:
              - {name: state, emptyDir: {}}
          container:
            # Built from deploy/Dockerfile, and pushed to your registry.
            image: registry.example/headgate:dev
            env:
              - {name: HEADGATE_MIN_NODES, value: "2"} # as replicas
            # The root file system is read-only.
            volumeMounts:
              - {name: state, mountPath: /var/lib/headgate}
