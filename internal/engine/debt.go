package engine

import (
	"math"

	"github.com/headgate-go/headgate/internal/bucket"
	"github.com/headgate-go/headgate/internal/store"
)

const (
	// checkRefillLocked ignores outages shorter than minCheckedOutage, and gives the
	// nodes refillCheckTime to report theirs.
	minCheckedOutage = 500_000
	refillCheckTime  = 3_000_000
	// refillChecks is mixed into a bucket's store.ID to name its check.
	refillChecks = 0x9e3779b97f4a7c15
	// recheckAfter is how long all nodes take to notice that the store is back.
	recheckAfter = 500_000
	// maxLateUse is how much too late a reported use may leave a sliding window.
	maxLateUse = 2_000_000
	// maxAnswered is how many of an entry's reports can still be refunded.
	maxAnswered = 16
)

// debt is what a node has admitted on its share and not yet reported. It is
// forgiven at the share's rate, and what is left is charged when the store
// returns. The state directory stores it by the names of its fields.
//
// A token bucket refills the usage that the store knows of before it refills the
// debt. If it did both at once, a busy key would end each outage with a new burst.
type debt struct {
	// Rate is the share's fraction of the rate.
	Rate float64
	// Known is the share's part of the usage that the store last reported, and
	// All is that and the admissions since.
	Known, All bucket.State
	// Total is all that was admitted since the outage began at Since, refilled or not.
	Total float64
	Since int64
	// Before is Known.Used at the start of the outage.
	Before float64
}

func (d *debt) rule(whole *bucket.Rule) bucket.Rule {
	rule := *whole
	rule.N *= d.Rate
	return rule
}

// owed returns what is not yet forgiven. A nil debt owes nothing.
func (d *debt) owed(whole *bucket.Rule, now int64) float64 {
	if d == nil {
		return 0
	}
	rule := d.rule(whole)
	return max(rule.UsedAt(&d.All, now)-rule.UsedAt(&d.Known, now), 0)
}

// oweLocked adds to the debt of an entry that has a share.
func (f *fleet) oweLocked(e *entry, amount float64, now int64) {
	whole := e.limiter.rule
	e.keepEndedDebtLocked(now)
	if e.debt == nil {
		e.debt = &debt{Rate: e.share.Portion.Rate, Since: e.share.Since}
		if snap := e.snapshot.Load(); snap.known() && whole.Algorithm == bucket.TokenBucket {
			e.debt.Known = bucket.State{Used: whole.UsedAt(&snap.state, snap.earliest(now)) * e.share.Portion.Rate, At: now}
			e.debt.All = e.debt.Known
			e.debt.Before = e.debt.Known.Used
		}
	}
	rule := e.debt.rule(whole)
	rule.Apply(&e.debt.All, now, &bucket.Change{Debit: amount})
	e.debt.Total += amount
}

// refundShareLocked returns units that were admitted on a share at the node's
// time at: from the debt or, if that has been reported since, from the store.
func (f *fleet) refundShareLocked(e *entry, amount float64, at, now int64) {
	whole := e.limiter.rule
	if whole.UsedAt(oneUse(amount, at), now) == 0 && whole.Algorithm != bucket.TokenBucket {
		return // its window has ended
	}
	f.changeShareLocked(e, bucket.Change{Refund: amount, RefundAt: at}, now)
	if d := e.debt; d != nil {
		before, rule := d.owed(whole, now), d.rule(whole)
		rule.Apply(&d.All, now, &bucket.Change{Refund: min(amount, before), RefundAt: at})
		d.Total = max(d.Total-amount, 0)
		amount -= before - d.owed(whole, now)
	}
	// What a token bucket's debt lacks may have refilled. What a window's lacks was reported.
	if r := e.reports; r != nil && amount > bucket.Epsilon && (at <= r.sent || whole.Algorithm != bucket.TokenBucket) {
		amount = min(amount, r.refundable)
		r.refundable -= amount
		r.refunded += amount
		f.refundReportedLocked(e, now)
	}
}

// oneUse returns a bucket that has had a single debit.
func oneUse(amount float64, at int64) *bucket.State {
	return &bucket.State{Used: amount, At: at, Log: []bucket.Use{{At: at, Amount: amount}}}
}

// reports follows the debts that an entry has sent to the store, because the
// requests behind them may still be refunded.
type reports struct {
	inFlight int32
	// sent is the node's time of the latest report.
	sent int64
	// answered is the latest reports as the store recorded them, less their refunds.
	answered []bucket.Use
	// refundable is what was reported and not refunded. refunded waits until the
	// reports in flight are answered.
	refundable, refunded float64
	// recheckAt, if set, is when all nodes will have reported their debts, and the
	// balance should be read again. Until then it may be too high, so a new share is
	// no larger than portion, which was the last one's.
	recheckAt int64
	portion   portion
}

// awaitsRecheck is false for a nil reports.
func (r *reports) awaitsRecheck() bool { return r != nil && r.recheckAt != 0 }

// refundReportedLocked refunds no more from each report than it debited, since a
// sliding window takes a refund only from the use that it names.
func (f *fleet) refundReportedLocked(e *entry, now int64) {
	r := e.reports
	if r.inFlight > 0 {
		return
	}
	for i := len(r.answered) - 1; i >= 0; i-- {
		use := &r.answered[i]
		amount := min(r.refunded, use.Amount)
		use.Amount -= amount
		r.refunded -= amount
		e.queueRefundLocked(refund{Amount: amount, At: use.At, Since: now})
	}
	r.refunded = 0
}

// endShareLocked ends the entry's share, since the store has answered.
func (call *rateCall) endShareLocked(now int64) {
	e, r := call.entry, call.entry.reports
	if r != nil && call.sent >= r.recheckAt {
		r.recheckAt = 0
	}
	if e.share != nil && call.debt != nil && call.fleet.nodes() > 1 {
		r.recheckAt, r.portion = now+recheckAfter, e.share.Portion
	}
	e.share = nil
}

// reportSentLocked notes that a call carries the entry's debt.
func (call *rateCall) reportSentLocked(owed float64, now int64) {
	e := call.entry
	call.debt, call.owed = e.debt, owed
	e.debt = nil
	if e.reports == nil {
		e.reports = new(reports)
	}
	e.reports.inFlight++
	e.reports.sent = now
	e.reports.refundable += owed
}

// reportFailedLocked returns how much of the call's debt is owed again.
func (call *rateCall) reportFailedLocked(now int64) float64 {
	r := call.entry.reports
	refunded := min(r.refunded, call.owed)
	r.inFlight--
	r.refunded -= refunded
	r.refundable = max(r.refundable-(call.owed-refunded), 0)
	call.fleet.refundReportedLocked(call.entry, now)
	return call.owed - refunded
}

func (call *rateCall) reportAnsweredLocked(now int64) {
	f := call.fleet
	e := call.entry
	at := call.Result.State.At
	e.reports.inFlight--
	recent := e.reports.answered[max(len(e.reports.answered)+1-maxAnswered, 0):]
	e.reports.answered = append(recent, bucket.Use{At: at, Amount: call.owed})
	f.refundReportedLocked(e, now)

	rule := call.limiter.rule
	switch rule.Algorithm {
	case bucket.TokenBucket:
		d, shareRule := call.debt, call.debt.rule(rule)
		forgiven := d.Before + d.Total - shareRule.UsedAt(&d.Known, call.sent) - call.owed
		f.checkRefillLocked(e, forgiven, call.sent-d.Since)
	case bucket.SlidingWindow:
		// The store counts all the uses from the time of the report, which is too long.
		// So refund each one when its real time in the window ends.
		for _, use := range call.debt.All.Log {
			if due := use.At + rule.Period; due > call.sent && call.sent-use.At > max(maxLateUse, rule.Period/bucket.Slices) {
				e.queueRefundLocked(refund{Amount: use.Amount, At: at, Due: due})
			}
		}
	case bucket.FixedWindow:
	}
}

// checkRefillLocked makes a key repay what the fleet admitted above its rate.
//
// Shares may add up to twice the limit, and each refills its own debt. So together
// they may have written off more than the bucket really refilled. To find out:
//
//  1. The nodes share a short-lived bucket in the store, sized to the true refill.
//  2. Each takes from it what its share wrote off, which is forgiven here.
//  3. What a node cannot get there, it debits from the key.
func (f *fleet) checkRefillLocked(e *entry, forgiven float64, outage int64) {
	l, nodes := e.limiter, float64(f.nodes())
	refill := float64(outage) * l.rule.N / float64(l.rule.Period)
	forgiven = math.Floor(forgiven)
	if nodes == 1 || outage < minCheckedOutage || forgiven < max(2, refill/nodes/4) {
		return // too little to be worth a call
	}
	id := e.id
	id.Limit ^= refillChecks
	op := store.Op{
		Kind:   store.Rate,
		ID:     id,
		Rule:   bucket.Rule{Algorithm: bucket.SlidingWindow, N: refill, Capacity: refill, Period: min(outage, refillCheckTime)},
		Change: bucket.Change{Spare: forgiven},
	}
	f.background(op, func(call *store.Call) {
		if excess := forgiven - call.Result.Spare; call.Err == nil && excess > 0 {
			f.settle(l, e.id, fromStore, bucket.Change{Debit: excess})
		}
	})
}
