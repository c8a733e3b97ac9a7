# Generated from deploy/helm by make manifests.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: headgate
  labels: {app.kubernetes.io/name: headgate}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: headgate}
  minReplicas: 6
  maxReplicas: 60
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 60}
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 600
      policies:
        - {type: Percent, value: 10, periodSeconds: 60}
