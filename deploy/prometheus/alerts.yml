groups:
  - name: headgate
    rules:
      - alert: HeadgateNodeDown
        expr: up{job=~"headgate.*"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."
          runbook_url: https://github.com/headgate-go/headgate/blob/main/docs/runbooks.md#headgatenodedown

      - alert: HeadgateFleetDown
        expr: sum by (job) (up{job=~"headgate.*"}) == 0 or absent(up{job=~"headgate.*"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No Headgate node answers."
          runbook_url: https://github.com/headgate-go/headgate/blob/main/docs/runbooks.md#headgatefleetdown

      - alert: HeadgateShardDown
        expr: count by (job, shard) (headgate_store_up == 0)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Nodes that cannot reach Redis at {{ $labels.shard }}: {{ $value }}."
          runbook_url: https://github.com/headgate-go/headgate/blob/main/docs/runbooks.md#headgatesharddown

      - alert: HeadgateDegraded
        expr: |
          sum by (job) (rate(headgate_degraded_decisions_total[5m]))
            / sum by (job) (rate(headgate_decisions_total[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of decisions are made without Redis."
          runbook_url: https://github.com/headgate-go/headgate/blob/main/docs/runbooks.md#headgatedegraded

      - alert: HeadgateShardSlow
        expr: histogram_quantile(0.99, sum by (job, shard, le) (rate(headgate_store_latency_seconds_bucket[5m]))) > 0.025
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The p99 of calls to {{ $labels.shard }} is {{ $value | humanizeDuration }}."
          runbook_url: https://github.com/headgate-go/headgate/blob/main/docs/runbooks.md#headgateshardslow

      - alert: HeadgatePolicyRejected
        expr: headgate_policy_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused its policy file, and could not start with it."
          runbook_url: https://github.com/headgate-go/headgate/blob/main/docs/runbooks.md#headgatepolicyrejected

      - alert: HeadgatePoliciesDiffer
        expr: count by (job) (count by (job, hash) (headgate_policy_info)) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The nodes enforce {{ $value }} different policies."
          runbook_url: https://github.com/headgate-go/headgate/blob/main/docs/runbooks.md#headgatepoliciesdiffer

      - alert: HeadgateSecretsDiffer
        expr: max by (job) (headgate_secret_mismatched_nodes) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The nodes have different secrets, so they count callers apart."
          runbook_url: https://github.com/headgate-go/headgate/blob/main/docs/runbooks.md#headgatesecretsdiffer

      - alert: HeadgateLimitEnforcesNothing
        expr: max by (job, limit, cause) (headgate_limit_not_enforced) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.limit }} is not enforced: {{ $labels.cause }}."
          runbook_url: https://github.com/headgate-go/headgate/blob/main/docs/runbooks.md#headgatelimitenforcesnothing

      - alert: HeadgateLimitDenying
        expr: |
          sum by (job, limit) (rate(headgate_decisions_total{result="denied"}[5m]))
            / sum by (job, limit) (rate(headgate_decisions_total[5m])) > 0.25
          and sum by (job, limit) (rate(headgate_decisions_total{result="denied"}[5m])) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.limit }} denies {{ $value | humanizePercentage }} of its requests."
          runbook_url: https://github.com/headgate-go/headgate/blob/main/docs/runbooks.md#headgatelimitdenying

      - alert: HeadgateLimitNotEnforced
        expr: max by (job, limit) (headgate_limit_mode{mode="off"}) == 1
        for: 1d
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.limit }} has been off for a day."
          runbook_url: https://github.com/headgate-go/headgate/blob/main/docs/runbooks.md#headgatelimitnotenforced

      - alert: HeadgateShedding
        expr: |
          sum by (job) (rate(headgate_requests_total{result="shed"}[5m]))
            / sum by (job) (rate(headgate_requests_total[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests are shed."
          runbook_url: https://github.com/headgate-go/headgate/blob/main/docs/runbooks.md#headgateshedding

      - alert: HeadgateSheddingCritical
        expr: sum by (job) (rate(headgate_requests_total{class="critical", result="shed"}[2m])) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "Critical requests are being shed."
          runbook_url: https://github.com/headgate-go/headgate/blob/main/docs/runbooks.md#headgatesheddingcritical

      - alert: HeadgateUpstreamFailing
        expr: |
          sum by (job) (rate(headgate_upstream_errors_total[5m]))
            / sum by (job) (rate(headgate_requests_total{result="allowed"}[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The upstream fails to answer {{ $value | humanizePercentage }} of requests."
          runbook_url: https://github.com/headgate-go/headgate/blob/main/docs/runbooks.md#headgateupstreamfailing

      - alert: HeadgateReplicaDown
        expr: count by (job, upstream, replica) (headgate_replica_up == 0)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Nodes that cannot reach {{ $labels.replica }} of {{ $labels.upstream }}: {{ $value }}."
          runbook_url: https://github.com/headgate-go/headgate/blob/main/docs/runbooks.md#headgatereplicadown

      - alert: HeadgateUpstreamDown
        expr: max by (job, upstream) (headgate_replica_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No node can reach any replica of {{ $labels.upstream }}."
          runbook_url: https://github.com/headgate-go/headgate/blob/main/docs/runbooks.md#headgateupstreamdown

      - alert: HeadgateLookupDown
        expr: count by (job, lookup) (headgate_lookup_up == 0)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Nodes whose lookup {{ $labels.lookup }} fails: {{ $value }}."
          runbook_url: https://github.com/headgate-go/headgate/blob/main/docs/runbooks.md#headgatelookupdown

      - alert: HeadgateTokenKeysUnreadable
        expr: count by (job, issuer) (headgate_jwt_keys_up == 0)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Nodes that cannot read the keys of {{ $labels.issuer }}: {{ $value }}."
          runbook_url: https://github.com/headgate-go/headgate/blob/main/docs/runbooks.md#headgatetokenkeysunreadable

      - alert: HeadgateKeyValueShardDown
        expr: count by (job, shard) (headgate_kv_shard_up == 0)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Nodes that cannot reach the key-value store at {{ $labels.shard }}: {{ $value }}."
          runbook_url: https://github.com/headgate-go/headgate/blob/main/docs/runbooks.md#headgatekeyvaluesharddown

      - alert: HeadgateKeyValueClientsRefused
        expr: sum by (job) (rate(headgate_kv_clients_closed_total{cause="too_many"}[5m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The key-value gateway is turning clients away."
          runbook_url: https://github.com/headgate-go/headgate/blob/main/docs/runbooks.md#headgatekeyvalueclientsrefused

      - alert: HeadgateAccessLogDropping
        expr: rate(headgate_access_log_lines_total{result="dropped"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is dropping lines of its access log."
          runbook_url: https://github.com/headgate-go/headgate/blob/main/docs/runbooks.md#headgateaccesslogdropping
