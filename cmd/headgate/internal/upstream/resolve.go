package upstream

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/headgate-go/headgate/internal/upstreamurl"
)

const (
	// maintainEvery is how often names are resolved and expired connections closed.
	// It is the TTL that Kubernetes' DNS gives by default; Go's resolver reports none.
	maintainEvery = 5 * time.Second
	// minResolveGap bounds the look-ups that failing replicas ask for.
	minResolveGap = 500 * time.Millisecond
)

// endpoint is a replica's identity.
type endpoint struct {
	url upstreamurl.URL
	// address is what is dialled: one of a name's several addresses, or the name itself.
	address string
	// resolved is what that name stood for. When it changes, so does the replica.
	resolved string
}

// endpoints returns one for each address of a name that has several, as a
// headless Service does. An IPv4 and an IPv6 address together are taken for one
// machine, like localhost, and the dialler finds which of them works.
func endpoints(urls []upstreamurl.URL, addresses map[string][]netip.Addr) (all []endpoint) {
	taken := map[string]bool{} // Two names may share an address.
	add := func(e endpoint) {
		if !taken[e.address] {
			taken[e.address] = true
			all = append(all, e)
		}
	}
	for _, url := range urls {
		found := addresses[url.Hostname]
		if len(found) <= 1 {
			add(endpoint{url: url, address: url.Address(), resolved: fmt.Sprint(found)})
			continue
		}
		for _, addr := range found {
			add(endpoint{url: url, address: net.JoinHostPort(addr.String(), url.Port)})
		}
	}
	return all
}

// preferredFamily returns the addresses of the same family as the first, in
// an order that does not depend on the DNS server's rotation.
func preferredFamily(addrs []netip.Addr) (kept []netip.Addr) {
	for _, addr := range addrs {
		if addr.Unmap().Is4() == addrs[0].Unmap().Is4() {
			kept = append(kept, addr.Unmap())
		}
	}
	slices.SortFunc(kept, netip.Addr.Compare)
	kept = slices.Compact(kept)
	return kept[:min(len(kept), upstreamurl.MaxReplicas)]
}

func (u *Upstream) askToResolve() {
	select {
	case u.resolveSoon <- struct{}{}:
	default:
	}
}

// maintain runs until the upstream is closed.
func (u *Upstream) maintain() {
	ticker := time.NewTicker(min(maintainEvery, max(u.router.options.MaxAge, minResolveGap)))
	defer ticker.Stop()
	for {
		select {
		case <-u.open.Done():
			return
		case <-ticker.C:
		case <-u.resolveSoon:
		}
		for _, r := range u.current.Load().all {
			r.idle.closeExpired()
		}
		u.resolve()
		if !sleep(u.open, minResolveGap) {
			return
		}
	}
}

// resolve looks up every name. One that cannot be resolved keeps its addresses.
func (u *Upstream) resolve() {
	u.mu.Lock()
	urls := u.urls
	u.mu.Unlock()

	ctx, cancel := context.WithTimeout(u.open, maxConnect)
	defer cancel()
	answers := make([][]netip.Addr, len(urls))
	var lookups sync.WaitGroup
	for i, url := range urls {
		if _, err := netip.ParseAddr(url.Hostname); err != nil {
			lookups.Go(func() {
				found, _ := u.router.options.lookUp(ctx, url.Hostname) // A dial reports the error, if it matters.
				answers[i] = preferredFamily(found)
			})
		}
	}
	lookups.Wait()

	u.mu.Lock()
	defer u.mu.Unlock()
	addresses := map[string][]netip.Addr{}
	for _, url := range u.urls {
		addresses[url.Hostname] = u.addresses[url.Hostname]
		if i := slices.Index(urls, url); i >= 0 && len(answers[i]) > 0 {
			addresses[url.Hostname] = answers[i]
		}
	}
	u.addresses = addresses
	u.publishLocked()
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
