version: "2"
run:
  build-tags: [chaos, clients, gateways, servers, soak, tools]
linters:
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - intrange
    - misspell
    - modernize
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
    - usetesting
  settings:
    depguard:
      rules:
        shed-and-hotkey-stand-alone:
          files: ["**/shed/*.go", "**/hotkey/*.go", "!$test"]
          list-mode: strict
          allow: [$gostd, github.com/puzpuzpuz/xsync]
        limit-stands-alone:
          files: ["**/limit/*.go", "**/internal/{bucket,engine,state,store}/*.go", "!$test"]
          list-mode: strict
          allow:
            - $gostd
            - github.com/headgate-go/headgate/internal/bucket
            - github.com/headgate-go/headgate/internal/engine
            - github.com/headgate-go/headgate/internal/state
            - github.com/headgate-go/headgate/internal/store
            - github.com/dchest/siphash
            - github.com/gofrs/flock
            - github.com/moby/sys/atomicwriter
            - github.com/puzpuzpuz/xsync
        policy-only-describes:
          files: ["**/policy/*.go", "!$test"]
          deny:
            - {pkg: github.com/headgate-go/headgate/shed, desc: &describes a policy describes rules and enforces none}
            - {pkg: github.com/headgate-go/headgate/hotkey, desc: *describes}
            - {pkg: github.com/headgate-go/headgate/redisstore, desc: *describes}
            - {pkg: github.com/valkey-io, desc: *describes}
            - {pkg: github.com/prometheus, desc: *describes}
            - {pkg: google.golang.org/grpc, desc: *describes}
        library-never-imports-the-binary:
          files: [$all, "!**/cmd/headgate/**"]
          deny:
            - {pkg: github.com/headgate-go/headgate/cmd, desc: move what both need to internal/}
        fronts-stand-alone:
          files: ["**/cmd/headgate/internal/front/**", "!$test"]
          list-mode: lax
          allow: # the parts of a front
            - github.com/headgate-go/headgate/cmd/headgate/internal/front/admin/
            - github.com/headgate-go/headgate/cmd/headgate/internal/front/envoy/
            - github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/
            - github.com/headgate-go/headgate/cmd/headgate/internal/front/proxy/
          deny:
            - {pkg: github.com/headgate-go/headgate/cmd/headgate/internal/front, desc: move what two fronts share to node/ or internal/}
            - {pkg: github.com/headgate-go/headgate/cmd/headgate/internal/tool, desc: a front only translates its protocol}
        node-never-imports-a-tool:
          files: ["**/cmd/headgate/internal/node/**", "!$test"]
          deny:
            - {pkg: github.com/headgate-go/headgate/cmd/headgate/internal/tool, desc: tools build on the node}
        only-server-and-metrics-import-fronts:
          files: ["**/cmd/headgate/internal/node/**", "!**/node/{server,metrics}/*.go", "!$test"]
          deny:
            - {pkg: github.com/headgate-go/headgate/cmd/headgate/internal/front, desc: fronts build on the rest of node/}
        testkit-is-for-tests:
          files: ["!$test", "!**/internal/testkit/**"]
          deny:
            - {pkg: github.com/headgate-go/headgate/internal/testkit, desc: only tests may import it}
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/headgate-go/headgate]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
