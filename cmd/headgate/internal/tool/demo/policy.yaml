# The policy that `headgate demo` serves.
version: 1

priorities:
  - {class: critical, match: {method: POST, path: /checkout}}
  - {class: critical, match: {user: shop}}
  - {class: low, match: {path: /recommendations}}

costs:
  - {match: {command: "*"}, base: 0.1, per_ms: 1} # for the key-value gateway
  - {base: 1, per_row: 0.1}

limits:
  - name: per-key
    key: [header.x-api-key]
    rate: 40/s
  - name: read-budget
    key: [header.x-api-key]
    rate: 400/s
    unit: request_units
  - name: stricter-trial # only reports whom it would limit
    key: [header.x-api-key]
    rate: 25/s
    mode: shadow
  - name: store-time # milliseconds of the store's time
    key: [user]
    rate: 200/s
    unit: request_units

shedding:
  caller: [header.x-api-key]
  groups:
    - {name: store, match: {command: "*"}}

hot_keys:
  - {name: listings, match: {path: /listings/*}, shared: true, threshold: 20/s, ttl: 1s}
