package admin

import (
	"slices"
	"sync"
	"time"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/cmd/headgate/internal/node/summary"
)

// History answers GET /v1/history.
type History struct {
	Samples []summary.Sample `json:"samples"`
}

func (a *Admin) samples(c apiRequest) (History, error) {
	seq, err := c.number("after", 0)
	if err != nil {
		return History{}, err
	}
	s, err := a.scope(c)
	switch {
	case err != nil:
		return History{}, err
	case s.whole && a.config.Fleet != nil:
		return History{a.view.History(s.fleet, int64(seq))}, nil
	case s.nodes[0].Self:
		return History{a.history.after(int64(seq))}, nil
	}
	return History{samplesAfter(s.nodes[0].Summary.Samples, int64(seq))}, nil
}

func samplesAfter(samples []summary.Sample, seq int64) []summary.Sample {
	return slices.DeleteFunc(append([]summary.Sample{}, samples...), func(s summary.Sample) bool { return s.Seq <= seq })
}

// history is this node's own samples.
type history struct {
	// totals holds counts since the start. Only add uses it.
	totals summary.Sample

	mu      sync.Mutex
	samples []summary.Sample
}

func (h *history) begin(now time.Time, stats headgate.Stats) { h.totals = readTotals(now, stats) }

// add records what has happened since it was last called. One goroutine calls it.
func (h *history) add(now time.Time, stats headgate.Stats, marks []string) summary.Sample {
	before := h.totals
	totals := readTotals(now, stats)
	totals.Seq = before.Seq + 1
	h.totals = totals

	s := totals
	s.Seconds = now.Sub(before.At).Seconds()
	s.Marks = marks
	s.Degraded = since(totals.Degraded, before.Degraded)
	s.Classes = changes(totals.Classes, before.Classes)
	s.Limits = changes(totals.Limits, before.Limits)
	s.Reads = summary.Reads{
		Fetched:     since(totals.Reads.Fetched, before.Reads.Fetched),
		Saved:       since(totals.Reads.Saved, before.Reads.Saved),
		ShadowSaved: since(totals.Reads.ShadowSaved, before.Reads.ShadowSaved),
	}
	for name, c := range s.Classes {
		// Shadow denials are a part of the Gate's count of those allowed. A request
		// that both a limit and the shedder would deny is in it twice.
		c.Shadow = min(c.Shadow, c.Allowed)
		c.Allowed -= c.Shadow
		s.Classes[name] = c
		s.Total = s.Total.Plus(c)
	}
	s = s.Busiest(summary.RulesPerSample)

	h.mu.Lock()
	defer h.mu.Unlock()
	h.samples = append(h.samples[max(0, len(h.samples)-summary.HistoryLength+1):], s)
	return s
}

// after returns the samples that follow the one numbered seq.
func (h *history) after(seq int64) []summary.Sample {
	h.mu.Lock()
	defer h.mu.Unlock()
	return samplesAfter(h.samples, seq)
}

// readTotals returns a sample whose counts are since the start.
func readTotals(now time.Time, stats headgate.Stats) summary.Sample {
	s := summary.Sample{
		At: now, Nodes: 1, Degraded: stats.Degraded,
		Classes: map[string]summary.Counts{}, Limits: map[string]summary.Counts{}, Groups: map[string]summary.Load{},
	}
	for _, class := range classOrder {
		c := stats.Classes[class]
		if stats.Shedding != nil {
			c.ShadowLimited += stats.Shedding.ShadowShed[class]
		}
		for i := range stats.Groups {
			c.ShadowLimited += stats.Groups[i].ShadowShed[class]
		}
		s.Classes[class.String()] = summary.Counts{Allowed: c.Allowed, Shadow: c.ShadowLimited, Limited: c.Limited, Shed: c.Shed, Failed: c.Failed}
	}
	for _, l := range stats.Limits {
		s.Limits[l.Name] = summary.Counts{Allowed: l.Allowed, Shadow: l.ShadowDenied, Limited: l.Denied}
	}
	for _, h := range stats.HotKeys {
		s.Reads = s.Reads.Plus(reads(h))
	}
	if stats.Shedding != nil {
		s.Shedder = new(load(stats.Shedding))
	}
	for i := range stats.Groups {
		if g := &stats.Groups[i]; g.InFlight+g.Queued > 0 {
			s.Groups[g.Name] = load(&g.Stats)
		}
	}
	return s
}

// since returns a counter's growth. One that went down has restarted from zero.
func since(now, before uint64) uint64 {
	if now < before {
		return now
	}
	return now - before
}

// changes returns the growth of the counts that have grown.
func changes(now, before map[string]summary.Counts) map[string]summary.Counts {
	changed := map[string]summary.Counts{}
	for name, c := range now {
		old := before[name]
		growth := summary.Counts{
			Allowed: since(c.Allowed, old.Allowed), Shadow: since(c.Shadow, old.Shadow), Limited: since(c.Limited, old.Limited),
			Shed: since(c.Shed, old.Shed), Failed: since(c.Failed, old.Failed),
		}
		if growth != (summary.Counts{}) {
			changed[name] = growth
		}
	}
	return changed
}
