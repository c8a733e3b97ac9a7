package observe

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/headgate-go/headgate/internal/testkit/nodetest"
	"github.com/headgate-go/headgate/internal/testkit/redistest"
)

const (
	traceID     = "0af7651916cd43dd8448eb211c80319c"
	traceparent = "00-" + traceID + "-b7ad6b7169203331-01"
)

func TestALineSaysWhyARequestWasDenied(t *testing.T) {
	t.Parallel()
	n := startLogging(t, `
priorities: [{class: low, match: {path: /search}}]
costs: [{base: 1, per_row: 0.5}]
limits:
  - {name: hourly, key: header.x-api-key, rate: 1/hour}
  - {name: budget, key: header.x-api-key, rate: 100/hour, unit: request_units}`)
	_, first := send(t, n.Proxy+"/search", "", "X-Api-Key", "k", "Want-Rows", "7")
	_, second := send(t, n.Proxy+"/search", "", "X-Api-Key", "k", "X-Request-Id", "given", "Traceparent", traceparent)
	var top struct {
		Callers []struct{ Fingerprint string }
	}
	ctl := nodetest.Command(t, "ctl", "top", "--json", "--admin", n.Admin)
	out, err := ctl.Output()
	check(t, err)
	check(t, json.Unmarshal(out, &top))

	lines, _ := n.lines()
	allowed, denied := byID(t, lines, first.Get("Seen-Id")), byID(t, lines, "given")
	if allowed.Decision != "allowed" || allowed.Status != http.StatusOK || allowed.Units["request_units"] != 4.5 || len(allowed.Rules) != 2 {
		t.Errorf("got %+v", allowed)
	}
	if denied.Decision != "denied" || denied.Limit != "hourly" || denied.Reason != "rate_limited" || denied.Status != http.StatusTooManyRequests ||
		denied.Class != "low" || denied.Path != "/search" || denied.TraceID != traceID || denied.Rules[0].Decision != "denied" {
		t.Errorf("got %+v", denied)
	}
	if len(top.Callers) == 0 || top.Callers[0].Fingerprint != denied.Rules[0].Fingerprint {
		t.Errorf("ctl top shows %s, and the log %s", out, denied.Rules[0].Fingerprint)
	}
	if second.Get("X-Request-Id") != "given" {
		t.Errorf("the denial does not name its request: %v", second)
	}
}

func TestALineSaysHowLongARequestWaited(t *testing.T) {
	t.Parallel()
	n := startLogging(t, `limits: [{name: paced, rate: 1/s, burst: 1, max_delay: 5s}]`)
	for range 3 {
		send(t, n.Proxy, "")
	}
	lines, text := n.lines()
	if lines[1].Waits["delay"]+lines[2].Waits["delay"] < 100 {
		t.Errorf("got %s", text)
	}
}

func TestEveryFrontLogsItsRequests(t *testing.T) {
	t.Parallel()
	n := startLogging(t, `limits: [{name: all, rate: 100/s}]`)
	send(t, n.API+"/v1/check", `{"attributes": {"user": "1"}}`, "X-Request-Id", "api", "Traceparent", traceparent)
	send(t, n.API+"/v1/auth", "", "X-Request-Id", "auth", "X-Forwarded-Uri", "/a", "X-Forwarded-Method", "GET", "X-Forwarded-For", "192.0.2.1")
	send(t, n.Proxy+"/a/../b", "", "X-Request-Id", "malformed")
	lines, text := n.lines()
	if l := byID(t, lines, "malformed"); l.Decision != "refused" || l.Status != http.StatusBadRequest || l.Path != "" {
		t.Errorf("got %+v", l)
	}
	if len(lines) != 3 || byID(t, lines, "api").TraceID != traceID || byID(t, lines, "auth").Path != "/a" {
		t.Errorf("got %s", text)
	}
}

func TestACallThatTheAPIRefusesIsLogged(t *testing.T) {
	t.Parallel()
	const token = "a-token-that-is-long-enough"
	n := startLogging(t, `limits: [{name: all, rate: 100/s}]`, "HEADGATE_API_TOKEN="+token)
	send(t, n.API+"/v1/auth", "", "X-Request-Id", "auth")
	send(t, n.API+"/v1/check", "{}", "X-Request-Id", "check")
	send(t, n.API+"/v1/check", "{", "X-Request-Id", "malformed", "Authorization", "Bearer "+token)
	lines, _ := n.lines()
	for id, status := range map[string]int{"auth": http.StatusUnauthorized, "check": http.StatusUnauthorized, "malformed": http.StatusBadRequest} {
		if l := byID(t, lines, id); l.Decision != "refused" || l.Status != status {
			t.Errorf("got %+v", l)
		}
	}
}

const secretivePolicy = `
priorities: [{class: low, match: {method: DELETE, path: "/reset/{token}"}}]
limits:
  - {name: keys, key: [header.x-api-key, host], rate: 100/s}
  - {name: users, match: {path: "/users/{id}/*"}, key: path.id, rate: 100/s}
  - {name: files, match: {path: /files/*}, key: path, rate: 100/s, overrides: [{match: {path: /files/free/*}, unlimited: true}]}`

// secretivePaths are sent under secretivePolicy, with what may be said of each.
var secretivePaths = map[string]string{
	"/users/SECRET/orders?key=SECRET": "/users/{id}/orders",
	"/USERS//SECRET/orders":           "/USERS//{id}/orders",
	"/users/%53ECRET":                 "/users/{id}",
	"/users/a%2FSECRET/orders":        "/users/{id}/*",
	"/users;v=1/SECRET/orders":        "/users/{id}/*",
	"/users%5CSECRET":                 "/users/{id}/*",
	"/reset/SECRET":                   "/reset/{token}",
	"/files/SECRET":                   "",
	"/files/free/SECRET":              "",
	"/shop;jsessionid=SECRET":         "/shop",
	"/%22%0A%1B%5B2J%C2%9B%FF":        `/"%0A%1B[2J%C2%9B%FF`,
}

func sendSecrets(t *testing.T, proxy string) {
	for path := range secretivePaths {
		send(t, proxy+path, "", "X-Request-Id", strings.ReplaceAll(path, "ECRET", ""), "X-Api-Key", "SECRET", "Authorization", "Bearer SECRET", "Cookie", "a=SECRET")
	}
}

func TestTheLogHoldsNoKeyValueAndNoQuery(t *testing.T) {
	t.Parallel()
	n := startLogging(t, secretivePolicy)
	sendSecrets(t, n.Proxy)
	send(t, n.API+"/v1/check", `{"attributes": {"path": "/users/%53ECRET/x?SECRET", "host": "SECRET"}}`)
	send(t, n.API+"/v1/check", `{"attributes": {"path": "https://ann:SECRET@api.example/users/SECRET"}}`)
	lines, text := n.lines()
	if strings.Contains(text, "ECRET") || strings.Contains(text, "127.0.0.1") {
		t.Errorf("got %s", text)
	}
	for path, want := range secretivePaths {
		if got := byID(t, lines, strings.ReplaceAll(path, "ECRET", "")).Path; got != want {
			t.Errorf("%s is logged as %q, not %q", path, got, want)
		}
	}
}

func TestTheLogHoldsNoWordThatWasSentInPlaceOfACommand(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "access.log")
	n := nodetest.Start(t, "limits: [{name: all, rate: 100/s}]", "--kv-upstream", redistest.Start(t).URL(), "--access-log", file)
	conn, err := net.Dial("tcp", n.KV)
	check(t, err)
	defer conn.Close()
	fmt.Fprint(conn, "SECRET\r\nGET SECRET\r\nQUIT\r\n")
	_, err = io.Copy(io.Discard, conn)
	check(t, err)
	n.Stop()
	if lines, text := readLog(t, file); len(lines) != 2 || strings.Contains(text, "SECRET") || !strings.Contains(text, `"command":"GET"`) {
		t.Errorf("got %s", text)
	}
}

func TestTheLogFollowsARotation(t *testing.T) {
	t.Parallel()
	n := startLogging(t, `limits: []`)
	send(t, n.Proxy, "", "X-Request-Id", "before")
	nodetest.Eventually(t, "the line is written", func() bool { return n.Metrics()[`headgate_access_log_lines_total{result="written"}`] == 1 })
	check(t, os.Rename(n.file, n.file+".1"))
	n.Signal(syscall.SIGUSR1) // as a logrotate file made for nginx would
	send(t, n.Proxy, "", "X-Request-Id", "after")
	lines, _ := n.lines()
	rotated, _ := readLog(t, n.file+".1")
	byID(t, lines, "after")
	byID(t, rotated, "before")
}

func TestAReaderThatStallsHoldsNoRequestUp(t *testing.T) {
	t.Parallel()
	pipe := filepath.Join(t.TempDir(), "pipe")
	check(t, syscall.Mkfifo(pipe, 0o600))
	reader, err := os.OpenFile(pipe, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	check(t, err)
	defer reader.Close()

	// Long lines soon fill the pipe and the buffer.
	policy := "limits:"
	for i := range 50 {
		policy += fmt.Sprintf("\n  - {name: limit-%050d, rate: 1M/s}", i)
	}
	n := nodetest.Start(t, policy, echo(t), "--access-log="+pipe)
	for sent := 0; n.Metrics()[`headgate_access_log_lines_total{result="dropped"}`] == 0; sent++ {
		for range 200 {
			send(t, n.Proxy, "")
		}
		if sent == 50 {
			t.Fatal("no line was dropped")
		}
	}
}
