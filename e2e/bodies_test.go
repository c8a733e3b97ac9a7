package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/headgate-go/headgate/internal/testkit/nodetest"
)

// startLogins serves the policy of docs/request-bodies.md, before a service that refuses every password.
func startLogins(t *testing.T) *nodetest.Node {
	t.Helper()
	return nodetest.Start(t, fencedBlock(t, "request-bodies.md", "name: logins"), upstreamFlag(t, func(w http.ResponseWriter, r *http.Request) {
		if n, _ := io.Copy(io.Discard, r.Body); n != r.ContentLength {
			t.Errorf("the upstream got %d bytes of %d", n, r.ContentLength)
		}
		w.WriteHeader(http.StatusUnauthorized)
	}))
}

func postLogin(t *testing.T, n *nodetest.Node, contentType, content string) int {
	t.Helper()
	res, err := http.Post(n.Proxy+"/login", contentType, strings.NewReader(content))
	if err != nil {
		t.Fatal(err)
	}
	res.Body.Close()
	return res.StatusCode
}

func TestLoginsAreLimitedByTheAccountInTheBody(t *testing.T) {
	t.Parallel()
	n := startLogins(t)
	const form = "application/x-www-form-urlencoded"
	for _, c := range []struct {
		contentType, content string
		want                 int
	}{
		{"application/json", `{"email":"ann@example.com"}`, 401},
		{form, `{"pad":"` + strings.Repeat("x", 2<<20) + `","EMAIL":"Ann@example.com"}`, 401},
		{form, "email=ann%40example.com", 401},
		{"multipart/form-data; boundary=B", "--B\r\nContent-Disposition: form-data; name=email\r\n\r\nann@example.com\r\n--B--", 401},
		{"text/plain", "\ufeff" + `{"\u0065mail":" ann@example.com"}`, 401},
		{form, "email=ann@example.com", 429},
		{form, "email=bob@example.com", 401},
		{form, "email=bob@example.com&email=ann@example.com", 400},
		{form, strings.Repeat("x", 16<<20+1), 413},
	} {
		if got := postLogin(t, n, c.contentType, c.content); got != c.want {
			t.Errorf("%.60q: status %d, want %d", c.content, got, c.want)
		}
	}
	explain := nodetest.Command(t, "ctl", "explain", "method=POST", "path=/login", "body.email=ANN@example.com")
	explain.Env = append(explain.Env, "HEADGATE_ADMIN="+n.Admin)
	if out, _ := explain.CombinedOutput(); !strings.Contains(strings.ToLower(string(out)), "denied") {
		t.Errorf("ctl explain printed:\n%s", out)
	}
	if strings.Contains(n.Log(), "example.com") {
		t.Errorf("the log has a value from a body:\n%s", n.Log())
	}
}

func TestStalledUploadsDoNotKeepALargeLoginOut(t *testing.T) {
	t.Parallel()
	n := startLogins(t)
	const uploads = 12 // of which eight fill the memory for bodies
	answers := make(chan string, uploads)
	for range uploads {
		conn, err := net.Dial("tcp", strings.TrimPrefix(n.Proxy, "http://"))
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		fmt.Fprintf(conn, "POST /login HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n%s", 16<<20-1, strings.Repeat("x", 40<<10))
		go func() {
			line, _ := bufio.NewReader(conn).ReadString('\n')
			answers <- line
		}()
	}
	select {
	case line := <-answers:
		if !strings.Contains(line, " 408 ") {
			t.Errorf("an evicted upload got %q", line)
		}
	case <-time.After(30 * time.Second):
		t.Fatal("no upload was evicted")
	}
	if got := postLogin(t, n, "application/json", `{"email":"a","pad":"`+strings.Repeat("x", 1<<20)+`"}`); got != http.StatusUnauthorized {
		t.Errorf("status %d", got)
	}
}
