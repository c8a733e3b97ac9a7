package admin

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/cmd/headgate/internal/node/summary"
	"github.com/headgate-go/headgate/policy"
)

func TestHistoryCountsEachRequestOnceInItsSecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := start(t, Config{Loopback: true})
		n.send(5, apiKey("a"))
		time.Sleep(1500 * time.Millisecond)
		n.send(4, policy.Map{"trial": "1", "batch": "1"})
		time.Sleep(time.Second)

		samples := ask[History](n, "GET /v1/history", "").Samples
		first, second := summary.Counts{Allowed: 2, Limited: 3}, summary.Counts{Allowed: 1, Shadow: 3}
		if s := samples[0]; len(samples) != 2 || s.Seconds != 1 || s.Total != first || s.Limits["per-key"] != first || s.Classes["normal"] != first {
			t.Errorf("samples %+v", samples)
		}
		if s := samples[1]; s.Total != second || s.Limits["trial"] != second || s.Classes["low"] != second || len(s.Limits) != 1 {
			t.Errorf("second sample %+v", s)
		}
		if later := ask[History](n, fmt.Sprint("GET /v1/history?after=", samples[0].Seq), "").Samples; len(later) != 1 || later[0].Total != second {
			t.Errorf("after the first: %+v", later)
		}
	})
}

func TestHistoryMarksAChangeOfPolicyOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, empty := start(t, Config{Loopback: true}), must(policy.New(policy.Spec{}))
		time.Sleep(1500 * time.Millisecond)
		if err := n.config.Gate.Update(empty); err != nil {
			t.Fatal(err)
		}
		time.Sleep(2 * time.Second)
		marks := mapSlice(ask[History](n, "GET /v1/history", "").Samples, func(s summary.Sample) []string { return s.Marks })
		if got, want := fmt.Sprint(marks), "[[] [policy "+empty.Hash()+"] []]"; got != want {
			t.Errorf("marks %s, want %s", got, want)
		}
	})
}

func TestHistoryIsBoundedAndKeepsTheLimitsThatDeny(t *testing.T) {
	var h history
	for second := range summary.HistoryLength + 10 {
		stats := headgate.Stats{Limits: []headgate.LimitStats{{Name: "denying", Denied: uint64(second)}}}
		for i := 0; i < 2*summary.RulesPerSample && second > summary.HistoryLength; i++ {
			stats.Limits = append(stats.Limits, headgate.LimitStats{Name: fmt.Sprint(i), Allowed: uint64(second * 100)})
		}
		h.add(time.Unix(int64(second), 0), stats, nil)
	}
	samples := h.after(0)
	if last := samples[len(samples)-1]; len(samples) != summary.HistoryLength || len(last.Limits) != summary.RulesPerSample || last.Limits["denying"].Limited != 1 {
		t.Errorf("%d samples, the last with %d limits and %+v", len(samples), len(last.Limits), last.Limits["denying"])
	}
}
