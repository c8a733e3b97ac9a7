package upstream

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/headgate-go/headgate/internal/testkit/nodetest"
)

var get = []byte("GET / HTTP/1.1\r\nHost: a\r\n\r\n")

const empty = "HTTP/1.1 204 No Content\r\n\r\n"

func open(t testing.TB, o Options) *Upstream {
	t.Helper()
	o.Timeout = time.Minute
	o.Logger = slog.New(slog.DiscardHandler)
	router, err := NewRouter(o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(router.Close)
	return router.Route("")
}

// scripted answers each request with the same bytes, in one write, and allocates nothing to do so.
func scripted(t testing.TB, secure bool, answer string) Options {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		conn, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		defer conn.Close()
		reply, request := []byte(answer), make([]byte, len(get))
		for err == nil {
			_, _ = conn.Write(reply)
			_, err = io.ReadFull(conn, request)
		}
	}))
	t.Cleanup(server.Close)
	if secure {
		server.StartTLS()
	} else {
		server.Start()
	}
	return Options{URLs: []string{server.URL}, TLS: server.Client().Transport.(*http.Transport).TLSClientConfig}
}

// exchange reads exactly as much as answer holds, and returns the connection that it used.
func exchange(t testing.TB, u *Upstream, answer []byte) *Conn {
	trip := u.Begin(false)
	for {
		conn, err := trip.Connect(context.Background())
		if err != nil {
			t.Fatal(err)
		}
		if err = conn.Send(get); err == nil {
			_, err = io.ReadFull(conn, answer)
		}
		if err == nil {
			trip.Responded(http.StatusNoContent)
			trip.Release(idleTimeout)
			return conn
		}
		if !trip.Retry(err) {
			t.Fatal(err)
		}
	}
}

func TestPooledExchangeAllocatesNothing(t *testing.T) {
	o := scripted(t, false, empty)
	o.URLs = append(o.URLs, scripted(t, false, empty).URLs...)
	u, answer := open(t, o), make([]byte, len(empty))
	if allocations := testing.AllocsPerRun(2000, func() { exchange(t, u, answer) }); allocations > 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func TestConnectionIsUsedAgainOnlyIfNothingIsLeftOnIt(t *testing.T) {
	for _, secure := range []bool{false, true} {
		for extra, wantReuse := range map[string]bool{"": true, "HTTP/1.1 200 Somebody else's\r\n\r\n": false} {
			u, answer := open(t, scripted(t, secure, empty+extra)), make([]byte, len(empty))
			first, second := exchange(t, u, answer), exchange(t, u, answer)
			if first == second != wantReuse || string(answer) != empty {
				t.Errorf("TLS %t, with %q left: reused %t, and got %q", secure, extra, first == second, answer)
			}
		}
	}
}

func TestRequestIsWrittenEvenIfItsReadDeadlineHasPassed(t *testing.T) {
	u := open(t, scripted(t, false, empty))
	exchange(t, u, make([]byte, len(empty)))
	trip := u.Begin(true)
	defer trip.Close()
	conn, _ := trip.Connect(t.Context())
	_ = conn.SetReadDeadline(time.Now().Add(-time.Second))
	if err := conn.Send(get); !isTimeout(err) {
		t.Fatal(err)
	}
	_ = conn.SetReadDeadline(time.Now().Add(10 * time.Second))
	if line, err := bufio.NewReader(conn).ReadString('\n'); err != nil {
		t.Errorf("%q, %v", line, err)
	}
}

func TestOnlyExpiredIdleConnectionsAreSwept(t *testing.T) {
	u := open(t, scripted(t, false, empty))
	conn, idle := exchange(t, u, make([]byte, len(empty))), &u.current.Load().all[0].idle
	idle.closeExpired()
	if idle.pop() != conn {
		t.Fatal("a fresh connection was closed")
	}
	idle.put(conn, time.Millisecond)
	time.Sleep(2 * time.Millisecond)
	idle.closeExpired()
	if _, err := conn.Write(get); !errors.Is(err, net.ErrClosed) {
		t.Errorf("an old connection was kept: %v", err)
	}
}

func TestHTTPSIsRawOnlyOnceItHasDeclinedHTTP2(t *testing.T) {
	for _, offersHTTP2 := range []bool{false, true} {
		server := httptest.NewUnstartedServer(http.NotFoundHandler())
		server.EnableHTTP2 = offersHTTP2
		server.StartTLS()
		t.Cleanup(server.Close)
		u := open(t, Options{URLs: []string{server.URL}, TLS: server.Client().Transport.(*http.Transport).TLSClientConfig})
		before := u.Raw()
		r, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://a/", nil)
		res, err := u.RoundTrip(r)
		if err != nil {
			t.Fatal(err)
		}
		res.Body.Close()
		if before || u.Raw() == offersHTTP2 || u.stats().Replicas[0].InFlight != 0 {
			t.Errorf("HTTP/2 %t: raw went from %t to %t, with %+v", offersHTTP2, before, u.Raw(), u.stats())
		}
	}
}

// nameServer answers every A question with the current addresses, or fails if there are none.
func nameServer(t *testing.T, addresses *atomic.Pointer[[]string]) *net.Resolver {
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { socket.Close() })
	go func() {
		for packet := make([]byte, 1500); ; {
			n, from, err := socket.ReadFrom(packet)
			var m dnsmessage.Message
			if err != nil || m.Unpack(bytes.Clone(packet[:n])) != nil {
				return
			}
			m.Response = true
			m.RecursionAvailable = true
			m.RCode = dnsmessage.RCodeServerFailure
			for _, address := range *addresses.Load() {
				m.RCode = dnsmessage.RCodeSuccess
				if q := m.Questions[0]; q.Type == dnsmessage.TypeA {
					header := dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}
					m.Answers = append(m.Answers, dnsmessage.Resource{Header: header, Body: &dnsmessage.AResource{A: netip.MustParseAddr(address).As4()}})
				}
			}
			reply, _ := m.Pack()
			_, _ = socket.WriteTo(reply, from)
		}
	}()
	return &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("udp", socket.LocalAddr().String())
	}}
}

func TestEachAddressOfANameIsAReplicaAndChangesAreFollowed(t *testing.T) {
	port := "0"
	for _, ip := range []string{"127.0.0.1", "127.0.0.2", "127.0.0.3"} {
		listener, err := net.Listen("tcp", net.JoinHostPort(ip, port))
		if err != nil {
			t.Fatal(err)
		}
		_, port, _ = net.SplitHostPort(listener.Addr().String())
		server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Pod", ip)
		})}}
		server.Start()
		t.Cleanup(server.Close)
	}
	var addresses atomic.Pointer[[]string]
	addresses.Store(&[]string{"127.0.0.1"})
	u := open(t, Options{URLs: []string{"http://pods.test.:" + port}, MaxAge: minResolveGap, Resolver: nameServer(t, &addresses)})
	reaches := func(want ...string) bool {
		var pods []string
		for range 60 {
			r, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://a/", nil)
			res, err := u.RoundTrip(r)
			if err != nil {
				t.Fatal(err)
			}
			res.Body.Close()
			pods = append(pods, res.Header.Get("Pod"))
		}
		slices.Sort(pods)
		return slices.Equal(slices.Compact(pods), want)
	}
	for _, pods := range [][]string{{"127.0.0.1"}, {"127.0.0.2"}, {"127.0.0.1", "127.0.0.2"}, {"127.0.0.2", "127.0.0.3"}} {
		addresses.Store(&pods)
		nodetest.Eventually(t, "the name's addresses get the requests", func() bool { return reaches(pods...) })
	}
	addresses.Store(new([]string))
	u.resolve()
	nodetest.Eventually(t, "they outlast a failure of DNS", func() bool { return reaches("127.0.0.2", "127.0.0.3") })
}

// simulate sends requests one at a time, in virtual time, and counts what each replica gets.
func simulate(replicas []*replica, at *time.Duration, requests int, latencies ...time.Duration) []int {
	counts := make([]int, len(replicas))
	for range requests {
		r := choose(replicas, *at)
		i := slices.Index(replicas, r)
		counts[i]++
		r.begin(*at)
		*at += latencies[i]
		r.responded(http.StatusOK, latencies[i], *at)
		r.inFlight.Add(-1)
	}
	return counts
}

func TestSharesFollowLatencyBothWays(t *testing.T) {
	for _, fast := range []time.Duration{100 * time.Microsecond, 10 * time.Millisecond, time.Second} {
		replicas, at := []*replica{{}, {}}, time.Duration(0)
		if got := simulate(replicas, &at, 4000, fast, 20*fast); 20*got[1] > got[0] {
			t.Errorf("at %v, with one slow: %v", fast, got)
		}
		simulate(replicas, &at, 4000, fast, fast)
		if got := simulate(replicas, &at, 4000, fast, fast); min(got[0], got[1]) < 1700 {
			t.Errorf("at %v, after it recovered: %v", fast, got)
		}
	}
}

func BenchmarkTripWithoutItsSystemCalls(b *testing.B) {
	o := scripted(b, false, empty)
	o.URLs = slices.Concat(o.URLs, scripted(b, false, empty).URLs, scripted(b, false, empty).URLs)
	u := open(b, o)
	b.ReportAllocs()
	for b.Loop() {
		trip := u.Begin(true)
		if _, err := trip.Connect(context.Background()); err != nil {
			b.Fatal(err)
		}
		trip.Responded(http.StatusOK)
		trip.Release(idleTimeout)
	}
}
