package headgate

import (
	"context"
	"slices"

	"github.com/headgate-go/headgate/internal/observe"
)

// Check applies rate limits alone, for a gateway that never says how a request
// ended. It appends a decision for each of rs to into.
//
// Several requests are charged and counted as one: a bucket that more than one
// of them names is charged once, with the largest amount. Each decision speaks
// for its own request's limits, and unless all are allowed nothing is charged
// but what is already Spent. Cancelling ctx refunds nothing, because a gateway
// that gives up on its question usually lets the request through.
//
// Concurrency limits, shedding and hot keys do not apply. A limit with
// count_status counts every request, and request units cost their base. A named
// unit costs nothing unless Request.Cost states it, but some must be left.
func (g *Gate) Check(ctx context.Context, into []Decision, rs ...Request) []Decision {
	if len(rs) == 0 {
		return into
	}
	rules := g.rules.Load()
	calls := make([]*call, 0, 8) // on the stack, for all but the largest checks
	for i, r := range rs {
		r.continues = i > 0
		c := g.begin(gateway, rules, &r)
		c.warnOfLocalLayers()
		if rules.policy.NeedsBodies() {
			c.noteBodyFields(r.Attributes)
		}
		calls = append(calls, c)
	}
	if identifyAll(ctx, calls, rs) {
		takeUnsettled(ctx, calls, rs)
	}

	start := len(into)
	for _, c := range calls {
		c.returnProbes()
		into = append(into, Decision{})
		c.describe(&into[len(into)-1])
	}
	countAsOne(calls, into[start:])
	for _, c := range calls {
		c.recycle()
	}
	return into
}

// takeUnsettled charges the calls' limits together, and reports whether all allow them.
func takeUnsettled(ctx context.Context, calls []*call, rs []Request) (allowed bool) {
	matched := 0
	for _, c := range calls {
		matched += len(c.limits)
	}
	first := calls[0]
	first.charges = slices.Grow(first.charges, matched)
	for i, c := range calls {
		c.chargeUnsettled(rs[i].Spent, first, calls[:i])
	}
	first.checkContext.Context = ctx
	if anyLacksKey(calls) {
		first.takeSpent()
		for _, c := range calls {
			c.refundEarlyCharges()
		}
	} else {
		since := first.record.Elapsed()
		allowed = first.gate.node.Take(&first.checkContext, first.charges)
		first.record.Waited(observe.Store, since)
	}
	first.checkContext.Context = nil
	return allowed
}

func anyLacksKey(calls []*call) bool {
	return slices.ContainsFunc(calls, func(c *call) bool { return c.lacksKey })
}

// takeSpent charges the work already done by a Check that is denied in any case.
func (c *call) takeSpent() {
	for i := range c.charges {
		if c.charges[i].Insist {
			c.gate.node.Take(&c.checkContext, c.charges[i:i+1])
		}
	}
}

// uncancelled is a context that keeps its parent's deadline, which bounds a
// wait under max_delay, but never ends.
type uncancelled struct{ context.Context }

func (*uncancelled) Done() <-chan struct{} { return nil }
func (*uncancelled) Err() error            { return nil }

// chargeUnsettled adds c's rate limits to first's charges, at amounts that
// will never be corrected.
func (c *call) chargeUnsettled(spent bool, first *call, earlier []*call) {
	c.limits = slices.DeleteFunc(c.limits, func(m matchedLimit) bool {
		c.noteUnsettled(&m)
		return m.rule.counts == slots
	})
	for i := range c.limits {
		m := &c.limits[i]
		if m.lacksKey {
			continue
		}
		asks := m.rule.counts == reportedUnits && !m.stated || spent && m.stated && m.amount == 0
		if asks {
			m.amount = min(1, m.quota.capacity())
			m.probe = true
		} else if m.rule.counts == requestUnits && !m.stated {
			m.amount = c.pricing.Price.Base
		}
		if same := sameBucket(earlier, m); same != nil {
			same.join(m)
		} else {
			first.addCharge(m)
		}
		if spent && m.stated && !asks {
			m.charge.Insist = true
		}
	}
}

// sameBucket returns the first limit that calls have matched with m's bucket, or nil.
func sameBucket(calls []*call, m *matchedLimit) *matchedLimit {
	for _, c := range calls {
		for i := range c.limits {
			if o := &c.limits[i]; o.rule == m.rule && o.key == m.key && !o.lacksKey && o.quota.limiter.SharesCount(m.quota.limiter) {
				return o
			}
		}
	}
	return nil
}

// join makes m's charge stand for a later matched limit on the same bucket too.
func (m *matchedLimit) join(later *matchedLimit) {
	switch {
	case later.probe:
	case m.probe:
		m.charge.Amount = later.amount
		m.probe = false
	default:
		m.charge.Amount = max(m.charge.Amount, later.amount)
	}
	later.charge = m.charge
	later.repeated = true
	later.probe = false
}

// returnProbes gives back the units that were taken only to see that they were there.
func (c *call) returnProbes() {
	for i := range c.limits {
		if m := &c.limits[i]; m.probe {
			m.charge.Cancel()
			m.charge.Amount = 0
		}
	}
}

// countAsOne counts the calls of one Check as one request.
func countAsOne(calls []*call, decisions []Decision) {
	joint := Decision{Allowed: true, Class: decisions[0].Class}
	for i := range decisions {
		d := &decisions[i]
		joint.Delay = max(joint.Delay, d.Delay)
		joint.Degraded = joint.Degraded || d.Degraded
		if joint.Allowed && !d.Allowed {
			joint.Allowed = false
			joint.Reason = d.Reason
			joint.Limit = d.Limit
			joint.Status = d.Status
			joint.Class = d.Class
		}
	}
	shadowed := false
	for _, c := range calls {
		shadowed = c.countLimits(&joint) || shadowed
	}
	calls[0].countRequest(&joint, shadowed)
	if calls[0].record != nil {
		calls[0].recordDecision(&joint, calls...)
	}
}
