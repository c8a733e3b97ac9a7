// Package observe tests the access log, its replay, and traces. It has only tests.
package observe

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/headgate-go/headgate/internal/testkit/nodetest"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// echo starts an upstream that answers with the request's id and trace context,
// and with the status, rows and units that the request asks for.
func echo(t *testing.T) (flag string) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for from, to := range map[string]string{"X-Request-Id": "Seen-Id", "Traceparent": "Seen-Parent", "Want-Rows": "Headgate-Rows", "Want-Units": "Headgate-Units"} {
			w.Header()[to] = r.Header[from]
		}
		if r.Header.Get("Want-Failure") != "" {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	t.Cleanup(server.Close)
	return "--upstream=" + server.URL
}

// send takes header names and values in turn. A request with a body is a POST.
func send(t *testing.T, url, body string, header ...string) (int, http.Header) {
	t.Helper()
	method := http.MethodGet
	if body != "" {
		method = http.MethodPost
	}
	r, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	check(t, err)
	for pair := range slices.Chunk(header, 2) {
		r.Header.Add(pair[0], pair[1])
	}
	res, err := http.DefaultClient.Do(r)
	check(t, err)
	defer res.Body.Close()
	_, err = io.Copy(io.Discard, res.Body)
	check(t, err)
	return res.StatusCode, res.Header
}

type line struct {
	RequestID                 string `json:"request_id"`
	TraceID                   string `json:"trace_id"`
	Method, Host, Path, Class string
	Decision, Reason, Limit   string
	Status                    int
	Units                     map[string]float64
	Waits                     map[string]float64 `json:"waits_ms"`
	Rules                     []struct{ Name, Fingerprint, Decision string }
}

// loggingNode is a proxy with an access log.
type loggingNode struct {
	*nodetest.Node
	t    *testing.T
	file string
}

func startLogging(t *testing.T, policy string, env ...string) loggingNode {
	file := filepath.Join(t.TempDir(), "access.log")
	return loggingNode{nodetest.StartEnv(t, policy, env, echo(t), "--access-log="+file), t, file}
}

// lines stops the node, and reads its log.
func (n loggingNode) lines() (lines []line, text string) {
	n.Stop()
	return readLog(n.t, n.file)
}

func readLog(t *testing.T, file string) (lines []line, text string) {
	t.Helper()
	data, err := os.ReadFile(file)
	check(t, err)
	for text := range strings.Lines(string(data)) {
		var l line
		if err := json.Unmarshal([]byte(text), &l); err != nil {
			t.Fatalf("%v: %s", err, text)
		}
		lines = append(lines, l)
	}
	return lines, string(data)
}

// byID finds a request's line. Lines are written when requests end, so a client
// cannot tell their order.
func byID(t *testing.T, lines []line, id string) line {
	t.Helper()
	i := slices.IndexFunc(lines, func(l line) bool { return l.RequestID == id })
	if i < 0 {
		t.Fatalf("no line has the id %q: %+v", id, lines)
	}
	return lines[i]
}
