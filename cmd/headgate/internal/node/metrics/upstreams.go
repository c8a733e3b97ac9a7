package metrics

import (
	"strconv"

	"github.com/headgate-go/headgate/cmd/headgate/internal/upstream"
)

var (
	upstreamErrors    = describe("upstream_errors_total", "Requests that the proxy answered itself because the upstream failed.", "status")
	upstreamFailures  = describe("upstream_failures_total", "The same, for each upstream.", "upstream", "status")
	upstreamResponses = describe("upstream_responses_total", "Responses of each upstream, by class of status.", "upstream", "class")
	upstreamRetries   = describe("upstream_retries_total", "Attempts that followed a failed one.", "upstream")
	replicaUp         = describe("replica_up", "Whether a replica is in use, and not set aside.", "upstream", "replica")
	replicaInFlight   = describe("replica_in_flight", "Requests that a replica is working on.", "upstream", "replica")
	replicaAttempts   = describe("replica_attempts_total", "Times that a replica was chosen for a request.", "upstream", "replica")
	replicaFailures   = describe("replica_failures_total", "Attempts that got no response from a replica.", "upstream", "replica")
	replicaLatency    = describe("replica_latency_seconds", "A replica's recent time to the start of a successful response.", "upstream", "replica")
)

func collectUpstreams(out sink, router *upstream.Router) {
	badGateways, timeouts := router.Errors()
	out.counter(upstreamErrors, badGateways, "502")
	out.counter(upstreamErrors, timeouts, "504")
	for _, u := range router.Stats() {
		out.counter(upstreamFailures, u.BadGateways, u.Name, "502")
		out.counter(upstreamFailures, u.Timeouts, u.Name, "504")
		out.counter(upstreamRetries, u.Retries, u.Name)
		for class := 1; class < len(u.Responses); class++ {
			out.counter(upstreamResponses, u.Responses[class], u.Name, strconv.Itoa(class)+"xx")
		}
		for _, r := range u.Replicas {
			out.flag(replicaUp, r.Up, u.Name, r.Address)
			out.gauge(replicaInFlight, float64(r.InFlight), u.Name, r.Address)
			out.counter(replicaAttempts, r.Attempts, u.Name, r.Address)
			out.counter(replicaFailures, r.Failures, u.Name, r.Address)
			out.gauge(replicaLatency, r.Latency.Seconds(), u.Name, r.Address)
		}
	}
}
