//go:build tools

package browser

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/headgate-go/headgate/internal/testkit/nodetest"
	"github.com/headgate-go/headgate/internal/testkit/redistest"
)

// BenchmarkFleetView measures all that Redis does for 100 nodes with full summaries and
// a dashboard open. Their limits deny without a call, which leaves heartbeats and summaries.
// Run it with NODETEST_BINARY set to a release without summaries, for the heartbeats alone.
func BenchmarkFleetView(b *testing.B) {
	const size, limits, callers, measured = 100, 10, 100, 20 * time.Second
	policy := "shedding: {caller: user}\nlimits:\n"
	for i := range limits {
		policy += fmt.Sprintf("  - {name: limit-%d, key: key-%[1]d, rate: 0/s}\n", i)
	}
	redis := redistest.Start(b)
	var nodes []*nodetest.Node
	for range size {
		nodes = append(nodes, nodetest.Start(b, policy, "--redis", redis.URL(), "--state-dir", "off"))
	}
	deny := func(caller int) {
		for i, node := range nodes {
			check(b, node, 1, fmt.Sprint("key-", caller%limits), fmt.Sprint(i, "-", caller))
		}
	}
	for caller := range callers {
		deny(caller)
	}
	page := openDashboard(b, nodes[size-1].Admin)
	page.shows("#callers", "limit-")

	cpu := func() (seconds float64) {
		for _, field := range []string{"used_cpu_sys", "used_cpu_user"} {
			n, _ := strconv.ParseFloat(redis.Info(field), 64)
			seconds += n
		}
		return seconds
	}
	before, began := cpu(), time.Now()
	for caller := 0; time.Since(began) < measured; caller++ {
		deny(caller % callers)
		time.Sleep(200 * time.Millisecond)
	}
	b.ReportMetric(100*(cpu()-before)/time.Since(began).Seconds(), "%core")
	key := strings.Join(redis.Strings("KEYS", "*:fleet"), "")
	b.ReportMetric(float64(redis.Int("MEMORY", "USAGE", key, "SAMPLES", "0"))/1024, "KiB")
	b.Log(page.text("#scope"))
}
