package proxy

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headgate-go/headgate/cmd/headgate/internal/node/http1"
)

const (
	plainGet  = "GET / HTTP/1.1\nHost: a\n\n"
	plainPost = "POST / HTTP/1.1\nHost: a\nContent-Length: 2\n\nhi"
	okHeader  = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n"
)

// peerOf answers with the proxy's end of the connection.
func peerOf(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.RemoteAddr) }

// takeOver gives the test the upstream's end of the connection for /raw.
func takeOver(t *testing.T, conns chan<- net.Conn, rest http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/raw" {
			rest(w, r)
			return
		}
		conn, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		t.Cleanup(func() { conn.Close() })
		_ = conn.SetDeadline(time.Now().Add(30 * time.Second))
		conns <- conn
	}
}

func TestOneConnectionCarriesEveryKindOfSmallExchange(t *testing.T) {
	onBothPaths(t, func(t *testing.T) {
		peers := make(chan string, 10)
		r := newRig(t, settings{}, func(w http.ResponseWriter, r *http.Request) {
			peers <- r.RemoteAddr
			switch r.URL.Path {
			case "/empty":
				w.WriteHeader(http.StatusNoContent)
			case "/chunked":
				w.Header().Set("Trailer", "Result")
				_, _ = io.WriteString(w, strings.Repeat("x", 100_000))
				w.Header().Set("Result", "good")
			default:
				_, _ = io.Copy(w, r.Body)
			}
		})
		if got := r.send(plainPost); got.body != "hi" {
			t.Errorf("POST: got %+v", got)
		}
		if got := r.send("GET /chunked HTTP/1.1\nHost: a\n\n"); len(got.body) != 100_000 || got.trailer.Get("Result") != "good" {
			t.Errorf("got %d bytes and %v", len(got.body), got.trailer)
		}
		r.send("DELETE /empty HTTP/1.1\nHost: a\n\n")
		r.send("HEAD / HTTP/1.1\nHost: a\nConnection: close\n\n")
		r.send(plainGet)
		for first := <-peers; len(peers) > 0; {
			if peer := <-peers; peer != first {
				t.Errorf("connections from %s and %s", first, peer)
			}
		}
	})
}

func TestConcurrentCallersGetTheirOwnAnswers(t *testing.T) {
	onBothPaths(t, func(t *testing.T) {
		r := newRig(t, settings{}, func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			_, _ = w.Write(body)
		})
		var callers sync.WaitGroup
		for caller := range 8 {
			callers.Go(func() {
				for i := range 50 {
					sent := strings.Repeat(fmt.Sprint(caller, "-", i, " "), 1+i*i)
					res, err := r.upstream.Client().Post("http://"+r.address, "text/plain", strings.NewReader(sent))
					if err != nil {
						t.Error(err)
						return
					}
					if got, _ := io.ReadAll(res.Body); string(got) != sent {
						t.Errorf("sent %.20q, got %.20q", sent, got)
					}
					res.Body.Close()
				}
			})
		}
		callers.Wait()
	})
}

func TestWhatAnUpstreamLeavesOnAConnectionReachesNobody(t *testing.T) {
	onBothPaths(t, func(t *testing.T) {
		for name, c := range map[string]struct{ atOnce, whenIdle string }{
			"a second response":        {okHeader + "ok" + okHeader + "no", ""},
			"a late response":          {okHeader + "ok", okHeader + "no"},
			"Connection: close":        {"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\nok", ""},
			"HTTP/1.0, not kept alive": {"HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nok", ""},
		} {
			conns := make(chan net.Conn, 1)
			r := newRig(t, settings{}, takeOver(t, conns, peerOf))
			client := r.dial("GET /raw HTTP/1.1\nHost: a\n\n")
			upstream := <-conns
			_, _ = io.WriteString(upstream, c.atOnce)
			if got := r.read(client); got.body != "ok" {
				t.Errorf("%s: got %+v", name, got)
			}
			_, _ = io.WriteString(upstream, c.whenIdle)
			if got := r.send(plainPost); !strings.HasPrefix(got.body, "127.0.0.1:") {
				t.Errorf("%s: the next caller got %+v", name, got)
			}
		}
	})
}

func TestUpstreamThatClosedItsIdleConnectionsFailsNoRequest(t *testing.T) {
	onBothPaths(t, func(t *testing.T) {
		r := newRig(t, settings{}, peerOf)
		for range 3 {
			if got := r.send(plainPost); got.status != http.StatusOK {
				t.Errorf("got %+v", got)
			}
			r.upstream.CloseClientConnections()
		}
	})
}

func TestOnlyARepeatableRequestIsSentAgainAndOnlyOnce(t *testing.T) {
	onBothPaths(t, func(t *testing.T) {
		for request, want := range map[string]int64{plainGet: 2, plainPost: 1, "DELETE / HTTP/1.1\nHost: a\n\n": 1} {
			var arrivals atomic.Int64
			var together sync.WaitGroup
			together.Add(3)
			r := newRig(t, settings{}, func(_ http.ResponseWriter, r *http.Request) {
				if r.URL.Path == "/" {
					arrivals.Add(1)
					panic(http.ErrAbortHandler)
				}
				together.Done()
				together.Wait()
			})
			const warm = "GET /warm HTTP/1.1\nHost: a\n\n"
			for _, client := range []net.Conn{r.dial(warm), r.dial(warm), r.dial(warm)} {
				r.read(client)
			}
			if got := r.send(request); got.status != http.StatusBadGateway || arrivals.Load() != want {
				t.Errorf("%q: got %d after %d arrivals, want 502 after %d", request, got.status, arrivals.Load(), want)
			}
		}
	})
}

func TestUpstreamsConnectionEndsWhenTheClientLeaves(t *testing.T) {
	onBothPaths(t, func(t *testing.T) {
		for _, sent := range []string{"", "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n"} {
			conns := make(chan net.Conn, 1)
			r := newRig(t, settings{}, takeOver(t, conns, peerOf))
			r.send(plainGet)
			client := r.dial("GET /raw HTTP/1.1\nHost: a\n\n")
			upstream := <-conns
			if _, _ = io.WriteString(upstream, sent); sent != "" {
				_, _ = client.Read(make([]byte, 1))
			}
			client.Close()
			if _, err := io.ReadAll(upstream); err != nil {
				t.Errorf("after %q: %v", sent, err)
			}
		}
	})
}

func TestMalformedResponsesAreBadGateways(t *testing.T) {
	onBothPaths(t, func(t *testing.T) {
		for _, sent := range []string{
			"junk\r\n\r\n",
			"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n",
			"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nok",
			"HTTP/1.1 200 OK\r\nLong: " + strings.Repeat("x", http1.MaxResponseHeader) + "\r\n\r\n",
		} {
			conns := make(chan net.Conn, 1)
			r := newRig(t, settings{}, takeOver(t, conns, nil))
			client := r.dial("GET /raw HTTP/1.1\nHost: a\n\n")
			_, _ = io.WriteString(<-conns, sent)
			if got := r.read(client); got.status != http.StatusBadGateway {
				t.Errorf("%.40q: got %d", sent, got.status)
			}
		}
	})
}

func TestEarlyHintsPassAndOnlyTheHeaderIsTimed(t *testing.T) {
	onBothPaths(t, func(t *testing.T) {
		const timeout = time.Second
		r := newRig(t, settings{timeout: timeout}, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Link", "</a.css>; rel=preload")
			w.WriteHeader(http.StatusEarlyHints)
			http.NewResponseController(w).Flush()
			time.Sleep(timeout + timeout/10)
			_, _ = io.WriteString(w, "late")
		})
		responses := bufio.NewReader(r.dial(plainGet))
		for _, want := range []string{"103 ", "200 late"} {
			res, err := http.ReadResponse(responses, nil)
			if err != nil {
				t.Fatal(err)
			}
			body, _ := io.ReadAll(res.Body)
			res.Body.Close()
			if got := fmt.Sprint(res.StatusCode, " ", string(body)); got != want || res.Header.Get("Link") == "" {
				t.Errorf("got %q with %v, want %q", got, res.Header, want)
			}
		}
	})
}
