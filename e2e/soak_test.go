//go:build soak

package e2e

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/headgate-go/headgate/internal/testkit/callertest"
	"github.com/headgate-go/headgate/internal/testkit/nodetest"
	"github.com/headgate-go/headgate/internal/testkit/redistest"
)

const (
	// A round has each of its steps once, so that any two rounds can be compared.
	soakSteps = 20
	soakStep  = time.Second
)

// soakPolicy changes a limit's numbers, another's name and a cache's rule in
// every version. All state refills within seconds, so it levels off in a round.
func soakPolicy(version int) string {
	return fmt.Sprintf(`
trusted_proxies: 127.0.0.1
priorities: [{class: low, match: {path: /scan}}]
costs: [{base: 1, per_row: 0.1, per_kib: 0.25, per_ms: 0.02}]
limits:
  - {name: per-address, unless: {command: "*"}, key: ip, rate: 20/5s, algorithm: fixed_window}
  - {name: per-key, key: header.x-api-key, rate: %d/s}
  - {name: budget, key: header.x-api-key, rate: 1000/s, unit: request_units}
  - {name: tokens, key: user, rate: 100/5s, unit: tokens, expected_keys: 1000}
  - {name: jobs, unless: {command: "*"}, key: user, concurrent: 2}
  - {name: logins, match: {path: /login}, key: query.account, rate: 3/5s, algorithm: sliding_window, count_status: 401, on_store_failure: deny}
  - {name: trial-%d, key: header.x-api-key, rate: 10/s, mode: shadow, consistency: exact}
  - {name: eventually, key: header.x-api-key, rate: 500/s, consistency: eventual}
  - {name: subjects, key: jwt.sub, rate: 50/s}
  - {name: plans, match: {path: /v1/*}, key: customer.id, rate: 50/s, rate_from: customer.rate}
  - {name: models, match: {path: /v1/*}, key: body.model, rate: 1000/s, unit: output_tokens}
  - {name: stored, key: key, rate: 100/s}
  - {name: reserve, concurrent: 800, status: 503}
shedding: {caller: header.x-api-key}
hot_keys:
  - {name: listings, match: {path: /listings/*}, shared: true, threshold: 10/s, ttl: %ds}
  - {name: values, match: {key: "hot:*"}, shared: true, threshold: 5/s}`,
		1000+version%2, version, 1+version%2)
}

// disturb does what is due at one step of a round. Only the first primary ever
// loses its data, so the others would show a leak.
func disturb(round, step int, redis *redistest.Cluster, nodes []*nodetest.Node, callers string) {
	crashing, other := redis.Primaries[0], redis.Primaries[1+round%2]
	switch step {
	case 1, 11:
		for _, n := range nodes {
			n.WritePolicy(callers + soakPolicy(2*round+1+step/10))
		}
	case 2:
		other.Freeze()
	case 5:
		other.Thaw()
	case 7:
		other.Do("SCRIPT", "FLUSH")
	case 8:
		other.Do("CLIENT", "KILL", "TYPE", "normal")
	case 9:
		nodes[round%len(nodes)].WritePolicy("limits: [{name: broken")
	case 10:
		crashing.Kill()
	case 12:
		crashing.Restart()
	case 15:
		nodes[round%len(nodes)].Signal(syscall.SIGHUP)
	}
}

// A level is something that must stay flat. It may rise by a tenth, and by its
// slack, which is the noise of a small figure.
type level struct {
	name    string
	slack   float64
	read    func() float64
	samples []float64
}

func soakLevels(t *testing.T, redis *redistest.Cluster, nodes []*nodetest.Node) (levels []*level) {
	for i, n := range nodes {
		metric := func(name string, unit float64) func() float64 {
			return func() float64 { return n.Metrics()[name] / unit }
		}
		node := fmt.Sprintf("node %d: ", i+1)
		levels = append(levels,
			// The collector's goal follows the live heap, without the garbage. Its
			// slack is for the dashboard's history, which takes 15 minutes to fill.
			&level{name: node + "heap goal, KiB", slack: 1024, read: metric("go_memstats_next_gc_bytes", 1024)},
			&level{name: node + "goroutines", slack: 50, read: metric("go_goroutines", 1)},
			&level{name: node + "open files", slack: 50, read: metric("process_open_fds", 1)},
			&level{name: node + "metric series", read: func() float64 { return float64(len(n.Metrics())) }},
		)
	}
	for i, s := range redis.Primaries[1:] {
		shard := fmt.Sprintf("shard %d: ", i+2)
		levels = append(levels,
			&level{name: shard + "keys", slack: 300, read: func() float64 { return float64(s.Int("DBSIZE")) }},
			&level{name: shard + "memory, KiB", read: func() float64 {
				bytes, err := strconv.ParseFloat(s.Info("used_memory"), 64)
				if err != nil {
					t.Fatal(err)
				}
				return bytes / 1024
			}},
		)
	}
	return levels
}

// check compares the last third of the run with the middle one. The first warms up.
func (l *level) check(t *testing.T, rounds int) {
	median := func(samples []float64) float64 { return slices.Sorted(slices.Values(samples))[len(samples)/2] }
	third, all := rounds/3*len(l.samples)/rounds, len(l.samples)
	before, after := median(l.samples[all-2*third:all-third]), median(l.samples[all-third:])
	t.Logf("%-24s %6.0f, then %6.0f", l.name, before, after)
	if before == 0 || after > 1.1*before+l.slack {
		t.Errorf("%s did not stay flat: %.0f", l.name, l.samples)
	}
}

// HEADGATE_SOAK sets another length, such as 2m.
func TestNodesAndRedisStayFlatUnderLoadReloadsAndFaults(t *testing.T) {
	length, err := time.ParseDuration(cmp.Or(os.Getenv("HEADGATE_SOAK"), "10m"))
	rounds := int(length / (soakSteps * soakStep))
	if err != nil || rounds < 3 {
		t.Fatal("HEADGATE_SOAK must be a duration of at least 1m")
	}
	redis := redistest.StartCluster(t, 3, 0)
	upstream := httptest.NewServer(http.HandlerFunc(soakUpstream))
	t.Cleanup(upstream.Close)
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
	t.Cleanup(collector.Close)
	store, issuer, billing := redistest.Start(t), callertest.NewIssuer(t), callertest.NewBilling(t)
	for i := range 50 {
		billing.Set(fmt.Sprint("customer-", i), fmt.Sprintf(`{"id": %d, "rate": "%d/s"}`, i, 10+i))
	}
	callers := issuer.Section() + billing.Section("ttl: 5s")
	nodes := make([]*nodetest.Node, 2)
	for i := range nodes {
		// With GOGC set there is no floor under the heap to hide growth.
		nodes[i] = nodetest.StartEnv(t, callers+soakPolicy(0), []string{"GOGC=50", "OTEL_EXPORTER_OTLP_ENDPOINT=" + collector.URL},
			"--upstream", upstream.URL, "--kv-upstream", store.URL(), "--redis", redis.URL(), "--access-log", filepath.Join(t.TempDir(), "access.log"))
	}
	awaitWhole(t, nodes)
	atRest := nodes[0].Metrics()["go_goroutines"]
	levels, load := soakLevels(t, redis, nodes), startMixedLoad(t, nodes)
	load.addOtherFronts(upstream.URL, issuer)
	steps := time.NewTicker(soakStep)
	defer steps.Stop()
	for round := range rounds {
		for step := range soakSteps {
			<-steps.C
			disturb(round, step, redis, nodes, callers)
			if step < soakSteps-4 {
				continue // A fault is on, or its backlog is clearing.
			}
			for _, l := range levels {
				l.samples = append(l.samples, l.read())
			}
		}
	}
	load.stop()
	for _, l := range levels {
		l.check(t, rounds)
	}
	upstream.CloseClientConnections()
	store.Do("CLIENT", "KILL", "TYPE", "normal")
	awaitWhole(t, nodes)
	for _, n := range nodes {
		expectEveryPathTaken(t, n)
		// Without the noise of load, even one goroutine lost in each round shows. The
		// slack is for the connections of Envoy, the collector and billing.
		nodetest.Eventually(t, "the goroutines are as few as at the start", func() bool { return n.Metrics()["go_goroutines"] <= atRest+20 })
		t.Logf("at rest: %.0f goroutines, from %.0f", n.Metrics()["go_goroutines"], atRest)
		n.Stop()
	}
	for _, s := range redis.Primaries {
		keys, rest, _ := strings.Cut(strings.TrimPrefix(s.Info("db0"), "keys="), ",expires=")
		if expiring, _, _ := strings.Cut(rest, ","); keys != expiring {
			t.Errorf("of %s keys, only %s expire", keys, expiring)
		}
	}
}

func awaitWhole(t *testing.T, nodes []*nodetest.Node) {
	for _, n := range nodes {
		nodetest.Eventually(t, "the fleet is whole and idle", func() bool {
			m := n.Metrics()
			return m["headgate_degraded"] == 0 && m["headgate_nodes"] == float64(len(nodes)) && m["headgate_shed_in_flight"] == 0
		})
	}
}

func expectEveryPathTaken(t *testing.T, n *nodetest.Node) {
	m := n.Metrics()
	for _, series := range []string{
		`headgate_degraded_requests_total`,
		`headgate_policy_reloads_total{result="success"}`,
		`headgate_policy_reloads_total{result="failure"}`,
		`headgate_decisions_total{limit="logins",result="denied"}`,
		`headgate_hot_key_requests_total{result="hit",rule="listings"}`,
		`headgate_hot_key_requests_total{result="hit",rule="values"}`,
		`headgate_decisions_total{limit="subjects",result="allowed"}`,
		`headgate_decisions_total{limit="plans",result="allowed"}`,
		`headgate_decisions_total{limit="models",result="allowed"}`,
		`headgate_access_log_lines_total{result="written"}`,
		`headgate_upstream_errors_total{status="502"}`,
	} {
		if m[series] == 0 {
			t.Errorf("the run never caused %s", series)
		}
	}
}
