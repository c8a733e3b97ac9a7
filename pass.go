package headgate

import (
	"slices"

	"github.com/headgate-go/headgate/shed"
)

// Pass is an admitted request's hold on its units, its slots and its place in
// the shedder, until [Pass.Done]. It may be copied, and used from any goroutine.
// The zero Pass, which comes with a denial, does nothing.
type Pass struct {
	call   *call
	serial uint64
}

// lock returns the call with its mutex held, or nil if it has ended.
func (p Pass) lock() *call {
	c := p.call
	if c == nil {
		return nil
	}
	c.mu.Lock()
	if c.serial != p.serial {
		c.mu.Unlock()
		return nil
	}
	return c
}

// Responded says that the request's status is known, though its work may go on.
// Limits with count_status that do not count it are refunded at once. Done must
// still be called, and if its status is one that counts, they are charged again.
func (p Pass) Responded(status int) {
	c := p.lock()
	if c == nil {
		return
	}
	defer c.mu.Unlock()
	if c.stage != decided || !c.has(countsStatus) || status == 0 {
		return
	}
	for i := range c.limits {
		m := &c.limits[i]
		if m.lacksKey || len(m.rule.CountStatus) == 0 {
			continue
		}
		if !m.refunded && !slices.Contains(m.rule.CountStatus, status) {
			early := *m.charge // the charge itself stays open, in case Done's status counts
			early.Settle(0)
			m.charge.Amount = 0
			m.refunded = true
		}
		c.closeDebit(m, true)
	}
}

// FirstEvent says that a stream has sent its first event. The shedder takes the
// time until then as the request's latency, and its place is free. Its slots
// and its settlement still wait for Done.
func (p Pass) FirstEvent() { p.leaveShedder(shed.Served) }

// Yield gives up the request's place in the shedder, for work that goes on at
// the client's pace, such as a WebSocket or a slow transfer. Its slots and its
// settlement still wait for Done.
func (p Pass) Yield() { p.leaveShedder(shed.Left) }

func (p Pass) leaveShedder(outcome shed.Outcome) {
	c := p.lock()
	if c == nil {
		return
	}
	place := c.takePlace()
	c.mu.Unlock()
	place.Done(outcome)
}

func (c *call) takePlace() shed.Place {
	place := c.place
	c.place = shed.Place{}
	return place
}

// Metered reports whether any limit will read the rows, bytes, latency or cost
// in this request's Usage. If not, a front need not measure them.
func (p Pass) Metered() bool { return p.has(measured) }

// Holds reports whether the request holds a slot of a concurrency limit.
func (p Pass) Holds() bool { return p.has(concurrent) }

// CountsStatus reports whether a limit with count_status waits for the request's status.
func (p Pass) CountsStatus() bool { return p.has(countsStatus) }

// Timed reports whether the request's latency will be used: by a limit's price,
// or in its record.
func (p Pass) Timed() bool {
	c := p.lock()
	if c == nil {
		return false
	}
	defer c.mu.Unlock()
	return c.has(measured) && c.pricing.Price.PerMS > 0 || c.record != nil
}

func (p Pass) has(kinds limitKinds) bool {
	c := p.lock()
	if c == nil {
		return false
	}
	defer c.mu.Unlock()
	return c.has(kinds)
}
