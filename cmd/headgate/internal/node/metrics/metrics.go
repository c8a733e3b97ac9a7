// Package metrics shows a node to Prometheus.
//
// Every figure is read from its owner at a scrape, so a request pays nothing for
// it. Labels name limits, rules, groups, classes, issuers, lookups, servers and zones,
// and never a key, so no traffic adds a series, and no metric can say who was limited.
//
// metrics.go is the collector. series.go defines the metrics, except for those of
// access_log.go, callers.go, kv.go and upstreams.go.
package metrics

import (
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv"
	"github.com/headgate-go/headgate/cmd/headgate/internal/front/proxy"
	"github.com/headgate-go/headgate/cmd/headgate/internal/node/accesslog"
	"github.com/headgate-go/headgate/internal/store"
)

// Sources are what the metrics describe. Fleet, Proxy and KV may be nil.
type Sources struct {
	Gate    *headgate.Gate
	Fleet   store.Fleet
	Proxy   *proxy.Proxy
	KV      *kv.Server
	Reloads *Reloads
	// AccessLog is nil if there is none.
	AccessLog *accesslog.Log
}

// Handler serves the metrics of the sources, the Go runtime and the process.
func Handler(s Sources) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		collector{s},
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError})
}

// Reloads remembers how the policy's reloads went. It is safe for concurrent use.
type Reloads struct {
	successes, failures atomic.Uint64
	last                atomic.Pointer[error]
}

// Record notes a reload, which failed unless err is nil.
func (r *Reloads) Record(err error) {
	r.last.Store(&err)
	if err == nil {
		r.successes.Add(1)
	} else {
		r.failures.Add(1)
	}
}

// Err returns why the last reload failed, or nil.
func (r *Reloads) Err() error {
	if last := r.last.Load(); last != nil {
		return *last
	}
	return nil
}

// collector describes nothing in advance, since its series follow the policy.
type collector struct{ Sources }

func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(metrics chan<- prometheus.Metric) {
	out, stats := sink(metrics), c.Gate.Stats()
	c.collectNode(out)
	collectAccessLog(out, c.AccessLog)
	collectLimits(out, &stats)
	collectCallers(out, &stats.Callers)
	collectHotKeys(out, stats.HotKeys)
	collectShedders(out, &stats)
	collectKV(out, c.KV)
	if c.Fleet == nil {
		out.flag(degraded, false)
		return
	}
	collectMembers(out, c.Fleet.Members(), c.Gate.Policy().Hash())
	collectShards(out, c.Fleet.Shards())
}

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("headgate_"+name, help, labels, nil)
}

type sink chan<- prometheus.Metric

func (s sink) counter(d *prometheus.Desc, count uint64, labels ...string) {
	s <- prometheus.MustNewConstMetric(d, prometheus.CounterValue, float64(count), validLabels(labels)...)
}

func (s sink) gauge(d *prometheus.Desc, value float64, labels ...string) {
	s <- prometheus.MustNewConstMetric(d, prometheus.GaugeValue, value, validLabels(labels)...)
}

func (s sink) flag(d *prometheus.Desc, on bool, labels ...string) {
	var value float64
	if on {
		value = 1
	}
	s.gauge(d, value, labels...)
}

func (s sink) histogram(d *prometheus.Desc, count uint64, sum float64, buckets map[float64]uint64, labels ...string) {
	s <- prometheus.MustNewConstHistogram(d, count, sum, buckets, validLabels(labels)...)
}

// validLabels repairs labels that are not UTF-8, as a zone from another node could be.
func validLabels(labels []string) []string {
	for i, label := range labels {
		labels[i] = strings.ToValidUTF8(label, "?")
	}
	return labels
}
