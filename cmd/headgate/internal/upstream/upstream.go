package upstream

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate/internal/upstreamurl"
)

// Upstream is one service. It is safe for concurrent use.
type Upstream struct {
	name   string
	router *Router
	log    *slog.Logger
	// current is all that a request reads.
	current atomic.Pointer[snapshot]
	// declinesHTTP2 means that the last replica to be offered HTTP/2 over TLS chose HTTP/1.1.
	declinesHTTP2 atomic.Bool

	// responses are counted by the first digit of their status.
	responses [6]atomic.Uint64
	retries   atomic.Uint64
	errors    errorCounts
	// loggedAt is the second of the last line about a failed request.
	loggedAt atomic.Int64

	// open is done once the upstream is closed. The Router's mutex guards closedAt.
	open     context.Context
	stop     context.CancelFunc
	closedAt time.Time
	// resolveSoon asks for the names to be resolved ahead of their time.
	resolveSoon chan struct{}

	// mu guards what current is made from.
	mu   sync.Mutex
	urls []upstreamurl.URL
	host string
	// addresses are the last good answer for each name.
	addresses map[string][]netip.Addr
}

// snapshot is never modified.
type snapshot struct {
	// all is never empty. available leaves out those that are set aside.
	all, available []*replica
	host           string
	// raw means that no replica is h2c.
	raw, hasTLS bool
}

func newUpstream(router *Router, name string, urls []upstreamurl.URL, host string) *Upstream {
	u := &Upstream{name: name, router: router, log: router.options.Logger.With("upstream", name), resolveSoon: make(chan struct{}, 1)}
	u.open, u.stop = context.WithCancel(context.Background())
	u.current.Store(&snapshot{})
	u.configure(urls, host)
	go u.maintain()
	go u.watchForSilence()
	return u
}

func (u *Upstream) configure(urls []upstreamurl.URL, host string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if !slices.Equal(u.urls, urls) {
		u.declinesHTTP2.Store(false)
	}
	u.urls = urls
	u.host = host
	u.publishLocked()
	u.askToResolve()
}

// publish makes a change in a replica's health known to requests.
func (u *Upstream) publish() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.publishLocked()
}

// publishLocked keeps the replicas that are still wanted, and retires the others.
func (u *Upstream) publishLocked() {
	leaving := map[endpoint]*replica{}
	for _, r := range u.current.Load().all {
		leaving[r.endpoint] = r
	}
	next := &snapshot{host: u.host, raw: canCheckIdle}
	for _, e := range endpoints(u.urls, u.addresses) {
		r := leaving[e]
		delete(leaving, e)
		if r == nil {
			r = newReplica(u, e)
		}
		next.all = append(next.all, r)
		next.raw = next.raw && e.url.Scheme != "h2c"
		next.hasTLS = next.hasTLS || r.tls != nil
		if !r.aside.Load() {
			next.available = append(next.available, r)
		}
	}
	u.current.Store(next)
	for _, r := range leaving {
		r.retire()
	}
}

func (u *Upstream) close() {
	u.closedAt = time.Now()
	u.stop()
	for _, r := range u.current.Load().all {
		r.retire()
	}
}

// Name returns its name in the policy, or policy.DefaultUpstream.
func (u *Upstream) Name() string { return u.name }

// Raw reports whether [Trip.Connect] can be used. Otherwise only [Upstream.RoundTrip]
// can, since the upstream speaks HTTP/2 or may yet choose to.
func (u *Upstream) Raw() bool {
	s := u.current.Load()
	return s.raw && (!s.hasTLS || u.declinesHTTP2.Load())
}

// Prefix returns the escaped path that goes before each request's.
func (u *Upstream) Prefix() string { return u.current.Load().all[0].url.Prefix }

// Host returns the Host header for a request whose client sent clientHost.
func (u *Upstream) Host(clientHost string) string {
	s := u.current.Load()
	return cmp.Or(s.host, clientHost, s.all[0].url.Authority)
}

// Failed counts and logs a request that got no response because of err, and
// returns the status for its client: 504 for a timeout, and otherwise 502.
func (u *Upstream) Failed(err error) (status int) {
	// The cause can name internal addresses, so only the log gets it.
	if second := time.Now().Unix(); u.loggedAt.Swap(second) != second {
		u.log.Warn("the upstream failed", "error", err)
	}
	if isTimeout(err) {
		u.errors.timeouts.Add(1)
		u.router.errors.timeouts.Add(1)
		return http.StatusGatewayTimeout
	}
	u.errors.badGateways.Add(1)
	u.router.errors.badGateways.Add(1)
	return http.StatusBadGateway
}

func isTimeout(err error) bool {
	timeout, ok := errors.AsType[net.Error](err)
	return ok && timeout.Timeout()
}
