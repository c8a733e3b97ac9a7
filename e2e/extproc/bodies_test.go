package extproc

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	filterpb "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_proc/v3"
	extprocpb "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"

	"github.com/headgate-go/headgate/e2e/envoysim"
	"github.com/headgate-go/headgate/internal/testkit/nodetest"
)

const loginsByEmail = "limits: [{name: logins, match: {path: /login}, key: body.email, rate: 1/hour}]"

// echo counts the bodies that reach it whole, and sends them back.
func echo(whole *atomic.Int64) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if body, err := io.ReadAll(r.Body); err == nil {
			whole.Add(1)
			_, _ = w.Write(body)
		}
	}
}

// paddedLogin has its field after many chunks.
func paddedLogin(email string) string {
	return fmt.Sprintf(`{"padding": %q, "email": %q}`, strings.Repeat("x", 100<<10), email)
}

func bodyKey(t *testing.T, f front) {
	var whole atomic.Int64
	s := startSite(t, f, loginsByEmail, echo(&whole))
	for _, way := range []string{"stated", "chunked", "with trailers"} {
		text := paddedLogin(way)
		send := func() answer {
			r := s.request(t.Context(), http.MethodPost, "/login", strings.NewReader(text))
			if way != "stated" {
				r.ContentLength = -1
			}
			if way == "with trailers" {
				r.Trailer = http.Header{"Checksum": {"7"}}
			}
			return s.do(r)
		}
		if first, second := send(), send(); first.body != text || second.status != 429 {
			t.Errorf("%s: %d with %d bytes, and then %d", way, first.status, len(first.body), second.status)
		}
	}
	if got := s.post("/login", `{"email": "a", "email": "b"}`); got.status != 400 {
		t.Errorf("a repeated field: %+v", got)
	}
	if whole.Load() != 3 {
		t.Errorf("the backend got %d whole bodies, want 3", whole.Load())
	}
}

func bodyPadding(t *testing.T, f front) {
	var whole atomic.Int64
	s := startSite(t, f, loginsByEmail, echo(&whole), "--max-body=64KiB")
	for _, length := range []int64{int64(len(paddedLogin("ann"))), -1} {
		r := s.request(t.Context(), http.MethodPost, "/login", strings.NewReader(paddedLogin("ann")))
		r.ContentLength = length
		if got := s.do(r); got.status != 413 || whole.Load() != 0 {
			t.Errorf("with a length of %d: %d", length, got.status)
		}
	}
	if got := s.post("/other", paddedLogin("ann")); got.status != 200 {
		t.Errorf("a body that no rule reads: %d", got.status)
	}
}

const tokenBudget = "limits: {name: tokens, rate: 100000/day, unit: total_tokens}"

// prompt comes in several chunks.
func prompt(more string) string {
	return fmt.Sprintf(`{"model": "m", "messages": [{"role": "user", "content": %q}]%s}`, strings.Repeat("word ", 8<<10), more)
}

func modelTokens(t *testing.T, f front) {
	const completion = `{"choices": [], "usage": {"prompt_tokens": 90000, "completion_tokens": 20000}}`
	s := startSite(t, f, tokenBudget, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		if coding := r.Header.Get("Accept-Encoding"); strings.Contains(coding, "br") {
			t.Errorf("the model may answer in %s", coding)
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, completion)
	})
	if got := s.post("/v1/chat/completions", prompt(""), "Accept-Encoding", "br, gzip"); got.body != completion {
		t.Errorf("got %+v", got)
	}
	s.eventually("/v1/models", 429)
}

func modelStream(t *testing.T, f front) {
	const (
		content = "data: {\"choices\": [{\"delta\": {\"content\": \"hello\"}}]}\n\n"
		usage   = "data: {\"choices\": [], \"usage\": {\"prompt_tokens\": 90000, \"completion_tokens\": 20000}}\n\n"
		done    = "data: [DONE]\n\n"
	)
	s := startSite(t, f, tokenBudget, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		w.Header().Set("Content-Type", "text/event-stream")
		flush(w, content)
		if strings.Contains(string(body), "include_usage") {
			flush(w, usage)
		}
		flush(w, done)
	})
	if got := s.post("/v1/chat/completions", prompt(`, "stream": true`)); got.body != content+done {
		t.Errorf("got %+v", got)
	}
	s.eventually("/v1/models", 429)
}

func TestABodyThatNeverComesIsAGapAndOtherLimitsStillHold(t *testing.T) {
	t.Parallel()
	var whole atomic.Int64
	s := startSite(t, withoutOverrides, `
limits:
  - {name: exports, match: {body.kind: export}, rate: 1/hour}
  - {name: all, rate: 11/hour}`, echo(&whole))
	for i := range 14 {
		want := map[bool]int{true: 200, false: 429}[i < 11]
		if got := s.post("/", `{"kind": "export"}`); got.status != want {
			t.Fatalf("request %d: %+v", i+1, got)
		}
	}
	if whole.Load() != 11 {
		t.Errorf("%d reached the backend", whole.Load())
	}
	s.awaitMetric(`headgate_limit_not_enforced{cause="body_not_sent",limit="exports"}`, 1)
	s.WaitLog("set allow_mode_override")
}

func TestAClientCannotMakeItSeemThatEnvoySendsNoBodies(t *testing.T) {
	t.Parallel()
	s := startSite(t, func(c *envoysim.Config) {
		c.Old = true
		c.BufferLimit = 1 << 10
	}, loginsByEmail, nil)
	if got := s.post("/login", paddedLogin("ann")); got.status != 413 {
		t.Errorf("beyond Envoy's buffer: %+v", got)
	}
	if first, second := s.post("/login", `{"email": "ann"}`), s.post("/login", `{"email": "ann"}`); first.status != 200 || second.status != 429 {
		t.Errorf("afterwards: %d and %d", first.status, second.status)
	}
}

func TestAGRPCStreamIsNotBufferedAndCannotCarryJSON(t *testing.T) {
	t.Parallel()
	client := dial(t, startSite(t, shipped, loginsByEmail, nil).Node)
	for first, want := range map[string]int{"\x00\x00\x00\x00\x01a": 0, `{"email": "ann"}`: 200} {
		_, got, err := play(t.Context(), client, requestHeaders("POST", "/login", "content-type", "application/grpc"), requestBody(first, false))
		if got != want || err != nil {
			t.Errorf("%q: %d, %v", first, got, err)
		}
	}
}

// login returns the status of the immediate response to a login with its body, or 0.
func login(t *testing.T, client extprocpb.ExternalProcessorClient) int {
	t.Helper()
	_, status, err := play(t.Context(), client, requestHeaders("POST", "/login"), requestBody(`{"email": "ann"}`, true))
	must(t, err)
	return status
}

func TestEnvoysOwnReplyToAGRPCCallDoesNotTurnBodyRulesOff(t *testing.T) {
	t.Parallel()
	client := dial(t, nodetest.Start(t, loginsByEmail))
	_, _, err := play(t.Context(), client, requestHeaders("POST", "/login", "content-type", "application/grpc", "content-length", "9"),
		responseHeaders("200", "content-type", "application/grpc", "grpc-status", "2", "grpc-message", "stream timeout"))
	must(t, err)
	if first, second := login(t, client), login(t, client); first != 0 || second != 429 {
		t.Errorf("got %d and %d", first, second)
	}
}

func TestRequestsAreDecidedByTheirHeadersOnlyUntilBodiesCome(t *testing.T) {
	t.Parallel()
	client := dial(t, nodetest.Start(t, `
limits:
  - {name: logins, key: body.email, rate: 1/hour}
  - {name: closed, match: {path: /closed}, rate: 0/s}`))
	// Envoy Gateway suppresses the header that marks a response as the backend's.
	_, _, err := play(t.Context(), client, requestHeaders("POST", "/login"), responseHeaders("401"))
	must(t, err)
	if _, got, err := play(t.Context(), client, requestHeaders("POST", "/closed")); got != 429 {
		t.Errorf("while no bodies come: %d, %v", got, err)
	}
	login(t, client)
	if first, second := login(t, client), login(t, client); first != 0 || second != 429 {
		t.Errorf("once a body has come: %d and %d", first, second)
	}
}

func TestAPartlyBufferedBodyIsReadOnlyIfItIsWhole(t *testing.T) {
	t.Parallel()
	client := dial(t, nodetest.Start(t, loginsByEmail))
	headers := requestHeaders("POST", "/login")
	headers.ProtocolConfig = &extprocpb.ProtocolConfiguration{RequestBodyMode: filterpb.ProcessingMode_BUFFERED_PARTIAL}
	for i, step := range []struct {
		body *message
		want int
	}{
		{requestBody(`{"padding": "xxxx`, false), 413},
		{requestBody(`{"email": "ann"}`, true), 0},
		{requestBody(`{"email": "ann"}`, true), 429},
	} {
		if _, got, err := play(t.Context(), client, headers, step.body); got != step.want || err != nil {
			t.Errorf("request %d: %d, %v", i+1, got, err)
		}
	}
}
