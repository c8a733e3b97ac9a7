package models

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/headgate-go/headgate/internal/testkit/nodetest"
	"github.com/headgate-go/headgate/internal/testkit/redistest"
)

// post returns the answer to a chat completion, and its body. Headers are names and values.
func post(t *testing.T, base, body string, headers ...string) (status int, h http.Header, text string) {
	t.Helper()
	req, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, base+"/v1/chat/completions", strings.NewReader(body))
	req.Header.Set("Content-Type", "application/json")
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	res, err := http.DefaultClient.Do(req)
	if err != nil {
		t.Error(err)
		return 0, nil, ""
	}
	defer res.Body.Close()
	content, err := io.ReadAll(res.Body)
	if err != nil {
		t.Error(err)
	}
	return res.StatusCode, res.Header, string(content)
}

func TestParallelCallsOfANewCallerOvershootByAtMostOneCall(t *testing.T) {
	t.Parallel()
	const calls, budget, each = 100, 10_000, 700
	const policy = `
limits:
  - {name: window, match: {header.x-limit: window}, key: header.x-team, unit: output_tokens, rate: 10000/month}
  - {name: bucket, match: {header.x-limit: bucket}, key: header.x-team, unit: output_tokens, rate: 10000/day, algorithm: token_bucket}
  - {name: sliding, match: {header.x-limit: sliding}, key: header.x-team, unit: output_tokens, rate: 10000/day, algorithm: sliding_window}
`
	// No call is answered until every one has been decided.
	var decided, release sync.WaitGroup
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		decided.Done()
		release.Wait()
		fmt.Fprintf(w, `{"usage":{"prompt_tokens":9,"completion_tokens":%d}}`, each)
	}))
	defer upstream.Close()
	flags := []string{"--upstream=" + upstream.URL}
	onRedis := []string{flags[0], "--redis=" + redistest.Start(t).URL(), "--store-timeout=30s"}
	first, second := nodetest.Start(t, policy, onRedis...), nodetest.Start(t, policy, onRedis...)
	fleets := map[string][]*nodetest.Node{"memory": {nodetest.Start(t, policy, flags...)}, "redis": {first}, "two nodes": {first, second}}

	for name, nodes := range fleets {
		for _, limit := range []string{"window", "bucket", "sliding"} {
			var served atomic.Int64
			var ended sync.WaitGroup
			decided.Add(calls)
			release.Add(1)
			for i := range calls {
				ended.Go(func() {
					status, _, _ := post(t, nodes[i%len(nodes)].Proxy, fmt.Sprintf(`{"model":"m","max_tokens":%d}`, each), "X-Team", name, "X-Limit", limit)
					if status == http.StatusOK {
						served.Add(each)
					} else {
						decided.Done()
					}
				})
			}
			decided.Wait()
			release.Done()
			ended.Wait()
			t.Logf("%s, %s: %d tokens of %d", name, limit, served.Load(), budget)
			if served.Load() > budget+each || served.Load() < budget-each {
				t.Errorf("%s, %s: %d tokens were served under a budget of %d", name, limit, served.Load(), budget)
			}
		}
	}
}

func TestAnErrorCostsNoTokens(t *testing.T) {
	t.Parallel()
	g := startGateway(t, budgets)
	status, _, _ := post(t, g.Proxy, `{"max_tokens":900,"stream_options":{}}`, "X-Team", "a")
	if status != http.StatusBadRequest {
		t.Fatalf("status %d", status)
	}
	g.awaitCharge(t, "a", exactly(0, 0))
}

func TestAnswersWithoutUsageAreReported(t *testing.T) {
	t.Parallel()
	g := startGateway(t, budgets)
	for range 10 {
		post(t, g.Proxy, `{}`, "X-Team", "a", "X-Script", "silent")
	}
	g.WaitLog("requests report no output_tokens, so the limit enforces nothing")

	// A stream shows its output, which is enough for an estimate.
	post(t, g.Proxy, `{"stream":true}`, "X-Team", "b", "X-Script", "silent")
	g.awaitCharge(t, "b", func(c charge) bool { return c.input > 0 && c.output >= float64(len(words)) })
}

func TestABodyTooLargeToEstimateIsForwardedAndItsStreamIsNotFree(t *testing.T) {
	t.Parallel()
	g := startGateway(t, budgets, "--max-body=1KiB")
	body := `{"stream":true,"messages":"` + strings.Repeat("word ", 794) + `"}`
	if status, _, text := post(t, g.Proxy, body, "X-Team", "a"); status != http.StatusOK || !strings.Contains(text, "[DONE]") {
		t.Fatalf("status %d: %s", status, text)
	}
	g.awaitCharge(t, "a", func(c charge) bool { return c.input == 1000 && c.output >= float64(len(words)) })
}

func TestUsageThatComesAfterATimeoutIsCharged(t *testing.T) {
	t.Parallel()
	timedOut := make(chan struct{})
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		<-timedOut
		fmt.Fprint(w, `{"usage":{"prompt_tokens":9,"completion_tokens":77}}`)
	}))
	defer upstream.Close()
	g := gateway{Node: nodetest.Start(t, budgets, "--upstream="+upstream.URL, "--upstream-timeout=200ms")}
	status, _, text := post(t, g.Proxy, `{"max_tokens":900}`, "X-Team", "a")
	close(timedOut)
	if status != http.StatusGatewayTimeout || !strings.Contains(text, `"type":"server_error"`) {
		t.Fatalf("status %d: %s", status, text)
	}
	g.awaitCharge(t, "a", exactly(9, 77))
}

func TestTheGuidesPolicyGivesEachTeamABudgetByModel(t *testing.T) {
	t.Parallel()
	guide := nodetest.ReadFile(t, "docs/language-models.md")
	g := startGateway(t, regexp.MustCompile("(?s)```yaml\n(.*?)```").FindStringSubmatch(guide)[1])
	ask := func(team, model string) (int, string) {
		status, h, _ := post(t, g.Proxy, fmt.Sprintf(`{"model":%q,"max_tokens":50}`, model), "X-Team", team)
		return status, h.Get("RateLimit-Policy")
	}
	for _, c := range []struct {
		team, model string
		status      int
		quota       string
	}{
		{"web", "small-1", http.StatusOK, `"per-model";q=200000;`},
		{"web", "large-1", http.StatusOK, `"per-model";q=40000;`},
		{"web", "small-1", http.StatusOK, `"monthly";q=50000000;`},
		{"research", "small-1", http.StatusOK, `"monthly";q=500000000;`},
		{"web", "unlisted", http.StatusForbidden, ""},
		{"", "small-1", http.StatusTooManyRequests, ""},
	} {
		if status, quotas := ask(c.team, c.model); status != c.status || !strings.Contains(quotas, c.quota) {
			t.Errorf("%+v: status %d, with %s", c, status, quotas)
		}
	}
	nodetest.Eventually(t, "the team's three calls are settled", func() bool { return g.used(t, "monthly", "web") == 3*(inputTokens+outputTokens) })

	command := regexp.MustCompile(`(?m)^headgate (ctl usage .*)`).FindStringSubmatch(guide)[1]
	usage := nodetest.Command(t, strings.Fields(command)...)
	usage.Env = append(usage.Env, "HEADGATE_ADMIN="+g.Admin)
	if out, err := usage.CombinedOutput(); err != nil || !strings.Contains(string(out), "534") {
		t.Errorf("%s: %v\n%s", command, err, out)
	}
}
