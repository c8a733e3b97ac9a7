package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	ratelimitpb "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rlspb "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/headgate-go/headgate/internal/testkit/callertest"
	"github.com/headgate-go/headgate/internal/testkit/nodetest"
	"github.com/headgate-go/headgate/internal/testkit/redistest"
)

// saasPolicy returns the policy of docs/saas.md, for these stand-ins.
func saasPolicy(t *testing.T, issuer *callertest.Issuer, billing *callertest.Billing) string {
	return strings.NewReplacer("https://id.example", issuer.URL, "http://billing/lookup", billing.URL).Replace(fencedBlock(t, "saas.md", "name: monthly"))
}

// mustPrint runs a command against a node, and checks its output against each pattern.
func mustPrint(t *testing.T, n *nodetest.Node, command string, patterns ...string) string {
	t.Helper()
	cmd := nodetest.Command(t, strings.Fields(command)...)
	cmd.Env = append(cmd.Env, "HEADGATE_ADMIN="+n.Admin)
	cmd.Dir = filepath.Dir(n.PolicyPath)
	out, _ := cmd.CombinedOutput()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).Match(out) {
			t.Errorf("%.60s printed no %s:\n%s", command, pattern, out)
		}
	}
	return string(out)
}

// guideCommand returns the command in docs/saas.md that starts so.
func guideCommand(t *testing.T, start string) string {
	return regexp.MustCompile("headgate (" + start + "[^`\n]*)").FindStringSubmatch(nodetest.ReadFile(t, "docs/saas.md"))[1]
}

func TestTheSaaSGuideGivesEachPlanItsLimits(t *testing.T) {
	t.Parallel()
	issuer, billing := callertest.NewIssuer(t), callertest.NewBilling(t)
	billing.Set("sk_live_123", fencedBlock(t, "saas.md", `"plan": "pro"`))
	billing.Set("sk_free", `{"id": 7, "plan": "free"}`)
	n := nodetest.Start(t, saasPolicy(t, issuer, billing), upstreamFlag(t, nil))
	v := newVisitor(t)
	expect := func(want string, header ...string) {
		t.Helper()
		got := v.get(n.Proxy, header...)
		quotas := regexp.MustCompile(`"(\w+)";q=(\d+)[^,]*`).ReplaceAllString(strings.Join(got.header.Values("RateLimit-Policy"), ", "), "$1=$2")
		if got.status != http.StatusOK || quotas != want {
			t.Errorf("%.40q got %d under %q, want %q", header, got.status, quotas, want)
		}
	}
	expect("address=500, plan=600", "X-Api-Key", "sk_live_123")
	expect("address=500, plan=60, monthly=10000", "X-Api-Key", "sk_free")
	expect("address=500, user=120", "Authorization", "Bearer "+issuer.Token("ann", nil))
	expect("address=500, anonymous=20", "Authorization", "Bearer "+issuer.Token("ann", callertest.Claims{"aud": "bank"}))
	expect("address=500, anonymous=20, plan=60, monthly=10000", "X-Api-Key", "invented")
	if got := v.get(n.Proxy, "X-Api-Key", "sk_free", "X_Api_Key", "invented"); got.status != http.StatusBadRequest {
		t.Errorf("two API keys got %d", got.status)
	}

	mustPrint(t, n, guideCommand(t, "doctor"), `ok +jwt`, `ok +lookups`, "0 failures")
	mustPrint(t, n, guideCommand(t, "ctl explain"), `plan .*600/min.*customer\.rate`)
	mustPrint(t, n, guideCommand(t, "ctl usage"), `42\s+1\s`)
	mustPrint(t, n, "validate --strict policy.yaml", `jwt\.\*: the claims`, `customer\.rate holds a rate`, `headers: draft-11.\n$`)
	mustPrint(t, n, "ctl explain header.authorization="+issuer.Token("ann", callertest.Claims{"exp": 1}), "the token has expired")
	mustPrint(t, n, "ctl override plan customer.id=7 --rate 5/min")
	expect("address=500, plan=5, monthly=10000", "X-Api-Key", "sk_free")

	metrics := n.Metrics()
	for series, want := range map[string]float64{
		`headgate_jwt_checks_total{result="valid"}`:                     1,
		`headgate_jwt_keys_up{issuer="` + issuer.URL + `"}`:             1,
		`headgate_lookup_calls_total{lookup="customer",result="known"}`: 2,
	} {
		if metrics[series] != want {
			t.Errorf("%s is %v, want %v", series, metrics[series], want)
		}
	}

	issuer.Down.Store(true)
	billing.Down.Store(true)
	mustPrint(t, n, guideCommand(t, "doctor"), `failure +jwt .*503`, `failure +lookups .*503`)
	expect("address=500, plan=600", "X-Api-Key", "sk_live_123")
	n.Stop()
	n = n.Again()
	expect("address=500, anonymous=20, plan=60, monthly=10000", "X-Api-Key", "sk_live_123")
	if log := n.Log(); strings.Contains(log, "sk_live") {
		t.Errorf("the log holds a key:\n%s", log)
	}
}

func TestEveryFrontIdentifiesACallerAlike(t *testing.T) {
	t.Parallel()
	issuer := callertest.NewIssuer(t)
	n := nodetest.Start(t, issuer.Section()+"limits: [{name: user, key: jwt.sub, rate: 4/hour}]", upstreamFlag(t, nil))
	v := newVisitor(t)
	conn, err := grpc.NewClient(n.GRPC, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	askAPI := func(name, value string) bool {
		return v.post(n.API+"/v1/check", fmt.Sprintf(`{"attributes": {%q: %q}}`, name, value)).status == http.StatusOK
	}
	askRLS := func(name, value string) bool {
		descriptor := &ratelimitpb.RateLimitDescriptor{Entries: []*ratelimitpb.RateLimitDescriptor_Entry{{Key: name, Value: value}}}
		answer, err := rlspb.NewRateLimitServiceClient(conn).ShouldRateLimit(t.Context(),
			&rlspb.RateLimitRequest{Domain: "shop", Descriptors: []*ratelimitpb.RateLimitDescriptor{descriptor}})
		if err != nil {
			t.Fatal(err)
		}
		return answer.OverallCode == rlspb.RateLimitResponse_OK
	}
	fronts := map[string]func(credential string) bool{
		"proxy": func(c string) bool { return v.get(n.Proxy, "Authorization", c).status == http.StatusOK },
		"forward auth": func(c string) bool {
			return v.get(n.API+"/v1/auth", "Authorization", c, "X-Forwarded-Uri", "/").status == http.StatusOK
		},
		"decision API": func(c string) bool { return askAPI("header.authorization", c) },
		"Envoy":        func(c string) bool { return askRLS("header.authorization", c) },
	}
	askAPI("jwt.sub", "ann") // Neither of these may spend her quota.
	askRLS("jwt.sub", "ann")
	for _, want := range []bool{true, false} {
		for name, ask := range fronts {
			if got := ask("Bearer " + issuer.Token("ann", nil)); got != want {
				t.Errorf("%s: allowed is %v", name, got)
			}
		}
	}
}

func TestAChangedPlanKeepsWhatWasUsedAcrossNodes(t *testing.T) {
	t.Parallel()
	billing, redis := callertest.NewBilling(t), redistest.Start(t)
	policy := billing.Section("ttl: 100ms, timeout: 10s") + `
limits:
  - {name: bucket, match: {path: /bucket}, key: customer.id, rate: 1/hour, rate_from: customer.rate}
  - {name: window, match: {path: /window}, key: customer.id, rate: 1/year, rate_from: customer.rate}`
	var nodes []*nodetest.Node
	for range 2 {
		nodes = append(nodes, nodetest.Start(t, policy, upstreamFlag(t, nil), "--redis="+redis.URL(), "--store-timeout=5s"))
	}
	v := newVisitor(t)
	for _, step := range []struct {
		rate                   string
		quota, sent, wantAdmit int
	}{{"10/month", 10, 8, 8}, {"15/year", 15, 20, 7}, {"12/week", 12, 4, 0}} {
		billing.Set("k", fmt.Sprintf(`{"id": "customer-42", "rate": %q}`, step.rate))
		for _, n := range nodes {
			nodetest.Eventually(t, "the plan changes", func() bool {
				answer := v.post(n.Admin+"/v1/explain", `{"attributes": {"path": "/bucket", "header.x-api-key": "k"}}`)
				return strings.Contains(answer.body, fmt.Sprintf(`"%d/`, step.quota))
			})
		}
		for _, path := range []string{"/bucket", "/window"} {
			admitted := 0
			for i := range step.sent {
				if v.get(nodes[i%2].Proxy+path, "X-Api-Key", "k").status == http.StatusOK {
					admitted++
				}
			}
			if admitted != step.wantAdmit {
				t.Errorf("%s at %s admitted %d, want %d", path, step.rate, admitted, step.wantAdmit)
			}
		}
	}
}

func TestReplaySaysThatItCannotIdentifyCallers(t *testing.T) {
	t.Parallel()
	issuer, billing := callertest.NewIssuer(t), callertest.NewBilling(t)
	dir := t.TempDir()
	for name, text := range map[string]string{
		"policy.yaml": strings.Replace(saasPolicy(t, issuer, billing), "header.x-api-key", "query.key", 1),
		"access.log":  `192.0.2.1 - - [10/Oct/2025:13:55:36 +0000] "GET /?key=k HTTP/1.1" 200 5 "-" "curl"` + "\n",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	mustPrint(t, &nodetest.Node{PolicyPath: filepath.Join(dir, "policy.yaml")}, "replay --policy policy.yaml access.log",
		`limit user.*jwt\.sub`, `limit plan.*customer\.id`)
	if calls := billing.Calls.Load() + issuer.Fetches.Load(); calls != 0 {
		t.Errorf("replay made %d calls", calls)
	}
}

func TestAnOldCookieBesideAGoodOneLocksNobodyOut(t *testing.T) {
	t.Parallel()
	issuer := callertest.NewIssuer(t)
	text := fmt.Sprintf("jwt: [{issuer: %q, from: cookie.session}]\nlimits: [{name: user, key: jwt.sub, rate: 3/hour}]", issuer.URL)
	n, v := nodetest.Start(t, text, upstreamFlag(t, nil)), newVisitor(t)
	ann, bob := issuer.Token("ann", nil), issuer.Token("bob", nil)
	older, expired := issuer.Token("ann", callertest.Claims{"iat": 1}), issuer.Token("bob", callertest.Claims{"exp": 1})
	for i, c := range []struct {
		first, second string
		want          int
	}{
		{ann, bob, http.StatusBadRequest},
		{expired, ann, http.StatusOK},
		{ann, "deleted", http.StatusOK},
		{older, ann, http.StatusOK},
		{"deleted", ann, http.StatusTooManyRequests},
		{"deleted", expired, http.StatusOK},
	} {
		if got := v.get(n.Proxy, "Cookie", "session="+c.first+"; session="+c.second); got.status != c.want {
			t.Errorf("case %d got %d, want %d", i+1, got.status, c.want)
		}
	}
}
