// Package upstream gets a request to one of its service's replicas.
//
// A [Router] has an [Upstream] for each service, and that has a replica for each
// address. A [Trip] is one request's attempts: it picks a replica, lends a
// connection, learns from the outcome and says whether to try again. The fast
// HTTP/1.1 path drives a Trip itself, and net/http goes through [Upstream.RoundTrip].
//
//   - router.go, upstream.go: which services exist, over reloads
//   - resolve.go: which replicas they have
//   - balance.go, replica.go, vanished.go: which gets a request, and which is set aside
//   - trip.go: the rules of retrying
//   - conn.go, idle.go: connections for HTTP/1.1, and their pool
//   - roundtrip.go, pool.go: the same through net/http's Transport
//   - loop.go: CDN-Loop; stats.go: figures; check.go: for headgate doctor
//
// It sends no health-check requests: it judges replicas by real traffic, and
// tries one that was set aside by connecting to it.
package upstream

import (
	"cmp"
	"context"
	"crypto/tls"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate/internal/upstreamurl"
	"github.com/headgate-go/headgate/policy"
)

const (
	// DefaultMaxAge lets new replicas behind one address have their share within a minute.
	DefaultMaxAge = time.Minute
	// keepRemoved is how long an upstream that has left the policy stays routable,
	// for requests that were classified before the reload and are still waiting.
	keepRemoved = 10 * time.Minute
)

// Options apply to all of a Router's upstreams.
type Options struct {
	// URLs are the replicas of the default upstream, if there is one. Host, if
	// set, replaces the Host header of its requests.
	URLs []string
	Host string
	// Timeout is how long a replica may take to accept a connection, to take more
	// of a request, and to start its response.
	Timeout time.Duration
	// MaxAge is the age from which a connection gets no new request. Zero is DefaultMaxAge.
	MaxAge time.Duration
	Logger *slog.Logger
	// TLS, if set, replaces the system's settings for https.
	TLS *tls.Config
	// Resolver, if set, replaces the system's.
	Resolver *net.Resolver
}

// lookUp returns the addresses of a name, the preferred first.
func (o *Options) lookUp(ctx context.Context, name string) ([]netip.Addr, error) {
	return cmp.Or(o.Resolver, net.DefaultResolver).LookupNetIP(ctx, "ip", name)
}

// Router knows the upstreams. It is safe for concurrent use.
type Router struct {
	Loop Loop

	options Options
	// fallback is the default upstream, or nil.
	fallback *Upstream
	// named is replaced, never modified. It includes those that were removed lately.
	named atomic.Pointer[map[string]*Upstream]
	// errors counts for all upstreams, past and present.
	errors errorCounts

	mu sync.Mutex
	// listed are the upstreams of the policy, in its order.
	listed []*Upstream
}

// NewRouter connects to nothing until a request comes. Its error is about o.URLs.
func NewRouter(o Options) (*Router, error) {
	o.MaxAge = cmp.Or(o.MaxAge, DefaultMaxAge)
	urls, _, err := upstreamurl.ParseReplicas(o.URLs)
	if err != nil {
		return nil, err
	}
	r := &Router{Loop: newLoop(), options: o}
	r.named.Store(&map[string]*Upstream{})
	if len(urls) > 0 {
		r.fallback = newUpstream(r, policy.DefaultUpstream, urls, o.Host)
	}
	return r, nil
}

// Route returns the upstream of a name, or for "" the default one. It is nil if there is none.
func (r *Router) Route(name string) *Upstream {
	if name == "" {
		return r.fallback
	}
	return (*r.named.Load())[name]
}

// Update follows a policy, and must come before any request is classified under
// it. Upstreams and replicas that stay keep their connections and their figures.
// Requests to those that go are finished.
func (r *Router) Update(p *policy.Policy) {
	r.mu.Lock()
	defer r.mu.Unlock()
	named := maps.Clone(*r.named.Load())
	stays := map[*Upstream]bool{}
	r.listed = nil
	for _, spec := range p.Spec().Upstreams {
		urls, _, _ := upstreamurl.ParseReplicas(spec.URLs) // The policy is valid.
		u := named[spec.Name]
		if u == nil || !u.closedAt.IsZero() {
			u = newUpstream(r, spec.Name, urls, spec.Host)
		} else {
			u.configure(urls, spec.Host)
		}
		named[spec.Name] = u
		stays[u] = true
		r.listed = append(r.listed, u)
	}
	for name, u := range named {
		switch {
		case stays[u]:
		case u.closedAt.IsZero():
			u.close()
		case time.Since(u.closedAt) > keepRemoved:
			delete(named, name)
		}
	}
	r.named.Store(&named)
}

// Close ends the background work and closes the idle connections.
func (r *Router) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, u := range r.allLocked() {
		u.close()
	}
}

// allLocked returns the policy's upstreams, and then the default one.
func (r *Router) allLocked() []*Upstream {
	all := append([]*Upstream(nil), r.listed...)
	if r.fallback != nil {
		all = append(all, r.fallback)
	}
	return all
}

var started = time.Now()

// now reads the monotonic clock, as a number that fits in an atomic.
func now() time.Duration { return time.Since(started) }
