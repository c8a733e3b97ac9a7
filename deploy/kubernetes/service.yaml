# Generated from deploy/helm by make manifests.
apiVersion: v1
kind: Service
metadata:
  name: headgate
  labels: {app.kubernetes.io/name: headgate}
spec:
  selector: {app.kubernetes.io/name: headgate}
  # Callers use their own zone's pods while it has any.
  trafficDistribution: PreferSameZone
  ports:
    - {name: api, port: 8081, targetPort: api, appProtocol: http}
    - {name: grpc, port: 8082, targetPort: grpc, appProtocol: kubernetes.io/h2c}
---
# Every pod's own address: for Prometheus, and for gRPC clients that balance
# their calls, which a Service would pin to one pod.
apiVersion: v1
kind: Service
metadata:
  name: headgate-pods
  labels: {app.kubernetes.io/name: headgate}
spec:
  selector: {app.kubernetes.io/name: headgate}
  clusterIP: None
  ports:
    - {name: grpc, port: 8082, targetPort: grpc, appProtocol: kubernetes.io/h2c}
    - {name: admin, port: 9090, targetPort: admin, appProtocol: http}
