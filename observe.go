package headgate

import (
	"slices"

	"github.com/headgate-go/headgate/internal/observe"
	"github.com/headgate-go/headgate/policy"
)

// This file fills in a call's record, for the access log and the tracer. A call has
// one only if Options.Observer is set.

// observed lets fronts reach a Gate's observer without its being exported.
type observed = observe.Holder

// beginRecord reads what it needs of r, whose attributes do not last.
func (c *call) beginRecord(r *Request) {
	if c.spareRecord == nil {
		c.spareRecord = new(observe.Record)
	}
	c.record = c.spareRecord
	c.record.Reset()
	c.record.Preflight = r.Preflight
	c.record.Unsettled = c.front != inProcess
	c.rules.redactor.Describe(c.record, r.Attributes, r.Origin)
	c.gate.options.Observer.Begin(c.record, r.Origin)
}

// recordDecision notes d, and what the limits of calls made of the request. A Check
// has a call for each of its parts.
func (c *call) recordDecision(d *Decision, calls ...*call) {
	r := c.record
	switch {
	case d.Allowed:
		r.Decision = observe.Allowed
	case d.Reason == Shed:
		r.Decision = observe.Shed
	case d.Reason != Canceled:
		r.Decision = observe.Denied
	}
	r.Class = d.Class
	r.Degraded = d.Degraded
	r.Cached = c.pricing.Cached
	r.Reason = d.Reason
	r.Limit = d.Limit
	r.Status = d.Status
	r.Waits[observe.Delay] = d.Delay
	r.Waits[observe.Store] = max(r.Waits[observe.Store]-d.Delay, 0) // It was timed with the delay in it.
	r.Upstream = c.rules.upstreamName(c.class.Upstream)
	if c.class.Group >= 0 && len(c.rules.groups) > 0 {
		r.Group = c.rules.groups[c.class.Group+1].name
	}
	if c.class.HotKey >= 0 {
		r.HotKeyRule = c.rules.hot[c.class.HotKey].Name
	}
	for _, part := range calls {
		if slices.ContainsFunc(part.class.Limits, part.isKeyedOnPath) {
			r.Path = r.Path[:0]
		}
		for i := range part.limits {
			c.recordLimit(&part.limits[i])
		}
	}
}

func (c *call) isKeyedOnPath(hit policy.Hit) bool {
	return slices.Contains(c.rules.limits[hit.Limit].Key, "path")
}

func (c *call) recordLimit(m *matchedLimit) {
	l := observe.Limit{Name: m.rule.Name, Scope: m.rule.scope, Unit: m.rule.Unit, Override: m.hit.Override + 1, Amount: m.amount, Stated: m.stated}
	if !m.lacksKey {
		l.Fingerprint = c.gate.node.Conceal(m.key)
	}
	if m.hit.Rate != "" {
		l.Rate = m.quota.Rate
	}
	switch {
	case !m.isDecided() || m.charge.Decision.Reason == Canceled:
	case m.took():
		l.Decision = observe.Allowed
	case m.rule.shadow:
		l.Decision = observe.ShadowDenied
	default:
		l.Decision = observe.Denied
	}
	c.record.Limits = append(c.record.Limits, l)
}

// recordUsage notes how a call ended, once it is settled.
func (c *call) recordUsage(u *Usage) {
	r := c.record
	r.Status = u.Status
	if u.Status == 0 && u.outcome() == Abandoned && len(r.Method) > 0 {
		r.Status = statusClientClosed
	}
	r.Bytes = u.Bytes
	r.Rows = u.Rows
	r.Backend = u.Latency
	for i := range r.Limits {
		r.Limits[i].Amount = c.limits[i].amount
	}
}

func (c *call) endRecord() {
	c.gate.options.Observer.End(c.record)
	c.record = nil
}
