# A policy for ext-proc.yaml, with a rule of each layer.
version: 1
costs:
  - {base: 1, per_kib: 0.25, per_ms: 0.02}
limits:
  - name: per-address
    key: [ip]
    rate: 200/s
  - name: budget
    key: [header.x-api-key]
    rate: 5000/s
    unit: request_units
  - name: reports
    match: {path: /reports/*}
    key: [header.x-api-key]
    concurrent: 4
  - name: failed-logins
    match: {method: POST, path: /login}
    key: [ip]
    rate: 5/15m
    count_status: [401]
priorities:
  - {class: critical, match: {path: /checkout/*}}
shedding:
  caller: [ip]
hot_keys:
  - {name: listings, match: {path: /listings/*}, shared: true}
