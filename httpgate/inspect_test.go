package httpgate_test

import (
	"bufio"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/httpgate"
	"github.com/headgate-go/headgate/policy"
)

const bodyPolicy = `
limits:
  - {name: logins, match: {method: POST, path: /login}, key: body.email, rate: 2/hour}
  - {name: tools, match: {path: /rpc, body.method: call}, key: body.params.name, rate: 1/hour}
  - {name: trial, match: {path: /shadow}, key: body.email, rate: 1/hour, mode: shadow}
  - {name: plans, match: {path: /plan}, rate: 1/hour, overrides: [{match: {body.plan: pro}, unlimited: true}]}
`

const testMaxBody = 100_000

// echoBehind returns a handler that answers with the body that it got.
func echoBehind(t testing.TB, text string) http.Handler {
	t.Helper()
	p, err := policy.Parse("policy.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	g, err := headgate.New(p, headgate.Options{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(g.Close)
	return httpgate.New(g, httpgate.Options{MaxBody: testMaxBody})(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		content, err := io.ReadAll(r.Body)
		if err != nil {
			w.WriteHeader(http.StatusTeapot)
		}
		_, _ = w.Write(content)
	}))
}

func TestLimitsOnBodyFields(t *testing.T) {
	h := echoBehind(t, bodyPolicy)
	padding := `"pad":"` + strings.Repeat("x", testMaxBody-100) + `"`
	tooLarge := `{"email":"b",` + padding + `,` + padding + `}`
	for i, c := range []struct {
		path, body, encoding string
		status               int
		says                 string
	}{
		{path: "/login", body: `{` + padding + `,"email":"secret"}`, status: 200},
		{path: "/login", body: `EMAIL=%73ecret`, status: 200},
		{path: "/login", body: `{"email":"secret"}`, status: 429},
		{path: "/login", body: `{"email":"b"}`, status: 200},
		{path: "/login", body: `{"email":"b","email":"secret"}`, status: 400, says: "body.email is repeated"},
		{path: "/login", body: `{"email":"secret"`, status: 400, says: "not valid JSON"},
		{path: "/login", body: `{"email":"b"}`, encoding: "gzip", status: 400, says: "compressed"},
		{path: "/login", body: tooLarge, status: 413, says: "100000 bytes"},
		{path: "/other", body: tooLarge, status: 200},
		{path: "/shadow", body: tooLarge, status: 200},
		{path: "/shadow", body: `{"email":[`, status: 200},
		{path: "/rpc", body: `{"method":"list","params":{"name":[]}}`, status: 200},
		{path: "/rpc", body: `{"method":"call","params":{"name":"a"}}`, status: 200},
		{path: "/rpc", body: `{"Method":"call","params":{"name":"a"}}`, status: 429},
		{path: "/rpc", body: `[{"method":"call"}]`, status: 400, says: "body.method is inside a list"},
		{path: "/plan", body: `plan=free`, status: 200},
		{path: "/plan", body: `plan=pro`, status: 200},
		{path: "/plan", body: `{"PLAN":"pro"}`, status: 429},
	} {
		r := httptest.NewRequest(http.MethodPost, c.path, strings.NewReader(c.body))
		r.Header.Set("Content-Encoding", c.encoding)
		if i%2 == 1 {
			r.ContentLength = -1
		}
		w := httptest.NewRecorder()
		h.ServeHTTP(w, r)
		got := w.Body.String()
		if w.Code != c.status || w.Code == 200 && got != c.body || w.Code != 200 && (!strings.Contains(got, c.says) || strings.Contains(got, "secret")) {
			t.Errorf("%s %.60s: %d %.200s", c.path, c.body, w.Code, got)
		}
	}
}

func TestABodyThatNoRuleNeedsIsLeftToTheHandler(t *testing.T) {
	h := echoBehind(t, bodyPolicy)
	for path, want := range map[string]int{"/other": http.StatusTeapot, "/login": http.StatusBadRequest} {
		w := httptest.NewRecorder()
		h.ServeHTTP(w, httptest.NewRequest(http.MethodPost, path, iotest.ErrReader(io.ErrUnexpectedEOF)))
		if w.Code != want {
			t.Errorf("%s: status %d", path, w.Code)
		}
	}
}

func TestAGRPCContentTypeCarriesNoJSONPastARule(t *testing.T) {
	h := echoBehind(t, bodyPolicy)
	for content, want := range map[string]int{"\x00\x00\x00\x00\x01a": http.StatusOK, `{"email":"a"}`: http.StatusTeapot} {
		r := httptest.NewRequest(http.MethodPost, "/login", strings.NewReader(content))
		r.ProtoMajor = 2
		r.ContentLength = -1
		r.Header.Set("Content-Type", "application/grpc")
		w := httptest.NewRecorder()
		h.ServeHTTP(w, r)
		if w.Code != want {
			t.Errorf("%q: status %d", content, w.Code)
		}
	}
}

func TestExpectContinueIsAnsweredUnlessTheBodyIsTooLarge(t *testing.T) {
	server := httptest.NewServer(echoBehind(t, bodyPolicy))
	defer server.Close()
	for length, want := range map[int][]int{len("email=a"): {100, 200}, testMaxBody + 1: {413}} {
		conn, err := net.Dial("tcp", server.Listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		_ = conn.SetDeadline(time.Now().Add(20 * time.Second))
		fmt.Fprintf(conn, "POST /login HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n", length)
		answers := bufio.NewReader(conn)
		for _, status := range want {
			res, err := http.ReadResponse(answers, nil)
			if err != nil || res.StatusCode != status {
				t.Fatalf("length %d: got %v, %v, want %d", length, res, err, status)
			}
			res.Body.Close()
			fmt.Fprint(conn, "email=a")
		}
	}
}

// The handler's answer is the request's body, so each body states its own usage.
func TestAHandlersAnswerIsChargedItsUsage(t *testing.T) {
	h := echoBehind(t, "limits: [{name: tokens, unit: total_tokens, rate: 1000/month}]")
	for _, c := range []struct{ method, path, body, left string }{
		{"POST", "/generate", `{"usage":{"input_tokens":100,"output_tokens":200}}`, ""},
		{"PUT", "/v1/responses", `{"usage":{"input_tokens":500}}`, ""},
		{"POST", "/v1/messages", `{"max_tokens":95}`, "r=600;"},
		{"POST", "/v1/embeddings", `{"input":"word"}`, "r=696;"},
	} {
		w := httptest.NewRecorder()
		h.ServeHTTP(w, httptest.NewRequest(c.method, c.path, strings.NewReader(c.body)))
		if got := w.Header().Get("RateLimit"); !strings.Contains(got, c.left) {
			t.Errorf("%s: %s, want %s", c.path, got, c.left)
		}
	}
}

// BenchmarkInspection sends one chat completion under policies that need more and more of it.
func BenchmarkInspection(b *testing.B) {
	const plain = "{name: a, key: ip, rate: 1000M/s}"
	content := `{"model":"m","max_tokens":9,"messages":"` + strings.Repeat("word ", 200) + `","usage":{"prompt_tokens":1}}`
	for _, c := range []struct{ name, limits string }{
		{"unused", plain},
		{"other path", plain + ", {name: b, match: {path: /login}, key: body.email, rate: 1/s}"},
		{"field", "{name: a, key: body.model, rate: 1000M/s}"},
		{"tokens", "{name: a, key: ip, unit: total_tokens, rate: 1000M/s}"},
	} {
		b.Run(c.name, func(b *testing.B) {
			h := echoBehind(b, "limits: ["+c.limits+"]")
			r := httptest.NewRequest(http.MethodPost, "/v1/chat/completions", strings.NewReader(content))
			b.ReportAllocs()
			for b.Loop() {
				r.Body = io.NopCloser(strings.NewReader(content))
				h.ServeHTTP(httptest.NewRecorder(), r)
			}
		})
	}
}
