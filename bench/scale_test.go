package bench

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/metrics"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/limit"
	"github.com/headgate-go/headgate/policy"
)

// BenchmarkScale shows what ten times the keys, rules or connections cost.
func BenchmarkScale(b *testing.B) {
	b.Run("keys", func(b *testing.B) {
		var contenders []contender
		for _, keys := range []int{30_000, 300_000, 3_000_000} {
			open := func(b *testing.B, p path) decide { return headgateLimiter(b, p.config(), limit.Options{MaxKeys: keys}) }
			contenders = append(contenders, inProcess(b, entrant{fmt.Sprint(keys), open}, uniform(keys), 1, allowPath))
		}
		run(b, []metric{nanos, keyBytes}, contenders...)
	})
	b.Run("rules", func(b *testing.B) {
		var contenders []contender
		for _, routes := range []int{10, 100, 1000} {
			var rules strings.Builder
			rules.WriteString("limits:\n")
			for i := range routes {
				fmt.Fprintf(&rules, "  - {name: route-%d, match: {path: /routes/%[1]d/*}, key: ip, rate: 1000000000/s}\n", i)
			}
			d := entering(openGate(b, rules.String()), fmt.Sprintf("/routes/%d/item", routes-1))
			contenders = append(contenders, contender{fmt.Sprint(routes), oneKey().drive(b, 1, allowPath, d)})
		}
		run(b, []metric{nanos, allocations}, contenders...)
	})
	b.Run("connections", func(b *testing.B) {
		// So many connections overload the machine, and the shedder would refuse some.
		rules := strings.Replace(everyLayer, "shedding: {", "shedding: {mode: shadow, ", 1)
		proxy := headgateProxy(b, buildHeadgate(b), rules, startBackend(b))
		run(b, []metric{perSecond, serverCPU, resident}, coldReads.underWrk(b, "64", 64, proxy), coldReads.underWrk(b, "640", 640, proxy))
	})
}

// BenchmarkTenMillionKeys sends each of ten million keys through one gate, once. It
// checks the gate's memory against MaxKeys, and Redis's calls against `headgate plan`.
func BenchmarkTenMillionKeys(b *testing.B) {
	const (
		keys, maxKeys = 10_000_000, 500_000
		rules         = "limits: [{name: user, key: user, rate: 1000/hour, consistency: eventual}]"
	)
	p, err := policy.Parse("policy.yaml", []byte(rules))
	must(b, err)
	store := startRedis(b, 1, 0).open(b, "")
	gate, err := headgate.New(p, headgate.Options{Store: store, MaxKeys: maxKeys})
	must(b, err)

	var next, refused atomic.Int64
	var callers sync.WaitGroup
	start := time.Now()
	for range nearCallers {
		callers.Go(func() {
			user := policy.Map{}
			for i := next.Add(1); i <= keys; i = next.Add(1) {
				user["user"] = strconv.FormatInt(i, 10)
				pass, d := gate.Enter(b.Context(), headgate.Request{Attributes: user})
				pass.Done(headgate.Usage{})
				if !d.Allowed || d.Degraded {
					refused.Add(1)
				}
			}
		})
	}
	var held int
	var heap [2]float64 // the most in each half of the run
	for done := next.Load(); done < keys; done = next.Load() {
		time.Sleep(time.Second)
		held = max(held, gate.Stats().Keys)
		live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
		metrics.Read(live)
		heap[2*done/keys] = max(heap[2*done/keys], float64(live[0].Value.Uint64())/(1<<20))
	}
	callers.Wait()
	seconds := time.Since(start).Seconds()
	gate.Close()

	calls, planned := callsOf(store), seconds*plannedCalls(b, rules, keys, keys/seconds)
	b.ReportMetric(0, "ns/op")
	fmt.Printf("\n%s\n  %.0f requests a second\n", b.Name(), keys/seconds)
	fmt.Printf("  most keys held: %d of %d; most live heap: %.0f MiB in the first half, %.0f MiB in the second\n", held, maxKeys, heap[0], heap[1])
	fmt.Printf("  Redis calls: %.0f, planned %.0f; target within 15%%, %s\n", calls, planned, verdict(math.Abs(planned/calls-1) <= 0.15))
	// Callers that find room at the same moment may each add a key.
	if held > maxKeys+nearCallers || refused.Load() > 0 {
		b.Errorf("%d keys were held, and %d requests were denied or decided without Redis", held, refused.Load())
	}
}

// plannedCalls returns the Redis calls a second that `headgate plan` expects of one node.
func plannedCalls(b *testing.B, rules string, users int, perSecond float64) float64 {
	file := filepath.Join(b.TempDir(), "policy.yaml")
	must(b, os.WriteFile(file, []byte(rules), 0o600))
	output, err := exec.CommandContext(b.Context(), buildHeadgate(b), "plan", "--policy", file, "--json", "--nodes", "1", "--peak", "1",
		"--users", strconv.Itoa(users), "--requests-per-day", fmt.Sprintf("%.0f", perSecond*24*3600)).Output()
	must(b, err)
	var plan struct {
		Calls float64 `json:"redis_calls_per_second"`
	}
	must(b, json.Unmarshal(output, &plan))
	return plan.Calls
}
