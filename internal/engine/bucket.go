package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/headgate-go/headgate/internal/bucket"
	"github.com/headgate-go/headgate/internal/store"
)

// Bucket is one key's bucket, named by fingerprint, for operators to inspect and reset.
type Bucket struct {
	limiter *Limiter
	id      store.ID
}

// Bucket returns the bucket of a fingerprint from the limiter's Node.
func (l *Limiter) Bucket(k Key) Bucket {
	return Bucket{l, l.id(k)}
}

// Peek is Limiter.Peek.
func (b Bucket) Peek(ctx context.Context) Decision {
	l, n := b.limiter, b.limiter.node
	if n.fleet == nil || l.hasZeroRate() {
		return l.lookInMemory(b.id, min(1, l.rule.Capacity), n.clock.now())
	}
	return n.fleet.peek(ctx, l, b.id)
}

// Reset is Limiter.Reset.
func (b Bucket) Reset(ctx context.Context) error {
	l, n := b.limiter, b.limiter.node
	if l.params.Slots > 0 {
		return errors.New("limit: slots cannot be reset; they free themselves as requests end")
	}
	b.Forget()
	if n.fleet == nil {
		n.memory.Reset(b.id, l.rule, n.clock.now())
		return nil
	}
	op := l.rateOp(b.id)
	op.Kind = store.Reset
	if _, err := n.fleet.call(ctx, op); err != nil {
		return fmt.Errorf("limit: reset on this node only: %w", err)
	}
	b.Forget() // again, in case a call in flight has cached the old state meanwhile
	return nil
}

// Forget drops what this node knows of a bucket in a store: its lease, its
// cached denial and its share. Call it when another node has reset the bucket.
func (b Bucket) Forget() {
	f := b.limiter.node.fleet
	if f == nil {
		return
	}
	f.memory.Reset(b.id, b.limiter.rule, f.clock.now())
	e := f.find(b.id)
	if e == nil {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.snapshot.Swap(noSnapshot).drain()
	e.leaseSeen = 0
	e.demand = demand{}
	e.traffic = traffic{}
	now := f.clock.now()
	e.keepEndedDebtLocked(now)
	e.debit = 0
	e.refunds = slices.DeleteFunc(e.refunds, func(r refund) bool { return !e.limiter.keepsEndedWindow(r.At, now) })
	e.share, e.debt = nil, nil
	if r := e.reports; r != nil {
		r.refundable, r.refunded = 0, 0
	}
}

// Credit gives units back to a token bucket or the current fixed window,
// whoever took them, down to a usage of zero. It returns the bucket's balance.
func (b Bucket) Credit(ctx context.Context, amount float64) (d Decision) {
	l, n := b.limiter, b.limiter.node
	now := n.clock.now()
	switch {
	case !validAmount(amount) || l.params.Slots > 0 || l.rule.Algorithm == bucket.SlidingWindow:
		return Decision{Reason: InvalidCost}
	case l.hasZeroRate():
		d = l.zeroRateDecision(0, now)
	case n.fleet != nil:
		d = n.fleet.credit(ctx, l, b.id, amount)
	default:
		_, reading := n.memory.Change(b.id, l.rule, now, &bucket.Change{Refund: amount, RefundAt: now})
		l.describe(&d, l.rule, 0, true, reading)
	}
	return Decision{Allowed: true, Degraded: d.Degraded, Remaining: d.Remaining, ResetAfter: d.ResetAfter}
}

func (l *Limiter) hasZeroRate() bool { return l.rule.N == 0 && l.params.Slots == 0 }

// lookInMemory says whether amount would be admitted, and takes nothing.
func (l *Limiter) lookInMemory(id store.ID, amount float64, now int64) (d Decision) {
	switch {
	case l.params.Slots > 0:
		_, used := l.node.memory.Acquire(id, 0, now)
		return describeSlots(used < l.params.Slots, l.params.Slots-used)
	case l.hasZeroRate():
		return l.zeroRateDecision(1, now)
	}
	ok, reading := l.node.memory.Look(id, l.rule, now, amount-l.overdraft)
	l.describe(&d, l.rule, amount, ok && amount <= l.rule.Capacity, reading)
	return d
}

// peek asks the store, and counts this node's lease as unused.
func (f *fleet) peek(ctx context.Context, l *Limiter, id store.ID) (d Decision) {
	if l.params.Slots > 0 {
		return f.peekSlots(ctx, l, id)
	}
	if l.isEventual() {
		f.reportNow(id)
	}
	op := l.rateOp(id)
	op.Stale = true
	res, err := f.call(ctx, op)
	now, one := f.clock.now(), min(1, l.rule.Capacity)
	if err != nil && ctx.Err() != nil {
		return canceled
	}
	if err != nil {
		return f.lookAtShare(l, id, one, now)
	}
	if e := f.find(id); e != nil {
		res.State.Used = max(res.State.Used-e.snapshot.Load().leased(now), 0)
	}
	reading := l.rule.Read(&res.State, 0, one)
	l.describe(&d, l.rule, one, reading.FitsAt == reading.At, reading)
	return d
}

func (f *fleet) credit(ctx context.Context, l *Limiter, id store.ID, amount float64) (d Decision) {
	now := f.clock.now()
	op := l.rateOp(id)
	op.Change = bucket.Change{Refund: amount, RefundAt: now}
	if e := f.find(id); e != nil {
		// Denials not yet counted must reach the store first.
		e.mu.Lock()
		f.flushLocked(e, now, true)
		e.liftDenialLocked()
		if snap := e.snapshot.Load(); snap.known() {
			op.Change.RefundAt = snap.latest(now)
		}
		e.mu.Unlock()
	}
	res, err := f.call(ctx, op)
	if err != nil {
		return f.lookAtShare(l, id, 0, now)
	}
	if l.isEventual() {
		// Or the view would go on denying until its next recheck.
		e := f.lock(nil, l, id)
		f.returnLeaseLocked(e, now)
		e.snapshot.Store(&snapshot{paramsHash: l.paramsHash, state: res.State, sent: now, received: f.clock.now()})
		e.mu.Unlock()
	}
	l.describe(&d, l.rule, 0, true, l.rule.Read(&res.State, 0, 0))
	return d
}
