package metrics

import "github.com/headgate-go/headgate/cmd/headgate/internal/front/kv"

var (
	kvClients       = describe("kv_clients", "Clients of the key-value gateway.")
	kvBuffered      = describe("kv_buffered_bytes", "Large commands and unread replies that count against --kv-max-total-bytes.")
	kvKnowsCommands = describe("kv_commands_known", "1 once the store has answered COMMAND.")
	kvShardUp       = describe("kv_shard_up", "0 if the latest attempt to connect to the shard's primary failed.", "shard")
	kvConnections   = describe("kv_store_connections", "Connections to the shard's primary.", "shard")
	kvRedirections  = describe("kv_redirections_total", "MOVED and ASK replies that were followed.")
	kvFailures      = describe("kv_failures_total", "Commands without a reply from the store: unavailable did not run, and interrupted may have.", "cause")
	kvClosed        = describe("kv_clients_closed_total", "Clients that the gateway closed: too_many at --kv-max-clients, or too_slow to read their replies.", "cause")
	kvUntracked     = describe("kv_untracked_reads_total", "Reads of hot keys that were not cached, because the store would not track the keys.")
)

func collectKV(out sink, gateway *kv.Server) {
	if gateway == nil {
		return
	}
	s := gateway.Stats()
	out.gauge(kvClients, float64(s.Clients))
	out.gauge(kvBuffered, float64(s.BufferedBytes))
	out.flag(kvKnowsCommands, s.KnowsCommands)
	for _, shard := range s.Shards {
		out.flag(kvShardUp, shard.Up, shard.Addr)
		out.gauge(kvConnections, float64(shard.Connections), shard.Addr)
	}
	out.counter(kvRedirections, s.Redirected)
	out.counter(kvFailures, s.Unsent, "unavailable")
	out.counter(kvFailures, s.Unknown, "interrupted")
	out.counter(kvClosed, s.TooMany, "too_many")
	out.counter(kvClosed, s.TooSlow, "too_slow")
	out.counter(kvUntracked, s.Untracked)
}
