package api

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/cmd/headgate/internal/front/auth"
	"github.com/headgate-go/headgate/policy"
)

// client calls the API in memory, so that tests can run in virtual time. The tests
// in e2e/api hold the API to docs/openapi.yaml.
type client struct {
	t       *testing.T
	handler http.Handler
}

func newHandler(t testing.TB, text, token string) http.Handler {
	t.Helper()
	p, err := policy.Parse("policy.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	log := slog.New(slog.DiscardHandler)
	g, err := headgate.New(p, headgate.Options{Logger: log})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { g.Close() })
	return New(g, Options{Token: token, Auth: auth.Handler(g, log), Logger: log})
}

func newClient(t *testing.T, text string) *client {
	return &client{t, newHandler(t, text, "")}
}

type limitAnswer struct {
	Name         string
	Remaining    int64
	ResetAfterMS int64 `json:"reset_after_ms"`
}

type answer struct {
	Allowed       bool
	Reason, Limit string
	RetryAfterMS  int64 `json:"retry_after_ms"`
	Degraded      bool
	Limits        []limitAnswer
	Ticket        string
	Settled       bool
	Detail        string

	status int
	header http.Header
	text   string
}

func (c *client) call(method, path, body string) answer {
	c.t.Helper()
	w := httptest.NewRecorder()
	c.handler.ServeHTTP(w, httptest.NewRequest(method, path, strings.NewReader(body)))
	a := answer{status: w.Code, header: w.Header(), text: strings.TrimSpace(w.Body.String())}
	if err := json.Unmarshal(w.Body.Bytes(), &a); err != nil && a.text != "" {
		c.t.Fatal(err)
	}
	return a
}

// post makes a call that must get the status.
func (c *client) post(path string, status int, format string, args ...any) answer {
	c.t.Helper()
	a := c.call(http.MethodPost, path, fmt.Sprintf(format, args...))
	if a.status != status {
		c.t.Fatalf("got %d %s, want %d", a.status, a.text, status)
	}
	return a
}

func (c *client) check(status int, format string, args ...any) answer {
	c.t.Helper()
	return c.post("/v1/check", status, format, args...)
}

func (c *client) done(status int, format string, args ...any) answer {
	c.t.Helper()
	return c.post("/v1/done", status, format, args...)
}

func TestAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newClient(t, `limits: [{name: per-user, key: user, rate: 1/s, burst: 5, on_missing_key: deny}]`)
		for _, step := range []struct {
			body, want, retryAfter string
			status                 int
		}{
			{`{"attributes": {"user": "42"}, "cost": {"requests": 6}}`,
				`{"allowed":false,"reason":"cost_exceeds_burst","limit":"per-user","degraded":false,"limits":[{"name":"per-user","remaining":5,"reset_after_ms":0}]}`, "", 429},
			{`{"attributes": {"user": "42"}, "cost": {"requests": 5}}`,
				`{"allowed":true,"degraded":false,"limits":[{"name":"per-user","remaining":0,"reset_after_ms":5000}]}`, "", 200},
			{`{"attributes": {"user": 42}}`,
				`{"allowed":false,"reason":"rate_limited","limit":"per-user","retry_after_ms":800,"degraded":false,"limits":[{"name":"per-user","remaining":0,"reset_after_ms":4800}]}`, "1", 429},
			{`{"attributes": {}}`,
				`{"allowed":false,"reason":"missing_key","limit":"per-user","degraded":false,"limits":[]}`, "", 429},
		} {
			if a := c.check(step.status, "%s", step.body); a.text != step.want || a.header.Get("Retry-After") != step.retryAfter {
				t.Errorf("%s\n got %s %v\nwant %s", step.body, a.text, a.header, step.want)
			}
			time.Sleep(200 * time.Millisecond)
		}
	})
}

const ticketed = `
costs: [{base: 1, per_row: 0.1, per_kib: 0.25, per_ms: 0.5}]
limits:
  - {name: units, rate: 1/month, algorithm: token_bucket, burst: 1000, unit: request_units}
  - {name: tokens, rate: 1/month, algorithm: token_bucket, burst: 1000, unit: output_tokens}
  - {name: slots, match: {slot: "*"}, concurrent: 1}`

// left returns what remains of the limits units and tokens.
func (c *client) left() [2]int64 {
	c.t.Helper()
	a := c.check(200, `{"attributes": {}, "cost": {"request_units": 0, "output_tokens": 0}}`)
	return [2]int64{a.Limits[0].Remaining, a.Limits[1].Remaining}
}

func TestRepeatedForgedOrExpiredTicketsAndBadAmountsCreateNoCredit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const call = `{"attributes": {"slot": 1}, "cost": {"request_units": 100, "output_tokens": 100}, "ttl_ms": 5000}`
		const refund = `{"ticket": %q, "cost": {"request_units": 0, "output_tokens": 0}}`
		c := newClient(t, ticketed)
		expired := c.check(200, call).Ticket
		time.Sleep(6 * time.Second)
		ticket := c.check(200, call).Ticket

		for _, amount := range []string{"-5", "NaN", `"NaN"`, "1e300", "1e999"} {
			for _, field := range []string{`"rows": %s`, `"bytes": %s`, `"latency_ms": %s`, `"cost": %s`, `"cost": {"output_tokens": %s}`} {
				body := fmt.Sprintf(`{"ticket": %q, `+field+`}`, ticket, amount)
				if a := c.call(http.MethodPost, "/v1/done", body); a.status != http.StatusBadRequest {
					t.Errorf(field+": %d", amount, a.status)
				}
			}
			if a := c.call(http.MethodPost, "/v1/check", `{"attributes": {}, "cost": `+amount+`}`); a.status != http.StatusBadRequest {
				t.Errorf("a cost of %s: %d", amount, a.status)
			}
		}
		for _, forged := range []string{"x", ticket[1:], ticket + "AAAA", strings.ToLower(ticket), newClient(t, ticketed).check(200, call).Ticket} {
			c.done(400, refund, forged)
		}
		if a := c.done(200, refund, expired); a.text != `{"settled":false,"reason":"expired"}` {
			t.Errorf("expired: %s", a.text)
		}
		if a := c.done(200, `{"ticket": %q, "cost": 60}`, ticket); !a.Settled {
			t.Errorf("refused calls spoiled the ticket: %s", a.text)
		}
		if a := c.done(200, refund, ticket); a.text != `{"settled":false,"reason":"already_settled"}` {
			t.Errorf("repeated: %s", a.text)
		}
		if left := c.left(); left != [2]int64{840, 800} {
			t.Errorf("left %v", left)
		}
	})
}

func TestWrongMethodOrPathIsExplained(t *testing.T) {
	handler := newHandler(t, ticketed, "")
	for path, want := range map[string]int{"/v1/check": 405, "/v1/done": 405, "/check": 404} {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
		if w.Code != want || !strings.Contains(w.Body.String(), "POST") {
			t.Errorf("GET %s: %d %s", path, w.Code, w.Body)
		}
	}
}
