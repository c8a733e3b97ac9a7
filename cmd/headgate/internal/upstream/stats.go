package upstream

import (
	"sync/atomic"
	"time"
)

// Stats describes an upstream. Its counts start when it enters the policy.
type Stats struct {
	// Name is also that of its shedder, except for policy.DefaultUpstream.
	Name string
	// Responses are counted by the first digit of their status, from 1 to 5.
	Responses [6]uint64
	// BadGateways and Timeouts are the requests that the proxy answered with 502 and 504.
	BadGateways, Timeouts uint64
	// Retries are the attempts that followed a failed one.
	Retries  uint64
	Replicas []ReplicaStats
}

// ReplicaStats describes a replica. Its counts start when its address appears.
type ReplicaStats struct {
	// URL is the scheme and host as configured. Address is one of the name's
	// several addresses, or else the name, with the port.
	URL, Address string
	// Up is false while it is set aside.
	Up       bool
	InFlight int64
	// Attempts counts the times that it was picked, and Failures those that got no response.
	Attempts, Failures uint64
	// Latency is the recent time to the start of a successful response, or zero.
	Latency time.Duration
}

type errorCounts struct{ badGateways, timeouts atomic.Uint64 }

// Errors returns how many requests to any upstream have got 502 and 504 from the proxy.
func (r *Router) Errors() (badGateways, timeouts uint64) {
	return r.errors.badGateways.Load(), r.errors.timeouts.Load()
}

// Stats describes the policy's upstreams in its order, and then the default one.
// A nil Router has none.
func (r *Router) Stats() (all []Stats) {
	if r == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, u := range r.allLocked() {
		all = append(all, u.stats())
	}
	return all
}

func (u *Upstream) stats() Stats {
	s := Stats{Name: u.name, BadGateways: u.errors.badGateways.Load(), Timeouts: u.errors.timeouts.Load(), Retries: u.retries.Load()}
	for class := range u.responses {
		s.Responses[class] = u.responses[class].Load()
	}
	for _, r := range u.current.Load().all {
		s.Replicas = append(s.Replicas, ReplicaStats{
			URL: r.url.String(), Address: r.address, Up: !r.aside.Load(), InFlight: r.inFlight.Load(),
			Attempts: r.attempts.Load(), Failures: r.failed.Load(), Latency: time.Duration(r.latency.get()),
		})
	}
	return s
}
