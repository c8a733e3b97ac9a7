package admin

import (
	"cmp"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/internal/control"
	"github.com/headgate-go/headgate/policy"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const testPolicy = `
priorities:
  - {class: low, match: {batch: "*"}}
limits:
  - name: per-key
    key: header.x-api-key
    rate: 2/h
    overrides:
      - {match: {header.x-api-key: sk_in_policy}, rate: 9/h}
  - {name: trial, match: {trial: "*"}, rate: 1/h, mode: shadow}
  - {name: exports, match: {path: /exports/*}, key: [team, region], concurrent: 3}
shedding:
  caller: header.x-api-key
hot_keys:
  - {name: files, match: {path: /files/*}, shared: true, threshold: 1/s}
`

var tokens = Flags{AdminToken: "admin-token", ViewerToken: "viewer-token"}

type testNode struct {
	*Admin
	t *testing.T
}

func start(t *testing.T, c Config) testNode {
	t.Helper()
	c.Logger = cmp.Or(c.Logger, slog.New(slog.DiscardHandler))
	c.Denials = NewDenials(c.Logger)
	c.Gate = newGate(t, c.Denials.Observe)
	a := must(New(c))
	t.Cleanup(a.Close)
	return testNode{a, t}
}

func newGate(t testing.TB, onDenial func(headgate.Denial)) *headgate.Gate {
	p := must(policy.Parse("policy.yaml", []byte(testPolicy)))
	g := must(headgate.New(p, headgate.Options{OnDenial: onDenial, Logger: slog.New(slog.DiscardHandler)}))
	t.Cleanup(func() { g.Close() })
	return g
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (n testNode) send(count int, attributes policy.Map) (allowed int) {
	for range count {
		pass, d := n.config.Gate.Enter(n.t.Context(), headgate.Request{Attributes: attributes})
		if pass.Done(headgate.Usage{}); d.Allowed {
			allowed++
		}
	}
	return allowed
}

func apiKey(key string) policy.Map { return policy.Map{"header.x-api-key": key} }

// call takes a route as "METHOD /path", and headers as names and values.
func (n testNode) call(route, body string, headers ...string) (status int, answer string) {
	method, path, _ := strings.Cut(route, " ")
	r, w := httptest.NewRequest(method, path, strings.NewReader(body)), httptest.NewRecorder()
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	r.Host = cmp.Or(r.Header.Get("Host"), "127.0.0.1:9090")
	n.ServeHTTP(w, r)
	return w.Code, w.Body.String()
}

func ask[T any](n testNode, route, body string) (answer T) {
	n.t.Helper()
	status, text := n.call(route, body, "Authorization", "Bearer "+tokens.AdminToken)
	if err := json.Unmarshal([]byte(text), &answer); err != nil || status != http.StatusOK {
		n.t.Fatalf("%s: %d %s", route, status, text)
	}
	return answer
}

func TestExplainShowsNumbersAndBalancesAndSpendsNothing(t *testing.T) {
	n := start(t, Config{Loopback: true})
	n.send(4, apiKey("sk_in_policy"))
	for range 10 {
		e := ask[Explanation](n, "POST /v1/explain", `{"attributes": {"Header.X-Api-Key": "sk_in_policy", "batch": "1", "path": "/exports/1", "tema": "a"}}`)
		if l := e.Limits[0]; len(e.Limits) != 1 || !e.Allowed || e.Class != "low" || l.Rule != "9/hour" || l.Source != "policy override 1" || l.Remaining != 5 {
			t.Fatalf("explanation %+v", e)
		}
		if e.Skipped[0].Why != "not given: trial" || e.Skipped[1].Why != "not given: team, region" || !strings.Contains(e.Warnings[0], `"team"`) {
			t.Fatalf("skipped %+v, warnings %q", e.Skipped, e.Warnings)
		}
	}
	if allowed := n.send(10, apiKey("sk_in_policy")); allowed != 5 {
		t.Errorf("%d allowed after explaining, want 5", allowed)
	}
}

func TestExplainDoesNotAskForTheKeyOfALimitThatCannotMatch(t *testing.T) {
	n := start(t, Config{Loopback: true})
	for attributes, want := range map[string]string{
		`{"path": "/orders"}`: "the request does not match",
		`{"team": "a"}`:       "not given: path, region",
	} {
		if s := ask[Explanation](n, "POST /v1/explain", `{"attributes": `+attributes+`}`).Skipped[2]; s.Why != want {
			t.Errorf("%s: got %+v, want %q", attributes, s, want)
		}
	}
}

func TestAChangeSaysWhenItMayNotBeWhatWasMeant(t *testing.T) {
	n := start(t, Config{Loopback: true})
	n.send(3, apiKey("sk_live"))
	for _, c := range []struct{ path, body, hint string }{
		{"reset", `"limit": "per-key", "attributes": {"header.x-api-key": "sk_live"}`, ""},
		{"reset", `"limit": "per-key", "attributes": {"header.x-api-key": "sk_liev"}`, "compare with top"},
		{"overrides", `"limit": "per-key", "attributes": {"header.x-api-key": "a", "path": "/b"}, "unlimited": true, "ttl_ms": 9`, `"path" is not in the key`},
		{"overrides", `"limit": "trial", "unlimited": true, "ttl_ms": 9`, "every caller"},
		{"overrides", `"limit": "trial", "rate": "0/s", "ttl_ms": 9`, "denies nobody"},
		{"overrides", `"limit": "per-key", "attributes": {"header.x-api-key": "sk_*"}, "rate": "0/s", "ttl_ms": 9`, "taken literally"},
		{"overrides", `"limit": "per-key", "attributes": {"header.x-api-key": "a"}, "rate": "90/h", "ttl_ms": 9`, ""},
		{"overrides", `"limit": "per-key", "attributes": {"header.x-api-key": "a"}, "rate": "1/h", "ttl_ms": 9`, ""},
	} {
		hints := strings.Join(ask[control.Outcome](n, "POST /v1/"+c.path, "{"+c.body+"}").Hints, " ")
		if !strings.Contains(hints, c.hint) || (hints == "") != (c.hint == "") {
			t.Errorf("%s: got %q, want %q", c.body, hints, c.hint)
		}
	}
}

func TestAnOverrideTakesOneAddressAndNoNetwork(t *testing.T) {
	n := start(t, Config{Loopback: true})
	if err := n.config.Gate.Update(must(policy.Parse("policy.yaml", []byte("limits: [{name: per-ip, key: ip, rate: 9/h}]")))); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		network, member string
		blocks          bool
	}{
		{"192.0.2.0/24", "192.0.2.0", false}, {"198.51.100.7/32", "198.51.100.7", true},
		{"2001:db8::/48", "2001:db8::1", false}, {"2001:db8:1::/64", "2001:db8:1::9", true},
	} {
		status, text := n.call("POST /v1/overrides", `{"limit": "per-ip", "attributes": {"ip": "`+c.network+`"}, "rate": "0/s", "ttl_ms": 60000}`)
		if blocked := n.send(1, policy.Map{"ip": c.member}) == 0; blocked != c.blocks || (status == http.StatusOK) != c.blocks {
			t.Errorf("%s: %d %s, blocked %v", c.network, status, text, blocked)
		}
	}
}

func TestExplainWarnsOfWhatTheProxyWouldReadDifferently(t *testing.T) {
	n := start(t, Config{Loopback: true})
	for attribute, want := range map[string]string{
		`"path": "/exports/1?q=1"`: "without its query", `"path.id": "1"`: "give the whole path", `"priority": "low"`: "is ignored",
	} {
		if e := ask[Explanation](n, "POST /v1/explain", `{"attributes": {`+attribute+`}}`); !strings.Contains(strings.Join(e.Warnings, " "), want) {
			t.Errorf("%s: got %q, want %q", attribute, e.Warnings, want)
		}
	}
}

func TestABadChangeNamesItsCauseAndChangesNothing(t *testing.T) {
	n := start(t, Config{Loopback: true})
	const caller = `"limit": "per-key", "attributes": {"header.x-api-key": "sk_live"}`
	const exporter = `"limit": "exports", "attributes": {"team": "sk_live", "region": "eu"}`
	for _, c := range []struct{ path, body, cause string }{
		{"mode", `{"name": "per-kye", "mode": "off"}`, `did you mean "per-key"`},
		{"mode", `{"name": "shed", "mode": "off"}`, `did you mean "shedding"`},
		{"mode", `{"name": "per-key", "mode": "shadwo"}`, `did you mean "shadow"`},
		{"mode", `{"name": "per-key"}`, "enforce, shadow, off"},
		{"mode", `{"name": "per-key", "mode": "off", "node": 1}`, `unknown field "node"`},
		{"mode", `{"name": "per-key", "mode": "off", "note": "` + strings.Repeat("n", maxNoteBytes+1) + `"}`, "a note is at most"},
		{"mode", strings.Repeat(" ", maxRequestBytes+1), "too large"},
		{"reset", `{"limit": "header.x-api-key=sk_live"}`, "comes before the attributes"},
		{"reset", `{"limit": "per-key", "attributes": {"x-api-key": "sk_live"}}`, "header.x-api-key=VALUE"},
		{"reset", `{"limit": "trial", "attributes": {"user": "sk_live"}}`, "one bucket for all callers"},
		{"reset", `{` + caller + `, "fingerprint": "` + strings.Repeat("1", 32) + `"}`, "not both"},
		{"reset", `{"limit": "per-key", "fingerprint": "sk_live_1234"}`, "hexadecimal"},
		{"reset", `{"limit": "per-key", "fingerprint": "00000000"}`, "knows 0 callers"},
		{"reset", `{` + exporter + `}`, "free their own slots"},
		{"overrides", `{"limit": "exports", "attributes": {"team": "sk_live"}, "concurrent": 9, "ttl_ms": 1000}`, "needs a value for region"},
		{"overrides", `{` + exporter + `, "rate": "5/s", "ttl_ms": 1000}`, "--concurrent"},
		{"overrides", `{` + caller + `, "ttl_ms": 1000}`, "--rate"},
		{"overrides", `{` + caller + `, "rate": "5/s", "unlimited": true, "ttl_ms": 1000}`, "takes no rate"},
		{"overrides", `{` + caller + `, "rate": "5/s", "burst": -1, "ttl_ms": 1000}`, "burst"},
		{"overrides", `{` + caller + `, "rate": "5/s"}`, "ttl"},
		{"overrides", `{` + caller + `, "rate": "5/s", "ttl_ms": 9000000000000000000}`, "at most a year"},
		{"overrides/remove", `{` + caller + `}`, "has no override"},
		{"restore", `{"modes": []}`, "not a Headgate backup"},
	} {
		status, text := n.call("POST /v1/"+c.path, c.body)
		var p Problem
		if json.Unmarshal([]byte(text), &p) != nil || status/100 != 4 || !strings.Contains(p.Error, c.cause) || strings.Contains(text, "sk_live") {
			t.Errorf("%s %.100s: got %d %s, want %q", c.path, c.body, status, text, c.cause)
		}
	}
	if audit := n.control.State().Audit; len(audit) != 0 {
		t.Errorf("changed %+v", audit)
	}
}

func TestChangesToRulesThatLeftThePolicyAreShownAndCanBeUndone(t *testing.T) {
	n := start(t, Config{Loopback: true})
	ask[struct{}](n, "POST /v1/mode", `{"name": "trial", "mode": "off"}`)
	ask[struct{}](n, "POST /v1/overrides", `{"limit": "trial", "unlimited": true, "ttl_ms": 600000}`)
	if err := n.config.Gate.Update(must(policy.New(policy.Spec{}))); err != nil {
		t.Fatal(err)
	}
	s := ask[Status](n, "GET /v1/status", "")
	if s.Modes[0].Dormant == "" || s.Overrides[0].Dormant == "" {
		t.Errorf("modes %+v, overrides %+v", s.Modes, s.Overrides)
	}
	ask[struct{}](n, "POST /v1/mode", `{"name": "trial", "mode": "policy"}`)
	ask[struct{}](n, "POST /v1/overrides/remove", `{"limit": "trial", "fingerprint": "`+s.Overrides[0].Fingerprint.String()+`"}`)
	if s := ask[Status](n, "GET /v1/status", ""); len(s.Modes)+len(s.Overrides) != 0 {
		t.Errorf("modes %+v, overrides %+v", s.Modes, s.Overrides)
	}
}

func TestSheddingAndHotKeyRulesHaveAKillSwitchToo(t *testing.T) {
	n := start(t, Config{Loopback: true})
	ask[struct{}](n, "POST /v1/mode", `{"name": "shedding", "mode": "OFF"}`)
	ask[struct{}](n, "POST /v1/mode", `{"name": "files", "mode": "shadow"}`)
	s := ask[Status](n, "GET /v1/status", "")
	if d, h := s.Shedding, s.HotKeys[0]; d.Mode != policy.Off || d.PolicyMode != policy.Enforce || h.Mode != policy.Shadow || h.PolicyMode != policy.Enforce {
		t.Errorf("shedding %+v, hot keys %+v", s.Shedding, s.HotKeys)
	}
}

func TestStatusSaysThatAReloadWasRefused(t *testing.T) {
	n := start(t, Config{Loopback: true, PolicyError: func() error { return errors.New("policy.yaml:3:1: bad") }})
	if w := ask[Status](n, "GET /v1/status", "").Warnings; len(w) != 1 || !strings.Contains(w[0], "policy.yaml:3:1") {
		t.Errorf("warnings %q", w)
	}
}
