package replicas

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/headgate-go/headgate/internal/testkit/certtest"
	"github.com/headgate-go/headgate/internal/testkit/nodetest"
)

const (
	lineHeader      = "PROXY TCP4 192.0.2.1 10.0.0.1 4000 443\r\n"
	binarySignature = "\r\n\r\n\x00\r\nQUIT\n"
	// binaryHeader is from 192.0.2.2, and ends in a TLV, as those of AWS do.
	binaryHeader = binarySignature + "\x21\x11\x00\x11" + "\xc0\x00\x02\x02\x0a\x00\x00\x01\x0f\xa0\x01\xbb" + "\xea\x00\x02ab"
)

func echoHeader(name string) func(http.ResponseWriter, *http.Request) bool {
	return func(w http.ResponseWriter, r *http.Request) bool {
		fmt.Fprint(w, r.Header.Get(name))
		return true
	}
}

func dial(t *testing.T, url string) net.Conn {
	t.Helper()
	_, address, _ := strings.Cut(url, "://")
	conn, err := net.Dial("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(20 * time.Second))
	return conn
}

// ask sends a request in the same write as before. Its answer is empty if the connection closes.
func ask(conn net.Conn, before, method string) answer {
	fmt.Fprintf(conn, "%s%s / HTTP/1.1\r\nHost: a\r\nX-Forwarded-For: 198.51.100.9\r\n\r\n", before, method)
	res, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return answer{}
	}
	defer res.Body.Close()
	body, _ := io.ReadAll(res.Body)
	return answer{res.StatusCode, res.Header, string(body)}
}

func TestProxyHeaderNamesTheClient(t *testing.T) {
	t.Parallel()
	authority := certtest.NewAuthority(t)
	pair := authority.Issue(t, "headgate")
	flags := []string{"--proxy-protocol", "--upstream", startBackend(t, "", echoHeader("X-Forwarded-For")).URL}
	plain := nodetest.Start(t, "trusted_proxies: 127.0.0.1", flags...)
	secure := nodetest.Start(t, "trusted_proxies: 127.0.0.1", append(flags, "--tls-cert", pair.CertFile, "--tls-key", pair.KeyFile)...)
	// Neither of these may delay the others.
	dial(t, plain.Proxy)
	fmt.Fprint(dial(t, plain.Proxy), lineHeader[:10])

	const balancerItself = "198.51.100.9, 127.0.0.1"
	for header, want := range map[string]string{
		lineHeader:   "192.0.2.1",
		binaryHeader: "192.0.2.2",
		"PROXY TCP6 2001:db8::1 2001:db8::2 4000 443\r\n": "2001:db8::1",
		"PROXY UNKNOWN\r\n":                  balancerItself,
		binarySignature + "\x20\x00\x00\x00": balancerItself, // LOCAL
		"":                                   balancerItself,
	} {
		for _, method := range []string{"GET", "PROPFIND"} {
			if got := ask(dial(t, plain.Proxy), header, method); got.body != want {
				t.Errorf("%q %s: got %+v, want %s", header, method, got, want)
			}
		}
		conn := dial(t, secure.Proxy)
		for i := range len(header) {
			fmt.Fprint(conn, header[i:i+1])
			time.Sleep(time.Millisecond)
		}
		if got := ask(tls.Client(conn, authority.Client()), "", "GET"); got.body != want {
			t.Errorf("%q in pieces, with TLS: got %+v, want %s", header, got, want)
		}
	}
	for _, header := range []string{"PROXY TCP4 nobody 10.0.0.1 1 2\r\n", "PROXY " + strings.Repeat("x", 200), binarySignature + "\x21\x11\xff\xff", lineHeader + lineHeader} {
		if got := ask(dial(t, plain.Proxy), header, "GET"); got.status != 0 && got.status != http.StatusBadRequest {
			t.Errorf("%q: got %+v", header, got)
		}
	}
	plain.Stop()
}

func TestProxyHeaderKeysLimitsAndIsBelievedOnlyFromTrustedProxies(t *testing.T) {
	t.Parallel()
	const policy = "trusted_proxies: %s\nlimits: [{name: a, key: ip, rate: 1/hour}]"
	n := nodetest.Start(t, fmt.Sprintf(policy, "127.0.0.1"), "--proxy-protocol", "--client-timeout=1s", "--upstream", startBackend(t, "a", nil).URL)
	silent := dial(t, n.Proxy)
	for i, step := range []struct {
		header string
		want   int
	}{{lineHeader, 200}, {binaryHeader, 200}, {lineHeader, 429}} {
		if got := ask(dial(t, n.Proxy), step.header, "GET"); got.status != step.want {
			t.Errorf("request %d: got %+v", i+1, got)
		}
	}
	if _, err := io.ReadAll(silent); err != nil {
		t.Errorf("a silent peer was not dropped: %v", err)
	}
	n.WritePolicy(fmt.Sprintf(policy, "10.0.0.0/8"))
	n.WaitLog("policy reloaded")
	for header, want := range map[string]int{lineHeader: 400, binaryHeader: 400, "": 200} {
		if got := ask(dial(t, n.Proxy), header, "GET"); got.status != want {
			t.Errorf("%q from an untrusted peer: got %+v", header, got)
		}
	}
	n.WaitLog("a peer that is not trusted")
}

func TestProxyProtocolWithoutTrustedProxiesIsRefused(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "policy.yaml")
	if err := os.WriteFile(path, []byte("limits: []"), 0o600); err != nil {
		t.Fatal(err)
	}
	if out, err := nodetest.Command(t, "serve", "--policy", path, "--proxy-protocol").CombinedOutput(); err == nil || !strings.Contains(string(out), "trusted_proxies") {
		t.Errorf("%v: %s", err, out)
	}
}

func TestClientIPHeaderIsBelievedOnlyFromTrustedProxies(t *testing.T) {
	t.Parallel()
	const name = "CF-Connecting-IP"
	// The limit that a response names tells whom the request was taken for.
	const policy = `
trusted_proxies: %s
client_ip_header: cf-connecting-ip
limits:
  - {name: stated, match: {ip: [192.0.2.1, "2001:db8::1"]}, rate: 1000/s}
  - {name: forwarded, match: {ip: 198.51.100.9}, rate: 1000/s}
  - {name: peer, match: {ip: 127.0.0.1}, rate: 1000/s}`
	n, c := nodetest.Start(t, fmt.Sprintf(policy, "127.0.0.1"), "--upstream", startBackend(t, "", echoHeader(name)).URL), newCaller(t)
	expect := func(want string, header ...string) {
		t.Helper()
		for _, url := range []string{n.Proxy, n.API + "/v1/auth"} {
			if got := c.get(url, header...); !strings.Contains(got.header.Get("RateLimit"), want) {
				t.Errorf("%s with %q: got %+v, want %s", url, header, got, want)
			}
		}
	}
	expect("stated", name, "192.0.2.1", "X-Forwarded-For", "198.51.100.9")
	expect("stated", name, "[2001:db8::1]:4000")
	expect("stated", name, "203.0.113.7", name, "192.0.2.1")
	expect("stated", name, "203.0.113.7, 192.0.2.1")
	expect("forwarded", "X-Forwarded-For", "198.51.100.9")
	expect("peer", name, "192.0.2.1, unknown")
	expect("peer", name, "")
	expect("peer")
	n.WaitLog("gave no address in client_ip_header")

	n.WritePolicy(fmt.Sprintf(policy, "10.0.0.0/8"))
	n.WaitLog("policy reloaded")
	expect("peer", name, "192.0.2.1")
	if got := c.get(n.Proxy, name, "192.0.2.1"); got.body != "" {
		t.Errorf("the upstream got the forged header: %+v", got)
	}
}
