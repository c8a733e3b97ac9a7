package replay

import (
	"crypto/sha256"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/headgate-go/headgate/internal/control"
	"github.com/headgate-go/headgate/limit"
	"github.com/headgate-go/headgate/policy"
)

// A report is what a replay found. Text from the logs is in it unescaped.
type report struct {
	Policy string `json:"policy"`
	tally
	Allowed int64     `json:"allowed"`
	Delayed int64     `json:"delayed"`
	From    time.Time `json:"from,omitzero"`
	To      time.Time `json:"to,omitzero"`

	Unreadable      int64    `json:"unreadable"`
	FirstUnreadable *badLine `json:"first_unreadable,omitempty"`
	Late            int64    `json:"late"`

	Limits []limitReport     `json:"limits"`
	Unfed  unreplayableRules `json:"unfed"`
	Notes  []string          `json:"notes"`

	StepSeconds int64   `json:"step_seconds"`
	Timeline    []point `json:"timeline"`

	flags    *Command
	timeline *timeline
	zone     *time.Location
}

type limitReport struct {
	Name     string      `json:"name"`
	Mode     policy.Mode `json:"mode"`
	Replayed bool        `json:"replayed"`
	Key      []string    `json:"key"`
	Unit     string      `json:"unit"`
	tally
	// Callers is how many keys were denied, or a lower bound if MoreCallers.
	Callers     int      `json:"callers"`
	MoreCallers bool     `json:"more_callers,omitempty"`
	Top         []caller `json:"top"`
	period
	sizing
	Overrides []overrideReport `json:"overrides,omitempty"`
}

// A period runs from a first denial to a last.
type period struct {
	First time.Time `json:"first_denied,omitzero"`
	Last  time.Time `json:"last_denied,omitzero"`
}

type caller struct {
	Key    []string `json:"key"`
	Denied int64    `json:"denied"`
	period
}

type overrideReport struct {
	// Override counts from one, in the policy's order.
	Override int   `json:"override"`
	Requests int64 `json:"requests"`
	sizing
}

// sizing compares a limit's numbers with its demand.
type sizing struct {
	Current   quota  `json:"current"`
	Peak      *peak  `json:"peak,omitempty"`
	Suggested *quota `json:"suggested,omitempty"`
	// OrBurst is another suggestion: this burst, at the current rate.
	OrBurst float64 `json:"suggested_burst_at_current_rate,omitempty"`
}

type quota control.Numbers

type peak struct {
	// Demand is units in PerSeconds, or else requests in flight.
	Demand     float64   `json:"demand"`
	PerSeconds float64   `json:"per_seconds,omitempty"`
	At         time.Time `json:"at"`
	Key        []string  `json:"key"`

	per time.Duration
}

type point struct {
	Time time.Time `json:"time"`
	tally
	// Limits counts denials, real or shadow, by limit.
	Limits map[string]int64 `json:"limits,omitempty"`
}

func (r *simulation) report(c *Command, zone *time.Location) *report {
	out := &report{
		Policy: c.Policy, tally: r.total, Allowed: r.total.Requests - r.total.Denied, Delayed: r.delayed,
		Unreadable: r.logs.unreadable, FirstUnreadable: r.logs.firstUnreadable, Late: r.logs.late,
		Limits: []limitReport{}, Unfed: r.unreplayable, Notes: r.notes(),
		StepSeconds: r.timeline.step, Timeline: []point{},
		flags: c, timeline: &r.timeline, zone: zone,
	}
	if out.Requests > 0 {
		out.From = out.time(r.first)
		out.To = out.time(r.last)
	}
	if c.Mask && out.FirstUnreadable != nil {
		out.FirstUnreadable.Text = ""
	}
	for _, w := range r.limits {
		out.Limits = append(out.Limits, out.limit(w))
	}
	for _, cell := range slices.Concat(r.timeline.segments()...) {
		p := point{Time: time.Unix(cell.start, 0).In(zone), tally: cell.tally, Limits: map[string]int64{}}
		for i, n := range cell.byLimit {
			if n > 0 {
				p.Limits[r.limits[i].Name] = n
			}
		}
		out.Timeline = append(out.Timeline, p)
	}
	return out
}

func (r *report) limit(w *simulatedLimit) limitReport {
	l := limitReport{
		Name: w.Name, Mode: w.Mode, Replayed: w.replayable, Key: append([]string{}, w.Key...), Unit: w.Unit,
		Callers: len(w.denials.callers), MoreCallers: w.denials.truncated, Top: []caller{},
		period: r.period(w.denials.denialSpan),
	}
	if w.Mode == policy.Shadow {
		l.ShadowDenied = w.denials.count
	} else {
		l.Denied = w.denials.count
	}
	for _, c := range w.denials.top(r.flags.Top) {
		l.Top = append(l.Top, caller{r.key(c.values), c.count, r.period(c.denialSpan)})
	}
	for i, t := range w.meter.tiers {
		l.Requests += t.requests
		if s := r.sizing(t, w.Rate.Per); i == 0 {
			l.sizing = s
		} else {
			l.Overrides = append(l.Overrides, overrideReport{i, t.requests, s})
		}
	}
	return l
}

func (r *report) sizing(t tier, per time.Duration) sizing {
	s := sizing{Current: quota{t.config.Rate, t.config.Burst, t.config.Concurrent, t.unlimited}}
	if t.needed == 0 {
		return s
	}
	s.Peak = &peak{math.Round(t.peak*100) / 100, per.Seconds(), r.time(t.peakAt), r.key(policy.KeyValues([]byte(t.peakKey))), per}
	n := roundUp(t.needed, r.flags.Headroom)
	switch {
	case t.config.Concurrent > 0:
		s.Suggested = &quota{Concurrent: int64(n)}
	case t.config.Algorithm == limit.TokenBucket:
		s.Suggested = &quota{Rate: limit.Rate{N: n, Per: per}, Burst: n}
	default:
		s.Suggested = &quota{Rate: limit.Rate{N: n, Per: per}}
	}
	if t.refills() {
		s.OrBurst = roundUp(t.neededBurst, r.flags.Headroom)
	}
	return s
}

func (r *report) time(at int64) time.Time { return time.UnixMicro(at).In(r.zone) }

func (r *report) period(e denialSpan) period {
	if e.count == 0 {
		return period{}
	}
	return period{r.time(e.first), r.time(e.last)}
}

func (r *report) key(values []string) []string {
	values = append([]string{}, values...)
	if r.flags.Mask {
		for i, v := range values {
			values[i] = fmt.Sprintf("sha256:%.6x", sha256.Sum256([]byte(v)))
		}
	}
	return values
}

// notes says what to keep in mind when reading the figures.
func (r *simulation) notes() []string {
	notes := append([]string{}, r.logs.damagedFiles...)
	add := func(format string, args ...any) { notes = append(notes, fmt.Sprintf(format, args...)) }
	if r.logs.late > 0 {
		add("%s out of order, by up to %s. All were put in their place.",
			plural(r.logs.late, "line"), formatDuration(time.Duration(r.logs.lateness)*time.Microsecond))
	}
	if own := r.logs.ownLines; own > 0 {
		add("Headgate's own log names callers by fingerprint, which ctl takes as --fingerprint. It feeds a limit that has " +
			"the match, key, unit and overrides of one that was in force, or the key of one that matched every request.")
		if others := r.logs.requests - own; others > 0 {
			add("%s came from other logs, which have no fingerprints. Replay those apart.", plural(others, "request"))
		}
	}
	if names := r.names(dependsOnEnds); names != "" && r.logs.unsettled > 0 {
		add("The log does not say how %s ended, since gateways or programs did the work. So %s may be misjudged.", plural(r.logs.unsettled, "request"), names)
	}
	if r.logs.clients.ignored.Load() {
		add("X-Forwarded-For was ignored where the logged address is not in trusted_proxies, so ip may be a proxy's.")
	}
	if names := r.names(finerThanSeconds); names != "" && !r.logs.fractions {
		add("Times are in whole seconds, which is too coarse for %s: a second's requests seem to come at once, "+
			"and quick ones never overlap. Log milliseconds.", names)
	}
	if names := r.names(func(w *simulatedLimit) bool { return w.meter.truncated }); names != "" {
		add("Too many keys were busy at once to follow them all for %s, so peaks and suggestions may be low. Raise --max-keys.", names)
	}
	if r.inFlight.endedEarly || r.demand.inFlight.endedEarly {
		add("More than %s were in flight at once, and some were ended early.", plural(maxInFlight, "request"))
	}
	return notes
}

func dependsOnEnds(w *simulatedLimit) bool { return w.meter.settled || w.meter.concurrent() }

func finerThanSeconds(w *simulatedLimit) bool {
	if w.Concurrent > 0 || w.Rate.Per < time.Second {
		return true
	}
	return w.Algorithm == limit.TokenBucket && w.Burst < w.Rate.N/w.Rate.Per.Seconds()
}

// names lists the replayed limits of some kind.
func (r *simulation) names(kind func(*simulatedLimit) bool) string {
	var names []string
	for _, w := range r.limits {
		if w.replayable && kind(w) {
			names = append(names, w.Name)
		}
	}
	return strings.Join(names, ", ")
}
