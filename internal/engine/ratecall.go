package engine

import (
	"errors"
	"slices"

	"github.com/headgate-go/headgate/internal/bucket"
	"github.com/headgate-go/headgate/internal/store"
)

// rateCall is a call about a rate bucket. One call can settle, take a request's
// units and fetch a lease.
type rateCall struct {
	store.Call
	fleet   *fleet
	entry   *entry
	limiter *Limiter
	sent    int64
	// owner is the request whose units it takes, if any.
	owner *waiter
	// waiters are other requests that its answer will probably decide.
	waiters []*waiter
	// unclaimed is the part of the lease it fetches that those waiters will not need.
	unclaimed float64
	// afterDenial marks the first call after a denial. Any request may wait for it,
	// because it will probably be denied too.
	afterDenial bool
	// debt is the debt that it reports, if any, of which owed was not forgiven.
	debt *debt
	owed float64
	// refund is the refund that it carries.
	refund refund
}

// beginRate decides a charge locally, or leaves it waiting for the store.
func (f *fleet) beginRate(c *Charge, now int64) {
	l := c.Limiter
	if l.isEventual() {
		f.decideEventually(c, now)
		if c.decided {
			return
		}
	} else if c.entry != nil {
		if at, decided := f.spend(&c.Decision, c.entry, l, c.need(), now); decided {
			c.receipt.At = at
			c.took(fromStore)
			return
		}
	}
	e := f.lock(c.entry, l, c.id())
	c.entry = e
	w := f.newWaiter(c, &e.mu)
	f.serveLocked(e, w, true, now)
	answered := w.answered
	e.mu.Unlock()
	if answered {
		<-w.ready
		f.collect(c)
	}
}

// serveLocked answers a waiter from the snapshot, or else lets it join a call in
// flight, or else starts a call for it.
func (f *fleet) serveLocked(e *entry, w *waiter, mayJoin bool, now int64) {
	l, snap := w.limiter, e.snapshot.Load()
	e.limiter = l
	if w.amount > 0 {
		e.traffic.request = w.amount
	}
	if _, ok := snap.admit(&w.decision, l, w.amount, now); ok {
		w.at = snap.state.At
		w.answerLocked()
		return
	}
	if snap.denies(&w.decision, l, w.need, now) {
		if w.insist {
			f.countDenialLocked(e, w.amount, now)
			w.at = snap.state.At
		}
		w.answerLocked()
		return
	}

	joinable := f.joinableLocked(e, now)
	if joinable != nil && mayJoin && (joinable.afterDenial || w.amount <= joinable.unclaimed) && f.canWaitFor(joinable.sent, now) {
		joinable.unclaimed -= w.amount
		joinable.waiters = append(joinable.waiters, w)
		return
	}
	// The lease is too small, too old or under other numbers. The same call returns
	// it, so that its units count towards this request.
	f.returnLeaseLocked(e, now)
	var spare float64
	if joinable == nil {
		spare = f.leaseSizeLocked(e, l, w.amount, now)
	}
	e.demand.add(w.amount, now)
	if !f.sendLocked(e, w, spare, now) {
		w.failLocked()
	}
}

// joinableLocked returns the call that requests may join, or nil. They do not join
// one that has outlasted the timeout: its shard may be known to be down by now.
func (f *fleet) joinableLocked(e *entry, now int64) *rateCall {
	if e.joinable != nil && micros(now-e.joinable.sent) >= f.backend.Timeout() {
		e.joinable = nil
	}
	return e.joinable
}

// sendLocked starts a call that carries the entry's debits and one refund, takes
// the units of owner if there is one, and asks for spare more as a lease.
func (f *fleet) sendLocked(e *entry, owner *waiter, spare float64, now int64) bool {
	l, snap := e.limiter, e.snapshot.Load()
	call, _ := f.rateCalls.Get().(*rateCall)
	if call == nil {
		call = &rateCall{fleet: f}
		call.Finish = call.finish
	}
	call.entry = e
	call.limiter = l
	call.owner = owner
	call.sent = now
	call.unclaimed = spare
	call.Op = l.rateOp(e.id)
	change := &call.Op.Change
	e.keepEndedDebtLocked(now)
	e.dropEndedDebitLocked(now)
	owed := e.debt.owed(l.rule, now)
	due := e.dueRefundLocked(now)
	*change = bucket.Change{Debit: e.debit + owed, Spare: spare}
	if due >= 0 {
		call.refund = e.refunds[due]
		change.Refund = call.refund.worth(l.rule, snap, now)
		change.RefundAt = call.refund.At
	}
	if owner != nil {
		owner.addTo(change, l.rule)
		call.Op.Replicated = l.config.Consistency == Replicated
		call.afterDenial = snap.deniedUntil.Load() != 0
	}
	call.Op.MayLinger = owner == nil && l.isEventual() && !e.busy

	err := f.backend.Start(&call.Call)
	debit := e.debit
	e.debit = 0
	e.pressing, e.busy = false, false
	if err != nil {
		f.debitShareLocked(e, debit, now)
		call.recycle()
		return false
	}
	e.settling += change.Debit - change.Refund
	if due >= 0 {
		e.refunds = slices.Delete(e.refunds, due, due+1)
	}
	if e.debt != nil {
		call.reportSentLocked(owed, now)
	}
	if e.saved {
		e.saved = false
		signal(f.reported)
	}
	if e.joinable == nil && (spare > 0 || call.afterDenial) {
		e.joinable = call
	}
	if owner == nil {
		inFlight, _ := f.backgroundOf(l)
		inFlight.Add(1)
	} else {
		e.requestCalls.Add(1)
	}
	return true
}

func (call *rateCall) recycle() {
	clear(call.waiters)
	*call = rateCall{Call: store.Call{Finish: call.Finish}, fleet: call.fleet, waiters: call.waiters[:0]}
	call.fleet.rateCalls.Put(call)
}

func (call *rateCall) finish() {
	f, e := call.fleet, call.entry
	now := f.clock.now()
	e.mu.Lock()
	if e.joinable == call {
		e.joinable = nil
	}
	background := call.owner == nil
	if !background {
		e.requestCalls.Add(-1)
	} else if call.Op.Change.Spare == 0 {
		e.flushedAt = 0
	}
	e.settling -= call.Op.Change.Debit - call.Op.Change.Refund
	if call.Err == nil || errors.Is(call.Err, store.ErrUnreplicated) {
		call.answerLocked(now)
	} else {
		call.failLocked(now)
	}
	e.mu.Unlock()
	if background {
		inFlight, _ := f.backgroundOf(call.limiter)
		inFlight.Add(-1)
	}
	call.recycle()
}

// failLocked keeps what a call did not deliver. If its outcome is unknown, that
// assumes the worst: that its refund was made, and its debit was not.
func (call *rateCall) failLocked(now int64) {
	f, e := call.fleet, call.entry
	if errors.Is(call.Err, store.ErrDown) {
		e.queueRefundLocked(call.refund)
	}
	debit := call.Op.Change.Debit - call.owed
	if call.debt != nil {
		debit += call.reportFailedLocked(now)
	}
	switch {
	case call.limiter.isEventual() && !errors.Is(call.Err, store.ErrDown):
		// A report is applied at most once. A share that begins now still counts it.
		if e.share == nil {
			f.shareLocked(e, now)
			f.changeShareLocked(e, bucket.Change{Debit: debit}, now)
		}
	case e.share == nil:
		f.debitShareLocked(e, debit, now)
	case debit > 0:
		f.oweLocked(e, debit, now) // the share has counted it
	}
	if e.unreportedLocked() {
		f.scheduleLocked(e)
	}
	if call.owner != nil {
		call.owner.failLocked()
	}
	for _, w := range call.waiters {
		w.failLocked()
	}
}

func (call *rateCall) answerLocked(now int64) {
	f, e := call.fleet, call.entry
	snap := call.learnLocked(now)
	if call.debt != nil {
		call.reportAnsweredLocked(now)
	}
	if call.owner != nil {
		call.answerOwnerLocked(snap, now)
	}
	for _, w := range call.waiters {
		if !w.abandoned {
			f.serveLocked(e, w, false, now)
		}
	}
	if len(e.refunds) > 0 || e.debt != nil || e.debit > 0 && (e.pressing || !call.limiter.config.CountDenied) {
		f.flushLocked(e, now, false)
	}
}

// learnLocked replaces the entry's snapshot, and ends its share.
func (call *rateCall) learnLocked(now int64) *snapshot {
	f := call.fleet
	e := call.entry
	l := call.limiter
	change := &call.Op.Change
	res := &call.Result
	f.noteRoundTrip(now - call.sent)
	old, snap := e.snapshot.Load(), newSnapshot(call, now)

	debited := change.Debit - change.Refund + res.Spare
	if res.OK || change.Insist {
		debited += change.Need
	}
	e.traffic.observe(l.rule, &old.state, &snap.state, debited, e.share != nil)
	if snap.deniedUntil.Load() != 0 || l.isEventual() && snap.state.Used+e.traffic.request > l.rule.Capacity {
		e.traffic.refusedAt = snap.state.At
	}
	if l.isEventual() && debited > 0 {
		e.demand.at = now // which keeps the entry from the sweep
	}
	snap.mayComeBack = f.leasedElsewhereLocked(e, l, &snap.state) + max(-e.unsettledLocked(now), 0)
	if call.owner != nil && call.owner.mayBeUndone {
		snap.mayComeBack = l.rule.Capacity
	}

	lease := res.Spare
	if left := e.drainLocked(now); left > 0 && l.rule.Epoch(old.state.At) == l.rule.Epoch(snap.state.At) {
		lease += left
		if change.Spare == 0 {
			snap.refillBelow = old.refillBelow
		}
	}
	e.snapshot.Store(snap)
	call.endShareLocked(now)
	e.refilling.Store(false)
	if lease > 0 {
		keep := call.keepLeaseLocked(lease, now)
		f.leaseLocked(e, keep)
		e.queueRefundLocked(refund{Amount: lease - keep, At: snap.state.At, Since: now})
	}
	return snap
}

// answerOwnerLocked gives the owner the store's decision. If that came too late,
// or no replica has it, the request is decided without the store, and what the
// store took goes back.
func (call *rateCall) answerOwnerLocked(snap *snapshot, now int64) {
	w := call.owner
	e := call.entry
	l := call.limiter
	ok := call.Result.OK
	if w.abandoned || call.Err != nil {
		if ok || w.insist {
			// Refund only what has not refilled since, or it would come back twice.
			left := l.rule.UsedAt(oneUse(w.amount, snap.state.At), snap.latest(now))
			e.queueRefundLocked(refund{Amount: left, At: snap.state.At, Since: now})
		}
		w.failLocked()
		return
	}
	reading := snap.read(l.rule, e.leaseSeen, now)
	if !ok {
		reading.FitsAt = l.rule.FitsAt(&snap.state, max(w.amount, snap.batch)-w.overdraft)
	} else if w.overdraft > 0 {
		reading.FitsAt = l.rule.FitsAt(&snap.state, 0)
	}
	l.describe(&w.decision, l.rule, w.amount, ok, reading)
	snap.shortenWait(&w.decision, l.rule, w.need, now)
	w.at = snap.state.At
	w.answerLocked()
}
