//go:build tools

package browser

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/headgate-go/headgate/internal/testkit/nodetest"
	"github.com/headgate-go/headgate/internal/testkit/redistest"
)

const policy = `
limits:
  - {name: per-user, key: user, rate: 2/h}
  - {name: trial, rate: 1/h, mode: shadow}
shedding: {caller: user}
`

func TestTheDashboardInABrowser(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	flags := []string{"--redis", redis.URL(), "--store-timeout", "5s", "--admin-token", "admin-token", "--viewer-token", "viewer-token"}
	node := nodetest.Start(t, policy, append(flags, "--zone", "east-1")...)
	nodetest.Start(t, "limits: {name: other, rate: 1/s}", append(flags, "--zone", "east-2")...)
	const markup = `<img src=x onerror="document.title='run'">`
	user, _ := json.Marshal(markup + "\x1b[2J\u202e")
	for range 9 {
		post(t, node.API+"/v1/check", `{"attributes": {"user": `+string(user)+`}}`)
	}
	post(t, node.Admin+"/v1/overrides", `{"limit": "per-user", "attributes": {"user": `+string(user)+`}, "rate": "9/h", "ttl_ms": 600000, "note": "<i>why</i>"}`)

	page := openDashboard(t, node.Admin)
	page.signIn("guess")
	page.shows("#refusal", "does not know that token")

	page.signIn("admin-token")
	page.MustElement(`[data-seconds="900"]`).MustClick()
	page.shows("#callers", markup+`\u{1b}[2J\u{202e}`, "per-user")
	page.search(markup)
	page.shows("#found", "user="+markup)
	page.shows("#changes", markup, "9/h")
	page.shows("#audit", "<i>why</i>")
	if page.MustHas("main img, #audit i") || page.MustInfo().Title == "run" {
		t.Error("a key value or a note became HTML")
	}
	// The traffic came before the page was opened.
	page.shows("#tiles .tile:nth-child(3)", "Limited", "7 in the time shown")
	page.shows("#limits", "2/hour by user", "shadow")
	page.shows("#classes", "critical", "low")
	page.shows("#nodes", "this node", "east-2", "differs")
	page.shows("#shards", redis.Addr(), "up")
	page.shows("#concurrency", "Limit")

	// The chart holds the same seven, and none of them belongs to the shadow limit.
	const limitedPixels = `() => {
		const canvas = document.querySelector("#traffic canvas");
		const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
		return data.filter((red, i) => i % 4 === 0 && red > 200 && data[i + 2] < 90).length;
	}`
	nodetest.Eventually(t, "the chart draws the denials", func() bool { return page.MustEval(limitedPixels).Int() > 0 })
	page.MustElement("#subject").MustSelect("Limit: trial")
	nodetest.Eventually(t, "the chart follows the choice", func() bool { return page.MustEval(limitedPixels).Int() == 0 })

	// A change is named on the chart.
	post(t, node.Admin+"/v1/mode", `{"name": "trial", "mode": "off"}`)
	page.shows("#traffic .mark", "mode trial")
	page.shows("#limits", "policy: shadow")

	const background = `() => getComputedStyle(document.body).backgroundColor`
	before := page.MustEval(background).Str()
	if page.MustElement("#theme").MustClick(); page.MustEval(background).Str() == before {
		t.Errorf("the other theme is %s too", before)
	}

	reloaded := page.MustWaitNavigation()
	page.MustElement("#sign-out").MustClick()
	reloaded()
	page.signIn("viewer-token")
	page.shows("#callers", "****")
	if html := page.MustHTML(); strings.Contains(html, "onerror") {
		t.Errorf("a viewer was sent the key value:\n%s", html)
	}

	redis.Kill()
	page.shows("#identity", "Redis unreachable")
	node.Kill()
	page.shows("#warnings", "does not answer")
}
