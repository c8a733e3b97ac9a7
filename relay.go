package headgate

import (
	"github.com/headgate-go/headgate/internal/relay"
	"github.com/headgate-go/headgate/policy"
	"github.com/headgate-go/headgate/shed"
)

// relayed lets fronts reach a Gate's relayGate without its being exported.
type relayed = relay.Holder[Pass]

// relayGate implements [relay.Gate].
type relayGate struct{ gate *Gate }

func (relayGate) HoldsPlace(p Pass) bool {
	c := p.lock()
	if c == nil {
		return false
	}
	defer c.mu.Unlock()
	return c.place != shed.Place{}
}

func (relayGate) PricesTransfer(p Pass) bool {
	c := p.lock()
	if c == nil {
		return false
	}
	defer c.mu.Unlock()
	return c.has(measured) && (c.pricing.Price.PerKiB > 0 || c.pricing.Price.PerMS > 0)
}

func (r relayGate) SawBody(a policy.Attributes, seen bool) {
	g := r.gate
	rules := g.rules.Load()
	rules.policy.BodyNeeds(a, func(need *policy.BodyNeed) {
		if need.Limit < 0 || len(need.Fields) == 0 {
			return
		}
		switch rule := rules.limits[need.Limit]; {
		case rule.off:
		case seen && rule.gaps.body.succeed():
			g.options.Logger.Info("a request's body has been seen, so the limit is enforced", "limit", rule.Name)
		case !seen && rule.gaps.body.miss():
			g.warnOfGap(rule, rule.bodyGap())
		}
	})
}

func (relayGate) SawEnd(p Pass, seen bool) {
	c := p.lock()
	if c == nil {
		return
	}
	defer c.mu.Unlock()
	for i := range c.limits {
		if rule := c.limits[i].rule; rule.is(measured | concurrent) {
			c.gate.noteEnd(rule, seen)
		}
	}
}
