//go:build !race

package headgate_test

import (
	"testing"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/internal/testkit/callertest"
	"github.com/headgate-go/headgate/policy"
)

func TestCachedTokensAndLookupsAllocateNothing(t *testing.T) {
	issuer, billing := callertest.NewIssuer(t), callertest.NewBilling(t)
	billing.Set("known", `{"id": 42, "rate": "1000000/s"}`)
	g := newRig(t, nil, issuer.Section()+billing.Section(patient)+`
limits:
  - {name: user, key: jwt.sub, ignore_case: true, rate: 1/s, overrides: [{match: {jwt.roles: b}, rate: 1000000/s}]}
  - {name: plan, key: customer.id, rate: 1000000/s, rate_from: customer.rate}`, headgate.Options{})
	token := "Bearer " + issuer.Token("Ann", callertest.Claims{"roles": []string{"a", "b"}})
	for _, key := range []string{"known", "unknown"} {
		r := headgate.Request{Attributes: policy.Map{"header.authorization": token, "header.x-api-key": key}}
		into := make([]headgate.Decision, 0, 1)
		allocs := testing.AllocsPerRun(1000, func() {
			pass, d := g.Enter(t.Context(), r)
			if !d.Allowed || len(d.Limits()) != 2 {
				t.Fatal("the caller was not identified")
			}
			pass.Done(headgate.Usage{})
			g.Check(t.Context(), into, r)
		})
		if allocs != 0 {
			t.Errorf("%v allocations for the %s key", allocs, key)
		}
	}
}
