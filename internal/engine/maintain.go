package engine

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate/internal/store"
)

const (
	// tick is how often the node hands back idle leases, renews slots and
	// charges back what it owes.
	tick = 250 * time.Millisecond
	// sweepTicks is how many ticks pass between sweeps of all entries, and
	// crowdedTicks how many do when the table is nearly full.
	sweepTicks, crowdedTicks = 20, 4
	// While sweeps drop little, the time between them doubles, up to maxRest times.
	// A sweep of a million entries takes nearly half a second.
	maxRest = 8
	// maxBackgroundCalls bounds the calls in flight for which no request waits, so that
	// a wave of idle leases cannot crowd requests out of the store's queue.
	maxBackgroundCalls = 128
	// maxReleases bounds the releases kept through an outage. The slots of any
	// more wait out their TTL.
	maxReleases = 1 << 16
	// shareIdle is how long an unused share that is full again is kept.
	shareIdle = 60_000_000
	// closeTimeout bounds how long Close waits for the store.
	closeTimeout = 3 * time.Second
)

// maintainer is the state of a fleet's one goroutine, which works in ticks.
type maintainer struct {
	// ticking is a lock, held through a tick because that takes the lists away. It
	// is a channel since a tick may sleep, and virtual time stops for a mutex's waiter.
	ticking chan struct{}

	mu sync.Mutex
	// entries have a lease or something to settle. Each is listed once, so the
	// bound on the table bounds them.
	entries  []*entry
	releases []pendingRelease
	// redemptions are of tickets that were redeemed without the store.
	redemptions []*redemption
	// unconfirmed counts those, and the ones that a tick or a call holds meanwhile.
	unconfirmed atomic.Int64

	closed  atomic.Bool
	stop    chan struct{}
	running sync.WaitGroup
}

// pendingRelease is a slot with a TTL whose release did not reach the store.
type pendingRelease struct {
	ID     store.ID
	Holder uint64
}

func (f *fleet) runMaintainer() {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for n, rest := 1, 1; ; n++ {
		select {
		case <-ticker.C:
		case <-f.maintainer.stop:
			return
		}
		f.maintain(time.Now().Add(tick))
		crowded := f.entries.Size() > f.maxKeys/10*9
		if n >= rest*sweepTicks || crowded && n >= rest*crowdedTicks {
			n, rest = 0, min(2*rest, maxRest)
			if f.sweep(crowded) {
				rest = 1
			}
		}
	}
}

func (f *fleet) close() {
	t := &f.maintainer
	if t.closed.Swap(true) {
		return
	}
	close(t.stop)
	t.running.Wait()
	deadline := time.Now().Add(closeTimeout)
	// Calls in flight may bring back more to return, so go round twice.
	for range 2 {
		f.maintain(deadline)
		f.awaitBackgroundCalls(1, deadline)
		awaitFewer(&f.eventualCalls, 1, deadline)
	}
}

func (f *fleet) awaitBackgroundCalls(most int64, deadline time.Time) bool {
	return awaitFewer(&f.backgroundCalls, most, deadline)
}

// awaitFewer waits until fewer than most calls are in flight. It reports whether
// that came before the deadline.
func awaitFewer(inFlight *atomic.Int64, most int64, deadline time.Time) bool {
	for inFlight.Load() >= most {
		if !time.Now().Before(deadline) {
			return false
		}
		time.Sleep(200 * time.Microsecond)
	}
	return true
}

// scheduleLocked puts an entry on the maintainer's list.
func (f *fleet) scheduleLocked(e *entry) {
	if e.scheduled || e.untracked {
		return
	}
	e.scheduled = true
	f.maintainer.mu.Lock()
	defer f.maintainer.mu.Unlock()
	f.maintainer.entries = append(f.maintainer.entries, e)
}

func (f *fleet) retryRelease(id store.ID, holder uint64) {
	t := &f.maintainer
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.releases) < maxReleases {
		t.releases = append(t.releases, pendingRelease{id, holder})
	}
}

// maintain is one tick's work. What it cannot start by the deadline waits for the next.
func (f *fleet) maintain(deadline time.Time) {
	t := &f.maintainer
	t.ticking <- struct{}{}
	defer func() { <-t.ticking }()
	t.mu.Lock()
	redemptions, releases := t.redemptions, t.releases
	t.redemptions, t.releases = nil, nil
	t.mu.Unlock()

	// Slots come first and are never put off, because they expire.
	f.slots.Range(func(_ entryKey, s *slotEntry) bool {
		f.awaitBackgroundCalls(maxBackgroundCalls, deadline)
		f.maintainSlots(s, f.clock.now())
		return true
	})
	for _, o := range releases {
		if f.awaitBackgroundCalls(maxBackgroundCalls, deadline) {
			f.releaseInStore(o.ID, o.Holder)
		} else {
			f.retryRelease(o.ID, o.Holder)
		}
	}
	f.confirmClaims(redemptions, deadline)

	t.mu.Lock()
	entries := t.entries
	t.entries = nil
	t.mu.Unlock()
	kept, unvisited := entries[:0], entries
	for hasRoom := f.awaitBackgroundCalls(maxBackgroundCalls, deadline); hasRoom && len(unvisited) > 0; unvisited = unvisited[1:] {
		l, stays := f.maintainEntry(unvisited[0], f.clock.now())
		if stays {
			kept = append(kept, unvisited[0])
		}
		inFlight, most := f.backgroundOf(l)
		hasRoom = awaitFewer(inFlight, most, deadline)
	}
	t.mu.Lock()
	t.entries = slices.Concat(unvisited, kept, t.entries) // so that no entry is always last
	t.mu.Unlock()
}

// maintainEntry returns the entry's limiter, and whether it stays on the list.
func (f *fleet) maintainEntry(e *entry, now int64) (_ *Limiter, stays bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	f.maintainLeaseLocked(e, now)
	e.keepEndedDebtLocked(now)
	if s, rule := e.share, e.limiter.rule; s != nil && now-max(e.demand.at, s.Whole.At) >= shareIdle {
		if own := s.rule(rule, 1); own.UsedAt(&s.Own, now) == 0 && e.debt.owed(rule, now) == 0 {
			e.share, e.debt = nil, nil
		}
	}
	f.flushLocked(e, now, false)
	recheck := e.reports.awaitsRecheck()
	if (e.share != nil || recheck && now >= e.reports.recheckAt) && !e.flushingLocked(now) {
		f.syncRateLocked(e, now) // the answer ends the share, and the recheck
	}
	e.scheduled = e.leaseSeen > 0 || recheck || e.unreportedLocked()
	return e.limiter, e.scheduled
}

// sweep drops the idle entries whose buckets are full again. In a crowded
// table it drops those that are mostly full too: all that is lost is the
// balance from which an outage would start.
func (f *fleet) sweep(crowded bool) (worthwhile bool) {
	now := f.clock.now()
	before := f.entries.Size()
	dropped := 0
	f.entries.Range(func(key entryKey, e *entry) bool {
		e.mu.Lock()
		defer e.mu.Unlock()
		if e.scheduled || e.joinable != nil || e.flushingLocked(now) || now-e.demand.at < leaseIdle {
			return true
		}
		snap, rule := e.snapshot.Load(), e.limiter.rule
		at := snap.earliest(now)
		used := rule.UsedAt(&snap.state, at)
		if used == 0 && !e.traffic.worthKeeping(rule, &snap.state, at) || crowded && used < rule.Capacity/2 {
			e.untracked = true
			f.entries.Delete(key)
			dropped++
		}
		return true
	})
	return dropped >= before/16
}
