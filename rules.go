package headgate

import (
	"cmp"
	"errors"
	"fmt"
	"hash/maphash"

	"github.com/headgate-go/headgate/internal/identity"
	"github.com/headgate-go/headgate/internal/observe"
	"github.com/headgate-go/headgate/limit"
	"github.com/headgate-go/headgate/policy"
)

// rules is a policy and the run-time changes to it, ready to enforce. It is
// never modified, and its lists are in the policy's order.
type rules struct {
	policy *policy.Policy
	prices []price
	limits []*limitRule
	named  map[string]*limitRule
	hot    []*hotRule
	// redactor is nil unless the gate has an observer.
	redactor *observe.Redactor
	// callers is nil unless the policy has jwt or lookups.
	callers *identity.Set
	// groups has the requests of no group first. It is empty without shedding.
	groups    []shedGroup
	upstreams []upstreamRule
}

type limitRule struct {
	// Limit has the mode in force, which an operator may have set.
	policy.Limit
	index int
	// salt keeps its estimates apart from other limits'.
	salt   uint64
	counts counted
	kinds  limitKinds
	tokens tokenParts
	// shadow and off are its Mode, and overridable says that it has any override.
	shadow, off, overridable bool
	// scope names its conditions in the access log.
	scope string
	// early marks a rate limit that needs no token or lookup.
	early bool
	// plans is nil without rate_from.
	plans *plans
	// own is the limit's quota, and overrides are those of the policy's overrides.
	own       *quota
	overrides []*quota
	// keyOverrides were made at run time. It is nil if there are none.
	keyOverrides map[limit.Key]keyOverride
	counters     *limitCounters
	gaps         *gaps
}

var hashSeed = maphash.MakeSeed()

// installLocked puts p and the controls in force, or changes nothing.
func (g *Gate) installLocked(p *policy.Policy) error {
	if g.closed {
		return errors.New("headgate: the gate is closed")
	}
	old, spec := g.rules.Load(), p.Spec()
	r := &rules{policy: p, named: make(map[string]*limitRule, len(spec.Limits))}
	var err error
	if r.callers, err = identity.New(p, old.callers, identity.Options{Logger: g.options.Logger, Now: g.options.Now}); err != nil {
		return fmt.Errorf("headgate: %w", err)
	}
	for _, c := range spec.Costs {
		r.prices = append(r.prices, price{c.Base, c.PerRow, c.PerKiB, c.PerMS})
	}
	for i, l := range spec.Limits {
		rule, err := g.limitRule(i, l, old.named[l.Name])
		if err != nil {
			r.callers.Close(old.callers)
			return fmt.Errorf("headgate: limit %q: %w", l.Name, err)
		}
		rule.scope = observe.Scope(&spec, &l)
		rule.early = rule.counts != slots && !p.NeedsResolver(i)
		r.limits, r.named[l.Name] = append(r.limits, rule), rule
	}
	for _, o := range g.controls.Overrides {
		if rule := r.named[o.Limit]; rule != nil {
			rule.overrideKey(o)
		}
	}
	for i := range spec.HotKeys {
		h := &spec.HotKeys[i]
		h.Mode = cmp.Or(g.controls.Modes[h.Name], h.Mode)
	}
	r.hot = replaceHotRules(old.hot, p, spec.HotKeys)
	r.groups = g.shedGroupsLocked(spec.Shedding, spec.Upstreams)
	r.setUpstreams(spec.Upstreams)
	r.redactor = g.options.Observer.Follow(p)
	g.rules.Store(r)
	old.callers.Close(r.callers)
	return nil
}

func (g *Gate) limitRule(index int, l policy.Limit, old *limitRule) (*limitRule, error) {
	l.Mode = cmp.Or(g.controls.Modes[l.Name], l.Mode)
	rule := &limitRule{Limit: l, index: index, salt: maphash.String(hashSeed, l.Name+" "+l.Unit), counts: countedBy(l)}
	rule.kinds = kindsOf(l)
	rule.tokens = tokenUnits[l.Unit]
	rule.shadow = l.Mode == policy.Shadow
	rule.off = l.Mode == policy.Off
	rule.plans = newPlans(&l, g.options.Logger)
	rule.overridable = l.RateFrom != "" || len(l.Overrides) > 0
	if rule.is(measured) {
		g.estimates.reserve()
	}
	if old != nil {
		rule.counters = old.counters
	} else {
		rule.counters = new(limitCounters)
	}
	rule.gaps = gapsOf(rule, old)
	return rule, g.setQuotas(rule)
}

// price returns the price of requests under a cost rule, or under none.
func (r *rules) price(cost int) *price {
	if cost < 0 {
		return &defaultPrice
	}
	return &r.prices[cost]
}

var defaultPrice = price{Base: 1}
