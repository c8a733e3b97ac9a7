package headgate

import (
	"context"
	"slices"

	"github.com/headgate-go/headgate/limit"
	"github.com/headgate-go/headgate/shed"
)

// AdmitTogether is Admit for calls whose work is done as one, such as the
// commands of a transaction. They take one slot of each bucket between them, and
// one place in the shedder: that of the first call. If any is denied, all end and
// are refunded, and the Decision is the denial. Otherwise call Done on each.
func AdmitTogether(ctx context.Context, calls []Call) (d Decision) {
	held := map[slotID]bool{}
	// The first goes last, so that no place is held while another call waits.
	for i, h := range slices.Backward(calls) {
		c := h.undecided()
		if c == nil {
			return cancelAll(calls, endedCall)
		}
		c.identify(ctx)
		c.prepareCharges(false)
		c.dropSlots(held)
		if i > 0 {
			c.shedder = nil
		}
		d = Decision{}
		c.admit(ctx, &d)
		if !d.Allowed {
			return cancelAll(calls, d)
		}
	}
	return d
}

// Follow lets a call go under the place that p holds in the shedder, if p still
// holds one, and both have the same shedder and class. It is for work so small that
// a place of its own would say nothing of load, such as a pipeline's next quick command.
// It reports whether the call now needs no place. Call it before Admit.
func (h Call) Follow(p Pass) bool {
	leader := p.lock()
	if leader == nil {
		return false
	}
	shedder, class, holds := leader.shedder, leader.class.Class, leader.place != shed.Place{}
	leader.mu.Unlock()
	c := h.undecided()
	if c == nil || !holds || c.shedder != shedder || c.class.Class != class {
		return false
	}
	c.shedder = nil
	return true
}

func cancelAll(calls []Call, d Decision) Decision {
	for _, h := range calls {
		h.Cancel()
	}
	return d
}

// Cancel ends a call whose work will not be done, and refunds all that it took.
func (h Call) Cancel() {
	c := h.lock()
	if c == nil {
		return
	}
	c.serial++
	place := c.takePlace()
	c.mu.Unlock()
	place.Done(shedOutcomes[Failed])
	for i := range c.charges {
		if charge := &c.charges[i]; !charge.Insist {
			charge.Cancel()
		}
	}
	c.recycle()
}

// slotID names the bucket of a concurrency limit.
type slotID struct {
	limit string
	key   limit.Key
}

// dropSlots keeps the call from taking the slots in held, and adds its others there.
func (c *call) dropSlots(held map[slotID]bool) {
	if !c.has(concurrent) {
		return
	}
	kept := c.limits[:0]
	for _, m := range c.limits {
		if m.rule.is(concurrent) && !m.lacksKey {
			id := slotID{m.rule.Name, m.key}
			if held[id] {
				continue
			}
			held[id] = true
		}
		kept = append(kept, m)
	}
	c.limits = kept
	c.charges = c.charges[:c.rateCharges]
	for i := range c.limits {
		if m := &c.limits[i]; m.rule.is(concurrent) && !m.lacksKey {
			c.addCharge(m)
		}
	}
}
