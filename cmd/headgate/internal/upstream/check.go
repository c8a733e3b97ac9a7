package upstream

import (
	"context"
	"sync"
)

// Reach is the outcome of connecting to one replica.
type Reach struct {
	Upstream, Address string
	// Err is nil if the replica accepted a connection and, for https, proved its name.
	Err error
}

// Check resolves every name, and connects once to each replica. It sends no request.
func (r *Router) Check(ctx context.Context) []Reach {
	r.mu.Lock()
	upstreams := r.allLocked()
	r.mu.Unlock()

	var replicas []*replica
	for _, u := range upstreams {
		u.resolve()
		replicas = append(replicas, u.current.Load().all...)
	}
	found := make([]Reach, len(replicas))
	var dials sync.WaitGroup
	for i, replica := range replicas {
		dials.Go(func() {
			conn, err := replica.dial(ctx, r.options.Timeout)
			if err == nil {
				conn.Close()
			}
			found[i] = Reach{replica.upstream.name, replica.address, err}
		})
	}
	dials.Wait()
	return found
}
