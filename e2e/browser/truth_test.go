//go:build tools

package browser

import (
	"math"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/headgate-go/headgate/internal/testkit/nodetest"
	"github.com/headgate-go/headgate/internal/testkit/redistest"
)

func TestSelectedTextFreezesNothing(t *testing.T) {
	t.Parallel()
	node := nodetest.Start(t, "limits: [{name: per-user, key: user, rate: 6/h}, {name: misspelled, key: usre, rate: 1/s}]")
	check(t, node, 60, "user", "ann")
	page := openDashboard(t, node.Admin)
	selectText := func(selector string) {
		page.MustElement(selector).MustEval(`function () { getSelection().selectAllChildren(this) }`)
	}

	// The selection stays on its caller, as the row moves down the list and up again.
	selectText("#callers code")
	check(t, node, 70, "user", "bob")
	page.matches("#callers", `bob .* 64 .* ann .* 54`)
	check(t, node, 20, "user", "ann")
	page.matches("#callers", `ann .* 74 .* bob .* 64`)
	if selected := page.MustEval(`() => getSelection().toString()`).Str(); selected != "ann" {
		t.Errorf("the selection is now %q", selected)
	}

	selectText("#limits tbody tr")
	post(t, node.Admin+"/v1/mode", `{"name": "per-user", "mode": "off"}`)
	page.matches("#limits tbody tr:first-child", `by user off policy: enforce`)

	selectText("#warnings p")
	node.Kill()
	page.shows("#warnings", "does not answer")
}

func TestAShadowLimitShowsWhatEnforcingItDenies(t *testing.T) {
	t.Parallel()
	const limits = "limits: [{name: per-key, key: user, rate: 40/s}, {name: trial, key: user, rate: 25/s, mode: "
	flags := []string{"--redis", redistest.Start(t).URL(), "--store-timeout", "2s", "--namespace"}
	for _, inRedis := range []bool{false, true} {
		start := func(mode string) *nodetest.Node {
			if inRedis {
				return nodetest.Start(t, limits+mode+"}]", append(flags, mode)...)
			}
			return nodetest.Start(t, limits+mode+"}]")
		}
		shadow, enforced := start("shadow"), start("enforce")
		began := time.Now()
		for i := range 1800 {
			time.Sleep(time.Until(began.Add(time.Duration(i) * time.Second / 300)))
			check(t, shadow, 1, "user", "ann")
			check(t, enforced, 1, "user", "ann")
		}
		want := enforced.Metrics()[`headgate_decisions_total{limit="trial",result="denied"}`]

		page := openDashboard(t, shadow.Admin)
		page.MustElement(`[data-seconds="300"]`).MustClick()
		page.onEachScreen(func() string {
			shown := page.text("#limits tbody tr:last-child .count.shadow")
			if n, _ := strconv.ParseFloat(strings.ReplaceAll(shown, ",", ""), 64); math.Abs(n-want) > 0.02*want {
				return "the page says that " + shown + " would be denied; enforced, " + strconv.Itoa(int(want)) + " are"
			}
			return ""
		})
		t.Logf("in Redis: %v; %s would be denied, and enforced %v are", inRedis, page.text("#limits .count.shadow"), want)
	}
}

func TestAStallOfTheNodeIsAGap(t *testing.T) {
	t.Parallel()
	node := nodetest.Start(t, perUser)
	page := openDashboard(t, node.Admin)
	page.MustElement(`[data-seconds="300"]`).MustClick()
	check(t, node, 23, "user", "ann")
	page.shows("#tiles", "17 in the time shown")

	node.Signal(syscall.SIGSTOP)
	stopped := time.Now()
	page.shows("#warnings", "does not answer", "The figures are from")
	page.shows("#tiles", "Limited –")
	time.Sleep(70*time.Second - time.Since(stopped))
	node.Signal(syscall.SIGCONT)

	page.lacks("#warnings", "does not answer")
	page.matches("#gap", `No figures for [67]\d s of the time shown`)
	page.shows("#tiles", "17 in the time shown")
	page.screenshot("stall")
	page.MustElement(`[data-seconds="60"]`).MustClick()
	page.shows("#tiles", "Limited 0/s 0 in the time shown")
}

func TestAHotKeyRuleSaysWhatItWouldSaveOrThatItIsOff(t *testing.T) {
	t.Parallel()
	const rule = "hot_keys: [{name: pages, match: {path: /pages/*}, shared: true, threshold: 2/min, ttl: 1m, mode: shadow}]"
	node := nodetest.Start(t, rule, "--upstream", startUpstream(t).URL)
	page := openDashboard(t, node.Admin)
	fetch(t, node, 60, "/pages/1")
	page.matches("#tiles", `Would save .* [3-5]\d in the time shown`)
	page.matches("#hot-rules", `shadow pages would have saved [3-5]\d reads`)

	post(t, node.Admin+"/v1/mode", `{"name": "pages", "mode": "off"}`)
	page.shows("#hot-rules", "pages is off")
	page.shows("#tiles", "Every hot-key rule is off")
	page.lacks("#hot-keys", "No key is hot")
}

func TestADeadUpstreamAndADeadNodeAreShownAsSuch(t *testing.T) {
	t.Parallel()
	upstream := startUpstream(t)
	node := nodetest.Start(t, "version: 1", "--upstream", upstream.URL, "--redis", redistest.Start(t).URL(), "--store-timeout", "2s")
	page := openDashboard(t, node.Admin)
	page.shows("#identity", "Redis connected")

	upstream.Close()
	fetch(t, node, 20, "/")
	page.shows("#warnings", "The backend is failing")
	page.matches("#tiles", `Then failed \S+ 20 in the time shown`)
	page.matches("#backends", upstream.Listener.Addr().String()+` upstream · default (up|down) `)
	page.screenshot("failing")

	node.Kill()
	page.shows("#identity", "node unreachable")
	page.lacks("body", "Redis connected")
	page.shows("#shards", "unknown")
	page.shows("#nodes-title", "last known")
}
