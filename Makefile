GO ?= go
TOOLS := $(CURDIR)/.tools
LINT_VERSION := v2.15.0
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
TAGS := chaos,clients,gateways,servers,soak,tools
SERVERS ?= redis-server-6.2 redis-server-8 valkey-server-9

# The race detector needs a C compiler, which a machine with only Go may lack.
RACE ?= $(if $(filter 1,$(shell $(GO) env CGO_ENABLED)),-race)

# make lint runs go vet. Parallel tests mostly wait, so four fit on two cores.
TEST_FLAGS ?= $(RACE) -vet=off -parallel 4

export PATH := $(PATH):$(TOOLS)/bin:/usr/sbin
export REDIS_SERVER

# Runs only the tests that the build tag $(1) adds.
tagged = scripts/tagged-tests.sh $(1)

.PHONY: help build run test test-clients test-gateways test-nethttp test-servers test-tools lint chaos simulate fuzz soak bench manifests dist redis

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 16

build: ## Build bin/headgate
	CGO_ENABLED=0 $(GO) build -o bin/headgate ./cmd/headgate

run: build ## Serve the example policy, in memory
	bin/headgate serve --policy examples/policy.yaml

redis:
	@[ -n "$(REDIS_SERVER)" ] || scripts/need.sh redis-server

test: redis ## Run the tests; REDIS_SERVER=path picks the server
	@scripts/need.sh lua5.4
	@[ -n "$(RACE)" ] || echo "No C compiler, so testing without the race detector."
	$(GO) test $(TEST_FLAGS) ./...
	$(GO) -C e2e test $(TEST_FLAGS) ./...
	@[ -z "$(RACE)" ] || $(call tagged,'!race') -vet=off

test-clients: redis ## Test with clients and SDKs that are not written in Go
	@scripts/need.sh curl node npm python3 nginx haproxy chromium
	@scripts/need.sh redis-cli redis-benchmark python-with-redis redis-server-8 valkey-server-9
	@$(call tagged,clients) -timeout 20m

test-gateways: ## Test the shipped nginx, Caddy and Traefik configurations, and grpcurl
	@scripts/need.sh nginx caddy traefik grpcurl
	@$(call tagged,gateways)

test-nethttp: redis ## Test the binary again, with the fast path off
	NODETEST_NO_FAST_PATH=1 $(GO) -C e2e test -vet=off -parallel 4 . ./api

test-servers: redis ## Test behind twemproxy, and on Redis 6.2, Redis 8 and Valkey 9
	@scripts/need.sh lua5.4 nutcracker $(SERVERS)
	@$(call tagged,servers)
	@for server in $(SERVERS); do \
		echo "On $$server:"; \
		REDIS_SERVER=$$server $(GO) test -count 1 -skip Lua54 ./redisstore || exit; \
		REDIS_SERVER=$$server $(GO) -C e2e test -count 1 -run 'ManualSentinelFailover|ShippedRedisSettings|Redis60|RESP3' . || exit; \
	done

test-tools: redis ## Test the dashboard in Chromium, the alerts in Prometheus, and the chart in Helm
	@scripts/need.sh chromium prometheus promtool helm
	@$(call tagged,tools)

lint: ## Check go.mod, and run go vet and golangci-lint, in each module
	@[ -x $(TOOLS)/bin/golangci-lint ] || GOBIN=$(TOOLS)/bin $(GO) install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)
	@for module in . e2e bench; do \
		echo "In $$module:"; \
		(cd $$module && $(GO) mod tidy -diff && $(GO) vet -tags $(TAGS) ./... && $(TOOLS)/bin/golangci-lint run) || exit; \
	done

chaos: redis ## Break real Redis clusters under load, and measure the targets that need real time
	@$(call tagged,chaos) -v -p 1 -timeout 30m

simulate: ## Run the long simulations of leases and shedding
	HEADGATE_LONG=1 $(GO) test -count 1 -timeout 60m -run Simul -v ./internal/engine ./shed

fuzz: ## Fuzz each parser for ten seconds
	@scripts/fuzz.sh

soak: redis ## Ten minutes of mixed load, reloads and faults
	@$(call tagged,soak) -v -timeout 20m

bench: redis ## Measure Headgate beside its peers; BENCH=regexp picks rows
	@scripts/need.sh nginx wrk nutcracker
	cd bench && $(GO) test -run '^$$' -bench '$(or $(BENCH),.)' -benchtime 1x -timeout 60m .
	$(if $(BENCH),,mkdir -p bin && cd bench && $(GO) run ./overload -plot ../bin/overload.png)

manifests: ## Generate deploy/kubernetes from the Helm chart
	@scripts/need.sh helm
	scripts/manifests.sh

dist: ## Build release archives in dist/
	scripts/dist.sh $(VERSION)
