# yaml-language-server: $schema=../../deploy/policy.schema.json
#
# Login protection. Each attempt is counted when it starts and refunded unless
# it fails, so guesses sent in parallel are bounded too.
version: 1
trusted_proxies: [10.0.0.0/8]
headers: none # do not tell a guesser how many tries are left

limits:
  # Many passwords against one account, from anywhere. Keys are compared exactly:
  # if Alice and alice are one account, add ignore_case: true.
  - &failures
    name: failures-per-account
    match: {method: POST, path: "/accounts/{account}/login"}
    key: [path.account]
    rate: 5/15m
    algorithm: sliding_window
    count_status: [401, 403]
    consistency: replicated # a failover does not forget the failures
    on_store_failure: deny

  # One password against many accounts, from one address.
  - <<: *failures
    name: failures-per-address
    key: [ip]
    rate: 20/hour

  # Hashing a password is costly whether or not it is right.
  - name: attempts-per-address
    match: {method: POST, path: "/accounts/{account}/login"}
    key: [ip]
    rate: 60/min
