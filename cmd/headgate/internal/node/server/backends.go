package server

import "github.com/headgate-go/headgate/cmd/headgate/internal/node/summary"

// backends describes the servers behind the fronts, for the fleet view.
func (s *Server) backends() (all []summary.Backend) {
	for _, u := range s.upstreams.Stats() {
		for _, r := range u.Replicas {
			b := summary.Backend{
				Kind: summary.Upstream, Name: u.Name, Address: r.Address,
				InFlight: int(r.InFlight), Requests: r.Attempts, Failures: r.Failures,
			}
			all = append(all, b.Found(r.Up))
		}
	}
	return all
}
