//go:build soak

package e2e

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	commonpb "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rlspb "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"golang.org/x/net/websocket"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/headgate-go/headgate/internal/testkit/nodetest"
)

func soakUpstream(w http.ResponseWriter, r *http.Request) {
	switch r.URL.Path {
	case "/socket", "/events":
		streamingUpstream(w, r)
	case "/login":
		w.WriteHeader(http.StatusUnauthorized)
	case "/broken":
		panic(http.ErrAbortHandler)
	case "/hang":
		<-r.Context().Done()
	case "/v1/chat/completions":
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, soakCompletion)
	case "/scan":
		w.Header().Set("Headgate-Rows", "500")
		_, _ = w.Write(make([]byte, 64<<10))
	default:
		_, _ = io.Copy(io.Discard, r.Body)
		_, _ = io.WriteString(w, r.URL.Path)
	}
}

// mixedLoad sends about 450 requests a second. Most carry a key
// or an address that was never seen before, so whatever is kept for one piles up.
type mixedLoad struct {
	visitor
	nodes []*nodetest.Node

	ctx     context.Context
	cancel  context.CancelFunc
	clients sync.WaitGroup
	sent    atomic.Int64
}

func startMixedLoad(t *testing.T, nodes []*nodetest.Node) *mixedLoad {
	l := &mixedLoad{visitor: newVisitor(t), nodes: nodes}
	l.ctx, l.cancel = context.WithCancel(t.Context())
	t.Cleanup(l.clients.Wait)
	get := func(path string, also ...int) func(*nodetest.Node) {
		return func(n *nodetest.Node) { l.send(n, http.MethodGet, path, "", also...) }
	}
	hot := func() string { return fmt.Sprint("/listings/hot-", time.Now().Unix()/5) }

	l.repeat(100, func(n *nodetest.Node) { l.send(n, http.MethodGet, fmt.Sprint("/listings/", rand.Uint64()), "") })
	l.repeat(100, func(n *nodetest.Node) { l.send(n, http.MethodGet, hot(), "") })
	l.repeat(5, func(n *nodetest.Node) { l.send(n, http.MethodPut, hot(), strings.Repeat("x", 8<<10)) })
	l.repeat(20, get("/scan"))
	l.repeat(20, get("/login?account=root", http.StatusUnauthorized))
	l.repeat(10, get("/broken", http.StatusBadGateway))
	l.repeat(10, func(n *nodetest.Node) { l.walkAway(n.Proxy + "/hang") })
	l.repeat(10, func(n *nodetest.Node) { l.walkAway(n.Proxy + "/events") })
	l.repeat(10, l.chat)
	l.repeat(50, l.useTicket)
	l.repeat(30, func(n *nodetest.Node) {
		l.expectOneOf(l.get(n.API+"/v1/auth", append(newcomer(), "X-Forwarded-Method", "GET", "X-Forwarded-Uri", "/")...))
	})
	l.repeat(40, l.askAsEnvoy())
	return l
}

func (l *mixedLoad) stop() {
	l.cancel()
	l.clients.Wait()
	l.client.CloseIdleConnections()
	l.t.Logf("sent %d requests", l.sent.Load())
}

// repeat calls send so many times a second, unless the nodes cannot keep up.
func (l *mixedLoad) repeat(perSecond int, send func(*nodetest.Node)) {
	const clients = 16
	ticks := time.Tick(time.Second / time.Duration(perSecond))
	for range clients {
		l.clients.Go(func() {
			for <-ticks; l.ctx.Err() == nil; <-ticks {
				l.sent.Add(1)
				send(l.nodes[rand.IntN(len(l.nodes))])
			}
		})
	}
}

// newcomer returns the headers of a new address. Half the time its key is one
// of two that are busy enough for leases.
func newcomer() []string {
	n := rand.Uint32()
	address := netip.AddrFrom4([4]byte{10, byte(n >> 24), byte(n >> 16), byte(n >> 8)})
	if n%4 < 2 {
		n %= 4
	}
	return []string{"X-Forwarded-For", address.String(), "X-Api-Key", fmt.Sprint("key-", n)}
}

func (l *mixedLoad) send(n *nodetest.Node, method, path, body string, also ...int) {
	got := l.must(l.try(method, n.Proxy+path, body, newcomer()...))
	if l.expectOneOf(got, also...); got.status == http.StatusOK && strings.HasPrefix(path, "/listings/") && got.body != path {
		l.t.Errorf("%s got the answer for %s", path, got.body)
	}
}

// expectOneOf takes success, a denial and the statuses given.
func (l *mixedLoad) expectOneOf(got visit, also ...int) {
	if !slices.Contains(append(also, http.StatusOK, http.StatusTooManyRequests, http.StatusServiceUnavailable), got.status) {
		l.t.Errorf("got %v", got)
	}
}

func (l *mixedLoad) walkAway(url string) {
	ctx, cancel := context.WithTimeout(l.ctx, 50*time.Millisecond)
	defer cancel()
	r, _ := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	for pair := range slices.Chunk(newcomer(), 2) {
		r.Header.Set(pair[0], pair[1])
	}
	if res, err := l.client.Do(r); err == nil {
		_, _ = io.Copy(io.Discard, res.Body)
		res.Body.Close()
	}
}

func (l *mixedLoad) chat(n *nodetest.Node) {
	socket, err := websocket.Dial("ws"+strings.TrimPrefix(n.Proxy, "http")+"/socket", "", n.Proxy)
	if err != nil {
		return // Its address is over the limit some of the time.
	}
	defer socket.Close()
	_ = socket.SetDeadline(time.Now().Add(time.Minute))
	_, _ = io.WriteString(socket, "ping")
	if _, err := io.ReadFull(socket, make([]byte, len("ping"))); err != nil {
		l.t.Errorf("no echo on a WebSocket: %v", err)
	}
}

// useTicket settles on any node, and leaves one ticket in four to expire.
func (l *mixedLoad) useTicket(n *nodetest.Node) {
	result := l.check(n, fmt.Sprintf(`{"attributes": {"user": %d}, "cost": {"tokens": 50}, "ttl_ms": 2000}`, rand.Uint32()))
	if result.Ticket != "" && rand.IntN(4) > 0 {
		l.sent.Add(1)
		l.expectOneOf(l.post(l.nodes[rand.IntN(len(l.nodes))].API+"/v1/done", fmt.Sprintf(`{"ticket": %q, "cost": {"tokens": 20}}`, result.Ticket)))
	}
}

func (l *mixedLoad) askAsEnvoy() func(*nodetest.Node) {
	clients := map[*nodetest.Node]rlspb.RateLimitServiceClient{}
	for _, n := range l.nodes {
		conn, err := grpc.NewClient(n.GRPC, grpc.WithTransportCredentials(insecure.NewCredentials()))
		if err != nil {
			l.t.Fatal(err)
		}
		l.t.Cleanup(func() { conn.Close() })
		clients[n] = rlspb.NewRateLimitServiceClient(conn)
	}
	return func(n *nodetest.Node) {
		entries := []*commonpb.RateLimitDescriptor_Entry{{Key: "header.x-api-key", Value: fmt.Sprint(rand.Uint32())}}
		call := &rlspb.RateLimitRequest{Domain: "soak", Descriptors: []*commonpb.RateLimitDescriptor{{Entries: entries}}}
		if _, err := clients[n].ShouldRateLimit(l.t.Context(), call); err != nil {
			l.t.Error(err)
		}
	}
}
