//go:build tools

package browser

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/headgate-go/headgate/internal/testkit/nodetest"
	"github.com/headgate-go/headgate/internal/testkit/redistest"
)

func TestALightCallerIsFoundBehindACrowd(t *testing.T) {
	t.Parallel()
	node := nodetest.Start(t, "limits: [{name: per-user, key: user, rate: 1/h}, {name: per-team, key: team, rate: 5/h}]")
	for i := range 60 {
		check(t, node, 4, "user", fmt.Sprint("user-", i))
	}
	check(t, node, 6, "team", "lighthouse")
	page := openDashboard(t, node.Admin)
	page.shows("#callers", "user-")
	page.lacks("#callers", "lighthouse")

	page.MustElement("#limit").MustSelect("per-team")
	page.shows("#callers", "lighthouse")
	page.lacks("#callers", "user-")

	page.search("light")
	page.shows("#found", "team=lighthouse", "5/hour", "Last denied by per-team")
	page.lacks("#found", "per-user")
	page.MustElement("#close-found").MustClick()
	page.lacks("body", "Search result")

	page.MustElement("#callers button").MustClick()
	page.shows("#found", "team=lighthouse")
}

func TestACallerIsShownWithItsLastDenialAndItsOverride(t *testing.T) {
	t.Parallel()
	nodes := startFleet(t, 2, perUser, redistest.Start(t).URL())
	check(t, nodes[1], 10, "user", "ann")
	post(t, nodes[0].Admin+"/v1/overrides", `{"limit": "per-user", "attributes": {"user": "ann"}, "rate": "50/h", "ttl_ms": 600000}`)

	// One node has only denied the caller, and the other has only made the override.
	page := openDashboard(t, nodes[1].Admin)
	page.matches("#callers", `ann .* override: 50/hour 4 \d+ s ago`)
	page.shows("#changes", "ann", "50/hour")
	page.search("ann")
	page.matches("#found", `50/hour from: run-time override 44 .* per-user is 50/hour until`)
	openDashboard(t, nodes[0].Admin).matches("#callers", `ann .* override: 50/hour 4 \d+ s ago`)
}

func TestWhenTheTokenChangesNoKeyValueStaysInThePage(t *testing.T) {
	t.Parallel()
	node := nodetest.Start(t, perUser, "--admin-token", "admin-token")
	check(t, node, 9, "user", "sk_live")
	page := openDashboard(t, node.Admin)
	page.signIn("admin-token")
	page.search("sk_live")
	page.shows("#found", "user=sk_live")
	page.shows("#callers", "sk_live")

	address, _ := url.Parse(node.Admin)
	node.Stop()
	node.Again("--admin-listen", address.Host, "--admin-token", "another")
	page.shows("body", "asks for a token", "does not know that token")
	held := page.MustHTML() + page.MustEval(`() => JSON.stringify([document.querySelector("#search").value, sessionStorage, localStorage])`).Str()
	if strings.Contains(held, "sk_live") {
		t.Errorf("the page still holds the key value:\n%s", held)
	}
}
