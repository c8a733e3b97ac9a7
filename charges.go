package headgate

import (
	"context"
	"slices"

	"github.com/headgate-go/headgate/internal/engine"
	"github.com/headgate-go/headgate/internal/observe"
)

// prepareCharges makes a charge for each matched limit, rate limits first, unless
// it has done so already. If cached, the request is expected to need no backend.
func (c *call) prepareCharges(cached bool) {
	if c.stage != begun {
		return
	}
	c.stage = prepared
	limits := c.limits
	c.charges = slices.Grow(c.charges, len(limits))
	for i := range limits {
		m := &limits[i]
		if m.lacksKey || m.rule.is(concurrent) {
			continue
		}
		if m.rule.is(settling) && !m.charged {
			c.planSettlement(m, cached)
		}
		c.addCharge(m)
	}
	c.rateCharges = len(c.charges)
	for i := 0; c.has(concurrent) && i < len(limits); i++ {
		if m := &limits[i]; !m.lacksKey && m.rule.is(concurrent) {
			c.addCharge(m)
		}
	}
}

// planSettlement estimates an amount that only the request's end will tell.
func (c *call) planSettlement(m *matchedLimit, cached bool) {
	switch {
	case m.stated || !m.rule.is(measured):
	case cached && m.rule.counts == requestUnits:
		// The caller's estimate was learned from reads of the backend, and could
		// deny an answer that it can afford. Settlement corrects a wrong guess.
		m.amount = c.pricing.Price.Base
	default:
		c.estimate(m)
	}
	if m.isProvisional() && c.gate.options.Now == nil {
		m.debit.provisional = true
		c.provisional = true
	}
}

// addCharge needs room in c.charges, which must not move: matched limits point into it.
func (c *call) addCharge(m *matchedLimit) {
	n := len(c.charges)
	c.charges = c.charges[:n+1]
	charge := &c.charges[n]
	if m.charged {
		*charge = *m.charge
		m.charge = charge
		return
	}
	*charge = engine.Charge{} // filled in place, which saves a copy
	charge.Limiter = m.quota.limiter
	charge.Key = m.key
	charge.Amount = m.amount
	charge.Least = m.least
	charge.Shadow = m.rule.shadow
	if m.rule.is(settling) {
		charge.ExpectSettlement()
	}
	m.charge = charge
	if c.preflight && !m.rule.countsOptions() {
		charge.Key = c.gate.preflightKey(m.hit.Key)
	}
}

// limitsRatesFirst reports whether the call may wait, for its rate or until it is
// ready, which it must not do while it holds a slot.
func (c *call) limitsRatesFirst() bool {
	return c.stage != prepared || c.has(delaying) && c.has(concurrent) || c.awaitsReady()
}

func (c *call) awaitsReady() bool { return c.ready != nil && (c.shedder != nil || c.has(concurrent)) }

// takeRates charges the rate limits, unless it has done so already.
func (c *call) takeRates(ctx context.Context) bool {
	if c.stage == prepared {
		c.stage = ratesDenied
		if c.take(ctx, c.charges[:c.rateCharges]) {
			c.stage = ratesAllowed
		}
	}
	return c.stage == ratesAllowed
}

// takeAll charges whatever has not been charged, in one round trip.
func (c *call) takeAll(ctx context.Context) bool { return c.take(ctx, c.charges) }

func (c *call) take(ctx context.Context, charges []engine.Charge) (allowed bool) {
	since := c.record.Elapsed()
	switch {
	case c.lacksKey:
		c.refundEarlyCharges()
	case len(charges) == 0:
		return true
	case c.provisional:
		allowed = c.takeProvisional(ctx, charges)
	default:
		allowed = c.gate.node.Take(ctx, charges)
	}
	c.record.Waited(observe.Store, since)
	return allowed
}

// took reports whether the limit allowed the request.
func (m *matchedLimit) took() bool { return m.charge.Decision.Allowed }

// isDecided is false if the request was never put to the limit.
func (m *matchedLimit) isDecided() bool { return m.took() || m.charge.Decision.Reason != "" }

// withinRates reports whether no enforced rate limit has denied the request.
func (c *call) withinRates() bool {
	for i := range c.rateCharges {
		if charge := &c.charges[i]; !charge.Shadow && charge.Decision.Reason != "" {
			return false
		}
	}
	return !c.lacksKey
}

// settle corrects each charge to what the request really used, and releases its slots.
func (c *call) settle(u *Usage) {
	if u.Latency == 0 && c.pricing.Price.PerMS > 0 && c.has(measured) && !c.statedUnits() {
		u.Latency = c.gate.elapsed() - c.admittedAt
	}
	limits := c.limits
	for i := range limits {
		m := &limits[i]
		switch {
		case !m.rule.is(settling) && len(u.Cost) == 0 || !m.debited():
		case !m.refunded:
			m.amount = c.gate.settle(&c.pricing, m.rule, m.charge, m.charge.Amount, m.stated, u)
		case u.statusKnown():
			m.amount = c.gate.settle(&c.pricing, m.rule, m.charge, m.amount, m.stated, u)
		}
	}
}

// statedUnits reports whether the request gave its request units in advance.
func (c *call) statedUnits() bool {
	return slices.ContainsFunc(c.limits, func(m matchedLimit) bool { return m.stated && m.rule.counts == requestUnits })
}
