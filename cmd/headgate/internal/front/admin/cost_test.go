package admin

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"time"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/internal/store"
	"github.com/headgate-go/headgate/internal/testkit/redistest"
	"github.com/headgate-go/headgate/policy"
	"github.com/headgate-go/headgate/redisstore"
)

// BenchmarkFleetView measures all that Redis does for 100 nodes in one process:
// first with heartbeats alone, and then with full summaries and a dashboard open.
func BenchmarkFleetView(b *testing.B) {
	const size, limits, callers, measured = 100, 10, 100, 10 * time.Second
	rules := "shedding: {caller: user}\nlimits:\n"
	for i := range limits {
		rules += fmt.Sprintf("  - {name: limit-%d, key: key-%[1]d, rate: 0/s}\n", i) // These deny without a call.
	}
	p := must(policy.Parse("policy.yaml", []byte(rules)))
	redis := redistest.Start(b)
	log := slog.New(slog.DiscardHandler)
	var nodes []Config
	for range size {
		s := must(redisstore.Open(redis.URL(), redisstore.Options{Logger: log, Timeout: 5 * time.Second}))
		b.Cleanup(func() { s.Close() })
		c := Config{Fleet: store.Unwrap(s).(store.Fleet), Denials: NewDenials(log), Logger: log, Loopback: true}
		c.Gate = must(headgate.New(p, headgate.Options{Store: s, OnDenial: c.Denials.Observe, Logger: log}))
		b.Cleanup(c.Gate.Close)
		nodes = append(nodes, c)
		time.Sleep(51 * time.Millisecond) // Calls that came together would cost Redis less.
	}

	// run returns Redis's share of a core, in percent, while it calls each once a second.
	run := func(d time.Duration, each func()) float64 {
		before, began := cpuSeconds(redis), time.Now()
		for second := time.Second; second <= d; second += time.Second {
			each()
			time.Sleep(time.Until(began.Add(second)))
		}
		return 100 * (cpuSeconds(redis) - before) / time.Since(began).Seconds()
	}
	time.Sleep(2 * time.Second)
	b.ReportMetric(run(measured, func() {}), "%core-heartbeats")

	var watched *Admin
	for _, c := range nodes {
		watched = must(New(c))
		b.Cleanup(watched.Close)
	}
	trafficAndDashboard := func() {
		for i, c := range nodes {
			for range callers {
				caller := rand.N(callers)
				c.Gate.Enter(b.Context(), headgate.Request{Attributes: policy.Map{fmt.Sprint("key-", caller%limits): fmt.Sprint(i, "-", caller)}})
			}
		}
		for _, route := range []string{"status", "top", "history", "audit"} {
			watched.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "http://localhost/v1/"+route+"?node=all", nil))
		}
	}
	run(4*time.Second, trafficAndDashboard)
	b.ReportMetric(run(measured, trafficAndDashboard), "%core-all")
	b.ReportMetric(float64(redis.Int("MEMORY", "USAGE", "hg1:default:fleet", "SAMPLES", "0"))/1024, "KiB")
	if s := must(watched.scopeOf(AllNodes)).describe(); s.Reporting != size || s.Late > 0 {
		b.Errorf("the dashboard showed %+v", s)
	}
}

func cpuSeconds(redis *redistest.Server) float64 {
	return must(strconv.ParseFloat(redis.Info("used_cpu_sys"), 64)) + must(strconv.ParseFloat(redis.Info("used_cpu_user"), 64))
}
