package replay

import (
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestThePeakOfCallersWhoComeInOneBurstAnHourIsTheLogs(t *testing.T) {
	var bursts [][]visit
	for hour := range time.Duration(6) {
		bursts = append(bursts, visits("192.0.2.1", 110, hour*(time.Hour+3*time.Second), time.Second))
	}
	for _, algorithm := range []string{"token_bucket", "sliding_window"} {
		r := replayed(t, "limits: [{name: l, key: ip, rate: 100/hour, algorithm: "+algorithm+"}]", logOf(envoyJSON, bursts...))
		if got := r.Limits[0].Peak.Demand; got != 110 {
			t.Errorf("%s: the peak is %v", algorithm, got)
		}
	}
}

func TestRecentUsageIsAtMostOneGrainAboveTheTruth(t *testing.T) {
	const period, grain = 1000, 5
	rapid.Check(t, func(t *rapid.T) {
		var recent recentUsage
		var all []usedAt
		var now int64
		for range 300 {
			now += rapid.SampledFrom([]int64{0, 1, 7, 90, 999}).Draw(t, "pause")
			all = append(all, usedAt{now, rapid.SampledFrom([]float64{0, 1, 2, 40}).Draw(t, "amount")})
			var want float64
			for _, u := range all {
				if u.at > now-period {
					want += u.amount
				}
			}
			if got := recent.add(now, period, all[len(all)-1].amount, grain); got < want || got > want+grain {
				t.Fatalf("got %v, and the truth is %v", got, want)
			}
		}
	})
}

func TestAUnitThatIsNoNumberIsRefusedByName(t *testing.T) {
	const (
		policy = "limits: [{name: l, key: ip, rate: 100/hour, unit: credits}]"
		good   = `{"time":1772366400,"ip":"192.0.2.1","spent":"60.0"}` + "\n"
		bad    = `{"time":1772366401,"ip":"192.0.2.1","spent":"many"}` + "\n"
		absent = `{"time":1772366402,"ip":"192.0.2.1"}` + "\n"
	)
	for _, log := range []string{bad, bad + absent} {
		_, _, err := run(t.Context(), "--policy", write(t, policy), "--field", "credits=spent", write(t, log))
		if err == nil || !strings.Contains(err.Error(), `"spent", which gives credits`) {
			t.Errorf("got %v", err)
		}
	}
	r := replayed(t, policy, good+bad, "--field", "credits=spent")
	if r.Unreadable != 1 || !strings.Contains(r.FirstUnreadable.Reason, `"spent"`) || r.Limits[0].Peak.Demand != 60 {
		t.Errorf("got %+v, and a peak of %+v", r.FirstUnreadable, r.Limits[0].Peak)
	}
}
