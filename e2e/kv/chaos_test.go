//go:build chaos

package kv

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headgate-go/headgate/internal/testkit/redistest"
)

// load runs each step again and again, on a goroutine of its own, until stop is called.
func load(steps ...func()) (stop func()) {
	var stopped atomic.Bool
	var running sync.WaitGroup
	for _, step := range steps {
		running.Go(func() {
			for !stopped.Load() {
				step()
			}
		})
	}
	return func() {
		stopped.Store(true)
		running.Wait()
	}
}

// saturate has 40 batch clients run scripts of 2 ms, and returns the p99 of
// critical reads meanwhile and the scripts a second.
func saturate(t *testing.T, addr string, settle, span time.Duration) (p99 time.Duration, throughput float64) {
	var mu sync.Mutex
	var latencies []time.Duration
	var measuring atomic.Bool
	var scripts atomic.Int64
	var critical, batch []func()
	for range 4 {
		c := dialAs(t, addr, "checkout")
		critical = append(critical, func() {
			began := time.Now()
			if reply := c.do("GET cart"); reply != "$-1" {
				t.Errorf("a critical read got %q", reply)
			}
			if measuring.Load() {
				mu.Lock()
				latencies = append(latencies, time.Since(began))
				mu.Unlock()
			}
			time.Sleep(10 * time.Millisecond)
		})
	}
	for range 40 {
		c := dialAs(t, addr, "batch")
		batch = append(batch, func() {
			if c.doWords("EVAL", busyScript, "0", "2000") == ":1" && measuring.Load() {
				scripts.Add(1)
			}
		})
	}
	stopCritical := load(critical...)
	time.Sleep(time.Second)
	stopBatch := load(batch...)
	time.Sleep(settle)
	measuring.Store(true)
	time.Sleep(span)
	measuring.Store(false)
	stopBatch()
	stopCritical()
	slices.Sort(latencies)
	return latencies[len(latencies)*99/100], float64(scripts.Load()) / span.Seconds()
}

func TestCriticalReadsPassBatchScripts(t *testing.T) {
	store := redistest.Start(t)
	addUser(store, "checkout")
	addUser(store, "batch")
	node := gateway(t, "priorities: [{class: critical, match: {user: checkout}}, {class: low, match: {user: batch}}]\nshedding: {caller: user}", store.URL())
	directP99, directThroughput := saturate(t, store.Addr(), 300*time.Millisecond, 2*time.Second)
	p99, throughput := saturate(t, node.KV, time.Second, 6*time.Second)
	t.Logf("critical p99 %v, and %v without the gateway; %.0f scripts a second, and %.0f without", p99, directP99, throughput, directThroughput)
	if p99 > directP99/5 || throughput < 0.85*directThroughput {
		t.Error("want a fifth of the p99, and 85% of the throughput")
	}
}

func TestAScannerGetsItsBudgetAndAReaderIsNeverDenied(t *testing.T) {
	store := redistest.Start(t)
	addUser(store, "scanner")
	addUser(store, "reader")
	const rows, budget, span = 1000, 5000, 4 * time.Second
	store.Do(append([]string{"RPUSH", "list"}, strings.Fields(strings.Repeat("row ", rows))...)...)
	node := gateway(t, fmt.Sprintf("costs: [{base: 1, per_row: 0.1}]\nlimits: [{name: budget, key: user, rate: %d/s, unit: request_units}]", budget), store.URL())
	scanner, reader := dialAs(t, node.KV, "scanner"), dialAs(t, node.KV, "reader")
	var scans, reads atomic.Int64
	stop := load(func() {
		if strings.HasPrefix(scanner.do("LRANGE list 0 -1"), "*") {
			scans.Add(1)
		}
		time.Sleep(time.Millisecond)
	}, func() {
		if reply := reader.do("LINDEX list 0"); reply != "$row" {
			t.Errorf("the reader got %q", reply)
		}
		reads.Add(1)
		time.Sleep(time.Millisecond)
	})
	time.Sleep(time.Second) // the scanner spends its burst
	before := scans.Load()
	time.Sleep(span)
	share := float64(scans.Load()-before) * (1 + 0.1*rows) / (budget * span.Seconds())
	stop()
	t.Logf("the scanner got %.1f%% of its budget, beside %d reads", 100*share, reads.Load())
	if math.Abs(share-1) > 0.05 {
		t.Error("want it within 5%")
	}
}

func TestWritesElsewhereShowWithin100ms(t *testing.T) {
	store := redistest.Start(t)
	node := gateway(t, cacheAll, store.URL())
	flooder, reader, writer := dial(t, node.KV), dial(t, node.KV), dial(t, store.Addr())
	defer load(func() { flooder.do("GET k") })()
	var worst time.Duration
	for i := range 50 {
		reader.heat(node, "GET k")
		writer.expect(fmt.Sprint("SET k ", i), "+OK")
		written := time.Now()
		for reader.do("GET k") != fmt.Sprint("$", i) && time.Since(written) < patience {
			continue
		}
		worst = max(worst, time.Since(written))
	}
	t.Logf("the slowest of 50 showed after %v", worst)
	if worst > 100*time.Millisecond {
		t.Error("want at most 100 ms")
	}
}

func TestNoWriteIsAppliedTwiceInAClusterFailover(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3, 1, "cluster-node-timeout 2000")
	node := gateway(t, noRules, cluster.URL())
	all := startCounters(t, node)
	cluster.Replicas[0].Do("CLUSTER", "FAILOVER")
	redistest.Await(t, "the replica takes over", cluster.Replicas[0].IsPrimary)
	cluster.AwaitHealthy()
	all.awaitProgress(t)
	cluster.Replicas[0].Kill()
	redistest.Await(t, "the first primary takes over again", cluster.Primaries[0].IsPrimary)
	all.awaitProgress(t)
	all.check(t, node, false)
}

func TestNoWriteIsAppliedTwiceInASentinelFailover(t *testing.T) {
	t.Parallel()
	group := redistest.StartSentinel(t)
	node := gateway(t, noRules, group.URL())
	all := startCounters(t, node)
	group.Primary.Freeze()
	node.WaitLog(group.Replica.Addr())
	all.awaitProgress(t)
	all.check(t, node, false)
}
