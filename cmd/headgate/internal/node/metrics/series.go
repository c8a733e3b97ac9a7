package metrics

import (
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/cmd/headgate/internal/node/build"
	"github.com/headgate-go/headgate/internal/store"
	"github.com/headgate-go/headgate/policy"
	"github.com/headgate-go/headgate/shed"
)

var (
	buildInfo  = describe("build_info", "The version that is running.", "version")
	policyInfo = describe("policy_info", "The hash of the policy in force.", "hash")
	reloads    = describe("policy_reloads_total", "Attempts to reload the policy.", "result")
	lastReload = describe("policy_last_reload_successful", "Whether the policy file was good when last read.")
)

func (c collector) collectNode(out sink) {
	out.gauge(buildInfo, 1, build.Version())
	out.gauge(policyInfo, 1, c.Gate.Policy().Hash())
	out.counter(reloads, c.Reloads.successes.Load(), "success")
	out.counter(reloads, c.Reloads.failures.Load(), "failure")
	out.flag(lastReload, c.Reloads.Err() == nil)
	if c.Proxy != nil {
		collectUpstreams(out, c.Proxy.Upstreams())
	}
}

var (
	decisions         = describe("decisions_total", "Decisions of each limit.", "limit", "result")
	degradedDecisions = describe("degraded_decisions_total", "Decisions of each limit that were made without the store.", "limit")
	limitMode         = describe("limit_mode", "The mode that each limit is in.", "limit", "mode")
	limitGap          = describe("limit_not_enforced", "A way in which a limit is not being enforced, for lack of its key, its unit or settlement.", "limit", "cause")
	requests          = describe("requests_total", "Requests by priority class and outcome.", "class", "result")
	degradedRequests  = describe("degraded_requests_total", "Requests that were decided without the store.")
	keys              = describe("keys", "Keys in this node's memory.")
	keysEvicted       = describe("keys_evicted_total", "Buckets dropped to make room for new keys.")
	keysShared        = describe("keys_shared_total", "Times that a new key found no room, and shared a bucket.")
	nodes             = describe("nodes", "Nodes that share the limits, as this node last knew.")
)

func collectLimits(out sink, stats *headgate.Stats) {
	for _, l := range stats.Limits {
		out.counter(decisions, l.Allowed, l.Name, "allowed")
		out.counter(decisions, l.Denied, l.Name, "denied")
		out.counter(decisions, l.ShadowDenied, l.Name, "shadow_denied")
		out.counter(degradedDecisions, l.Degraded, l.Name)
		out.gauge(limitMode, 1, l.Name, string(l.Mode))
		// A key can be missing at several fronts.
		for _, gap := range slices.CompactFunc(l.Gaps, func(a, b headgate.Gap) bool { return a.Cause == b.Cause }) {
			out.gauge(limitGap, 1, l.Name, gap.Cause)
		}
	}
	for i, c := range stats.Classes {
		class := policy.Class(i).String()
		out.counter(requests, c.Allowed, class, "allowed")
		out.counter(requests, c.Limited, class, "limited")
		out.counter(requests, c.Shed, class, "shed")
	}
	out.counter(degradedRequests, stats.Degraded)
	out.gauge(keys, float64(stats.Keys))
	out.counter(keysEvicted, stats.KeysEvicted)
	out.counter(keysShared, stats.KeysShared)
	out.gauge(nodes, float64(stats.Nodes))
}

var (
	hotKeys      = describe("hot_keys", "Keys that are hot now.", "rule")
	hotRequests  = describe("hot_key_requests_total", "Reads of hot keys, by what became of them.", "rule", "result")
	hotSeparated = describe("hot_key_separated_total", "Reads of hot keys that went to the upstream only because their credentials differed.", "rule")
	hotBytes     = describe("hot_key_cache_bytes", "The size of the cached answers.", "rule")
)

func collectHotKeys(out sink, rules []headgate.HotKeyStats) {
	for _, r := range rules {
		out.gauge(hotKeys, float64(r.Hot), r.Name)
		out.gauge(hotBytes, float64(r.Bytes), r.Name)
		out.counter(hotSeparated, r.Separated, r.Name)
		out.counter(hotRequests, r.Hits, r.Name, "hit")
		out.counter(hotRequests, r.Coalesced, r.Name, "coalesced")
		out.counter(hotRequests, r.Fills, r.Name, "fill")
		out.counter(hotRequests, r.Passed, r.Name, "passed")
		out.counter(hotRequests, r.Refused, r.Name, "refused")
		out.counter(hotRequests, r.ShadowSaved, r.Name, "shadow_saved")
	}
}

var (
	zoneNodes    = describe("zone_nodes", "Live nodes in each zone.", "zone")
	mismatched   = describe("policy_mismatched_nodes", "Live nodes whose policy differs from this node's.")
	otherSecrets = describe("secret_mismatched_nodes", "Live nodes whose --secret differs from this node's, so that they count apart.")
)

func collectMembers(out sink, members []store.Member, hash string) {
	var different, otherSecret float64
	var secret string
	if self := slices.IndexFunc(members, func(m store.Member) bool { return m.Self }); self >= 0 {
		secret = members[self].SecretID
	}
	zones := map[string]float64{}
	for _, m := range members {
		zones[m.Zone]++
		if !m.Self && m.PolicyHash != "" && m.PolicyHash != hash {
			different++
		}
		if secret != "" && m.SecretID != "" && m.SecretID != secret {
			otherSecret++
		}
	}
	out.gauge(mismatched, different)
	out.gauge(otherSecrets, otherSecret)
	for zone, count := range zones {
		out.gauge(zoneNodes, count, zone)
	}
}

var (
	degraded      = describe("degraded", "Whether this node cannot reach some or all of its store.")
	storeUp       = describe("store_up", "Whether this node can reach the shard.", "shard", "zone")
	storeCalls    = describe("store_calls_total", "Operations sent to the shard.", "shard", "zone")
	storeFailures = describe("store_failures_total", "Operations that the shard did not answer properly in time.", "shard", "zone")
	storeLatency  = describe("store_latency_seconds", "The latency of the shard's answers.", "shard", "zone")
	replicaReads  = describe("store_replica_reads_total", "Operations that a replica answered.", "replica", "zone")
)

func collectShards(out sink, shards []store.Shard) {
	out.flag(degraded, len(shards) == 0 || slices.ContainsFunc(shards, func(s store.Shard) bool { return !s.Up }))
	for _, s := range shards {
		out.flag(storeUp, s.Up, s.Addr, s.Zone)
		out.counter(storeCalls, s.Calls, s.Addr, s.Zone)
		out.counter(storeFailures, s.Failures, s.Addr, s.Zone)
		var count uint64
		buckets := map[float64]uint64{}
		for i, n := range s.Latency {
			count += n
			if i < len(store.LatencyBounds) {
				buckets[store.LatencyBounds[i].Seconds()] = count
			}
		}
		out.histogram(storeLatency, count, s.LatencySum.Seconds(), buckets, s.Addr, s.Zone)
		for _, r := range s.Replicas {
			out.counter(replicaReads, r.Reads, r.Addr, r.Zone)
		}
	}
}

func collectShedders(out sink, stats *headgate.Stats) {
	if stats.Shedding != nil {
		collectShedder(out, stats.Shedding, nil) // The requests in no group have no group label.
	}
	for _, g := range stats.Groups {
		collectShedder(out, &g.Stats, prometheus.Labels{"group": strings.ToValidUTF8(g.Name, "?")})
	}
}

func collectShedder(out sink, stats *shed.Stats, group prometheus.Labels) {
	series := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc("headgate_shed_"+name, help, labels, group)
	}
	out.gauge(series("limit", "Requests that the shedder lets run at once."), float64(stats.Limit))
	out.gauge(series("in_flight", "Requests that hold a place in the shedder."), float64(stats.InFlight))
	out.gauge(series("queued", "Requests that wait for a place."), float64(stats.Queued))
	out.flag(series("active", "Whether anything was shed in the last second, or in shadow mode would have been."), stats.Shedding)
	out.gauge(series("latency_ratio", "Long-term over short-term p95 latency: near 1 when steady, towards 0 under stress."), stats.LatencyRatio)
	out.gauge(series("scheduler_delay_seconds", "How long goroutines lately waited for a processor."), stats.SchedulerDelay.Seconds())

	met := series("requests_total", "Requests that met the shedder. Those counted as shadow_shed are also counted as admitted.", "class", "result")
	for i := range stats.Admitted {
		class := policy.Class(i).String()
		out.counter(met, stats.Admitted[i], class, "admitted")
		out.counter(met, stats.Shed[i], class, "shed")
		out.counter(met, stats.ShadowShed[i], class, "shadow_shed")
	}

	buckets := map[float64]uint64{}
	for _, b := range stats.QueueWait.Buckets {
		buckets[b.UpTo.Seconds()] = b.Count
	}
	wait := series("queue_wait_seconds", "The wait of requests that found the shedder full.")
	out.histogram(wait, stats.QueueWait.Count, stats.QueueWait.Sum.Seconds(), buckets)
}
