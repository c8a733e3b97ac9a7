package node

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headgate-go/headgate/cmd/headgate/internal/node/fastpath"
	"github.com/headgate-go/headgate/internal/exchange"
	"github.com/headgate-go/headgate/internal/testkit/certtest"
	"github.com/headgate-go/headgate/internal/testkit/logtest"
)

const (
	plainGet   = "GET / HTTP/1.1\r\nHost: a\r\n\r\n"
	chunkedPut = "PUT / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n"
)

// twoPaths answers with the name of the path that a request took, and its body.
type twoPaths struct {
	// work, if set, runs first on the fast path.
	work func(context.Context, exchange.Client, *fastpath.Request)

	t        *testing.T
	server   Server
	listener pipes
	log      logtest.Buffer
}

func (*twoPaths) Takes(r *fastpath.Request) bool { return r.Target != "/declined" }

func (p *twoPaths) ServeFast(ctx context.Context, w exchange.Client, r *fastpath.Request) {
	if p.work != nil {
		p.work(ctx, w, r)
	}
	_, _ = fmt.Fprint(w, "fast ", string(r.Body), mark(r.TLS))
}

func (*twoPaths) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	_, _ = fmt.Fprint(w, "net/http ", string(body), mark(r.TLS != nil))
}

func mark(secure bool) string {
	if secure {
		return "TLS"
	}
	return ""
}

func (p *twoPaths) serve(t *testing.T, o HTTPOptions) *twoPaths {
	o.ClientTimeout = stallTimeout
	o.Fast = p
	o.Refuse = func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "refused") }
	p.t = t
	p.listener = make(pipes)
	p.server = New(slog.New(slog.NewTextHandler(&p.log, nil))).NewHTTPServer(p, o)
	go func() { _ = p.server.Serve(p.listener) }()
	t.Cleanup(func() { cutOff(p.server) })
	return p
}

type wireClient struct {
	net.Conn
	t       *testing.T
	answers *bufio.Reader
}

func (p *twoPaths) connect() *wireClient {
	conn, _ := p.listener.dial(p.t.Context(), "", "")
	p.t.Cleanup(func() { conn.Close() })
	return &wireClient{conn, p.t, bufio.NewReader(conn)}
}

// send returns once the server has taken all that it will.
func (c *wireClient) send(text string) *wireClient {
	go func() { _, _ = io.WriteString(c, text) }()
	synctest.Wait()
	return c
}

// expect reads an answer, and reports whether it closes the connection.
func (c *wireClient) expect(want string) (closes bool) {
	c.t.Helper()
	res, err := http.ReadResponse(c.answers, nil)
	if err != nil {
		c.t.Fatalf("waiting for %.30q: %v", want, err)
	}
	defer res.Body.Close()
	if got, err := io.ReadAll(res.Body); string(got) != want || err != nil {
		c.t.Fatalf("got %.30q, %v; want %.30q", got, err, want)
	}
	return res.Close
}

func (c *wireClient) expectEndAfter(want time.Duration, since time.Time) {
	c.t.Helper()
	_, _ = io.Copy(io.Discard, c.answers)
	if got := time.Since(since); got < want || got > want+want/20 {
		c.t.Errorf("closed after %v, want %v", got, want)
	}
}

func post(body string) string {
	return fmt.Sprintf("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
}

func TestAConnectionComesBackToTheFastPathAfterEachOtherRequest(t *testing.T) {
	largest := strings.Repeat("x", fastpath.MaxBody)
	steps := []struct{ request, want string }{
		{post("hi") + "\r\n", "fast hi"},
		{post(largest), "fast " + largest},
		{"GET / HTTP/1.1\r\nHost: a\r\nCookie: " + strings.Repeat("c", 60<<10) + "\r\n\r\n", "fast "},
		{post(largest + "x"), "net/http " + largest + "x"},
		{chunkedPut + chunkedPut, "net/http hi"},
		{"GET /declined HTTP/1.1\r\nHost: a\r\n\r\n", "net/http "},
		{"GET http://a/ HTTP/1.1\r\nHost: a\r\n\r\n", "net/http "},
		{"GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n", "net/http "},
		{"GET / HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n", "net/http "},
	}
	for _, pipelined := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			c := new(twoPaths).serve(t, HTTPOptions{}).connect()
			for _, step := range steps {
				text := step.request
				if pipelined {
					text += plainGet
				}
				c.send(text)
				for range strings.Count(step.request, " HTTP/1.") {
					c.expect(step.want)
				}
				if !pipelined {
					c.send(plainGet)
				}
				c.expect("fast ")
			}
		})
	}
}

func TestABodyMayLagALittleOnTheFastPath(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := new(twoPaths).serve(t, HTTPOptions{}).connect()
		for lag, want := range map[time.Duration]string{5 * time.Millisecond: "fast hi", 30 * time.Second: "net/http hi"} {
			c.send(strings.TrimSuffix(post("hi"), "i"))
			time.Sleep(lag)
			c.send("i").expect(want)
		}
	})
}

func TestASpareLineAfterAPostLeavesTheConnectionIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := new(twoPaths).serve(t, HTTPOptions{}).connect()
		c.send(strings.TrimSuffix(post("hi"), "hi")).send("hi\r\n").expect("fast hi")
		time.Sleep(time.Minute)
		c.send(plainGet).expect("fast ")
	})
}

func TestAConnectionWhoseFramingIsInDoubtStaysWithNetHTTPButNotForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := new(twoPaths).serve(t, HTTPOptions{}).connect()
		c.send("GET / HTTP/1.1\nHost: a\n\n").expect("net/http ")
		for i := 0; !c.send(plainGet).expect("net/http "); i++ {
			if i > 1000 {
				t.Fatal("the client is never asked to connect again")
			}
		}
	})
}

func TestHTTP2CannotStartInTheMiddleOfAConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := new(twoPaths).serve(t, HTTPOptions{}).connect()
		c.send(plainGet).expect("fast ")
		if got, _ := io.ReadAll(c.send("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").answers); len(got) > 0 {
			t.Errorf("got %q", got)
		}
	})
}

func TestBothPathsKnowOfTLS(t *testing.T) {
	authority := certtest.NewAuthority(t)
	own := authority.Issue(t, "node")
	p := new(twoPaths).serve(t, HTTPOptions{TLS: &tls.Config{Certificates: authority.Client(own).Certificates}})
	for _, c := range []struct {
		http2      bool
		path, want string
	}{{false, "/", "fast TLS"}, {false, "/declined", "net/http TLS"}, {true, "/", "net/http TLS"}} {
		transport := &http.Transport{DialContext: p.listener.dial, TLSClientConfig: authority.Client(), ForceAttemptHTTP2: c.http2}
		res, err := (&http.Client{Transport: transport}).Get("https://127.0.0.1" + c.path)
		if err != nil {
			t.Fatal(err)
		}
		if got, _ := io.ReadAll(res.Body); string(got) != c.want || (res.ProtoMajor == 2) != c.http2 {
			t.Errorf("%+v: got %q over %s", c, got, res.Proto)
		}
		res.Body.Close()
		transport.CloseIdleConnections()
	}
}

func TestTheFastPathDropsSilentAndTricklingClients(t *testing.T) {
	for name, c := range map[string]struct {
		first, trickle string
		want           time.Duration
	}{
		"silent":                   {"", "", headerTimeout},
		"idle":                     {plainGet, "", idleTimeout},
		"idle after net/http":      {chunkedPut, "", idleTimeout},
		"endless head":             {"GET / HTTP/1.1\r\n", "A: b\r\n", headerTimeout},
		"endless second head":      {plainGet + "GET / HTTP/1.1\r\n", "A: b\r\n", headerTimeout},
		"head that turns unusual":  {"GET / HTTP/1.1\r\n", "A: b\n", headerTimeout},
		"head that follows a loan": {chunkedPut + "GET / HTTP/1.1\r\n", "A: b\r\n", headerTimeout},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				began := time.Now()
				client := new(twoPaths).serve(t, HTTPOptions{}).connect()
				if c.first != "" {
					client.send(c.first)
				}
				if c.trickle != "" {
					for i := range 10 {
						defer time.AfterFunc(time.Duration(i+1)*3*time.Second, func() { _, _ = io.WriteString(client, c.trickle) }).Stop()
					}
				}
				client.expectEndAfter(c.want, began)
			})
		})
	}
}

func TestTheFastPathDropsAClientThatStopsReadingButNotASlowOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		results := make(chan error)
		p := &twoPaths{work: func(_ context.Context, w exchange.Client, _ *fastpath.Request) {
			_, err := w.Write(make([]byte, 1<<20))
			results <- err
		}}
		p.serve(t, HTTPOptions{})
		began := time.Now()
		p.connect().send(plainGet)
		if err := <-results; err == nil || time.Since(began).Round(5*time.Second) != stallTimeout {
			t.Errorf("a stalled client: %v after %v", err, time.Since(began))
		}
		slow := p.connect().send(plainGet)
		for buffer := make([]byte, 64<<10); ; _, _ = slow.Read(buffer) {
			select {
			case err := <-results:
				if err != nil {
					t.Errorf("a slow client: %v", err)
				}
				return
			case <-time.After(stallTimeout / 2):
			}
		}
	})
}

func TestAWaitingRequestLearnsThatItsClientLeftAndLosesNoByte(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		results := make(chan error, 3)
		p := &twoPaths{work: func(ctx context.Context, _ exchange.Client, _ *fastpath.Request) {
			select {
			case <-ctx.Done():
			case <-time.After(time.Hour):
			}
			results <- ctx.Err()
		}}
		c := p.serve(t, HTTPOptions{}).connect().send(plainGet)
		time.Sleep(time.Minute)
		c.send(post("next")).expect("fast ")
		c.expect("fast next")
		c.send(plainGet).Close()
		if first, second, third := <-results, <-results, <-results; first != nil || second != nil || third == nil {
			t.Errorf("the contexts ended with %v, %v and %v", first, second, third)
		}
	})
}

func TestBothPathsCountAgainstOneBoundAndDrainTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := &twoPaths{work: func(context.Context, exchange.Client, *fastpath.Request) { time.Sleep(time.Second) }}
		p.serve(t, HTTPOptions{MaxRequests: 1})
		busy, idle, lent := p.connect().send(plainGet), p.connect(), p.connect()
		lent.send(plainGet).expect("refused")
		lent.send(chunkedPut).expect("refused")

		began := time.Now()
		stopped := make(chan error)
		go func() { stopped <- p.server.Shutdown(t.Context()) }()
		idle.expectEndAfter(0, began)
		lent.expectEndAfter(0, began)
		time.Sleep(2 * time.Second) // The answer is ready, but has not been taken.
		if !busy.expect("fast ") {
			t.Error("the last answer does not close its connection")
		}
		if err := <-stopped; err != nil {
			t.Error(err)
		}
	})
}

func TestAHandlerMayKeepStringsAndItsPanicEndsOnlyItsConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var kept []string
		p := &twoPaths{work: func(_ context.Context, _ exchange.Client, r *fastpath.Request) {
			kept = append(kept, r.URL.Path, r.Header.Values("key")[0])
			if len(kept) == 4 {
				panic("a bug")
			}
		}}
		c := p.serve(t, HTTPOptions{MaxRequests: 1}).connect()
		c.send("GET /a HTTP/1.1\r\nHost: a\r\nKey: 1\r\n\r\n").expect("fast ")
		c.send("GET /b HTTP/1.1\r\nHost: a\r\nKey: 2\r\n\r\n").expectEndAfter(0, time.Now())
		p.connect().send("GET /c HTTP/1.1\r\nHost: a\r\nKey: 3\r\n\r\n").expect("fast ")
		if got := strings.Join(kept, ""); got != "/a1/b2/c3" || !strings.Contains(p.log.String(), "a bug") {
			t.Errorf("kept %s, and logged %s", got, p.log.String())
		}
	})
}
