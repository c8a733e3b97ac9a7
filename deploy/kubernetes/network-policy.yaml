# Generated from deploy/helm by make manifests.
# Whoever can ask for a decision can spend any caller's limit, so only pods that
# are labelled as clients may.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: headgate
  labels: {app.kubernetes.io/name: headgate}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: headgate}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: api}]
      from:
        - podSelector:
            matchLabels:
              headgate-client: "true"
    - ports: [{port: grpc}]
      from:
        - podSelector:
            matchLabels:
              headgate-client: "true"
    - ports: [{port: admin}]
      from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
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
