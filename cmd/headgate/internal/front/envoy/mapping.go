package envoy

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/statsd_exporter/pkg/mapper"
)

// metricMapping names metrics by a statsd_exporter mapping file, as PROMETHEUS_MAPPER_YAML asks.
type metricMapping struct{ mapper mapper.MetricMapper }

// loadMapping returns nil for the default names. A file that does not load is only
// a warning: Envoy Gateway mounts it as optional, and it changes no decision.
func loadMapping(path string, log *slog.Logger) *metricMapping {
	if path == "" {
		return nil
	}
	m := new(metricMapping)
	m.mapper.Logger = slog.New(slog.DiscardHandler) // It warns of old spellings, which Envoy Gateway's file has.
	if err := m.mapper.InitFromFile(path); err != nil {
		log.Warn("ignoring PROMETHEUS_MAPPER_YAML, so metrics have the names of the default mapping", "error", err)
		return nil
	}
	return m
}

// series is what a StatsD name becomes.
type series struct {
	name   string
	labels prometheus.Labels
	// rule is empty if none matched.
	rule *mapper.MetricMapping
}

// find returns false if the file drops the name.
func (m *metricMapping) find(statsd string, kind mapper.MetricType) (series, bool) {
	rule, labels, matched := m.mapper.GetMapping(statsd, kind)
	if !matched {
		return series{name: mapper.EscapeMetricName(statsd), rule: new(mapper.MetricMapping)}, true
	}
	return series{name: mapper.EscapeMetricName(rule.Name), labels: labels, rule: rule}, rule.Action != mapper.ActionTypeDrop && rule.Name != ""
}

// timer returns the metric of a StatsD timer, or nil if the file drops it.
func (m *metricMapping) timer(statsd, help string, buckets []float64) timer {
	s, keep := m.find(statsd, mapper.MetricTypeObserver)
	if !keep {
		return nil
	}
	help = cmp.Or(s.rule.HelpText, help)
	if cmp.Or(s.rule.ObserverType, m.mapper.Defaults.ObserverType) == mapper.ObserverTypeHistogram {
		if options := s.rule.HistogramOptions; options != nil && len(options.Buckets) > 0 {
			buckets = slices.Compact(slices.Sorted(slices.Values(options.Buckets)))
		}
		return prometheus.NewHistogram(prometheus.HistogramOpts{Name: s.name, Help: help, ConstLabels: s.labels, Buckets: buckets})
	}
	quantiles := m.mapper.Defaults.SummaryOptions.Quantiles
	if options := s.rule.SummaryOptions; options != nil && len(options.Quantiles) > 0 {
		quantiles = options.Quantiles
	}
	objectives := map[float64]float64{}
	for _, q := range quantiles {
		objectives[q.Quantile] = q.Error
	}
	return prometheus.NewSummary(prometheus.SummaryOpts{Name: s.name, Help: help, ConstLabels: s.labels, Objectives: objectives})
}

// collect sends the counters of s, adding up those that get the same name and labels.
func (m *metricMapping) collect(s *stats, metrics chan<- prometheus.Metric) {
	type total struct {
		series
		value float64
	}
	sums := map[string]*total{}
	helps := map[string]string{} // The series of one metric must agree on theirs.
	for statsd, value := range s.counters {
		found, keep := m.find(statsd, mapper.MetricTypeCounter)
		if !keep {
			continue
		}
		key := fmt.Sprintf("%s%q", found.name, found.labels) // fmt sorts a map
		if sums[key] == nil {
			sums[key] = &total{series: found}
		}
		scale := 1.0
		if found.rule.Scale.Set {
			scale = found.rule.Scale.Val
		}
		sums[key].value += scale * float64(value)
		helps[found.name] = cmp.Or(helps[found.name], found.rule.HelpText)
	}
	for _, sum := range sums {
		desc := prometheus.NewDesc(sum.name, cmp.Or(helps[sum.name], "As envoyproxy/ratelimit counts it."), nil, sum.labels)
		// A label that Prometheus refuses loses its series, and not the whole page.
		if metric, err := prometheus.NewConstMetric(desc, prometheus.CounterValue, sum.value); err == nil {
			metrics <- metric
		}
	}
}
