package extproc

import (
	"testing"

	"github.com/headgate-go/headgate/internal/testkit/callertest"
)

func tokensAndLookups(t *testing.T, f front) {
	issuer, billing := callertest.NewIssuer(t), callertest.NewBilling(t)
	billing.Set("paid", `{"id": 1, "rate": "2/hour"}`)
	s := startSite(t, f, issuer.Section()+billing.Section("timeout: 10s")+`
limits:
  - {name: user, key: jwt.sub, rate: 2/hour}
  - {name: plan, key: customer.id, rate: 1/hour, rate_from: customer.rate}`, nil)
	for i, want := range []int{200, 200, 429} {
		user := s.get("/", "Authorization", "Bearer "+issuer.Token("ann", nil))
		customer := s.post("/", "text", "X-Api-Key", "paid")
		if user.status != want || customer.status != want {
			t.Errorf("request %d: a user got %d and a customer %d, want %d", i+1, user.status, customer.status, want)
		}
	}
}
