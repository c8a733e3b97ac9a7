package ctl

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/internal/testkit/nodetest"
	"github.com/headgate-go/headgate/internal/testkit/redistest"
	"github.com/headgate-go/headgate/policy"
	"github.com/headgate-go/headgate/redisstore"
)

type fleetJSON struct {
	Scope  struct{ Nodes, Reporting int }
	Limits []struct{ Allowed, Denied int }
	Nodes  []struct {
		ID   string
		Self bool
	}
}

// eventually repeats a subcommand until its output matches a pattern, and returns that.
func (n node) eventually(pattern string, args ...string) (output string) {
	n.t.Helper()
	nodetest.Eventually(n.t, fmt.Sprintf("ctl %q matches %s", args, pattern), func() bool {
		output = n.ctl(args...)
		time.Sleep(100 * time.Millisecond)
		return regexp.MustCompile(pattern).MatchString(output)
	})
	return output
}

func (n node) id() string {
	for _, member := range ctlJSON[fleetJSON](n, "status").Nodes {
		if member.Self {
			return member.ID
		}
	}
	return ""
}

func TestAnIdleNodeShowsTheFleetsTotalsAndHeaviestCallersWithinFiveSeconds(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	a, b, idle := start(t, perKeyPolicy, redis), start(t, perKeyPolicy, redis), start(t, perKeyPolicy, redis)
	// The heaviest caller is the heaviest on neither node.
	a.send(23, "/", "sk_a")
	b.send(21, "/", "sk_b")
	a.send(18, "/", "sk_acme")
	b.send(15, "/", "sk_acme")
	sent := time.Now()
	top := idle.eventually(`(?s)\n  30 .*\n  20 .*\n  18 `, "top")
	if took := time.Since(sent); took > 5*time.Second {
		t.Errorf("the heaviest callers took %v", took)
	}
	t.Logf("the third node had the heaviest callers after %v", time.Since(sent))
	if s := ctlJSON[fleetJSON](idle, "status"); s.Scope.Reporting != 3 || s.Limits[0].Allowed != 9 || s.Limits[0].Denied != 68 {
		t.Errorf("status %+v", s)
	}
	if strings.Contains(top, "sk_") {
		t.Errorf("a node shows values that it has not seen:\n%s", top)
	}
	expect(t, top, "the fleet, 3 of 3 nodes, at most")
	expect(t, a.eventually(`\n  30 `, "top"), acme, "sk_a\n")

	expect(t, idle.ctl("top", "--node"), "this node only", "Nobody has been limited")
	if s := ctlJSON[fleetJSON](idle, "status", "--node", b.id()); s.Scope.Nodes != 1 || s.Limits[0].Denied != 33 {
		t.Errorf("one node's status: %+v", s)
	}
	idle.refused("no live node", "top", "--node", "elsewhere")

	// Any node can act on the eight digits that it shows.
	idle.ctl("reset", "per-key", "--fingerprint", ctlJSON[topJSON](idle, "top").Callers[0].Fingerprint[:8])
	if served := idle.send(4, "/", "sk_acme"); served != 3 {
		t.Errorf("%d served after the reset, want 3", served)
	}
}

func TestAWarningSaysOnHowManyNodesALimitLacksItsKey(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	a, b := start(t, perKeyPolicy, redis), start(t, perKeyPolicy, redis)
	a.send(1, "/", "sk_a")
	b.send(10, "/", "")
	a.eventually(`Limit per-key, on 1 of 2 nodes: no request`, "status")
	expect(t, b.ctl("status", "--node"), "Limit per-key: no request")
}

func TestFindingACallerWhoIsInNoSummary(t *testing.T) {
	t.Parallel()
	const limits = `
limits:
  - {name: per-key, key: header.x-api-key, rate: 1/h, overrides: [{match: {header.x-api-key: sk_acme}, rate: 2/h}]}
  - {name: search, match: {path: /search}, key: header.x-api-key, rate: 7/h}
  - {name: pairs, key: [header.x-api-key, path], rate: 90/h}
  - {name: per-user, key: header.x-user, rate: 9/h}`
	redis := redistest.Start(t)
	busy, asked := start(t, limits, redis), start(t, limits, redis)
	for i := range 70 {
		busy.send(4, "/", fmt.Sprint("crowd-", i))
	}
	busy.send(3, "/", "sk_acme")
	busy.ctl("override", "search", acme, "--rate", "70/h")
	asked.hears("search is 70/h")
	asked.eventually(`(?s)(\n  3 .*){20}`, "top")

	found := asked.ctl("find", "sk_acme")
	expect(t, found, "Caller "+acme, "on node "+busy.id()+": rate_limited, 1 in 5 minutes", "Override of search: 70/hour for")
	if !regexp.MustCompile(`per-key +enforce +2/hour +policy override 1 +0 .*\n +search +enforce +70/hour +run-time override +70 `).MatchString(found) ||
		strings.Contains(found, "per-user") {
		t.Errorf("the balances are wrong:\n%s", found)
	}

	fingerprint := regexp.MustCompile(`fingerprint (\w+)`).FindStringSubmatch(found)[1]
	expect(t, asked.ctl("find", fingerprint[:8]), "has not seen", "Last denied by per-key", "policy override 1, as at the last denial")
	expect(t, busy.ctl("find", "acm"), "Caller "+acme)
	expect(t, asked.ctl("find", acme, "path=/"), "pairs", " 88 ")
	expect(t, asked.ctl("find", "sk_acne"), "check the spelling")

	// A viewer can neither learn a guess's fingerprint, nor search the values.
	asViewer := func(text string) string {
		output, _ := run(t, "find", text, "--json", "--admin", busy.Admin, "--token", viewerToken)
		return output
	}
	if byValue, byPart := asViewer("sk_acme"), asViewer("acm"); strings.Contains(byValue, fingerprint[:8]) ||
		!strings.Contains(byValue, "last_denied") || strings.Contains(byPart, "last_denied") {
		t.Errorf("a viewer found %s and %s", byValue, byPart)
	}
}

func TestRedisHoldsNoKeyValueTokenOrQueryString(t *testing.T) {
	t.Parallel()
	const hotPolicy = perKeyPolicy + "hot_keys: [{name: pages, match: {path: /pages/*}, shared: true, threshold: 2/min}]"
	const hexKey = "0123456789abcdef0123456789abcdef"
	redis := redistest.Start(t)
	a, b := start(t, hotPolicy, redis), start(t, hotPolicy, redis)
	for i := range 60 {
		a.send(4, "/", fmt.Sprint("secret-", i))
	}
	a.send(60, "/pages/secret-page?secret-query=1", "")
	a.ctl("override", "per-key", "header.x-api-key=secret-1", "--unlimited")
	if top := b.eventually(`Hot keys`, "top"); strings.Contains(top, "secret") {
		t.Errorf("the other node shows:\n%s", top)
	}
	b.ctl("find", hexKey) // It could be a fingerprint, so the nodes are asked about it.

	var held []byte
	fields := append(redis.Strings("HKEYS", "hg1:default:fleet"), redis.Strings("HVALS", "hg1:default:fleet")...)
	for _, field := range fields {
		held = append(held, field...)
		if _, packed, ok := bytes.Cut([]byte(field), []byte{1, 0x1f, 0x8b}); ok {
			zip, err := gzip.NewReader(bytes.NewReader(append([]byte{0x1f, 0x8b}, packed...)))
			if err != nil {
				t.Fatal(err)
			}
			text, _ := io.ReadAll(zip)
			held = append(held, text...)
		}
	}
	text := string(held) + strings.Join(redis.Strings("KEYS", "*"), " ")
	expect(t, text, `"callers":[{`, `"hot_keys":[{`, "question")
	for _, secret := range []string{"secret-", hexKey[:8], adminToken, viewerToken} {
		if strings.Contains(text, secret) {
			t.Errorf("Redis holds %q:\n%q", secret, text)
		}
	}
}

func TestANodeThatPublishesNoSummaryIsShownAsNotReporting(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	n := start(t, perKeyPolicy, redis)
	// A Go program joins the fleet as an older release does.
	store, err := redisstore.Open(redis.URL(), redisstore.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	empty, _ := policy.New(policy.Spec{})
	gate, err := headgate.New(empty, headgate.Options{Store: store})
	if err != nil {
		t.Fatal(err)
	}
	defer gate.Close()

	if status := n.eventually("1 of 2 nodes.*; 1 not reporting", "status"); strings.Contains(status, "Warning") {
		t.Errorf("a false warning:\n%s", status)
	}
	for _, member := range ctlJSON[fleetJSON](n, "status").Nodes {
		if !member.Self {
			n.refused("is not reporting", "top", "--node", member.ID)
		}
	}
}

func TestCallsThatFailOnAShardThatIsUpEarnAWarning(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	n := start(t, perKeyPolicy, redis)
	n.send(1, "/", "sk_acme")
	for _, key := range redis.Strings("KEYS", "*") {
		if !strings.HasSuffix(key, ":fleet") {
			redis.Do("DEL", key)
			redis.Do("LPUSH", key, "another program's")
		}
	}
	n.send(1, "/", "sk_acme")
	n.eventually(`Warning: In the last 10s, 1 of \d requests were decided without Redis`, "status")
}
