package headgate

import (
	"sync/atomic"
	"time"
)

// A shadow limit should count what it would deny if it were enforced. Alone, its
// bucket counts too little beside a looser limit that is enforced. With 25/s in
// shadow mode, 40/s enforced and a flood:
//
//  1. the enforced limit spends its units on requests that the shadow limit denies,
//  2. so it denies some requests for which the shadow limit has a unit,
//  3. and that unit is refunded, and makes the next request look allowed too.
//
// Enforced, the stricter limit would have been the one to deny all of the excess.
// So a request that another limit denies also counts against a shadow limit that
// is the bottleneck for its key: one that is nearly empty, and has denied an
// admitted request within its period. No bucket is charged differently.

const (
	// bottleneckSlots is how many keys are tracked. One that loses its slot to
	// another gets it back with its next shadow denial.
	bottleneckSlots = 1024
	// A bucket is nearly empty with at most this many requests left, or this part.
	nearlyEmptyRequests, nearlyEmptyPart = 2, 0.1
	// bottleneckTick is the unit of a slot's time, whose 32 bits last for 13 years.
	bottleneckTick = 100 * time.Millisecond
)

// bottlenecks holds in each slot 32 bits of a key's hash, and the time until
// which the shadow limit is that key's bottleneck.
type bottlenecks [bottleneckSlots]atomic.Uint64

func (b *bottlenecks) slot(m *matchedLimit) (slot *atomic.Uint64, tag uint64) {
	hash := m.key.Sum64() ^ m.rule.salt
	return &b[hash%bottleneckSlots], hash >> 32
}

// noteBottleneck records that a shadow limit has denied a request that was admitted.
func (c *call) noteBottleneck(m *matchedLimit) {
	slot, tag := c.gate.bottlenecks.slot(m)
	until := (c.gate.elapsed()+m.quota.Rate.Per)/bottleneckTick + 1
	if entry := tag<<32 | uint64(uint32(until)); slot.Load() != entry {
		slot.Store(entry)
	}
}

// isBottleneck reports whether m is a shadow limit that would have denied, in
// another limit's place, a request that it has allowed.
func (c *call) isBottleneck(m *matchedLimit, d *Decision) bool {
	if !m.rule.shadow || m.rule.is(concurrent) || d.Reason != RateLimited {
		return false
	}
	nearlyEmpty := max(nearlyEmptyRequests*m.amount, nearlyEmptyPart*m.quota.capacity())
	if float64(m.charge.Decision.Remaining) > nearlyEmpty {
		return false
	}
	slot, tag := c.gate.bottlenecks.slot(m)
	entry := slot.Load()
	return entry>>32 == tag && uint32(c.gate.elapsed()/bottleneckTick) < uint32(entry)
}
