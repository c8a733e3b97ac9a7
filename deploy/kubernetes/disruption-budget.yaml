# Generated from deploy/helm by make manifests.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: headgate
  labels: {app.kubernetes.io/name: headgate}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: headgate}
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
