package envoy

import (
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/puzpuzpuz/xsync/v4"

	"github.com/headgate-go/headgate/cmd/headgate/internal/node/rlsgrpc"
)

const (
	// maxCallNames bounds the names that calls, not files, give to counters, and
	// so the series: five to a name. Further hits count under their rule's name.
	maxCallNames = 2000
	// maxRemovedNames bounds the names of rules that are no longer in force.
	maxRemovedNames = 2000
	// maxNameBytes bounds the length of such a name.
	maxNameBytes = 512
)

// counter is one of the things counted for each name.
type counter int

const (
	totalHits counter = iota
	overLimit
	nearLimit
	withinLimit
	shadowMode
)

var counterNames = [...]string{totalHits: "total_hits", overLimit: "over_limit", nearLimit: "near_limit", withinLimit: "within_limit", shadowMode: "shadow_mode"}

type ruleStats [len(counterNames)]atomic.Uint64

func (s *ruleStats) add(c counter, hits int64) {
	if hits > 0 {
		s[c].Add(uint64(hits))
	}
}

// stats holds the original's counters. They outlive reloads.
type stats struct {
	byName    *xsync.Map[string, *ruleStats]
	callNames atomic.Int64

	loads, loadErrors       atomic.Uint64
	badCalls, degradedCalls atomic.Uint64
	globalShadows, noDomain atomic.Uint64
	grpcCalls               atomic.Uint64
	// grpcSeconds is nil if the mapping drops it.
	grpcSeconds timer

	// mapping is nil for the default names.
	mapping *metricMapping
}

// timer is a histogram or a summary.
type timer interface {
	prometheus.Observer
	prometheus.Collector
}

func newStats(mapping *metricMapping) *stats {
	const help = "Time to decide a gRPC call."
	buckets := append([]float64{.0001, .00025, .0005, .001, .0025}, prometheus.DefBuckets...)
	s := &stats{byName: xsync.NewMap[string, *ruleStats](), mapping: mapping}
	if mapping != nil {
		s.grpcSeconds = mapping.timer("ratelimit_server.ShouldRateLimit.response_time", help, buckets)
		return s
	}
	s.grpcSeconds = prometheus.NewHistogram(prometheus.HistogramOpts{
		Name:        "ratelimit_service_response_time_seconds",
		Help:        help,
		ConstLabels: prometheus.Labels{"grpc_method": "ShouldRateLimit"},
		Buckets:     buckets,
	})
	return s
}

// forgetRemovedRules drops the counters that rules do not name, once there are too
// many. A control plane names its rules after routes, which come and go.
func (s *stats) forgetRemovedRules(rules *ruleSet) {
	if s.byName.Size() <= len(rules.rules)+maxCallNames+maxRemovedNames {
		return
	}
	current := map[string]bool{}
	for _, r := range rules.rules {
		current[r.path] = true
	}
	s.byName.Range(func(name string, _ *ruleStats) bool {
		if !current[name] {
			s.byName.Delete(name)
		}
		return true
	})
	s.callNames.Store(0)
}

// named returns the counters of a name from the files.
func (s *stats) named(name string) *ruleStats {
	counters, _ := s.byName.LoadOrCompute(name, func() (*ruleStats, bool) { return new(ruleStats), false })
	return counters
}

// namedByCall returns the counters of a name that a call made up, or otherwise
// if there is no room for it.
func (s *stats) namedByCall(name string, fallback *ruleStats) *ruleStats {
	counters, ok := s.byName.Load(name)
	if !ok && len(name) <= maxNameBytes && s.callNames.Load() < maxCallNames {
		counters, _ = s.byName.LoadOrCompute(name, func() (*ruleStats, bool) {
			return new(ruleStats), s.callNames.Add(1) > maxCallNames
		})
	}
	if counters == nil {
		return fallback
	}
	return counters
}

// forRule returns the counters for entries that matched r. Their values are in the
// name only where the file asks for that.
func (s *stats) forRule(r *rule, domain string, entries []*rlsgrpc.Entry, visited nodePath) *ruleStats {
	if !r.detailedMetric && !slices.ContainsFunc(visited, func(n *treeNode) bool { return n.valueToMetric }) {
		return r.stats
	}
	parts := []string{domain}
	for i, n := range visited {
		e := entries[i]
		switch {
		case n.shareThreshold || !r.detailedMetric && !n.valueToMetric:
			parts = append(parts, n.name)
		case r.detailedMetric:
			parts = append(parts, e.Key+"_"+e.Value)
		default:
			parts = append(parts, joinEntry(e.Key, e.Value))
		}
	}
	return s.namedByCall(strings.Join(parts, "."), r.stats)
}

// forOwnLimit returns the counters for a descriptor that brought its own limit.
// They are named by its keys alone, as its values may be secrets.
func (s *stats) forOwnLimit(domain string, entries []*rlsgrpc.Entry) *ruleStats {
	parts := []string{domain}
	for _, e := range entries {
		parts = append(parts, e.Key)
	}
	if counters := s.namedByCall(strings.Join(parts, "."), nil); counters != nil {
		return counters
	}
	return s.named(domain + ".other")
}

var (
	ipv4        = regexp.MustCompile(`(\d{1,3})\.(\d{1,3})\.(\d{1,3})\.(\d{1,3})`)
	unsafeRunes = regexp.MustCompile(`[:|\p{Cc}]`)
)

// totals adds up the counters of the names that group gives the same result for.
// It sees each name as the original spells it for StatsD.
func totals[K comparable](s *stats, group func(name string) K) map[K][len(counterNames)]uint64 {
	all := map[K][len(counterNames)]uint64{}
	s.byName.Range(func(name string, counters *ruleStats) bool {
		key := group(ipv4.ReplaceAllString(unsafeRunes.ReplaceAllString(name, "_"), "${1}_${2}_${3}_${4}"))
		sums := all[key]
		for i := range counters {
			sums[i] += counters[i].Load()
		}
		all[key] = sums
		return true
	})
	return all
}

// serviceCounter is a counter of the whole process.
type serviceCounter struct {
	statsd, prometheus, help string
	labels                   prometheus.Labels
	value                    *atomic.Uint64
}

func (s *stats) serviceCounters() []serviceCounter {
	const errors, errorsHelp = "should_rate_limit_error", "Calls that were refused (service_error) or decided without Redis (redis_error)."
	return []serviceCounter{
		{"ratelimit.service.config_load_success", "config_load_success", "Loads of the rules.", nil, &s.loads},
		{"ratelimit.service.config_load_error", "config_load_error", "Loads that failed and kept the previous rules.", nil, &s.loadErrors},
		{"ratelimit.service.global_shadow_mode", "global_shadow_mode", "Calls that only SHADOW_MODE let pass.", nil, &s.globalShadows},
		{"ratelimit.service.rate_limit.domain_not_found", "rate_limit_domain_not_found", "Descriptors of unknown domains.", nil, &s.noDomain},
		{"ratelimit.service.call.should_rate_limit.service_error", errors, errorsHelp, prometheus.Labels{"err_type": "service_error"}, &s.badCalls},
		{"ratelimit.service.call.should_rate_limit.redis_error", errors, errorsHelp, prometheus.Labels{"err_type": "redis_error"}, &s.degradedCalls},
		{"ratelimit_server.ShouldRateLimit.total_requests", "total_requests", "gRPC calls.", prometheus.Labels{"grpc_method": "ShouldRateLimit"}, &s.grpcCalls},
	}
}

// counters yields every counter under its StatsD name.
func (s *stats) counters(yield func(name string, value uint64) bool) {
	for _, c := range s.serviceCounters() {
		if !yield(c.statsd, c.value.Load()) {
			return
		}
	}
	all := totals(s, func(name string) string { return name })
	for _, name := range slices.Sorted(maps.Keys(all)) {
		for i, value := range all[name] {
			if !yield("ratelimit.service.rate_limit."+name+"."+counterNames[i], value) {
				return
			}
		}
	}
}

func (s *stats) print(w io.Writer) {
	for name, value := range s.counters {
		fmt.Fprintf(w, "%s: %d\n", name, value)
	}
}

// Describe declares nothing, because key2 is on some series of a metric and not on others.
func (*stats) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector.
func (s *stats) Collect(metrics chan<- prometheus.Metric) {
	if s.grpcSeconds != nil {
		s.grpcSeconds.Collect(metrics)
	}
	if s.mapping != nil {
		s.mapping.collect(s, metrics)
	} else {
		s.collectByDefault(metrics)
	}
}

// collectByDefault labels a name's first three dotted parts, as the original's default mapping does.
func (s *stats) collectByDefault(metrics chan<- prometheus.Metric) {
	send := func(name, help string, labels prometheus.Labels, value uint64) {
		desc := prometheus.NewDesc("ratelimit_service_"+name, help, nil, labels)
		metrics <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(value))
	}
	for _, c := range s.serviceCounters() {
		send(c.prometheus, c.help, c.labels, c.value.Load())
	}
	all := totals(s, func(name string) (parts [3]string) {
		copy(parts[:], strings.Split(name, "."))
		return parts
	})
	for parts, sums := range all {
		labels := prometheus.Labels{"domain": parts[0], "key1": parts[1]}
		if parts[2] != "" {
			labels["key2"] = parts[2]
		}
		for i, value := range sums {
			send("rate_limit_"+counterNames[i], "Hits by rule, as envoyproxy/ratelimit counts them.", labels, value)
		}
	}
}
