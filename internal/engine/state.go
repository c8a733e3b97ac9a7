package engine

import (
	"slices"

	"github.com/headgate-go/headgate/internal/state"
	"github.com/headgate-go/headgate/internal/store"
)

// The node's files in the state directory, besides the buckets'.
const (
	ticketsFile    = "tickets"
	unreportedFile = "unreported"
)

// savedTickets lets a node without a store settle, once each, the tickets that it
// issued before a restart. It is stored by the names of its fields.
type savedTickets struct {
	Seal   [32]byte
	Claims []store.SavedClaims
}

// keepBuckets restores what a node without a store had when it last ran, and saves
// it from then on. The function that it returns saves a last time.
func (n *Node) keepBuckets(dir *state.Dir) (stop func()) {
	n.ownKey = dir.Key()
	if tickets, ok := state.LoadValue[savedTickets](dir, ticketsFile); ok {
		n.ownSigningKey = tickets.Seal
		n.claims.Restore(tickets.Claims)
	}
	buckets := state.RestoreBuckets(dir, n.memory, n.clock.now())
	return state.Keep(nil, func(last bool) {
		now := n.clock.now()
		state.SaveValue(dir, ticketsFile, &savedTickets{n.ownSigningKey, n.claims.Save(now)})
		if last {
			buckets.SaveAll(now)
		} else {
			buckets.Save(now)
		}
	})
}

// keepUnreported is keepBuckets for a node with a store.
func (n *Node) keepUnreported(dir *state.Dir) (stop func()) {
	if saved, ok := state.LoadValue[unreported](dir, unreportedFile); ok {
		n.fleet.restoreUnreported(saved)
	}
	save := func(last bool) {
		dir.SaveKey(n.fleet.backend.FleetKey())
		if !state.SaveValue(dir, unreportedFile, new(n.fleet.copyUnreported(last))) {
			dir.Remove(unreportedFile) // A stale file would charge its debts again after a restart.
		}
	}
	save(false)
	return state.Keep(n.fleet.reported, save)
}

// unreported is what a node with a store must remember over a restart. It is
// stored by the names of its fields, and its times are since the Unix epoch.
//
// It leaves out calls in flight, which the store will probably run, and leases,
// of which a node that crashed may have spent any part.
type unreported struct {
	// Nodes is the fleet's last known size.
	Nodes    int
	Buckets  []unreportedBucket
	Claims   []unreportedClaim
	Releases []pendingRelease
}

type unreportedBucket struct {
	ID      store.ID
	Terms   params // under its stored name
	Debit   float64
	Refunds []refund
	Share   *share
	Debt    *debt
}

type unreportedClaim struct {
	Serial      [2]uint64
	Holder      uint64
	Expires     int64
	Corrections []correction
}

// copyUnreported returns a copy of what the store has not been sent. When any
// of that is sent, the fleet's reported channel says that the copy is out of date.
//
// Unless all is set, it leaves out settlements that are only waiting for the next call.
func (f *fleet) copyUnreported(all bool) unreported {
	t := &f.maintainer
	t.ticking <- struct{}{}
	defer func() { <-t.ticking }()
	t.mu.Lock()
	u := unreported{Nodes: f.knownNodes(), Releases: slices.Clone(t.releases)}
	entries := slices.Clone(t.entries)
	claims := slices.Clone(t.redemptions)
	t.mu.Unlock()

	now := f.clock.now()
	for _, e := range entries {
		if b, ok := e.copyUnreported(all, now); ok {
			u.Buckets = append(u.Buckets, b)
		}
	}
	for _, r := range claims {
		r.mu.Lock()
		r.saved = true
		u.Claims = append(u.Claims, unreportedClaim{r.serial, r.holder, r.expires, slices.Clone(r.corrections)})
		r.mu.Unlock()
	}
	return u
}

func (e *entry) copyUnreported(all bool, now int64) (b unreportedBucket, ok bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	overdue := slices.ContainsFunc(e.refunds, func(r refund) bool { return micros(now-r.Since) > tick })
	if !e.unreportedLocked() || !all && !overdue && e.share == nil && e.debt == nil {
		return b, false
	}
	e.saved = true
	b = unreportedBucket{ID: e.id, Terms: e.limiter.params, Debit: e.debit, Refunds: slices.Clone(e.refunds)}
	if e.share != nil {
		b.Share = new(*e.share)
		b.Share.Own.Log = slices.Clone(e.share.Own.Log)
		b.Share.Whole.Log = slices.Clone(e.share.Whole.Log)
	}
	if e.debt != nil {
		b.Debt = new(*e.debt)
		b.Debt.All.Log = slices.Clone(e.debt.All.Log)
	}
	return b, true
}

// restoreUnreported takes over what an earlier process saved, before any request.
func (f *fleet) restoreUnreported(u unreported) {
	f.restoredNodes.Store(int64(u.Nodes))
	for _, b := range u.Buckets {
		e := f.lock(nil, f.node.limiter(b.Terms, b.ID.Quota), b.ID)
		e.holdLocked(b.Debit, f.clock.now())
		e.refunds = b.Refunds
		e.share, e.debt = b.Share, b.Debt
		e.saved = true
		f.scheduleLocked(e)
		e.mu.Unlock()
	}
	now := f.clock.now()
	f.maintainer.unconfirmed.Add(int64(len(u.Claims)))
	for _, c := range u.Claims {
		f.node.claims.Claim(c.Serial, c.Expires+lateDebits+claimMargin, now)
		f.retryClaims(&redemption{
			serial: c.Serial, holder: c.Holder, expires: c.Expires, outcome: unconfirmed, corrections: c.Corrections, saved: true,
		})
	}
	for _, o := range u.Releases {
		f.retryRelease(o.ID, o.Holder)
	}
}
