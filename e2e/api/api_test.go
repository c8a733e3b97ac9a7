// Package api holds the decision API and the admin API to docs/openapi.yaml. It has only tests.
package api

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"

	"github.com/headgate-go/headgate/internal/testkit/nodetest"
)

// The bounds of a call.
const (
	maxBody        = 256 << 10
	maxAttributes  = 256
	maxNameLength  = 256
	maxValueLength = 32 << 10
	maxUnits       = 32
)

// client calls the API, and holds each exchange to docs/openapi.yaml.
type client struct {
	t      *testing.T
	url    string
	doc    *openapi3.T
	header http.Header
}

func newClient(t *testing.T, policy string, flags ...string) *client {
	t.Helper()
	doc, err := openapi3.NewLoader().LoadFromFile(nodetest.Path(t, "docs/openapi.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	return &client{t: t, url: nodetest.Start(t, policy, flags...).API, doc: doc, header: http.Header{}}
}

type answer struct {
	Reason, Ticket string
	Limits         []struct{ Remaining int64 }
	Settled        bool
	Detail         string

	status int
	header http.Header
	text   string
	// described is nil if the description allows the call.
	described error
}

func (c *client) call(method, path, body string) answer {
	c.t.Helper()
	request := func() *http.Request {
		r, err := http.NewRequestWithContext(c.t.Context(), method, c.url+path, strings.NewReader(body))
		if err != nil {
			c.t.Fatal(err)
		}
		maps.Copy(r.Header, c.header)
		r.Header.Set("Content-Type", "application/json")
		return r
	}
	response, err := http.DefaultClient.Do(request())
	if err != nil {
		c.t.Fatal(err)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		c.t.Fatal(err)
	}
	a := answer{status: response.StatusCode, header: response.Header, text: strings.TrimSpace(string(text))}
	if err := json.Unmarshal(text, &a); err != nil && a.text != "" {
		c.t.Fatal(err)
	}

	item := c.doc.Paths.Find(path)
	input := &openapi3filter.RequestValidationInput{
		Request: request(),
		Route:   &routers.Route{Spec: c.doc, Path: path, PathItem: item, Method: method, Operation: item.GetOperation(method)},
		Options: &openapi3filter.Options{AuthenticationFunc: openapi3filter.NoopAuthenticationFunc, IncludeResponseStatus: true},
	}
	a.described = openapi3filter.ValidateRequest(c.t.Context(), input)
	if err := openapi3filter.ValidateResponse(c.t.Context(), &openapi3filter.ResponseValidationInput{
		RequestValidationInput: input, Status: a.status, Header: a.header, Body: io.NopCloser(bytes.NewReader(text)), Options: input.Options,
	}); err != nil {
		c.t.Errorf("the answer %d %s is not as described: %v", a.status, a.text, err)
	}
	return a
}

// post makes a call that the description must allow, and that must get the status.
func (c *client) post(path string, status int, format string, args ...any) answer {
	c.t.Helper()
	a := c.call(http.MethodPost, path, fmt.Sprintf(format, args...))
	if a.status != status || a.described != nil {
		c.t.Fatalf("got %d %s, want %d; against the description: %v", a.status, a.text, status, a.described)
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

func TestDescriptionIsValidAndHasEveryField(t *testing.T) {
	t.Parallel()
	c := newClient(t, ticketed)
	if err := c.doc.Validate(t.Context()); err != nil {
		t.Error(err)
	}
	for schema, path := range map[string]string{"Check": "/v1/check", "Done": "/v1/done"} {
		_, list, _ := strings.Cut(c.call(http.MethodPost, path, `{"unknown": 1}`).Detail, "the fields are ")
		fields := strings.Split(list, ", ")
		described := slices.Sorted(maps.Keys(c.doc.Components.Schemas[schema].Value.Properties))
		if !slices.Equal(described, slices.Sorted(slices.Values(fields))) {
			t.Errorf("%s is described with %v, but has %v", schema, described, fields)
		}
	}
}

func TestEveryDenialIsAsDescribed(t *testing.T) {
	t.Parallel()
	c := newClient(t, `limits: [{name: per-user, key: user, rate: 5/hour, on_missing_key: deny}]`)
	c.check(200, `{"attributes": {"user": "42"}, "cost": {"requests": 5}}`)
	for reason, body := range map[string]string{
		"cost_exceeds_burst": `{"attributes": {"user": "43"}, "cost": {"requests": 6}}`,
		"rate_limited":       `{"attributes": {"user": 42}}`,
		"missing_key":        `{"attributes": {}}`,
	} {
		if a := c.check(429, "%s", body); a.Reason != reason {
			t.Errorf("%s: got %s, want %s", body, a.text, reason)
		}
	}
}

func TestEveryRefusedTicketIsAsDescribed(t *testing.T) {
	t.Parallel()
	c := newClient(t, ticketed)
	c.done(400, `{"ticket": "forged"}`)

	ticket := c.check(200, `{"attributes": {}}`).Ticket
	c.done(200, `{"ticket": %q, "cost": 60}`, ticket)
	if a := c.done(200, `{"ticket": %q}`, ticket); a.Reason != "already_settled" {
		t.Errorf("repeated: %s", a.text)
	}

	ticket = c.check(200, `{"attributes": {}, "ttl_ms": 1}`).Ticket
	time.Sleep(1100 * time.Millisecond)
	if a := c.done(200, `{"ticket": %q}`, ticket); a.Reason != "expired" {
		t.Errorf("expired: %s", a.text)
	}
}

func TestSpellingsOfOneKeyShareABucket(t *testing.T) {
	t.Parallel()
	c := newClient(t, `limits: [{name: a, key: [header.x-flag, id], rate: 2/hour}]`)
	c.check(200, `{"attributes": {"header.x-flag": "true", "id": "12345678901234567890"}}`)
	if a := c.check(200, `{"attributes": {"header.X-Flag": true, "id": 12345678901234567890}}`); a.header.Get("RateLimit-Policy") != `"a";q=2;w=3600` {
		t.Errorf("the headers are %v", a.header)
	}
	saved := "\ufeff{\r\n\"attributes\": {\"header.x-flag\": true, \"id\": 12345678901234567890},\r\n\"cost\": null}\r\n"
	if a := c.call(http.MethodPost, "/v1/check", saved); a.status != http.StatusTooManyRequests {
		t.Errorf("as Windows saves it: %d %s", a.status, a.text)
	}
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

func TestDoneSettlesAndReleases(t *testing.T) {
	t.Parallel()
	c := newClient(t, ticketed)
	ticket := c.check(200, `{"attributes": {"slot": 1}}`).Ticket
	if a := c.check(429, `{"attributes": {"slot": 1}}`); a.Reason != "concurrency_limited" || a.Ticket != "" || a.header.Get("Retry-After") == "" {
		t.Errorf("with the slot taken: %s %v", a.text, a.header)
	}
	a := c.done(200, `{"ticket": %q, "status": 200, "rows": 120, "bytes": 4096, "latency_ms": 12, "cost": {"Output_Tokens": 40}}`, ticket)
	if left := c.left(); !a.Settled || left != [2]int64{1000 - (1 + 12 + 1 + 6), 1000 - 40} {
		t.Errorf("%s left %v", a.text, left)
	}
	c.check(200, `{"attributes": {"slot": 1}}`)
}

func TestMalformedCallsGetTheCause(t *testing.T) {
	t.Parallel()
	members := func(n int) string {
		var list []string
		for i := range n {
			list = append(list, fmt.Sprintf(`"a%d": 1`, i))
		}
		return "{" + strings.Join(list, ",") + "}"
	}
	c := newClient(t, ticketed)
	c.check(200, `{"attributes": %s, "cost": %s}`, members(maxAttributes), members(maxUnits))
	for _, bad := range []struct {
		path, body, cause string
		// beyondSchema marks what a schema cannot rule out.
		beyondSchema bool
	}{
		{"check", ``, "empty", false},
		{"check", `{"attributes": {"user": "secret"`, "invalid JSON at byte", false},
		{"check", `[]`, "must be a JSON object", false},
		{"check", `{}`, "attributes is required", false},
		{"check", `{"attributes": {}, "costs": 1}`, `unknown field "costs"`, false},
		{"check", `{"attributes": ["secret"]}`, "attributes must be a JSON object", false},
		{"check", `{"attributes": {"user": null}}`, `"user" must be a string`, false},
		{"check", `{"attributes": {"user": ` + strings.Repeat("[", 100_000), `"user" must be a string`, false},
		{"check", `{"attributes": {}, "cost": "1"}`, "cost must be a number", false},
		{"check", `{"attributes": {}, "ttl_ms": 86400001}`, "ttl_ms must be a number from 0 to 86400000", false},
		{"check", `{"attributes": ` + members(maxAttributes+1) + `}`, "more than 256 attributes", false},
		{"check", `{"attributes": {}, "cost": ` + members(maxUnits+1) + `}`, "more than 32 units", false},
		{"check", `{"attributes": {"a": "secret` + strings.Repeat("x", maxValueLength) + `"}}`, "longer than 32768", false},
		{"check", `{"attributes": {"` + strings.Repeat("x", maxNameLength+1) + `": 1}}`, "1 to 256 bytes", true},
		{"check", `{"attributes": {"a": "secret", "a": "2"}}`, "duplicate", true},
		{"check", `{"attributes": {"header.a": "secret", "header.A": "2"}}`, "given twice", true},
		{"check", "{\"attributes\": {\"a\": \"secret\xff\"}}", "UTF-8", true},
		{"check", `{"attributes": {}} {}`, "goes on after", true},
		{"check", `{"attributes": {}}` + strings.Repeat(" ", maxBody), "larger than 262144", true},
		{"done", `{"rows": 1}`, "ticket is required", false},
		{"done", `{"ticket": 1}`, "ticket must be a string", false},
		{"done", `{"ticket": "secret", "status": 42}`, "HTTP status", false},
		{"done", `{"ticket": "secret", "row": 1}`, `unknown field "row"`, false},
	} {
		a := c.call(http.MethodPost, "/v1/"+bad.path, bad.body)
		if a.status != 400 && a.status != 413 || !strings.Contains(a.Detail, bad.cause) || strings.Contains(a.text, "secret") {
			t.Errorf("%.60s: got %d %s, want %q and no value", bad.body, a.status, a.text, bad.cause)
		}
		if a.described == nil && !bad.beyondSchema {
			t.Errorf("%.60s: the description allows it", bad.body)
		}
	}
}

func TestTokenIsRequired(t *testing.T) {
	t.Parallel()
	c := newClient(t, `limits: [{name: a, rate: 2/hour}]`, "--api-token=s3cret")
	c.check(401, `{"attributes": {}}`)
	c.header.Set("Authorization", "Bearer wrong")
	c.done(401, `{"ticket": "x"}`)
	c.header.Set("Authorization", "Bearer s3cret")
	c.check(200, `{"attributes": {}}`)
	for _, step := range []struct {
		token  string
		status int
	}{{"", 401}, {"s3cret", 200}, {"s3cret", 429}} {
		c.header.Set("Headgate-Token", step.token)
		if a := c.call(http.MethodGet, "/v1/auth", ""); a.status != step.status {
			t.Errorf("forward auth with %q: got %d, want %d", step.token, a.status, step.status)
		}
	}
}
