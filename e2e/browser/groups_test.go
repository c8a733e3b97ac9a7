//go:build tools

package browser

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/headgate-go/headgate/internal/testkit/nodetest"
)

const policyWithGroups = `
limits:
  - {name: misspelled, key: header.x-api-kee, rate: 5/s}
shedding:
  groups:
    - {name: reports, match: {path: /reports/*}}
    - {name: polls, match: {path: /events}, mode: off}
hot_keys: [{name: pages, match: {path: /pages/*}, shared: true, threshold: 2/min, ttl: 1m}]
`

func TestTheDashboardShowsGroupsUnenforcedLimitsAndSeparatedReads(t *testing.T) {
	t.Parallel()
	node := nodetest.Start(t, policyWithGroups, "--upstream", startUpstream(t).URL)
	for i := range 60 {
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, node.Proxy+"/pages/1", nil)
		request.Header.Set("Cookie", fmt.Sprint("sid=", i))
		send(t, request)
	}

	page := openDashboard(t, node.Admin)
	page.shows("#groups", "reports", "calm", "polls", "off")
	page.shows("#limits", "misspelled", "not enforced")
	page.shows("#warnings", "header.x-api-kee")
	page.shows("#separated", "pages", "credentials differed")
}
