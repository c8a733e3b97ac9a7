package engine

import (
	"sync"
	"sync/atomic"

	"github.com/headgate-go/headgate/internal/bucket"
	"github.com/headgate-go/headgate/internal/store"
)

// entry is what a node knows and owes of one rate bucket in the store.
type entry struct {
	snapshot atomic.Pointer[snapshot]
	// refilling is set by the request that starts a background refill, and
	// cleared by the store's next answer.
	refilling atomic.Bool
	// requestCalls counts the calls in flight that take a request's units.
	requestCalls atomic.Int32

	mu      sync.Mutex
	id      store.ID
	limiter *Limiter // of the latest request

	demand demand
	// leaseSeen is the size of the lease when demand was last updated. Requests spend
	// the lease without a lock, so the difference is the demand since.
	leaseSeen float64
	// joinable is the call in flight that other requests may wait for.
	joinable *rateCall

	// debit and refunds are settlements that the store has not been sent, and
	// settling is the debits less the refunds that it has not answered.
	debit, settling float64
	refunds         []refund
	// debitSince is when debit was last zero, on the node's clock.
	debitSince int64
	// flushedAt is when a call in flight that only settles was sent, or zero.
	flushedAt int64

	traffic traffic
	// share and debt are nil except in an outage, and reports until after one.
	share   *share
	debt    *debt
	reports *reports

	// Under Eventual, pressing says that debit goes with the next possible call, and
	// busy that it must not even wait for others to share that call.
	pressing, busy bool

	saved     bool // copyUnreported has returned what it holds
	scheduled bool // it is on the maintainer's list
	// untracked marks an entry that is not in the table, because the table was full
	// or dropped it. It takes no lease, and the maintainer never sees it.
	untracked bool
}

func (f *fleet) find(id store.ID) *entry {
	e, _ := f.entries.Load(keyOf(id))
	return e
}

// lock returns a bucket's entry, locked. The hint, if not nil, is the entry that
// find returned a moment ago. It tries again if it loses this race:
//
//  1. The request finds the entry.
//  2. A sweep locks it, marks it as untracked and deletes it from the table.
//  3. The request locks it. A lease or a debt put there now would be lost.
func (f *fleet) lock(hint *entry, l *Limiter, id store.ID) *entry {
	for e := hint; ; e = nil {
		if e == nil {
			e = f.find(id)
		}
		if e == nil {
			e = &entry{id: id, limiter: l, untracked: f.entries.Size() >= f.maxKeys}
			e.snapshot.Store(noSnapshot)
			if e.untracked {
				e.mu.Lock()
				return e
			}
			e, _ = f.entries.LoadOrStore(keyOf(id), e)
		}
		e.mu.Lock()
		if !e.untracked {
			return e
		}
		e.mu.Unlock()
	}
}

// countSpendingLocked adds to the demand what requests have spent of the lease.
func (e *entry) countSpendingLocked(now int64) { e.noteLeaseLocked(e.snapshot.Load().leased(0), now) }

func (e *entry) noteLeaseLocked(left float64, now int64) {
	if spent := e.leaseSeen - left; spent > 0 {
		e.demand.add(spent, now)
	}
	e.leaseSeen = left
}

// drainLocked empties the lease and returns what it held.
func (e *entry) drainLocked(now int64) float64 {
	left := e.snapshot.Load().drain()
	e.noteLeaseLocked(left, now)
	e.leaseSeen = 0
	return e.limiter.returnableLease(e.snapshot.Load(), left)
}

// leaseLocked adds units to the lease.
func (f *fleet) leaseLocked(e *entry, amount float64) {
	if amount > 0 {
		e.snapshot.Load().add(amount)
		e.leaseSeen += amount
		f.scheduleLocked(e)
	}
}

func (e *entry) liftDenialLocked() {
	if snap := e.snapshot.Load(); snap.known() {
		snap.deniedUntil.Store(0)
	}
}

// denyCached denies a charge if a cached denial covers it.
func (f *fleet) denyCached(c *Charge, now int64) {
	l := c.Limiter
	if l.params.Slots > 0 {
		f.denySlotsCached(c, now)
		return
	}
	c.entry = f.find(c.id())
	switch {
	case c.entry == nil || c.countsInShadow():
	case l.isEventual():
		if c.entry.snapshot.Load().looksEmpty(l.rule, c.need(), now) {
			f.decideEventually(c, now)
		}
	case c.entry.snapshot.Load().denies(&c.Decision, l, c.need(), now):
		c.decided = true
		if c.need().insist {
			e := f.lock(c.entry, l, c.id())
			f.countDenialLocked(e, c.Amount, now)
			e.mu.Unlock()
		}
	}
}

// countDenialLocked debits a request that a cached denial refused, under
// CountDenied. The debit waits for the next call or tick, so that a flood stays off the store.
func (f *fleet) countDenialLocked(e *entry, amount float64, now int64) {
	e.holdLocked(amount, now)
	f.scheduleLocked(e)
	// Put it in the snapshot too, or smaller amounts would still seem to fit.
	rule, old := e.limiter.rule, e.snapshot.Load()
	if rule.Algorithm != bucket.SlidingWindow && old.state.Used <= rule.Capacity && old.leased(now) == 0 {
		snap := &snapshot{paramsHash: old.paramsHash, state: old.state, sent: old.sent, received: old.received, mayComeBack: old.mayComeBack}
		snap.state.Used += amount
		snap.deniedUntil.Store(old.deniedUntil.Load())
		e.snapshot.Store(snap)
	}
}

// describeCached fills in a charge's balance from the snapshot, and takes nothing. It is
// for a request that another charge has already denied.
func (f *fleet) describeCached(c *Charge, now int64) {
	c.decided = true
	c.Decision = Decision{Allowed: true, Remaining: -1}
	if c.entry == nil {
		return
	}
	if snap, l := c.entry.snapshot.Load(), c.Limiter; snap.known() {
		l.describe(&c.Decision, l.rule, c.Amount, true, snap.read(l.rule, snap.leased(now), now))
	}
}
