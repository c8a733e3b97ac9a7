package replicas

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/headgate-go/headgate/internal/testkit/callertest"
	"github.com/headgate-go/headgate/internal/testkit/nodetest"
)

func TestUpstreamsAreChosenByTokensLookupsAndBodies(t *testing.T) {
	t.Parallel()
	issuer, billing := callertest.NewIssuer(t), callertest.NewBilling(t)
	billing.Set("european", `{"region": "eu"}`)
	n := nodetest.Start(t, issuer.Section()+billing.Section("timeout: 10s")+fmt.Sprintf(`
upstreams:
  - {name: pro, match: {jwt.tier: pro}, urls: %s}
  - {name: eu, match: {customer.region: eu}, urls: %s}
  - {name: large, match: {body.model: large}, urls: %s}`, startBackend(t, "pro", nil).URL, startBackend(t, "eu", nil).URL, startBackend(t, "large", nil).URL),
		"--upstream", startBackend(t, "default", nil).URL)
	c := newCaller(t)
	pro := issuer.Token("ann", callertest.Claims{"tier": "pro"})
	for _, sent := range []struct{ header, value, body, want string }{
		{"Authorization", "Bearer " + pro, "", "pro"},
		{"Authorization", "Bearer " + pro + "A", "", "default"},
		{"X-Api-Key", "european", "", "eu"},
		{"X-Api-Key", "invented", `{"model": "large"}`, "large"},
		{"X-Api-Key", "invented", `{"model": "small"}`, "default"},
	} {
		for range 2 { // The second answer is from the cache.
			if got := c.send(http.MethodPost, n.Proxy, strings.NewReader(sent.body), sent.header, sent.value); got.body != sent.want {
				t.Errorf("%.40v: got %+v", sent, got)
			}
		}
	}
}
