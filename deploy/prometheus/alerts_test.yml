# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a node that stays down, not one that restarts
    interval: 1m
    input_series:
      - {series: 'up{job="headgate", instance="a"}', values: 0x30}
      - {series: 'up{job="headgate", instance="restarted"}', values: 1x17 0x2 1x10}
      - {series: 'up{job="other", instance="c"}', values: 0x30}
    alert_rule_test:
      - alertname: HeadgateNodeDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: headgate, instance: a, severity: warning}
            exp_annotations:
              summary: "a cannot be scraped."
              runbook_url: https://github.com/headgate-go/headgate/blob/main/docs/runbooks.md#headgatenodedown

  - name: a fleet with no node left, not one with a node left
    interval: 1m
    input_series:
      - {series: 'up{job="headgate", instance="a"}', values: 0x30}
      - {series: 'up{job="headgate-eu", instance="b"}', values: 0x30}
      - {series: 'up{job="headgate-eu", instance="c"}', values: 1x30}
    alert_rule_test:
      - alertname: HeadgateFleetDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: headgate, severity: critical}
            exp_annotations:
              summary: "No Headgate node answers."
              runbook_url: https://github.com/headgate-go/headgate/blob/main/docs/runbooks.md#headgatefleetdown

  - name: a shard that stays down, not one that fails over
    interval: 1m
    input_series:
      - {series: 'headgate_store_up{job="headgate", instance="a", shard="r1"}', values: 0x30}
      - {series: 'headgate_store_up{job="headgate", instance="b", shard="r1"}', values: 0x30}
      - {series: 'headgate_store_up{job="headgate", instance="a", shard="r2"}', values: 1x19 0 1x10}
    alert_rule_test:
      - alertname: HeadgateShardDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: headgate, shard: r1, severity: critical}
            exp_annotations:
              summary: "Nodes that cannot reach Redis at r1: 2."
              runbook_url: https://github.com/headgate-go/headgate/blob/main/docs/runbooks.md#headgatesharddown

  - name: many decisions without Redis, not a few
    interval: 1m
    input_series:
      - {series: 'headgate_degraded_decisions_total{job="headgate", instance="a", limit="x"}', values: 0+60x30}
      - {series: 'headgate_decisions_total{job="headgate", instance="a", limit="x", result="allowed"}', values: 0+600x30}
      - {series: 'headgate_degraded_decisions_total{job="headgate-eu", limit="x"}', values: 0+1x30}
      - {series: 'headgate_decisions_total{job="headgate-eu", limit="x", result="allowed"}', values: 0+600x30}
    alert_rule_test:
      - alertname: HeadgateDegraded
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: headgate, severity: warning}
            exp_annotations:
              summary: "10% of decisions are made without Redis."
              runbook_url: https://github.com/headgate-go/headgate/blob/main/docs/runbooks.md#headgatedegraded

  - name: a slow shard, not a quick one
    interval: 1m
    input_series:
      - {series: 'headgate_store_latency_seconds_bucket{job="headgate", instance="a", shard="r1", le="0.025"}', values: 0x30}
      - {series: 'headgate_store_latency_seconds_bucket{job="headgate", instance="a", shard="r1", le="0.05"}', values: 0+600x30}
      - {series: 'headgate_store_latency_seconds_bucket{job="headgate", instance="a", shard="r1", le="+Inf"}', values: 0+600x30}
      - {series: 'headgate_store_latency_seconds_bucket{job="headgate", instance="a", shard="r2", le="0.025"}', values: 0+600x30}
      - {series: 'headgate_store_latency_seconds_bucket{job="headgate", instance="a", shard="r2", le="0.05"}', values: 0+600x30}
      - {series: 'headgate_store_latency_seconds_bucket{job="headgate", instance="a", shard="r2", le="+Inf"}', values: 0+600x30}
    alert_rule_test:
      - alertname: HeadgateShardSlow
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: headgate, shard: r1, severity: warning}
            exp_annotations:
              summary: "The p99 of calls to r1 is 49.75ms."
              runbook_url: https://github.com/headgate-go/headgate/blob/main/docs/runbooks.md#headgateshardslow

  - name: a bad file that stays, not one that is mended
    interval: 1m
    input_series:
      - {series: 'headgate_policy_last_reload_successful{job="headgate", instance="a"}', values: 0x30}
      - {series: 'headgate_policy_last_reload_successful{job="headgate", instance="mended"}', values: 0x10 1x20}
    alert_rule_test:
      - alertname: HeadgatePolicyRejected
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: headgate, instance: a, severity: warning}
            exp_annotations:
              summary: "a refused its policy file, and could not start with it."
              runbook_url: https://github.com/headgate-go/headgate/blob/main/docs/runbooks.md#headgatepolicyrejected

  - name: nodes that disagree, not fleets that do
    interval: 1m
    input_series:
      - {series: 'headgate_policy_info{job="headgate", instance="a", hash="1"}', values: 1x30}
      - {series: 'headgate_policy_info{job="headgate", instance="b", hash="2"}', values: 1x30}
      - {series: 'headgate_policy_info{job="headgate-eu", instance="c", hash="3"}', values: 1x30}
      - {series: 'headgate_policy_info{job="headgate-eu", instance="d", hash="3"}', values: 1x30}
    alert_rule_test:
      - alertname: HeadgatePoliciesDiffer
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: headgate, severity: warning}
            exp_annotations:
              summary: "The nodes enforce 2 different policies."
              runbook_url: https://github.com/headgate-go/headgate/blob/main/docs/runbooks.md#headgatepoliciesdiffer

  - name: secrets that stay different, not ones that are being replaced
    interval: 1m
    input_series:
      - {series: 'headgate_secret_mismatched_nodes{job="headgate", instance="a"}', values: 1x30}
      - {series: 'headgate_secret_mismatched_nodes{job="headgate", instance="b"}', values: 1x30}
      - {series: 'headgate_secret_mismatched_nodes{job="headgate-eu", instance="c"}', values: 0x10 1x20}
    alert_rule_test:
      - alertname: HeadgateSecretsDiffer
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: headgate, severity: warning}
            exp_annotations:
              summary: "The nodes have different secrets, so they count callers apart."
              runbook_url: https://github.com/headgate-go/headgate/blob/main/docs/runbooks.md#headgatesecretsdiffer

  - name: a limit that never gets its key, not one that soon does
    interval: 1m
    input_series:
      - {series: 'headgate_limit_not_enforced{job="headgate", instance="a", limit="per-user", cause="key_missing"}', values: 1x30}
      - {series: 'headgate_limit_not_enforced{job="headgate", instance="a", limit="per-key", cause="key_missing"}', values: 1x3 stale}
    alert_rule_test:
      - alertname: HeadgateLimitEnforcesNothing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: headgate, limit: per-user, cause: key_missing, severity: warning}
            exp_annotations:
              summary: "per-user is not enforced: key_missing."
              runbook_url: https://github.com/headgate-go/headgate/blob/main/docs/runbooks.md#headgatelimitenforcesnothing

  - name: a limit that denies much, not a quiet or a shadow one
    interval: 1m
    input_series:
      - {series: 'headgate_decisions_total{job="headgate", instance="a", limit="busy", result="denied"}', values: 0+600x30}
      - {series: 'headgate_decisions_total{job="headgate", instance="a", limit="busy", result="allowed"}', values: 0+600x30}
      - {series: 'headgate_decisions_total{job="headgate", instance="a", limit="rare", result="denied"}', values: 0+6x30}
      - {series: 'headgate_decisions_total{job="headgate", instance="a", limit="trial", result="shadow_denied"}', values: 0+600x30}
    alert_rule_test:
      - alertname: HeadgateLimitDenying
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: headgate, limit: busy, severity: warning}
            exp_annotations:
              summary: "busy denies 50% of its requests."
              runbook_url: https://github.com/headgate-go/headgate/blob/main/docs/runbooks.md#headgatelimitdenying

  - name: a limit left off, not one switched on again
    interval: 1m
    input_series:
      - {series: 'headgate_limit_mode{job="headgate", instance="a", limit="x", mode="off"}', values: 1x1500}
      - {series: 'headgate_limit_mode{job="headgate", instance="a", limit="y", mode="off"}', values: 1x600 0x900}
    alert_rule_test:
      - alertname: HeadgateLimitNotEnforced
        eval_time: 25h
        exp_alerts:
          - exp_labels: {job: headgate, limit: x, severity: info}
            exp_annotations:
              summary: "x has been off for a day."
              runbook_url: https://github.com/headgate-go/headgate/blob/main/docs/runbooks.md#headgatelimitnotenforced

  - name: lasting overload, not a spike
    interval: 1m
    input_series:
      - {series: 'headgate_requests_total{job="headgate", instance="a", class="low", result="shed"}', values: 0+120x30}
      - {series: 'headgate_requests_total{job="headgate", instance="a", class="normal", result="allowed"}', values: 0+480x30}
      - {series: 'headgate_requests_total{job="headgate-eu", class="low", result="shed"}', values: 0+600x3 1800x27}
      - {series: 'headgate_requests_total{job="headgate-eu", class="low", result="allowed"}', values: 0+600x30}
    alert_rule_test:
      - alertname: HeadgateShedding
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: headgate, severity: warning}
            exp_annotations:
              summary: "20% of requests are shed."
              runbook_url: https://github.com/headgate-go/headgate/blob/main/docs/runbooks.md#headgateshedding

  - name: critical work shed, not low
    interval: 1m
    input_series:
      - {series: 'headgate_requests_total{job="headgate", instance="a", class="critical", result="shed"}', values: 0+6x30}
      - {series: 'headgate_requests_total{job="headgate-eu", class="low", result="shed"}', values: 0+600x30}
    alert_rule_test:
      - alertname: HeadgateSheddingCritical
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: headgate, severity: critical}
            exp_annotations:
              summary: "Critical requests are being shed."
              runbook_url: https://github.com/headgate-go/headgate/blob/main/docs/runbooks.md#headgatesheddingcritical

  - name: many failures, not a few
    interval: 1m
    input_series:
      - {series: 'headgate_upstream_errors_total{job="headgate", instance="a", status="502"}', values: 0+60x30}
      - {series: 'headgate_requests_total{job="headgate", instance="a", class="normal", result="allowed"}', values: 0+600x30}
      - {series: 'headgate_upstream_errors_total{job="headgate-eu", status="504"}', values: 0+6x30}
      - {series: 'headgate_requests_total{job="headgate-eu", class="normal", result="allowed"}', values: 0+600x30}
    alert_rule_test:
      - alertname: HeadgateUpstreamFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: headgate, severity: critical}
            exp_annotations:
              summary: "The upstream fails to answer 10% of requests."
              runbook_url: https://github.com/headgate-go/headgate/blob/main/docs/runbooks.md#headgateupstreamfailing

  - name: a replica that stays aside, not one that restarts
    interval: 1m
    input_series:
      - {series: 'headgate_replica_up{job="headgate", instance="a", upstream="search", replica="s1:80"}', values: 0x30}
      - {series: 'headgate_replica_up{job="headgate", instance="a", upstream="search", replica="s2:80"}', values: 1x17 0x2 1x10}
    alert_rule_test:
      - alertname: HeadgateReplicaDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: headgate, upstream: search, replica: "s1:80", severity: warning}
            exp_annotations:
              summary: "Nodes that cannot reach s1:80 of search: 1."
              runbook_url: https://github.com/headgate-go/headgate/blob/main/docs/runbooks.md#headgatereplicadown

  - name: an upstream with no replica left, not one with a replica left
    interval: 1m
    input_series:
      - {series: 'headgate_replica_up{job="headgate", upstream="search", replica="s1:80"}', values: 0x30}
      - {series: 'headgate_replica_up{job="headgate", upstream="default", replica="a1:80"}', values: 0x30}
      - {series: 'headgate_replica_up{job="headgate", upstream="default", replica="a2:80"}', values: 1x30}
    alert_rule_test:
      - alertname: HeadgateUpstreamDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: headgate, upstream: search, severity: critical}
            exp_annotations:
              summary: "No node can reach any replica of search."
              runbook_url: https://github.com/headgate-go/headgate/blob/main/docs/runbooks.md#headgateupstreamdown

  - name: a lookup that keeps failing, not one that recovers
    interval: 1m
    input_series:
      - {series: 'headgate_lookup_up{job="headgate", instance="a", lookup="customer"}', values: 0x30}
      - {series: 'headgate_lookup_up{job="headgate", instance="a", lookup="team"}', values: 1x17 0x2 1x10}
    alert_rule_test:
      - alertname: HeadgateLookupDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: headgate, lookup: customer, severity: warning}
            exp_annotations:
              summary: "Nodes whose lookup customer fails: 1."
              runbook_url: https://github.com/headgate-go/headgate/blob/main/docs/runbooks.md#headgatelookupdown

  - name: keys that stay unreadable, not for ten minutes
    interval: 1m
    input_series:
      - {series: 'headgate_jwt_keys_up{job="headgate", instance="a", issuer="https://id.example"}', values: 0x30}
      - {series: 'headgate_jwt_keys_up{job="headgate", instance="a", issuer="https://sso.example"}', values: 1x10 0x19}
    alert_rule_test:
      - alertname: HeadgateTokenKeysUnreadable
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: headgate, issuer: "https://id.example", severity: warning}
            exp_annotations:
              summary: "Nodes that cannot read the keys of https://id.example: 1."
              runbook_url: https://github.com/headgate-go/headgate/blob/main/docs/runbooks.md#headgatetokenkeysunreadable

  - name: a shard of the store that stays down, not one that fails over
    interval: 1m
    input_series:
      - {series: 'headgate_kv_shard_up{job="headgate", instance="a", shard="k1"}', values: 0x30}
      - {series: 'headgate_kv_shard_up{job="headgate", instance="a", shard="k2"}', values: 1x19 0 1x10}
    alert_rule_test:
      - alertname: HeadgateKeyValueShardDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: headgate, shard: k1, severity: critical}
            exp_annotations:
              summary: "Nodes that cannot reach the key-value store at k1: 1."
              runbook_url: https://github.com/headgate-go/headgate/blob/main/docs/runbooks.md#headgatekeyvaluesharddown

  - name: clients refused for lack of room, not slow ones
    interval: 1m
    input_series:
      - {series: 'headgate_kv_clients_closed_total{job="headgate", cause="too_many"}', values: 0+6x30}
      - {series: 'headgate_kv_clients_closed_total{job="headgate-eu", cause="too_slow"}', values: 0+6x30}
    alert_rule_test:
      - alertname: HeadgateKeyValueClientsRefused
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: headgate, severity: warning}
            exp_annotations:
              summary: "The key-value gateway is turning clients away."
              runbook_url: https://github.com/headgate-go/headgate/blob/main/docs/runbooks.md#headgatekeyvalueclientsrefused

  - name: a log that keeps dropping lines, not one that did once
    interval: 1m
    input_series:
      - {series: 'headgate_access_log_lines_total{job="headgate", instance="a", result="dropped"}', values: 0+60x30}
      - {series: 'headgate_access_log_lines_total{job="headgate", instance="b", result="dropped"}', values: 0x16 500x13}
    alert_rule_test:
      - alertname: HeadgateAccessLogDropping
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: headgate, instance: a, result: dropped, severity: warning}
            exp_annotations:
              summary: "a is dropping lines of its access log."
              runbook_url: https://github.com/headgate-go/headgate/blob/main/docs/runbooks.md#headgateaccesslogdropping
