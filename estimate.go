package headgate

import (
	"math"
	"math/bits"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate/limit"
)

const (
	// estimateBits sizes the table at 2 MiB, for a quarter of a million callers.
	// A caller that loses its place starts again from the limit's average.
	estimateBits = 18
	// callerGain follows a change in a caller's habits within about ten requests,
	// and averageGain smooths over a few dozen callers.
	callerGain  = 1.0 / 4
	averageGain = 1.0 / 16

	// A drained token bucket is never quite empty, since it refills all the time.
	// It has something left once it holds leftShare of the estimate, or has
	// refilled for leftAfter.
	leftShare = 0.1
	leftAfter = 3 * time.Second
)

// estimate sets what to debit at admission when no amount is stated. If that is a
// guess, it also sets the least that must be left in the bucket.
func (c *call) estimate(m *matchedLimit) {
	if c.tokens != nil && m.rule.tokens != 0 {
		c.reserveTokens(m)
	} else {
		c.estimateFromHistory(m)
	}
}

func (c *call) estimateFromHistory(m *matchedLimit) {
	m.amount, m.least = c.gate.estimates.guess(&c.pricing, m.rule, m.quota.Quota, m.key)
	if m.rule.counts == reportedUnits && c.front == inProcess && !c.preflight {
		c.coverUnestimated(m)
	}
}

func (e *estimates) guess(p *pricing, r *limitRule, q *Quota, k limit.Key) (amount, least float64) {
	floor := min(1, q.capacity())
	if r.counts == requestUnits {
		floor = p.Price.Base
	}
	guess, ok := e.get(p.estimateKey(r, k))
	if !ok && r.Estimate > 0 {
		guess, ok = r.Estimate, true
	}
	if !ok {
		guess, ok = e.get(p.estimateKey(r, everyone))
	}
	if !ok {
		return floor, 0
	}
	guess = min(guess, q.capacity()) // so that a full bucket can always pay it
	return guess, leastLeft(q, guess, floor)
}

// leastLeft is what a bucket must hold to admit a request with that estimate.
func leastLeft(q *Quota, guess, floor float64) float64 {
	least := max(floor, 1)
	if q.Burst > 0 {
		least = max(least, min(leftShare*guess, q.Rate.N*float64(leftAfter)/float64(q.Rate.Per)))
	}
	return least
}

// coverUnestimated handles a limit's first requests. Until the first report
// there is no estimate, and a request is debited one unit. Once there is one,
// the bucket must have it left for each of those that is still in flight.
func (c *call) coverUnestimated(m *matchedLimit) {
	total, key := &m.rule.counters.unestimated, pendingKey{m.rule.salt, m.key}
	switch {
	case m.least == 0:
		m.unestimated, c.unestimated = true, true
		total.Add(1)
		c.gate.pending.addUnestimated(key, 1)
	case total.Load() > 0:
		owed := m.amount * float64(c.gate.pending.addUnestimated(key, 0))
		m.least = min(m.least+owed, m.quota.capacity())
		m.amount = max(m.amount, m.least)
	}
}

func (c *call) forgetUnestimated() {
	for i := range c.limits {
		c.forgetIfUnestimated(&c.limits[i])
	}
}

func (c *call) forgetIfUnestimated(m *matchedLimit) {
	if m.unestimated {
		m.rule.counters.unestimated.Add(-1)
		c.gate.pending.addUnestimated(pendingKey{m.rule.salt, m.key}, -1)
	}
}

// everyone is the key under which a limit's average is kept.
var everyone limit.Key

// estimateKey keeps a caller's amounts apart by limit and by cost rule.
func (p *pricing) estimateKey(r *limitRule, k limit.Key) uint64 {
	const golden = 0x9e3779b97f4a7c15 // spreads small indexes over all bits
	return k.Sum64() ^ r.salt ^ uint64(p.Cost+1)*golden
}

// estimates is a moving average of recent amounts for each caller, in constant
// memory. A cell holds half of the key above a float32.
type estimates struct {
	cells atomic.Pointer[[1 << estimateBits]atomic.Uint64]
}

// reserve makes the table when a policy first needs it.
func (e *estimates) reserve() {
	if e.cells.Load() == nil {
		e.cells.Store(new([1 << estimateBits]atomic.Uint64))
	}
}

func (e *estimates) cell(key uint64) (cell *atomic.Uint64, tag uint64) {
	return &e.cells.Load()[bits.RotateLeft64(key, estimateBits)%(1<<estimateBits)], key<<32 | 1<<32
}

func (e *estimates) get(key uint64) (float64, bool) {
	cell, tag := e.cell(key)
	v := cell.Load()
	return float64(math.Float32frombits(uint32(v))), v>>32 == tag>>32
}

// learn adds a measured amount to its caller's average and to its limit's.
func (e *estimates) learn(p *pricing, r *limitRule, k limit.Key, amount float64) {
	e.add(p.estimateKey(r, k), amount, callerGain)
	e.add(p.estimateKey(r, everyone), amount, averageGain)
}

// add lets racing updates overwrite each other, which loses only a sample. It
// skips an amount near the average, so that cores rarely write to one cell.
func (e *estimates) add(key uint64, amount, gain float64) {
	const near = 0.02
	if old, ok := e.get(key); ok {
		if math.Abs(amount-old) <= near*old {
			return
		}
		amount = old + (amount-old)*gain
	}
	cell, tag := e.cell(key)
	cell.Store(tag | uint64(math.Float32bits(float32(amount))))
}
