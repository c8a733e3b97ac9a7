package proxy

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/tls"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/cmd/headgate/internal/node"
	"github.com/headgate-go/headgate/cmd/headgate/internal/upstream"
	"github.com/headgate-go/headgate/httpgate"
	"github.com/headgate-go/headgate/policy"
)

// rig is a proxy and its upstream, on real sockets.
type rig struct {
	t     *testing.T
	proxy *Proxy
	// address is the proxy's.
	address  string
	upstream *httptest.Server
}

type settings struct {
	policy, scheme, prefix string
	timeout, maxAge        time.Duration
}

func newRig(t *testing.T, s settings, handler http.HandlerFunc) *rig {
	t.Helper()
	r := &rig{t: t, upstream: httptest.NewUnstartedServer(handler)}
	if s.scheme == "https" {
		r.upstream.EnableHTTP2 = true
		r.upstream.StartTLS()
	} else {
		r.upstream.Config.Protocols = new(http.Protocols)
		r.upstream.Config.Protocols.SetHTTP1(true)
		r.upstream.Config.Protocols.SetUnencryptedHTTP2(true)
		r.upstream.Start()
	}
	t.Cleanup(r.upstream.Close)
	var path string
	for _, each := range paths {
		if strings.HasSuffix(t.Name(), "/"+each) {
			path = each
		}
	}
	url := cmp.Or(s.scheme, "http") + "://" + r.upstream.Listener.Addr().String() + s.prefix
	r.proxy = newProxy(t, s, url, r.upstream.Client().Transport.(*http.Transport).TLSClientConfig)
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	r.address = l.Addr().String()
	serve(t, l, r.proxy, r.proxy, path == fast)
	return r
}

const fast = "fast"

var paths = []string{fast, "nethttp"}

// onBothPaths runs test with the fast path and without. newRig tells which by the test's name.
func onBothPaths(t *testing.T, test func(*testing.T)) {
	t.Parallel()
	for _, path := range paths {
		t.Run(path, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

var silent = slog.New(slog.DiscardHandler)

func newProxy(t testing.TB, s settings, url string, config *tls.Config) *Proxy {
	t.Helper()
	rules, err := policy.Parse("policy.yaml", []byte("version: 1\n"+s.policy))
	if err != nil {
		t.Fatal(err)
	}
	gate, err := headgate.New(rules, headgate.Options{Logger: silent})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(gate.Close)
	timeout := cmp.Or(s.timeout, time.Minute)
	router, err := upstream.NewRouter(upstream.Options{URLs: []string{url}, Timeout: timeout, MaxAge: s.maxAge, Logger: silent, TLS: config})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(router.Close)
	p := New(Config{Gate: gate, Upstreams: router, Timeout: timeout, Grace: time.Minute, Logger: silent})
	t.Cleanup(p.Close)
	return p
}

// serve puts handler, which forwards for p, behind the middleware on l.
func serve(t testing.TB, l net.Listener, p *Proxy, handler http.Handler, withFastPath bool) {
	options := node.HTTPOptions{ClientTimeout: time.Minute}
	if withFastPath {
		options.Fast = p
	}
	n := node.New(silent)
	t.Cleanup(n.Close)
	n.Serve(&node.Listener{Listener: l}, n.NewHTTPServer(httpgate.New(p.config.Gate, httpgate.Options{Logger: silent})(handler), options))
}

// dial sends the text, with its line ends as HTTP has them.
func (r *rig) dial(text string) net.Conn {
	r.t.Helper()
	conn, err := net.Dial("tcp", r.address)
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(30 * time.Second))
	_, _ = io.WriteString(conn, strings.ReplaceAll(text, "\n", "\r\n"))
	return conn
}

type response struct {
	status          int
	header, trailer http.Header
	body            string
	// err is why the body was cut short.
	err error
}

func (r *rig) read(conn net.Conn) response {
	r.t.Helper()
	res, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		r.t.Fatal(err)
	}
	defer res.Body.Close()
	body, err := io.ReadAll(res.Body)
	return response{res.StatusCode, res.Header, res.Trailer, string(body), err}
}

func (r *rig) send(text string) response { return r.read(r.dial(text)) }

func echoTarget(w http.ResponseWriter, r *http.Request) {
	_, _ = io.WriteString(w, r.Host+" "+r.RequestURI)
}

func TestUpstreamGetsTheTargetByteForByte(t *testing.T) {
	onBothPaths(t, func(t *testing.T) {
		for _, scheme := range []string{"http", "h2c"} {
			r := newRig(t, settings{scheme: scheme}, echoTarget)
			for _, target := range []string{
				"/", "/a//b/", "//a/%62", "/a%2Fb%2fc", "/a|b{c}^/é", "/a?", "/a?b=1;c=%zz&&b=+", "/a;v=1?x=/../?",
			} {
				if got := r.send("GET " + target + " HTTP/1.1\nHost: API.example:80\n\n").body; got != "API.example:80 "+target {
					t.Errorf("%s: sent %s, got %s", scheme, target, got)
				}
			}
			if got := r.send("GET //a|b HTTP/1.1\nHost: api.example\n\n").body; !strings.HasPrefix(got, "api.example ") || !strings.HasSuffix(got, "//a|b") {
				t.Errorf("%s: got %s", scheme, got)
			}
		}
	})
}

func TestWholeURLGoesToTheUpstreamUnderItsPrefix(t *testing.T) {
	onBothPaths(t, func(t *testing.T) {
		r := newRig(t, settings{prefix: "/base/"}, echoTarget)
		if got := r.send("GET http://" + r.address + "/a?b HTTP/1.1\nHost: a\n\n").body; got != r.address+" /base/a?b" {
			t.Errorf("got %s", got)
		}
	})
}

func TestForwardingHeadersAreExtendedOnlyFromTrustedProxies(t *testing.T) {
	onBothPaths(t, func(t *testing.T) {
		const request = `GET / HTTP/1.1
Host: inner.example
X-Forwarded-For: 192.0.2.1
X-Forwarded-For: 192.0.2.2
X-Forwarded-Host: outer.example
X-Forwarded-Proto: https
Forwarded: for=192.0.2.1
X-Real-IP: 192.0.2.1
Connection: X-Hop, Upgrade
Upgrade: h2c
X-Hop: 1

`
		for text, want := range map[string]http.Header{
			"": {"X-Forwarded-For": {"127.0.0.1"}, "X-Forwarded-Host": {"inner.example"}, "X-Forwarded-Proto": {"http"}},
			"trusted_proxies: 127.0.0.0/8": {
				"X-Forwarded-For": {"192.0.2.1, 192.0.2.2, 127.0.0.1"}, "X-Forwarded-Host": {"outer.example"}, "X-Forwarded-Proto": {"https"},
				"Forwarded": {"for=192.0.2.1"}, "X-Real-Ip": {"192.0.2.1"},
			},
		} {
			got := make(chan http.Header, 1)
			r := newRig(t, settings{policy: text}, func(_ http.ResponseWriter, r *http.Request) { got <- r.Header })
			r.send(request)
			want.Set("CDN-Loop", r.proxy.config.Upstreams.Loop.ID())
			if h := <-got; !reflect.DeepEqual(h, want) {
				t.Errorf("%q:\n got %v\nwant %v", text, h, want)
			}
		}
	})
}

func TestResponseIsNeitherDecodedNorGivenAType(t *testing.T) {
	onBothPaths(t, func(t *testing.T) {
		for _, encoding := range []string{"gzip", ""} {
			res := newRig(t, settings{}, func(w http.ResponseWriter, _ *http.Request) {
				w.Header()["Content-Type"] = nil
				w.Header().Set("Content-Encoding", encoding)
				_, _ = io.WriteString(w, "<html>")
			}).send("GET / HTTP/1.1\nHost: a\n\n")
			if res.body != "<html>" || res.header.Get("Content-Encoding") != encoding || res.header.Get("Content-Type") != "" {
				t.Errorf("got %+v", res)
			}
		}
	})
}

func TestTrailersPassBothWays(t *testing.T) {
	onBothPaths(t, func(t *testing.T) {
		for scheme, protocol := range map[string]string{"http": "HTTP/1.1", "h2c": "HTTP/2.0", "https": "HTTP/2.0"} {
			res := newRig(t, settings{scheme: scheme}, func(w http.ResponseWriter, r *http.Request) {
				body, _ := io.ReadAll(r.Body)
				w.Header().Set("Trailer", "Result")
				fmt.Fprint(w, r.Proto, " ", string(body), " ", r.Trailer)
				w.Header().Set("Result", "good")
			}).send("POST / HTTP/1.1\nHost: a\nTransfer-Encoding: chunked\nTrailer: Sum, Headgate-Rows\n\n2\nhi\n0\nSum: 7\nHeadgate-Rows: 0\n\n")
			if res.body != protocol+" hi map[Sum:[7]]" || res.trailer.Get("Result") != "good" {
				t.Errorf("%s: got %+v", scheme, res)
			}
		}
	})
}

func TestUploadGoesOnAfterTheResponseBegins(t *testing.T) {
	onBothPaths(t, func(t *testing.T) {
		r := newRig(t, settings{}, func(w http.ResponseWriter, r *http.Request) {
			control := http.NewResponseController(w)
			_ = control.EnableFullDuplex()
			control.Flush()
			_, _ = io.Copy(w, r.Body)
		})
		conn := r.dial("POST / HTTP/1.1\nHost: a\nContent-Length: 4\n\nab")
		res, err := http.ReadResponse(bufio.NewReader(conn), nil)
		if err != nil {
			t.Fatal(err)
		}
		defer res.Body.Close()
		_, _ = io.WriteString(conn, "cd")
		if body, err := io.ReadAll(res.Body); string(body) != "abcd" || err != nil {
			t.Errorf("got %q, %v", body, err)
		}
	})
}

func TestFailuresAreBlamedOnTheRightSide(t *testing.T) {
	onBothPaths(t, func(t *testing.T) {
		release := make(chan struct{})
		defer close(release)
		hung := newRig(t, settings{timeout: 100 * time.Millisecond}, func(http.ResponseWriter, *http.Request) { <-release })
		reading := newRig(t, settings{}, func(_ http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			panic(http.ErrAbortHandler)
		})
		gone := newRig(t, settings{}, nil)
		gone.upstream.Close()

		const get = "GET / HTTP/1.1\nHost: a\n\n"
		large := hung.dial("POST / HTTP/1.1\nHost: a\nContent-Length: 67108864\n\n")
		go func() { _, _ = large.Write(bytes.Repeat([]byte("x"), 64<<20)) }()
		for name, c := range map[string]struct {
			got  response
			want int
		}{
			"refused":     {gone.send(get), http.StatusBadGateway},
			"hung up":     {reading.send(get), http.StatusBadGateway},
			"silent":      {hung.send(get), http.StatusGatewayTimeout},
			"not reading": {hung.read(large), http.StatusGatewayTimeout},
			"bad chunk":   {reading.send("POST / HTTP/1.1\nHost: a\nTransfer-Encoding: chunked\n\nzz\n"), http.StatusBadRequest},
			"tunnel":      {reading.send("CONNECT " + reading.upstream.Listener.Addr().String() + " HTTP/1.1\nHost: a\n\n"), http.StatusNotImplemented},
		} {
			if c.got.status != c.want || c.got.header.Get("Content-Type") != "application/problem+json" || strings.Contains(c.got.body, "127.0.0.1") {
				t.Errorf("%s: got %+v, want %d and no address", name, c.got, c.want)
			}
		}
		if failures, timeouts := reading.proxy.config.Upstreams.Errors(); failures != 1 || timeouts != 0 {
			t.Errorf("counted %d failures and %d timeouts", failures, timeouts)
		}
	})
}

func TestResponseCutShortDoesNotLookComplete(t *testing.T) {
	onBothPaths(t, func(t *testing.T) {
		res := newRig(t, settings{}, func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, "half")
			http.NewResponseController(w).Flush()
			panic(http.ErrAbortHandler)
		}).send("GET / HTTP/1.1\nHost: a\n\n")
		if res.err == nil {
			t.Errorf("got %+v", res)
		}
	})
}

func TestBadUpstreamsAreRefusedWithoutTheirPassword(t *testing.T) {
	for _, text := range []string{"localhost:3000", "127.0.0.1:3000", "ftp://a", "http://", "http://u:hunter2@a", "http://a?b=c", "http://u:hunter2@a:x"} {
		if _, err := upstream.NewRouter(upstream.Options{URLs: []string{text}}); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v", text, err)
		}
	}
}
