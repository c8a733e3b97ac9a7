package server

import (
	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv"
	"github.com/headgate-go/headgate/cmd/headgate/internal/node/summary"
)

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
	if s.kv != nil {
		all = append(all, keyValueBackends(s.kv.Stats())...)
	}
	return all
}

// keyValueBackends describes the store as a whole, and then each shard if it has several.
func keyValueBackends(stats kv.Stats) []summary.Backend {
	whole := summary.Backend{Kind: summary.KeyValueStore, Name: stats.Kind, Clients: stats.Clients, Failures: stats.Unsent + stats.Unknown}
	if len(stats.Shards) == 1 {
		whole.Address = stats.Shards[0].Addr
		return []summary.Backend{whole.Found(stats.Shards[0].Up)}
	}
	var shards []summary.Backend
	reachable := false
	for _, shard := range stats.Shards {
		shards = append(shards, summary.Backend{Kind: summary.KeyValueShard, Address: shard.Addr}.Found(shard.Up))
		reachable = reachable || shard.Up
	}
	return append([]summary.Backend{whole.Found(reachable)}, shards...)
}
