# Envoy takes every request through `headgate serve --policy ext-proc-policy.yaml`, as its external processor.
static_resources:
  listeners:
    - name: web
      address:
        socket_address: {address: 127.0.0.1, port_value: 8000}
      # The largest body that a rule can read: the same as Headgate's --max-body.
      per_connection_buffer_limit_bytes: 16777216
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: web
                # Clients choose neither their address nor another spelling of a path.
                use_remote_address: true
                normalize_path: true
                merge_slashes: true
                # A client that stalls holds its slot and its place until then.
                stream_idle_timeout: 60s
                route_config:
                  virtual_hosts:
                    - name: app
                      domains: ["*"]
                      routes:
                        - match: {prefix: /}
                          route: {cluster: app, timeout: 0s} # The default would cut streams off after 15s.
                http_filters:
                  # Keep it last before the router: a cached answer skips the filters after it.
                  - name: envoy.filters.http.ext_proc
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ext_proc.v3.ExternalProcessor
                      grpc_service:
                        envoy_grpc: {cluster_name: headgate}
                      # Headers only, and Headgate asks for a body when a rule needs it.
                      processing_mode:
                        request_header_mode: SEND
                        response_header_mode: SEND
                      allow_mode_override: true
                      # The policy's ip.
                      request_attributes: [source.address]
                      # A request that must wait gets more time, up to Headgate's --ext-proc-timeout.
                      message_timeout: 1s
                      max_message_timeout: 30s
                      # Without Headgate, requests pass.
                      failure_mode_allow: true
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router

  clusters:
    - name: app
      load_assignment:
        cluster_name: app
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: 3000}

    - name: headgate
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config:
            http2_protocol_options: {}
      # Each request in flight is a stream. Those beyond the default of 1,024 would pass unchecked.
      circuit_breakers:
        thresholds:
          - {max_requests: 100000, max_pending_requests: 100000}
      health_checks:
        - grpc_health_check: {}
          interval: 2s
          timeout: 1s
          healthy_threshold: 1
          unhealthy_threshold: 2
      load_assignment:
        cluster_name: headgate
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: 8082}
