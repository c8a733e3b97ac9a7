package engine

import (
	"slices"

	"github.com/headgate-go/headgate/internal/bucket"
	"github.com/headgate-go/headgate/internal/store"
)

const (
	// maxRefunds bounds the refunds that one entry keeps apart. Only a sliding
	// window has more than two, one for each request in flight.
	maxRefunds = 1024
	// flushTimeout is how long settlements wait for the answer to an earlier flush.
	flushTimeout = 1_000_000
)

// refund is units on their way back to the store. It is kept through an outage.
// The state directory stores it by the names of its fields.
type refund struct {
	// Amount is negative for a debit that belongs to an ended window: see usage.go.
	Amount float64
	// At is the store's time of the debit.
	At int64
	// Since is when it became owed, and Due the earliest that it may be sent.
	// Both are the node's times.
	Since, Due int64
}

// worth returns how much of the refund to send at now. A token bucket goes on
// refilling while a refund waits, and what has refilled must not come back twice.
func (r *refund) worth(rule *bucket.Rule, snap *snapshot, now int64) float64 {
	if rule.Algorithm != bucket.TokenBucket || micros(now-r.Since) <= tick {
		return r.Amount
	}
	unrefilled := rule.Refilled(r.Amount, now-r.Since)
	if snap.known() && snap.received <= r.Since {
		unrefilled = max(unrefilled, rule.UsedAt(&snap.state, snap.latest(now)))
	}
	return min(r.Amount, unrefilled)
}

// settle corrects a charge: against the lease if it can, and otherwise in the
// store, in the background.
func (f *fleet) settle(l *Limiter, id store.ID, from source, c bucket.Change) {
	now := f.clock.now()
	if e := f.find(id); e != nil && from == fromStore && c.Debit > 0 {
		if snap := e.snapshot.Load(); now < snap.leaseUntil {
			if _, ok := snap.spend(c.Debit); ok {
				return
			}
		}
	}
	e := f.lock(nil, l, id)
	defer e.mu.Unlock()
	snap := e.snapshot.Load()
	switch {
	case l.keepsEndedWindow(c.RefundAt, now):
		e.keepEndedDebtLocked(now)
		e.correctEndedWindowLocked(c, now)
	case c.Debit > 0:
		// The lease is too small, and must not be spent while the bucket is in debt.
		f.returnLeaseLocked(e, now)
		if from == fromShare {
			f.debitShareLocked(e, c.Debit, now)
		} else {
			e.holdLocked(c.Debit, now)
		}
	case from == fromShare:
		e.liftDenialLocked()
		f.refundShareLocked(e, c.Refund, c.RefundAt, now)
	default:
		e.liftDenialLocked()
		c.Refund = e.refundUnreportedLocked(c.Refund, c.RefundAt, now)
		e.countSpendingLocked(now)
		sameWindow := now < snap.leaseUntil && l.rule.Epoch(c.RefundAt) == l.rule.Epoch(snap.state.At)
		if snap.paramsHash == l.paramsHash && sameWindow && e.scheduled && e.leaseSeen+c.Refund <= f.leaseCap(l) {
			f.leaseLocked(e, c.Refund)
			return
		}
		f.changeShareLocked(e, bucket.Change{Refund: c.Refund, RefundAt: c.RefundAt + snap.clockOffset()}, now)
		e.queueRefundLocked(refund{Amount: c.Refund, At: c.RefundAt, Since: now})
	}
	f.flushLocked(e, now, false)
}

// returnLeaseLocked queues the return of what is left of the lease.
func (f *fleet) returnLeaseLocked(e *entry, now int64) {
	snap := e.snapshot.Load()
	if left := e.drainLocked(now); left > 0 {
		f.changeShareLocked(e, bucket.Change{Refund: left, RefundAt: snap.received}, now)
		e.queueRefundLocked(refund{Amount: left, At: snap.state.At, Since: now})
	}
}

// queueRefundLocked adds a refund to those that the next calls will carry.
func (e *entry) queueRefundLocked(r refund) {
	if r.Amount == 0 {
		return
	}
	rule := e.limiter.rule
	for i := range e.refunds {
		old := &e.refunds[i]
		if micros(old.Due-r.Due).Abs() < tick && rule.Epoch(old.At) == rule.Epoch(r.At) {
			old.Amount += r.Amount
			old.Since = min(old.Since, r.Since)
			old.Due = max(old.Due, r.Due)
			return
		}
	}
	if len(e.refunds) < maxRefunds {
		e.refunds = append(e.refunds, r)
	}
}

// dueRefundLocked returns the index of a refund that may be sent, or -1.
func (e *entry) dueRefundLocked(now int64) int {
	return slices.IndexFunc(e.refunds, func(r refund) bool { return r.Due <= now })
}

// unsettledLocked returns the debits, less the refunds, that are not in the snapshot.
func (e *entry) unsettledLocked(now int64) float64 {
	rule, snap := e.limiter.rule, e.snapshot.Load()
	sum := e.settling + e.debit + e.debt.owed(rule, now)
	if e.reports != nil {
		sum -= e.reports.refunded
	}
	for i := range e.refunds {
		r := &e.refunds[i]
		if r.Due <= now && (rule.Algorithm != bucket.FixedWindow || rule.Epoch(r.At) == rule.Epoch(now-snap.clockOffset())) {
			sum -= r.worth(rule, snap, now)
		}
	}
	return sum
}

// flushLocked sends what the entry has to settle. Unless urgent, it leaves that
// to the end of a call already in flight, or to the next tick if many are. So
// settlements are prompt when few, and batched when many.
func (f *fleet) flushLocked(e *entry, now int64, urgent bool) {
	e.dropEndedDebitLocked(now)
	if urgent && e.debit > 0 || f.debitIsDueLocked(e, now) || e.debt != nil || e.dueRefundLocked(now) >= 0 {
		if urgent || !e.flushingLocked(now) && (e.untracked || f.mayCallInBackground(e.limiter)) {
			f.syncRateLocked(e, now)
		}
	}
	if e.unreportedLocked() {
		f.scheduleLocked(e)
	}
}

// syncRateLocked sends what the entry has to settle, or else asks for the balance.
func (f *fleet) syncRateLocked(e *entry, now int64) {
	for f.sendLocked(e, nil, 0, now) {
		e.flushedAt = now
		if e.dueRefundLocked(now) < 0 {
			return
		}
	}
}

func (e *entry) flushingLocked(now int64) bool {
	return e.flushedAt != 0 && now-e.flushedAt < flushTimeout
}

// unreportedLocked reports whether the entry holds anything that the store has not been sent.
func (e *entry) unreportedLocked() bool {
	return e.debit > 0 || len(e.refunds) > 0 || e.debt != nil || e.share != nil
}
