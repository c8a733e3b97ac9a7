# Takes every request of the Gateway "eg" through Headgate, as its external processor.
# It expects deploy/kubernetes in the same namespace. Headgate's NetworkPolicy must
# let Envoy's pods reach the grpc port.
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyExtensionPolicy
metadata:
  name: headgate
spec:
  targetRefs:
    - {group: gateway.networking.k8s.io, kind: Gateway, name: eg}
  extProc:
    - backendRefs:
        - {group: "", kind: Service, name: headgate, port: 8082}
      backendSettings:
        # Each request in flight is a stream. Those beyond the default of 1,024 would pass unchecked.
        circuitBreaker: {maxParallelRequests: 100000, maxPendingRequests: 100000}
      processingMode:
        # Headers only, and Headgate asks for a body when a rule needs it.
        request:
          attributes: [source.address] # the policy's ip
        response: {}
        allowModeOverride: true
      # Envoy Gateway cannot set max_message_timeout, so this is Headgate's --ext-proc-timeout.
      messageTimeout: 30s
      # Without Headgate, requests pass.
      failOpen: true
---
# Envoy answers 413 to a body that a rule reads if it is larger than this, which is
# 32 KiB by default. A Gateway takes one such policy: if it has one, add to that.
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: ClientTrafficPolicy
metadata:
  name: headgate
spec:
  targetRefs:
    - {group: gateway.networking.k8s.io, kind: Gateway, name: eg}
  connection:
    bufferLimit: 16Mi
