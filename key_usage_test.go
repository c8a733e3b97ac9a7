package headgate_test

import (
	"errors"
	"testing"
	"time"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/limit"
)

func TestKeptUsageCountsEveryRequestThatIsServed(t *testing.T) {
	const rules = `
limits:
  - name: daily
    key: user
    rate: 3/day
    keep_usage: true
    overrides:
      - {match: {user: vip}, unlimited: true}
      - {match: {user: fast}, rate: 4/min}
  - {name: trial, key: user, rate: 10/day, unit: tokens, estimate: 6, mode: shadow, keep_usage: true}
  - {name: bucket, key: user, rate: 8/hour}
`
	onBothStores(t, rules, func(t *testing.T, g *rig) {
		for user, want := range map[string]float64{"free": 3, "vip": 8, "fast": 4} {
			for range 10 {
				pass, d := g.Enter(t.Context(), headgate.Request{Attributes: attributes("user=" + user)})
				pass.Done(headgate.Usage{Cost: map[string]float64{"tokens": 7}})
				for _, status := range d.Limits() {
					if status.Rate.N > 100 {
						t.Errorf("%s was shown the limit %v", user, status.Rate)
					}
				}
			}
			time.Sleep(time.Second)
			for name, each := range map[string]float64{"daily": 1, "trial": 7} {
				if u, err := g.KeyUsage(t.Context(), name, attributes("user="+user)); err != nil || u.Used != want*each {
					t.Errorf("%s used %v of %s, want %v: %v", user, u.Used, name, want*each, err)
				}
			}
		}
		if _, err := g.KeyUsage(t.Context(), "bucket", attributes("user=vip")); !errors.Is(err, limit.ErrNoWindow) {
			t.Errorf("a token bucket's usage: %v", err)
		}
	})
}
