openapi: 3.0.3
info:
  title: Headgate
  version: "1"
  description: |
    Ask whether to do a request's work, and report afterwards what it cost.
    A body holds at most 262,144 bytes. A field that is null counts as absent.

    The routes tagged `admin` are for operators, and are on the admin listener.
    Their answers may gain fields.
servers:
  - url: http://127.0.0.1:8081
security:
  - {}
  - token: []
paths:
  /v1/check:
    post:
      operationId: check
      summary: Decide on a request, and charge it if it is allowed.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Check"}
            example: {attributes: {user: "42"}, cost: {input_tokens: 900}, ttl_ms: 60000}
      responses:
        "200": {$ref: "#/components/responses/Decision"}
        "400":
          description: A malformed call, or a denial whose reason is `ambiguous`.
          content:
            application/problem+json:
              schema: {$ref: "#/components/schemas/Problem"}
            application/json:
              schema: {$ref: "#/components/schemas/Decision"}
        "401": {$ref: "#/components/responses/Problem"}
        "413": {$ref: "#/components/responses/Problem"}
        "429": {$ref: "#/components/responses/Decision"}
        "503": {$ref: "#/components/responses/Decision"}
        default: {$ref: "#/components/responses/Decision"}
  /v1/done:
    post:
      operationId: done
      summary: Settle a ticket and release its slots. Safe to repeat.
      description: |
        While Redis is down the answer is `settled`, and the ticket is applied
        once when Redis returns, however many nodes were given it.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Done"}
      responses:
        "200":
          description: The ticket needs nothing more.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Settlement"}
        "400": {$ref: "#/components/responses/Problem"}
        "401": {$ref: "#/components/responses/Problem"}
        "413": {$ref: "#/components/responses/Problem"}
  /v1/auth:
    get:
      operationId: auth
      summary: Forward auth for a gateway. Any other method does the same.
      description: |
        Checks the request that a gateway describes in its forwarding
        headers against the rate limits.
      security:
        - {}
        - gatewayToken: []
      parameters:
        - name: deny_status
          in: query
          description: The status of every refusal, for nginx, which passes on only 401 and 403.
          schema: {type: integer, minimum: 400, maximum: 599}
        - name: gateway_timeout
          in: query
          description: How long the gateway waits, at least 100ms. A delay that would outlast it is a denial.
          schema: {type: string, example: 1s}
      responses:
        "200":
          description: Pass the request on.
          headers:
            RateLimit: {$ref: "#/components/headers/RateLimit"}
            RateLimit-Policy: {$ref: "#/components/headers/RateLimit-Policy"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/status:
    servers: [{url: "http://127.0.0.1:9090"}]
    get:
      operationId: status
      summary: The limits, shedders, backends and nodes.
      tags: [admin]
      security: [{}, {viewerToken: []}, {adminToken: []}]
      parameters:
        - {$ref: "#/components/parameters/node"}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}}
        default: {$ref: "#/components/responses/AdminProblem"}
  /v1/top:
    servers: [{url: "http://127.0.0.1:9090"}]
    get:
      operationId: top
      summary: The most limited callers, and the hot keys.
      tags: [admin]
      security: [{}, {viewerToken: []}, {adminToken: []}]
      parameters:
        - {$ref: "#/components/parameters/node"}
        - {name: count, in: query, schema: {type: integer}}
        - {name: limit, in: query, schema: {type: string}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Top"}}}}
        default: {$ref: "#/components/responses/AdminProblem"}
  /v1/history:
    servers: [{url: "http://127.0.0.1:9090"}]
    get:
      operationId: history
      summary: Up to 15 minutes of samples, after the one with a `seq`.
      tags: [admin]
      security: [{}, {viewerToken: []}, {adminToken: []}]
      parameters:
        - {$ref: "#/components/parameters/node"}
        - {name: after, in: query, schema: {type: integer}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/History"}}}}
        default: {$ref: "#/components/responses/AdminProblem"}
  /v1/find:
    servers: [{url: "http://127.0.0.1:9090"}]
    post:
      operationId: find
      summary: One caller's balances, last denials and overrides.
      tags: [admin]
      security: [{}, {viewerToken: []}, {adminToken: []}]
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/FindRequest"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Found"}}}}
        default: {$ref: "#/components/responses/AdminProblem"}
  /v1/explain:
    servers: [{url: "http://127.0.0.1:9090"}]
    post:
      operationId: explain
      summary: The limits that a request would meet. It spends nothing.
      tags: [admin]
      security: [{}, {viewerToken: []}, {adminToken: []}]
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/ExplainRequest"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Explanation"}}}}
        default: {$ref: "#/components/responses/AdminProblem"}
  /v1/usage:
    servers: [{url: "http://127.0.0.1:9090"}]
    post:
      operationId: usage
      summary: What callers have used of a window limit.
      tags: [admin]
      security: [{}, {viewerToken: []}, {adminToken: []}]
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/UsageRequest"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/UsageReport"}}}}
        default: {$ref: "#/components/responses/AdminProblem"}
  /v1/audit:
    servers: [{url: "http://127.0.0.1:9090"}]
    get:
      operationId: audit
      summary: The latest run-time changes.
      tags: [admin]
      security: [{}, {viewerToken: []}, {adminToken: []}]
      parameters:
        - {name: count, in: query, schema: {type: integer}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Audit"}}}}
        default: {$ref: "#/components/responses/AdminProblem"}
  /v1/overrides:
    servers: [{url: "http://127.0.0.1:9090"}]
    get:
      operationId: listOverrides
      summary: The overrides in force.
      tags: [admin]
      security: [{}, {viewerToken: []}, {adminToken: []}]
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Overrides"}}}}
        default: {$ref: "#/components/responses/AdminProblem"}
    post:
      operationId: setOverride
      summary: Give one caller other numbers for a while.
      tags: [admin]
      security: [{}, {adminToken: []}]
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/OverrideRequest"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Outcome"}}}}
        default: {$ref: "#/components/responses/AdminProblem"}
  /v1/overrides/remove:
    servers: [{url: "http://127.0.0.1:9090"}]
    post:
      operationId: removeOverride
      summary: End an override early.
      tags: [admin]
      security: [{}, {adminToken: []}]
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Target"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Outcome"}}}}
        default: {$ref: "#/components/responses/AdminProblem"}
  /v1/reset:
    servers: [{url: "http://127.0.0.1:9090"}]
    post:
      operationId: reset
      summary: Forget what one caller has used of a limit.
      tags: [admin]
      security: [{}, {adminToken: []}]
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Target"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Outcome"}}}}
        default: {$ref: "#/components/responses/AdminProblem"}
  /v1/mode:
    servers: [{url: "http://127.0.0.1:9090"}]
    post:
      operationId: setMode
      summary: Switch a rule to enforce, shadow or off.
      tags: [admin]
      security: [{}, {adminToken: []}]
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/ModeRequest"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Outcome"}}}}
        default: {$ref: "#/components/responses/AdminProblem"}
  /v1/backup:
    servers: [{url: "http://127.0.0.1:9090"}]
    get:
      operationId: backup
      summary: The policy and the run-time changes.
      tags: [admin]
      security: [{}, {viewerToken: []}, {adminToken: []}]
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Backup"}}}}
        default: {$ref: "#/components/responses/AdminProblem"}
  /v1/restore:
    servers: [{url: "http://127.0.0.1:9090"}]
    post:
      operationId: restore
      summary: Add a backup's changes to the fleet.
      tags: [admin]
      security: [{}, {adminToken: []}]
      parameters:
        - {name: overwrite, in: query, schema: {type: boolean}}
        - {name: skip_overrides, in: query, schema: {type: boolean}}
        - {name: note, in: query, schema: {type: string}}
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Backup"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Restored"}}}}
        default: {$ref: "#/components/responses/AdminProblem"}
components:
  parameters:
    node:
      name: node
      in: query
      description: "`all` for the fleet, `self` for the node asked, or another node's id or host."
      schema: {type: string, default: self}
  securitySchemes:
    token: {type: http, scheme: bearer, description: "Required if the server has --api-token."}
    gatewayToken: {type: apiKey, in: header, name: Headgate-Token, description: The same token.}
    adminToken: {type: http, scheme: bearer, description: "--admin-token, which may look and change."}
    viewerToken: {type: http, scheme: bearer, description: "--viewer-token, which may look, with key values masked."}
  headers:
    RateLimit:
      description: What is left of each limit, in the style that the policy's `headers` picks.
      schema: {type: string}
    RateLimit-Policy:
      description: The size of each limit.
      schema: {type: string}
    Retry-After:
      description: Seconds to wait, rounded up. Absent if waiting cannot help.
      schema: {type: integer, minimum: 1}
  responses:
    Decision:
      description: |
        200 if allowed. A denial has its limit's `status`, which is 429 by
        default, or 503 if the store is unavailable.
      headers:
        RateLimit: {$ref: "#/components/headers/RateLimit"}
        RateLimit-Policy: {$ref: "#/components/headers/RateLimit-Policy"}
        Retry-After: {$ref: "#/components/headers/Retry-After"}
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Decision"}
    Problem:
      description: The call was refused, and changed nothing.
      content:
        application/problem+json:
          schema: {$ref: "#/components/schemas/Problem"}
    AdminProblem:
      description: The call was refused.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/AdminProblem"}
  schemas:
    Amount: {type: number, minimum: 0, maximum: 1.0e+15}
    Cost:
      description: Amounts by unit. A bare number is an amount of `request_units`.
      oneOf:
        - $ref: "#/components/schemas/Amount"
        - type: object
          maxProperties: 32
          additionalProperties: {$ref: "#/components/schemas/Amount"}
    Check:
      type: object
      additionalProperties: false
      required: [attributes]
      properties:
        attributes:
          description: |
            A name has at most 256 bytes. A number or boolean is its text. A limit
            applies if any reading that common servers give these values matches it.
          externalDocs: {url: "policy.md#spellings"}
          type: object
          maxProperties: 256
          additionalProperties:
            oneOf:
              - {type: string, maxLength: 32768}
              - {type: number}
              - {type: boolean}
        cost: {$ref: "#/components/schemas/Cost"}
        ttl_ms:
          description: How long the ticket lasts. Zero means the default.
          type: number
          minimum: 0
          maximum: 86400000
          default: 60000
    Done:
      type: object
      additionalProperties: false
      required: [ticket]
      properties:
        ticket: {type: string, minLength: 1}
        status:
          description: The HTTP status of the work, for `count_status`. Zero means unknown.
          anyOf:
            - {type: integer, minimum: 100, maximum: 599}
            - {type: integer, enum: [0]}
        rows: {$ref: "#/components/schemas/Amount"}
        bytes: {$ref: "#/components/schemas/Amount"}
        latency_ms: {type: number, minimum: 0, maximum: 86400000}
        cost: {$ref: "#/components/schemas/Cost"}
    Reason:
      description: "`ambiguous` means that a key has no single reading."
      type: string
      enum: [rate_limited, concurrency_limited, cost_exceeds_burst, missing_key, ambiguous, shed, store_unavailable]
    Decision:
      type: object
      additionalProperties: false
      required: [allowed, degraded, limits]
      properties:
        allowed: {type: boolean}
        reason: {$ref: "#/components/schemas/Reason"}
        limit: {type: string, description: The limit that denied.}
        retry_after_ms: {type: integer, format: int64, minimum: 1, description: Absent if waiting cannot help.}
        degraded: {type: boolean, description: Whether some limit was decided without the store.}
        limits:
          description: The enforced limits that applied, in the policy's order.
          type: array
          items:
            type: object
            additionalProperties: false
            required: [name, remaining, reset_after_ms]
            properties:
              name: {type: string}
              remaining: {type: integer, format: int64, minimum: 0}
              reset_after_ms: {type: integer, format: int64, minimum: 0}
        ticket: {type: string, description: Present if there is something to settle or release.}
    Settlement:
      type: object
      additionalProperties: false
      required: [settled]
      properties:
        settled: {type: boolean, description: Whether this call settled the ticket.}
        reason:
          description: For a minute, an `expired` ticket is still charged a cost above its estimate, once. It gets no refund.
          type: string
          enum: [already_settled, expired]
    Problem:
      type: object
      additionalProperties: false
      required: [type, title, status, detail]
      properties:
        type: {type: string}
        title: {type: string}
        status: {type: integer}
        detail: {type: string, description: The cause.}
        reason: {$ref: "#/components/schemas/Reason"}
        limit: {type: string}
        violated-policies: {type: array, items: {type: string}}
        retry_after_ms: {type: integer, format: int64, minimum: 1}
    Status:
      description: Counts are of the nodes in `scope`, since each started.
      type: object
      properties:
        role: {type: string}
        now: {type: string, format: date-time}
        node: {$ref: "#/components/schemas/Node"}
        scope: {$ref: "#/components/schemas/Scope"}
        limits: {type: array, items: {$ref: "#/components/schemas/LimitStatus"}}
        classes: {type: array, items: {$ref: "#/components/schemas/ClassStatus"}}
        shedding: {nullable: true, allOf: [{$ref: "#/components/schemas/Shedder"}]}
        groups: {type: array, items: {$ref: "#/components/schemas/Shedder"}}
        hot_keys: {type: array, items: {$ref: "#/components/schemas/HotKeyRule"}}
        backends: {type: array, items: {$ref: "#/components/schemas/Backend"}}
        nodes: {type: array, items: {$ref: "#/components/schemas/Member"}}
        last_known: {type: string, format: date-time, description: "Set while Redis does not answer. The nodes are as they were then."}
        shards: {type: array, items: {$ref: "#/components/schemas/Shard"}}
        modes: {type: array, items: {$ref: "#/components/schemas/ModeChange"}}
        overrides: {type: array, items: {$ref: "#/components/schemas/Override"}}
        warnings: {type: array, items: {type: string}}
    Node:
      description: The node that answered.
      type: object
      properties:
        host: {type: string}
        zone: {type: string}
        version: {type: string}
        started: {type: string, format: date-time}
        policy_path: {type: string}
        policy_hash: {type: string}
        store: {type: string, description: "redis or memory."}
        degraded: {type: boolean}
        keys: {type: integer, format: int64}
        demo: {type: string}
    Scope:
      description: Whose figures an answer holds.
      type: object
      properties:
        node: {type: string}
        host: {type: string}
        nodes: {type: integer, format: int64}
        reporting: {type: integer, format: int64, description: "Those of the nodes whose figures are included."}
        late: {type: integer, format: int64, description: "Those whose figures are only the last known."}
        age_ms: {type: integer, format: int64, description: "The age of the oldest figures."}
        alone: {type: boolean, description: "The node has no Redis."}
    LimitStatus:
      type: object
      properties:
        name: {type: string}
        mode: {type: string}
        policy_mode: {type: string}
        rule: {type: string}
        key: {type: array, items: {type: string}}
        allowed: {type: integer, format: int64}
        denied: {type: integer, format: int64}
        shadow_denied: {type: integer, format: int64}
        degraded: {type: integer, format: int64}
        gaps: {type: array, items: {$ref: "#/components/schemas/Gap"}}
        without_redis: {type: string, description: "What is enforced while Redis cannot be reached."}
    Gap:
      description: A way in which a limit is not being enforced.
      type: object
      properties:
        cause: {type: string}
        detail: {type: string}
    ClassStatus:
      type: object
      properties:
        name: {type: string}
        allowed: {type: integer, format: int64}
        limited: {type: integer, format: int64}
        shed: {type: integer, format: int64}
        failed: {type: integer, format: int64, description: "Those allowed that ended in a 5xx or a timeout."}
    Shedder:
      type: object
      properties:
        name: {type: string}
        mode: {type: string}
        policy_mode: {type: string}
        active: {type: boolean}
        active_nodes: {type: integer, format: int64}
        state: {type: string}
        reason: {type: string}
        shed: {type: integer, format: int64}
        limit: {type: integer, format: int64}
        in_flight: {type: integer, format: int64}
        queued: {type: integer, format: int64}
        latency_ratio: {type: number}
    HotKeyRule:
      type: object
      properties:
        name: {type: string}
        mode: {type: string}
        policy_mode: {type: string}
        hot: {type: integer, format: int64}
        fetched: {type: integer, format: int64}
        saved: {type: integer, format: int64}
        shadow_saved: {type: integer, format: int64}
        separated: {type: integer, format: int64}
    Backend:
      type: object
      properties:
        kind: {type: string, description: "upstream, kv_store, kv_shard, lookup or token_keys."}
        name: {type: string}
        address: {type: string}
        up: {type: integer, format: int64, description: "The nodes that find it up."}
        down: {type: integer, format: int64}
        in_flight: {type: integer, format: int64}
        requests: {type: integer, format: int64}
        failures: {type: integer, format: int64}
        clients: {type: integer, format: int64}
    Member:
      description: A node of the fleet.
      type: object
      properties:
        id: {type: string}
        host: {type: string}
        zone: {type: string}
        policy_hash: {type: string}
        other_policy: {type: boolean}
        other_secret: {type: boolean}
        self: {type: boolean}
        report: {nullable: true, allOf: [{$ref: "#/components/schemas/Report"}], description: "Null if the node is not reporting."}
    Report:
      type: object
      properties:
        age_ms: {type: integer, format: int64}
        late: {type: boolean}
        version: {type: string}
        per_second: {type: number}
        shedding: {type: boolean}
        degraded: {type: boolean}
        policy_refused: {type: boolean}
    Shard:
      description: A Redis primary, as the node that answered sees it.
      type: object
      properties:
        addr: {type: string}
        zone: {type: string}
        up: {type: boolean}
        slots: {type: integer, format: int64}
        replicas: {type: array, items: {$ref: "#/components/schemas/ShardReplica"}}
        calls: {type: integer, format: int64}
        failures: {type: integer, format: int64}
        mean_latency_ms: {type: number}
    ShardReplica:
      type: object
      properties:
        addr: {type: string}
        zone: {type: string}
    ModeChange:
      type: object
      properties:
        name: {type: string}
        mode: {type: string}
        dormant: {type: string}
    KeyPart:
      description: One attribute of a key that the node has seen. A viewer gets `****` for its value.
      type: object
      properties:
        attribute: {type: string}
        value: {type: string}
    Override:
      type: object
      properties:
        limit: {type: string}
        fingerprint: {type: string}
        key: {type: array, items: {$ref: "#/components/schemas/KeyPart"}}
        rate: {type: string}
        burst: {type: number}
        concurrent: {type: integer, format: int64}
        unlimited: {type: boolean}
        rule: {type: string}
        expires: {type: string, format: date-time}
        dormant: {type: string}
    Overrides:
      type: object
      properties:
        overrides: {type: array, items: {$ref: "#/components/schemas/Override"}}
    Top:
      type: object
      properties:
        scope: {$ref: "#/components/schemas/Scope"}
        callers: {type: array, items: {$ref: "#/components/schemas/Caller"}}
        hot_keys: {type: array, items: {$ref: "#/components/schemas/HotKey"}}
    Caller:
      description: Someone who was denied in the last five minutes.
      type: object
      properties:
        limit: {type: string}
        fingerprint: {type: string}
        key: {type: array, items: {$ref: "#/components/schemas/KeyPart"}}
        reason: {type: string}
        shadow: {type: boolean}
        denials: {type: integer, format: int64}
        last_denied: {type: string, format: date-time}
        last_node: {type: string}
        override: {$ref: "#/components/schemas/Override"}
    HotKey:
      type: object
      properties:
        rule: {type: string}
        fingerprint: {type: string}
        key: {type: string, description: "Empty unless it is hot on the node that answered."}
        per_second: {type: number}
    History:
      type: object
      properties:
        samples: {type: array, items: {$ref: "#/components/schemas/Sample"}}
    Sample:
      description: About a second of traffic.
      type: object
      properties:
        seq: {type: integer, format: int64}
        at: {type: string, format: date-time}
        seconds: {type: number}
        nodes: {type: integer, format: int64}
        total: {$ref: "#/components/schemas/Counts"}
        classes: {type: object, additionalProperties: {$ref: "#/components/schemas/Counts"}}
        limits: {type: object, additionalProperties: {$ref: "#/components/schemas/Counts"}}
        shedder: {$ref: "#/components/schemas/Load"}
        groups: {type: object, additionalProperties: {$ref: "#/components/schemas/Load"}}
        reads: {$ref: "#/components/schemas/Reads"}
        degraded: {type: integer, format: int64, description: The requests decided without Redis.}
        marks: {type: array, items: {type: string}}
    Counts:
      description: A count of zero is left out.
      type: object
      properties:
        allowed: {type: integer, format: int64}
        shadow: {type: integer, format: int64}
        limited: {type: integer, format: int64}
        shed: {type: integer, format: int64}
        failed: {type: integer, format: int64}
    Load:
      type: object
      properties:
        limit: {type: integer, format: int64}
        in_flight: {type: integer, format: int64}
        queued: {type: integer, format: int64}
        latency_ratio: {type: number}
    Reads:
      type: object
      properties:
        fetched: {type: integer, format: int64}
        saved: {type: integer, format: int64}
        shadow_saved: {type: integer, format: int64}
    Audit:
      type: object
      properties:
        entries: {type: array, items: {$ref: "#/components/schemas/AuditEntry"}}
    AuditEntry:
      type: object
      properties:
        stamp: {$ref: "#/components/schemas/Stamp"}
        at: {type: string, format: date-time}
        action: {type: string}
        name: {type: string}
        fingerprint: {type: string}
        summary: {type: string}
        by: {type: string}
        note: {type: string}
    Stamp:
      type: object
      properties:
        seq: {type: integer, format: int64}
        node: {type: string}
    FindRequest:
      description: Either `text` or `attributes`.
      type: object
      properties:
        text: {type: string, description: "A key value, a fingerprint or its first 8 digits, or ATTR=VALUE pairs."}
        attributes: {type: object, additionalProperties: {type: string}}
    Found:
      type: object
      properties:
        scope: {$ref: "#/components/schemas/Scope"}
        callers: {type: array, items: {$ref: "#/components/schemas/FoundCaller"}}
        waiting: {type: integer, format: int64, description: "The nodes that have yet to answer. Ask again in a second."}
    FoundCaller:
      type: object
      properties:
        fingerprint: {type: string}
        key: {type: array, items: {$ref: "#/components/schemas/KeyPart"}}
        seen: {type: boolean}
        limits: {type: array, items: {$ref: "#/components/schemas/Balance"}}
        denials: {type: array, items: {$ref: "#/components/schemas/Caller"}}
        overrides: {type: array, items: {$ref: "#/components/schemas/Override"}}
    Balance:
      description: How a caller stands under a limit.
      type: object
      properties:
        name: {type: string}
        mode: {type: string}
        fingerprint: {type: string}
        key: {type: array, items: {$ref: "#/components/schemas/KeyPart"}}
        rate: {type: string}
        burst: {type: number}
        concurrent: {type: integer, format: int64}
        unlimited: {type: boolean}
        rule: {type: string}
        source: {type: string}
        allowed: {type: boolean}
        reason: {type: string}
        remaining: {type: integer, format: int64}
        retry_after_ms: {type: integer, format: int64}
        reset_after_ms: {type: integer, format: int64}
        degraded: {type: boolean}
        uncertain: {type: boolean, description: "The policy may give the caller other numbers, by attributes besides its key."}
    ExplainRequest:
      type: object
      properties:
        attributes: {type: object, additionalProperties: {type: string}}
    Explanation:
      type: object
      properties:
        allowed: {type: boolean}
        class: {type: string}
        upstream: {type: string}
        limits: {type: array, items: {$ref: "#/components/schemas/Balance"}}
        skipped: {type: array, items: {$ref: "#/components/schemas/Skipped"}}
        warnings: {type: array, items: {type: string}}
    Skipped:
      type: object
      properties:
        name: {type: string}
        why: {type: string}
        needs: {type: array, items: {type: string}}
    UsageRequest:
      type: object
      required: [limit]
      properties:
        limit: {type: string}
        callers: {type: array, items: {type: object, additionalProperties: {type: string}}, description: "At most 10,000, each with the attributes of the limit's key."}
    UsageReport:
      type: object
      properties:
        limit: {type: string}
        unit: {type: string}
        usage: {type: array, items: {$ref: "#/components/schemas/CallerUsage"}, description: "In the order of the request's callers."}
    CallerUsage:
      type: object
      properties:
        caller: {type: object, additionalProperties: {type: string}}
        used: {type: number}
        previous: {type: number, description: "Absent without keep_usage."}
        previous_start: {type: string, format: date-time}
        start: {type: string, format: date-time}
        end: {type: string, format: date-time}
        approximate: {type: boolean}
    Target:
      type: object
      required: [limit]
      properties:
        limit: {type: string}
        attributes: {type: object, additionalProperties: {type: string}}
        fingerprint: {type: string, description: "In place of attributes. Its first 8 digits may do."}
        note: {type: string}
    OverrideRequest:
      type: object
      required: [limit, ttl_ms]
      properties:
        limit: {type: string}
        attributes: {type: object, additionalProperties: {type: string}}
        fingerprint: {type: string, description: "In place of attributes. Its first 8 digits may do."}
        note: {type: string}
        rate: {type: string}
        burst: {type: number}
        concurrent: {type: integer, format: int64}
        unlimited: {type: boolean}
        ttl_ms: {type: integer, format: int64}
    ModeRequest:
      type: object
      required: [name, mode]
      properties:
        name: {type: string}
        mode: {type: string, description: "enforce, shadow or off; or policy, to follow the file again."}
        note: {type: string}
    Outcome:
      type: object
      properties:
        summary: {type: string}
        reach: {type: string, description: "fleet, pending while Redis is down, or node without Redis."}
        warning: {type: string}
        hints: {type: array, items: {type: string}}
    Restored:
      type: object
      properties:
        summary: {type: string}
        reach: {type: string, description: "fleet, pending while Redis is down, or node without Redis."}
        warning: {type: string}
        hints: {type: array, items: {type: string}}
        modes: {type: integer, format: int64}
        overrides: {type: integer, format: int64}
        expired: {type: integer, format: int64}
        kept: {type: array, items: {type: string}}
        other_secret: {type: boolean}
        policy_hash: {type: string}
    Backup:
      description: A file for `/v1/restore`, to be kept as it is.
      type: object
    AdminProblem:
      type: object
      required: [error]
      properties:
        error: {type: string}
