package headgate_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/policy"
)

// floodTrial sends 300 requests a second for six seconds, at random instants, and
// returns what the limit "trial" denied or would have.
func floodTrial(t *testing.T, enforced, trial, mode string) float64 {
	t.Helper()
	const limits = "limits: [{name: enforced, key: user, rate: %s}, {name: trial, key: user, rate: %s, mode: %s}]"
	p, err := policy.Parse("policy.yaml", fmt.Appendf(nil, limits, enforced, trial, mode))
	if err != nil {
		t.Fatal(err)
	}
	now := time.Unix(1_800_000_000, 0)
	g, err := headgate.New(p, headgate.Options{Now: func() time.Time { return now }})
	if err != nil {
		t.Fatal(err)
	}
	defer g.Close()
	random := rand.New(rand.NewPCG(1, 2))
	for range 1800 {
		now = now.Add(time.Duration(random.ExpFloat64() * float64(time.Second) / 300))
		pass, _ := g.Enter(t.Context(), headgate.Request{Attributes: policy.Map{"user": "ann"}})
		pass.Done(headgate.Usage{})
	}
	l := g.Stats().Limits[1]
	return float64(l.Denied + l.ShadowDenied)
}

func TestAShadowLimitCountsWhatItWouldDenyBesideAnEnforcedOne(t *testing.T) {
	for _, c := range []struct{ enforced, trial string }{
		{"40/s", "25/s"}, {"30/s", "25/s"}, {"200/s", "25/s"}, {"10/s", "25/s"}, {"4/h", "5/h"}, {"100/min", "50/min"},
	} {
		shadow, enforced := floodTrial(t, c.enforced, c.trial, "shadow"), floodTrial(t, c.enforced, c.trial, "enforce")
		if math.Abs(shadow-enforced) > 0.01*enforced {
			t.Errorf("%s beside %s: %v would be denied, and enforced %v are", c.trial, c.enforced, shadow, enforced)
		}
	}
}

func TestAdmittedRequestsThatFailAreCounted(t *testing.T) {
	p, err := policy.New(policy.Spec{})
	if err != nil {
		t.Fatal(err)
	}
	g, err := headgate.New(p, headgate.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer g.Close()
	for _, u := range []headgate.Usage{{}, {Status: 404}, {Status: 429}, {Status: 502, Abandoned: true}, {Status: 502}, {Status: 504}, {Outcome: headgate.Failed}} {
		pass, _ := g.Enter(t.Context(), headgate.Request{})
		pass.Done(u)
	}
	if c := g.Stats().Classes[policy.Normal]; c.Allowed != 7 || c.Failed != 3 {
		t.Errorf("counted %+v", c)
	}
}
