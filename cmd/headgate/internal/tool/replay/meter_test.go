package replay

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/headgate-go/headgate/policy"
)

func drawVisits(t *rapid.T) []visit {
	all := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) visit {
		return visit{
			after:  rapid.SampledFrom([]time.Duration{0, 1, 30, 400, 2500, 20_000}).Draw(t, "pause") * time.Millisecond,
			took:   rapid.SampledFrom([]time.Duration{0, 5, 300, 12_000}).Draw(t, "duration") * time.Millisecond,
			ip:     "192.0.2." + strconv.Itoa(rapid.IntRange(1, 3).Draw(t, "caller")),
			status: rapid.SampledFrom([]int{200, 401}).Draw(t, "status"),
			bytes:  rapid.SampledFrom([]int{0, 700, 90_000}).Draw(t, "bytes"),
			target: "/",
		}
	}), 10, 120).Draw(t, "visits")
	for i := 1; i < len(all); i++ {
		all[i].after += all[i-1].after
	}
	return all
}

func TestTheSuggestedValueWouldHaveDeniedNothing(outer *testing.T) {
	const policy = `
costs: [{base: 1, per_kib: 0.25, per_ms: 0.01}]
limits: [{name: l, key: [ip], %s %v, overrides: [{match: {ip: 192.0.2.3}, %v}]}]`
	rapid.Check(outer, func(t *rapid.T) {
		kind := rapid.SampledFrom([]string{"algorithm: token_bucket,", "algorithm: fixed_window,", "algorithm: sliding_window,", ""}).Draw(t, "kind")
		start := "concurrent: 1"
		if kind != "" {
			kind += rapid.SampledFrom([]string{"", "unit: request_units,", "count_status: [401],"}).Draw(t, "counted")
			start = "rate: 2/10s"
		}
		log := logOf(envoyJSON, drawVisits(t))
		l := replayed(outer, fmt.Sprintf(policy, kind, start, start), log, "--headroom=0").Limits[0]

		suggested := func(s sizing) quota {
			if s.Suggested == nil {
				return s.Current // it applied to no request
			}
			return *s.Suggested
		}
		sameRate := func(s sizing) quota {
			if s.OrBurst == 0 {
				return suggested(s)
			}
			return quota{Rate: s.Current.Rate, Burst: s.OrBurst}
		}
		for _, choose := range []func(sizing) quota{suggested, sameRate} {
			changed := fmt.Sprintf(policy, kind, choose(l.sizing), choose(l.Overrides[0].sizing))
			if r := replayed(outer, changed, log); r.Denied > 0 {
				t.Fatalf("%d were denied by %s", r.Denied, changed)
			}
		}
	})
}

func TestWithoutHeadroomNoSmallerValueWouldDo(t *testing.T) {
	log := logOf(combined, fiveMinutes())
	for _, algorithm := range []string{"fixed_window", "sliding_window"} {
		policy := `limits: [{name: l, key: [ip], rate: %v/min, algorithm: ` + algorithm + `}]`
		n := replayed(t, fmt.Sprintf(policy, 10), log, "--headroom=0").Limits[0].Suggested.Rate.N
		if replayed(t, fmt.Sprintf(policy, n-1), log).Denied == 0 {
			t.Errorf("%s: %v was suggested, and one less denies nothing either", algorithm, n)
		}
	}
	const policy = `limits: [{name: l, key: [ip], rate: 24/min, burst: %v}]`
	burst := replayed(t, fmt.Sprintf(policy, 1), log, "--headroom=0").Limits[0].OrBurst
	if replayed(t, fmt.Sprintf(policy, burst-1), log).Denied == 0 {
		t.Errorf("a burst of %v was suggested, and one less denies nothing either", burst)
	}
}

func TestAMeterStaysSmallAndStillFindsThePeak(t *testing.T) {
	for rate, crowded := range map[string]bool{"5/s": false, "5/day": true} {
		p, err := policy.Parse("", []byte(`limits: [{name: l, key: [ip], rate: `+rate+`}]`))
		if err != nil {
			t.Fatal(err)
		}
		m, err := newMeter(p.Spec().Limits[0], 2*minSweep)
		if err != nil {
			t.Fatal(err)
		}
		for i := range int64(10 * minSweep) {
			now := noon.UnixMicro() + i*10_000
			m.begin(&m.tiers[0], strconv.AppendInt(nil, i, 10), 1, now)
			m.begin(&m.tiers[0], []byte("heavy"), 1, now)
			if len(m.keys) > m.maxKeys {
				t.Fatalf("%s: %d keys are held", rate, len(m.keys))
			}
		}
		if tier := m.tiers[0]; m.truncated != crowded || tier.peakKey != "heavy" || crowded && tier.peak != 10*minSweep {
			t.Errorf("%s: forgot %v, with a peak of %v by %q", rate, m.truncated, tier.peak, tier.peakKey)
		}
	}
}

func TestTheMostDeniedCallerSurvivesACrowd(t *testing.T) {
	var log strings.Builder
	for i := range 2 * maxCallers {
		fmt.Fprintf(&log, `{"ts":%d,"user":%d}`+"\n", noon.Unix()+int64(i), min(i%1000, 1)*i)
	}
	l := replayed(t, `limits: [{name: closed, key: [user], rate: 0/s}]`, log.String()).Limits[0]
	if top := l.Top[0]; l.Callers > maxCallers || !l.MoreCallers || top.Key[0] != "0" || top.Denied != 33 {
		t.Errorf("%d callers, the top one %+v", l.Callers, top)
	}
}

func TestRequestsThatAreAllRefundedStillNeedRoom(t *testing.T) {
	overlapping := each(visits("192.0.2.1", 4, time.Millisecond, 0), func(v *visit) { v.took = time.Second })
	r := replayed(t, `limits: [{name: l, rate: 2/min, count_status: [401]}]`, logOf(envoyJSON, overlapping), "--headroom=0")
	if l := r.Limits[0]; r.Denied != 2 || l.Peak.Demand != 0 || l.Suggested.Burst != 4 {
		t.Errorf("%d denied, peak %+v, suggested %v", r.Denied, l.Peak, l.Suggested)
	}
}
