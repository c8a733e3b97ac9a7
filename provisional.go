package headgate

import (
	"context"
	"time"

	"github.com/headgate-go/headgate/internal/engine"
)

// A provisional debit is one that settlement may well refund: any under
// count_status, and a large estimate. A bucket that such debits have emptied is
// not known to be used up. So under count_status a request that finds it empty
// waits its turn, and any other is told to try again soon.

const (
	// largeEstimate is the share of a bucket from which an estimate is provisional.
	largeEstimate = 0.01
	// retrySoon replaces the RetryAfter of a denial that a refund may lift.
	retrySoon = 2 * time.Second
)

// debit is a matched limit's standing in pendingDebits.
type debit struct {
	provisional bool
	state       debitState
	// version is that of the bucket's entry when the matched limit began to try.
	version uint64
}

type debitState uint8

const (
	debitClosed debitState = iota
	debitTrying
	debitOpen
)

func (m *matchedLimit) isProvisional() bool {
	return !m.rule.shadow &&
		(m.rule.is(countsStatus) || m.least > 0 && m.amount >= largeEstimate*m.quota.capacity())
}

// takeProvisional is Node.Take for a call with provisional debits.
func (c *call) takeProvisional(ctx context.Context, charges []engine.Charge) bool {
	var waiter refundWaiter
	defer waiter.leave(&c.gate.pending)
	for !c.tryProvisional(ctx, charges) {
		m, next := c.judgeDenials(len(charges) > c.rateCharges)
		if next != awaitRefund && next != tryAgain {
			return false
		}
		if !waiter.await(ctx, &c.gate.pending, m.pendingKey(), next == tryAgain) {
			return false
		}
		c.undecide()
	}
	return true
}

// tryProvisional records the debits before it takes them, so that a request
// that they deny always finds them.
func (c *call) tryProvisional(ctx context.Context, charges []engine.Charge) bool {
	pending := &c.gate.pending
	for i := range c.limits {
		if m := &c.limits[i]; m.debit.provisional && m.debit.state == debitClosed {
			m.debit.version = pending.try(m.pendingKey())
			m.debit.state = debitTrying
		}
	}
	allowed := c.gate.node.Take(ctx, charges)
	for i := range c.limits {
		m := &c.limits[i]
		switch {
		case !allowed && m.debit.provisional && m.took():
			c.closeDebit(m, m.debit.state == debitOpen)
		case allowed && m.debit.state == debitTrying:
			pending.open(m.pendingKey(), c.gate.elapsed())
			m.debit.state = debitOpen
		}
	}
	return allowed
}

// judgeDenials shortens each wait that a refund may end. It says what the
// request should do next, and for the sake of which matched limit.
func (c *call) judgeDenials(withSlots bool) (blocking *matchedLimit, next verdict) {
	final := false
	for i := range c.limits {
		m := &c.limits[i]
		if m.lacksKey || m.rule.is(concurrent) && !withSlots || m.took() || m.rule.shadow {
			continue
		}
		d := &m.charge.Decision
		if m.debit.state != debitTrying || d.Reason != RateLimited || d.RetryAfter == 0 {
			c.closeDebit(m, false)
			final = true
			continue
		}
		byStatus := len(m.rule.CountStatus) > 0
		unseen := byStatus && c.gate.mayRefundUnseen(d)
		verdict := c.gate.pending.judge(m.pendingKey(), m.debit.version, c.gate.elapsed(), d.RetryAfter, unseen)
		m.debit.state = debitClosed
		if verdict != usedUp {
			d.RetryAfter = min(d.RetryAfter, retrySoon)
		}
		final = final || !byStatus || verdict == usedUp || verdict == stalled
		blocking, next = m, verdict
	}
	if final {
		return nil, usedUp
	}
	return blocking, next
}

// mayRefundUnseen reports whether a refund that this gate does not track may lift a
// denial: another node's, or one still on its way to the store. The engine asks for
// only a short wait when it knows of one.
func (g *Gate) mayRefundUnseen(d *engine.Decision) bool {
	return g.options.Store != nil && (d.RetryAfter <= fleetDoubt || !d.Degraded && g.node.Peers() > 1)
}

// undecide makes denied and refunded charges ready for another Take.
func (c *call) undecide() {
	for i := range c.limits {
		if m := &c.limits[i]; !m.lacksKey && !m.charge.Insist {
			old := m.charge
			*old = engine.Charge{Limiter: old.Limiter, Key: old.Key, Amount: m.amount, Least: m.least, Shadow: old.Shadow, TTL: old.TTL}
		}
	}
}

func (m *matchedLimit) pendingKey() pendingKey {
	return pendingKey{m.rule.salt, m.charge.Key}
}

// closeDebit ends a provisional debit. If it was settled or refunded, the bucket may have room again.
func (c *call) closeDebit(m *matchedLimit, settled bool) {
	if m.debit.state != debitClosed {
		c.gate.pending.close(m.pendingKey(), m.debit.state, settled, c.gate.elapsed())
		m.debit.state = debitClosed
	}
}

func (c *call) closeDebits() {
	for i := range c.limits {
		c.closeDebit(&c.limits[i], true)
	}
}

// ticketDebits keeps the call's debits pending until their ticket is redeemed.
// In a fleet that may happen elsewhere, unseen.
func (c *call) ticketDebits(ttl time.Duration) {
	if c.gate.node.Peers() > 1 {
		ttl = min(ttl, fleetDoubt)
	}
	for i := range c.limits {
		if m := &c.limits[i]; m.debit.state == debitOpen {
			c.gate.pending.ticket(m.pendingKey(), c.gate.elapsed(), ttl)
			m.debit.state = debitClosed
		}
	}
}
