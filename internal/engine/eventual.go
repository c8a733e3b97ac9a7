package engine

import (
	"math"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate/internal/bucket"
	"github.com/headgate-go/headgate/internal/store"
)

// Under Eventual a node admits first and tells the store afterwards. It decides on
// its view of a bucket: the last snapshot, or a full bucket if it has none, plus what
// it has admitted since. Those units wait in entry.debit, like any other settlement.
//
// A node never holds more than its part of the tolerance unreported, and stops once
// an answer shows the bucket to be empty. So each node overdraws a bucket by one part
// at most, and the next time only when that debt is repaid. A request that the node
// may not decide takes the usual path, in ratecall.go.

const (
	// reportDelay is how long a quiet key's admissions gather. The tick then sends them.
	reportDelay = 750_000
	// fastReportDelay replaces it if the whole tolerance refills sooner than that. Such a
	// report tells other nodes little, and each one saved is a call saved.
	fastReportDelay = 1_750_000
	// staleView is the age from which a snapshot may hold charges that were since refunded.
	// The rechecks of a key that keeps being denied keep its snapshot younger.
	staleView = 2 * denialMemory
	// reportLead is how many round trips before its part runs out a busy key reports.
	reportLead = 4
	// Reports in flight take about a tenth of the store's timeout to run, at one for
	// each timeoutPerReport, so that a request behind them is answered in time.
	timeoutPerReport = 50 * time.Microsecond
	maxReports       = 4096
)

func (l *Limiter) isEventual() bool { return l.params.Unreported > 0 }

// part returns how much of one of l's buckets this node may hold unreported.
func (f *fleet) part(l *Limiter) float64 { return l.params.Unreported / float64(f.nodes()) }

// decideEventually decides a charge on the node's view, unless it must ask the store.
func (f *fleet) decideEventually(c *Charge, now int64) {
	e := f.lock(c.entry, c.Limiter, c.id())
	var at int64
	var decided bool
	if !c.expectsSettlement || !e.snapshot.Load().isStaleDenial(c.Limiter.rule, c.need(), now) {
		at, decided = f.decideOnViewLocked(&c.Decision, e, c.Limiter, c.need(), now)
	}
	e.mu.Unlock()
	c.entry = e
	if decided {
		c.receipt.At = at
		c.took(fromStore)
	}
}

// decideOnViewLocked returns true if it decided, and the store's time of the debit.
func (f *fleet) decideOnViewLocked(d *Decision, e *entry, l *Limiter, n need, now int64) (at int64, decided bool) {
	snap := e.snapshot.Load()
	if e.untracked || e.share != nil || snap.known() && snap.paramsHash != l.paramsHash || f.isDown(l, e) {
		return 0, false
	}
	e.limiter = l
	e.dropEndedDebitLocked(now)
	unreported := e.unsettledLocked(now)
	view := snap.view(l.rule, unreported, now)
	fits := n.amount <= l.rule.Capacity && view.Used+n.amount <= l.rule.Capacity+n.overdraft+bucket.Epsilon
	if fits && unreported > bucket.Epsilon && unreported+n.amount > f.part(l)+bucket.Epsilon {
		return 0, false
	}

	if fits || n.insist {
		view.Used += n.amount
		e.holdLocked(n.amount, now)
	}
	l.describeView(d, snap, &view, n, fits)
	if fits {
		f.reportIfPressingLocked(e, &view, n.amount, now)
	} else {
		snap.shortenWait(d, l.rule, n, now)
		f.recheckLocked(e, snap, now)
	}
	if e.debit > 0 {
		f.scheduleLocked(e)
	}
	if l.rule.Algorithm == bucket.SlidingWindow {
		return bucket.Undated(view.At), true // the store will date it by its report
	}
	return view.At, true
}

// isDown reports whether the store of e's bucket is known to be down.
func (f *fleet) isDown(l *Limiter, e *entry) bool {
	return !f.backend.AllUp() && !f.backend.DownSince(l.rateOp(e.id)).IsZero()
}

// view returns the bucket as a call sent at now would find it, if no other node had
// used it since. It has no Log.
func (snap *snapshot) view(r *bucket.Rule, unreported float64, now int64) bucket.State {
	at := snap.latest(now)
	return bucket.State{Used: max(r.UsedAt(&snap.state, at)+unreported, 0), At: at}
}

// looksEmpty reports, without a lock, whether the view is likely to deny n.
func (snap *snapshot) looksEmpty(r *bucket.Rule, n need, now int64) bool {
	return snap.view(r, 0, now).Used+n.amount > r.Capacity+n.overdraft+bucket.Epsilon
}

// isStaleDenial reports whether n would be denied on a snapshot that is no longer fresh.
func (snap *snapshot) isStaleDenial(r *bucket.Rule, n need, now int64) bool {
	return snap.known() && now-snap.received >= staleView && snap.looksEmpty(r, n, now)
}

// describeView describes a decision after which the bucket is as in view.
func (l *Limiter) describeView(d *Decision, snap *snapshot, view *bucket.State, n need, ok bool) {
	r := l.rule
	if l.simpleBucket && ok {
		l.describeTokens(d, view.Used, r.FullIn(view.Used), true)
		return
	}
	reading := bucket.Reading{Used: view.Used, At: view.At, FitsAt: view.At}
	if r.Algorithm == bucket.SlidingWindow {
		// What is unreported will be the newest use, so the snapshot's leave first.
		unreported := view.Used - r.UsedAt(&snap.state, view.At)
		reading.FullAt = max(r.FullAt(&snap.state), view.At)
		if unreported > 0 {
			reading.FullAt = view.At + r.Period
		}
		if !ok && unreported+n.amount > r.Capacity {
			reading.FitsAt = reading.FullAt
		} else if !ok {
			reading.FitsAt = r.FitsAt(&snap.state, unreported+n.amount)
		}
	} else {
		reading.FullAt = r.FullAt(view)
		if !ok {
			reading.FitsAt = r.FitsAt(view, n.amount-n.overdraft)
		} else if n.overdraft > 0 {
			reading.FitsAt = r.FitsAt(view, 0)
		}
	}
	l.describe(d, r, n.amount, ok, reading)
}

// holdLocked adds to the debit that the store has not been sent.
func (e *entry) holdLocked(amount float64, now int64) {
	e.dropEndedDebitLocked(now)
	if e.debit == 0 {
		e.debitSince = now
	}
	e.debit += amount
}

// dropEndedDebitLocked keeps what was admitted in one fixed window out of the next.
func (e *entry) dropEndedDebitLocked(now int64) {
	l := e.limiter
	if e.debit == 0 || l.rule.Algorithm != bucket.FixedWindow || !l.isEventual() {
		return
	}
	snap := e.snapshot.Load()
	admitted := snap.latest(e.debitSince)
	if snap.latest(now) < l.rule.WindowEnd(admitted) {
		return
	}
	if l.rule.KeepUsage {
		e.correctEndedWindowLocked(bucket.Change{Debit: e.debit, RefundAt: admitted}, now)
	}
	e.debit = 0
}

// refundUnreportedLocked takes a refund out of the debit that the store has not been
// sent, and returns the rest.
func (e *entry) refundUnreportedLocked(amount float64, at, now int64) float64 {
	rule := e.limiter.rule
	if !e.limiter.isEventual() {
		return amount
	}
	e.dropEndedDebitLocked(now)
	ended := rule.UsedAt(oneUse(amount, max(at, bucket.Undated(at))), e.snapshot.Load().latest(now)) == 0
	if ended && rule.Algorithm != bucket.TokenBucket {
		return amount
	}
	taken := min(amount, e.debit)
	e.debit -= taken
	return amount - taken
}

// reportIfPressingLocked reports at once, and not with the tick, if the next request
// would otherwise wait, or if other nodes should learn that the bucket is running out.
func (f *fleet) reportIfPressingLocked(e *entry, view *bucket.State, amount float64, now int64) {
	l := e.limiter
	if amount > 0 {
		e.traffic.request = amount
	}
	left := f.part(l) - e.debit
	runsOutSoon := left <= e.debit && left*float64(now-e.debitSince) < e.debit*float64(reportLead*f.roundTrip.Load())
	nearlyEmpty := l.rule.Capacity-view.Used < l.params.Unreported
	if left < amount || runsOutSoon || nearlyEmpty || l.reportDelay < tick.Microseconds() {
		e.pressing = true
		e.busy = runsOutSoon && e.debit > amount
		f.flushLocked(e, now, false)
	}
}

// reportDelayOf returns how long admissions may gather under an eventual limit.
func reportDelayOf(p *params) int64 {
	switch r := &p.Rule; {
	case r.Algorithm == bucket.TokenBucket && r.RefillTime(p.Unreported) < reportDelay:
		return fastReportDelay
	case r.Algorithm == bucket.SlidingWindow:
		return min(r.Period/bucket.Slices, reportDelay) // or a use would stay noticeably too long
	case r.Algorithm == bucket.FixedWindow && r.Period <= reportDelay+tick.Microseconds() && !r.KeepUsage:
		return math.MaxInt64 // the window will be over, and then nobody needs to know
	default:
		return reportDelay
	}
}

// debitIsDueLocked reports whether the entry has a debit that should gather no longer.
func (f *fleet) debitIsDueLocked(e *entry, now int64) bool {
	l := e.limiter
	return e.debit > 0 && (!l.isEventual() || e.pressing || e.untracked || e.debit >= f.part(l) && !l.config.CountDenied ||
		now-e.debitSince >= l.reportDelay || f.maintainer.closed.Load())
}

// recheckLocked asks about an empty bucket in the background, in case another node
// has refunded or reset it.
func (f *fleet) recheckLocked(e *entry, snap *snapshot, now int64) {
	if snap.known() && now-snap.received >= denialMemory && !e.flushingLocked(now) && f.mayCallInBackground(e.limiter) {
		f.syncRateLocked(e, now)
	}
}

// backgroundOf returns the count of l's background calls in flight, and its bound.
func (f *fleet) backgroundOf(l *Limiter) (inFlight *atomic.Int64, most int64) {
	if !l.isEventual() {
		return &f.backgroundCalls, maxBackgroundCalls
	}
	return &f.eventualCalls, min(max(int64(f.backend.Timeout()/timeoutPerReport), maxBackgroundCalls), maxReports)
}

func (f *fleet) mayCallInBackground(l *Limiter) bool {
	inFlight, most := f.backgroundOf(l)
	return inFlight.Load() < most
}

// reportNow sends what this node has admitted of a bucket, ahead of any later call about it.
func (f *fleet) reportNow(id store.ID) {
	if e := f.find(id); e != nil {
		e.mu.Lock()
		defer e.mu.Unlock()
		f.flushLocked(e, f.clock.now(), true)
	}
}
