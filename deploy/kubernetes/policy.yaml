# Generated from deploy/helm by make manifests.
# Running pods load a change by themselves, once the kubelet has delivered it.
apiVersion: v1
kind: ConfigMap
metadata:
  name: headgate-policy
  labels: {app.kubernetes.io/name: headgate}
data:
  policy.yaml: |
    version: 1
    limits:
      - name: per-user
        key: [user]
        rate: 100/s
        burst: 500
        mode: shadow # counts, and denies nothing until this line goes
