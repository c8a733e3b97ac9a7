package headgate

import (
	"bytes"
	"slices"
	"unsafe"

	"github.com/headgate-go/headgate/internal/engine"
	"github.com/headgate-go/headgate/limit"
	"github.com/headgate-go/headgate/policy"
)

// matchedLimit is a limit that applies to a request. A request that can be read
// in several ways has one for each of its keys, next to each other.
type matchedLimit struct {
	rule  *limitRule
	quota *quota
	hit   *policy.Hit
	key   limit.Key

	// charge is set by prepareCharges. If lacksKey, it is a shared denial, never to be changed.
	charge *engine.Charge
	debit  debit

	amount float64
	// least is set if the amount is an estimate, as in engine.Charge.
	least float64

	// lacksKey means that the key is missing or ambiguous.
	lacksKey bool
	// stated means that the request gave its amount, and unestimated that the
	// limit had no estimate for it yet.
	stated, unestimated bool
	// charged means that it was decided before the caller was identified.
	charged bool
	// refunded is set once Pass.Responded has returned the charge.
	refunded bool
	// repeated marks a charge that is also an earlier request's, and probe one
	// that only asks whether a unit is left. Both are for Check.
	repeated, probe bool
}

// The charges of a limit that cannot tell a request's bucket.
var (
	missingKey   = engine.Charge{Decision: engine.Decision{Reason: MissingKey, Remaining: -1}}
	ambiguousKey = engine.Charge{Decision: engine.Decision{Reason: Ambiguous, Remaining: -1}}
)

// matchLimits finds the bucket for each limit that the policy matched.
func (c *call) matchLimits() {
	if len(c.class.Keyless) > 0 && !c.class.Pending {
		c.noteKeyless()
	}
	var key limit.Key
	var hashed *policy.Hit
	hits := c.class.Limits
	for i := range hits {
		hit := &hits[i]
		rule := c.rules.limits[hit.Limit]
		if rule.off || c.class.Pending && !rule.early {
			continue
		}
		if !rule.gaps.key[c.front].works() {
			c.noteKey(rule)
		}
		if c.nested && slices.Contains(c.applied, rule.counters) {
			continue
		}
		// Neighbouring limits often have the same key, which is then hashed once.
		if hashed == nil || !bytes.Equal(hit.Key, hashed.Key) {
			hashed = hit
			key = c.gate.fingerprint(hit.Key)
		}
		if rule.overridable {
			c.addOverridden(rule, hit, key)
		} else {
			c.addLimit(rule, rule.own, hit, key)
		}
	}
}

// addOverridden adds a limit under each override that the request may match.
func (c *call) addOverridden(rule *limitRule, hit *policy.Hit, key limit.Key) {
	if hit.AliasOf != nil && c.gate.overrideCovers(rule, hit) {
		return
	}
	first := len(c.limits)
	q, _ := rule.quotaOfHit(hit, hit.Override, key)
	c.addLimit(rule, q, hit, key)
	for _, override := range hit.OtherOverrides {
		if q, _ := rule.quotaOfHit(hit, override, key); q.countsApartFrom(c.limits[first:]) {
			c.addLimit(rule, q, hit, key)
		}
	}
	c.addCounter(rule, hit, key, first)
}

func (g *Gate) fingerprint(encoded []byte) limit.Key {
	return g.node.Key(unsafe.String(unsafe.SliceData(encoded), len(encoded)))
}

func (c *call) addLimit(rule *limitRule, q *quota, hit *policy.Hit, key limit.Key) {
	if q == unlimited && hit.Ambiguous == "" {
		return
	}
	c.limits = append(c.limits, matchedLimit{}) // filled in place, which saves a copy
	m := &c.limits[len(c.limits)-1]
	m.rule = rule
	m.quota = q
	m.hit = hit
	m.key = key
	m.amount = 1
	if hit.Missing || hit.Ambiguous != "" {
		c.noteLackOfKey(m)
	} else {
		c.kinds |= rule.kinds
	}
}

func (c *call) noteLackOfKey(m *matchedLimit) {
	m.lacksKey = true
	m.charge = &missingKey
	if m.hit.Ambiguous != "" {
		m.charge = &ambiguousKey
	}
	if !m.rule.shadow {
		c.lacksKey = true
	}
}

// stateAmounts takes the amounts that the request gives in advance.
func (c *call) stateAmounts(cost map[string]float64) {
	for i := range c.limits {
		m := &c.limits[i]
		if amount, ok := cost[m.rule.Unit]; ok && m.rule.counts != slots {
			m.amount = amount
			m.stated = true
		}
	}
}

// countsApartFrom reports whether q has a count that none of the limits is charged to.
func (q *quota) countsApartFrom(limits []matchedLimit) bool {
	return q != unlimited && !slices.ContainsFunc(limits, func(m matchedLimit) bool {
		return m.lacksKey || m.quota.limiter.SharesCount(q.limiter)
	})
}
