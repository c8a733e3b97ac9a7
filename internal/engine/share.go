package engine

import (
	"math"
	"slices"
	"time"

	"github.com/headgate-go/headgate/internal/bucket"
	"github.com/headgate-go/headgate/internal/store"
)

// share is the part of one bucket that a node enforces by itself, from its
// first call that fails until the store next answers about the bucket. Times are
// the node's. The state directory stores it by the names of its fields.
type share struct {
	Portion portion
	// Own is the share's usage.
	Own bucket.State
	// Whole is all that the node knows to be used of the whole limit.
	Whole bucket.State
	// Admitted is the units admitted and not refunded.
	Admitted float64
	// Slack is added to the share's burst, by addSlack and widenTinyBurst.
	Slack float64
	// Since is when the outage began, and Nodes the fleet's size that Portion is for.
	Since int64
	Nodes int
}

// rule returns the share's part of whole. It always has room for one request of
// the given amount.
func (s *share) rule(whole *bucket.Rule, amount float64) bucket.Rule {
	rule := *whole
	rule.N *= s.Portion.Rate
	rule.Capacity = max(whole.Capacity*s.Portion.Burst, min(amount, whole.Capacity)) + s.Slack
	return rule
}

// fallBack decides a charge without the store.
func (f *fleet) fallBack(c *Charge) {
	l, now := c.Limiter, f.clock.now()
	from := fromShare
	switch {
	case l.params.Slots == 0 && c.Amount > l.rule.Capacity && !c.Insist:
		c.Decision, from = Decision{Reason: CostExceedsBurst}, fromNowhere
	case l.config.OnStoreFailure == FallbackAllow && l.rule.KeepUsage:
		c.Decision, c.receipt.At = l.fallbackDecision(), now
		f.settle(l, c.id(), fromShare, bucket.Change{Debit: c.Amount, RefundAt: now})
	case l.config.OnStoreFailure != FallbackLocal:
		c.Decision, from = l.fallbackDecision(), fromNowhere
	case l.params.Slots > 0:
		f.takeSlotFromShare(c, now)
	default:
		f.takeFromShare(c, now)
	}
	c.Decision.Degraded = true
	c.took(from)
}

// fallbackDecision is the decision of a limit that keeps no share.
func (l *Limiter) fallbackDecision() Decision {
	if l.config.OnStoreFailure == FallbackAllow {
		return Decision{Allowed: true, Degraded: true, Remaining: int64(l.rule.Capacity)}
	}
	return Decision{Degraded: true, Reason: StoreUnavailable, RetryAfter: defaultRetry}
}

func (f *fleet) takeFromShare(c *Charge, now int64) {
	l, n := c.Limiter, c.need()
	e := f.lock(c.entry, l, c.id())
	defer e.mu.Unlock()
	e.limiter = l
	c.receipt.At = now
	s := f.shareLocked(e, now)
	allowed := f.decideOnShareLocked(&c.Decision, e, s, n, now)
	if allowed || n.insist {
		f.debitShareLocked(e, n.amount, now)
	}
	if !allowed && !e.untracked {
		s.widenTinyBurst(l.rule, n.amount, now)
	}
}

// decideOnShareLocked says whether a share admits n, and takes nothing. An
// admission is described as it will be once it has been debited.
func (f *fleet) decideOnShareLocked(d *Decision, e *entry, s *share, n need, now int64) bool {
	l := e.limiter
	rule := s.rule(l.rule, n.amount)
	overdraft := n.overdraft * s.Portion.Rate
	own := f.readShareLocked(e, s, &rule, n.amount-overdraft, now)
	whole := l.rule.Read(&s.Whole, now, n.amount-n.overdraft)
	fits := own.FitsAt == own.At
	// However small its share, a node admits one request that the limit has room for.
	isFirst := !e.untracked && s.Admitted <= bucket.Epsilon && whole.FitsAt == whole.At
	if !fits && !isFirst || n.amount > l.rule.Capacity {
		l.describe(d, &rule, n.amount, false, own)
		if d.RetryAfter > shortWait {
			// The store may be back at any moment, and admit what the share cannot.
			spentUntil := l.rule.FitsAt(&s.Whole, n.amount-n.overdraft-e.snapshot.Load().mayComeBack)
			d.RetryAfter = max(defaultRetry, micros(spentUntil-now))
		}
		return false
	}

	after := bucket.State{Used: own.Used + n.amount, At: own.At}
	own.Used, own.FitsAt = after.Used, own.At
	if rule.Algorithm == bucket.SlidingWindow {
		own.FullAt = own.At + rule.Period
	} else {
		own.FullAt = rule.FullAt(&after)
	}
	if fits && overdraft > 0 {
		own.FitsAt = rule.FitsAt(&after, 0)
	}
	l.describe(d, &rule, n.amount, true, own)
	return true
}

// readShareLocked reads a share's usage. The memory store holds it for an entry
// that is not in the table.
func (f *fleet) readShareLocked(e *entry, s *share, rule *bucket.Rule, amount float64, now int64) bucket.Reading {
	if e.untracked {
		_, reading := f.memory.Look(e.id, rule, now, amount)
		return reading
	}
	return rule.Read(&s.Own, now, amount)
}

// changeShareLocked applies a debit or a refund to the entry's share, if it has one.
func (f *fleet) changeShareLocked(e *entry, c bucket.Change, now int64) {
	s, whole := e.share, e.limiter.rule
	if s == nil {
		return
	}
	rule := s.rule(whole, 1)
	if e.untracked {
		f.memory.Change(e.id, &rule, now, &c)
		return
	}
	rule.Apply(&s.Own, now, &c)
	whole.Apply(&s.Whole, now, &c)
	s.Admitted = max(s.Admitted+c.Debit-c.Refund, 0)
}

// debitShareLocked charges units that the store has not heard of.
func (f *fleet) debitShareLocked(e *entry, amount float64, now int64) {
	if amount > 0 {
		f.shareLocked(e, now)
		f.oweLocked(e, amount, now)
		f.changeShareLocked(e, bucket.Change{Debit: amount}, now)
	}
}

// shareLocked returns the entry's share, and begins one if need be.
func (f *fleet) shareLocked(e *entry, now int64) *share {
	if e.share == nil {
		e.share = f.newShareLocked(e, now)
		f.scheduleLocked(e)
	}
	if nodes := f.nodes(); nodes < e.share.Nodes {
		e.inheritRateLocked(nodes)
	}
	return e.share
}

// inheritRateLocked gives a share its part of the rate of nodes that have left
// during the outage, as with a lost zone. That takes it no higher than an equal share.
func (e *entry) inheritRateLocked(nodes int) {
	s := e.share
	inherited := min(s.Portion.Rate*float64(s.Nodes), 1) / float64(nodes)
	s.Portion.Rate = max(s.Portion.Rate, inherited)
	s.Nodes = nodes
	if e.debt != nil {
		e.debt.Rate = s.Portion.Rate
	}
}

// newShareLocked divides the bucket as the store last reported it. A key of
// which the node knows nothing gets an equal share of a full bucket.
func (f *fleet) newShareLocked(e *entry, now int64) *share {
	snap := e.snapshot.Load()
	whole := e.limiter.rule
	nodes := f.nodes()
	s := &share{Since: f.outageStart(e.limiter.rateOp(e.id), now), Nodes: nodes}
	equal := 1 / float64(nodes)
	p := portion{Rate: equal, Burst: equal, Balance: equal}
	if snap.known() {
		p = e.traffic.portion(whole, &snap.state, snap.earliest(max(s.Since, snap.received)), nodes)
		s.Whole = snap.onNodeClock(whole, now)
	}
	if r := e.reports; r.awaitsRecheck() {
		// The last answer may lack other nodes' reports of the last outage.
		p = portion{min(p.Rate, r.portion.Rate), min(p.Burst, r.portion.Burst), min(p.Balance, r.portion.Balance)}
	}
	s.Portion = p

	unsettled := e.unsettledLocked(now)
	if unsettled < 0 {
		scale(&s.Whole, max(s.Whole.Used+unsettled, 0))
	} else {
		whole.Apply(&s.Whole, now, &bucket.Change{Debit: unsettled})
	}
	burst := whole.Capacity * p.Burst
	s.Own = s.Whole
	s.Own.Log = slices.Clone(s.Whole.Log)
	scale(&s.Own, max(burst-p.Balance*(whole.Capacity-s.Whole.Used), 0))
	if e.traffic.refusedAt != 0 && nodes > 1 {
		s.addSlack(whole, e.traffic.request, snap.state.At)
	}

	if !snap.known() && !e.untracked {
		// The key may have used a share while the table had no room for it.
		rule := s.rule(whole, 1)
		_, reading := f.memory.Look(e.id, &rule, now, 0)
		rule.Apply(&s.Own, now, &bucket.Change{Debit: reading.Used})
		s.Admitted = reading.Used
	}
	return s
}

// addSlack makes up for rounding on a flooded key. A share admits only whole
// requests, so every node would waste a fraction of one. It adds less than one request.
func (s *share) addSlack(whole *bucket.Rule, request float64, seed int64) {
	burst := whole.Capacity * s.Portion.Burst
	room := max(whole.Capacity-max(burst, request), 0)
	switch {
	case whole.Algorithm == bucket.TokenBucket && burst < 2*request:
		// Room to go on refilling while it awaits the next request. It starts out used.
		s.Slack = min(burst, request, room)
		s.Own.Used += s.Slack
	case whole.Algorithm != bucket.TokenBucket && burst > request:
		// Round at random: a share of 3.3 requests becomes 4 on three nodes in ten.
		_, chance := math.Modf(float64(seed%1000) * math.Phi)
		s.Slack = min(chance*request, room)
	}
}

// widenTinyBurst is for a share of a token bucket that has just denied a request,
// and whose burst is less than that request. Such a share is full as soon as it
// could admit one, and would lose its refill while it awaits the next. So it gets
// room for half a request more. That room starts out used, so the share still
// admits no more in the outage than its rate allows, and never two at once.
func (s *share) widenTinyBurst(whole *bucket.Rule, request float64, now int64) {
	more := min(request/2, whole.Capacity-request) - s.Slack
	if whole.Algorithm != bucket.TokenBucket || whole.Capacity*s.Portion.Burst >= request || more <= 0 {
		return
	}
	s.Slack += more
	rule := s.rule(whole, request)
	rule.Apply(&s.Own, now, &bucket.Change{Debit: more})
}

// scale changes a usage to used, and a sliding window's uses in proportion.
func scale(s *bucket.State, used float64) {
	if s.Used == 0 {
		return
	}
	for i := range s.Log {
		s.Log[i].Amount *= used / s.Used
	}
	s.Used = used
}

// outageStart returns when the shard of op's bucket went down, or now if it is
// not known to be down.
func (f *fleet) outageStart(op store.Op, now int64) int64 {
	since := f.backend.DownSince(op)
	if since.IsZero() {
		return now
	}
	return now - time.Since(since).Microseconds()
}

// lookAtShare says whether amount would be admitted without the store.
func (f *fleet) lookAtShare(l *Limiter, id store.ID, amount float64, now int64) (d Decision) {
	if l.config.OnStoreFailure != FallbackLocal {
		return l.fallbackDecision()
	}
	e := f.lock(nil, l, id)
	defer e.mu.Unlock()
	e.limiter = l
	s := f.shareLocked(e, now)
	if f.decideOnShareLocked(&d, e, s, l.need(amount), now) {
		rule := s.rule(l.rule, amount)
		l.describe(&d, &rule, amount, true, f.readShareLocked(e, s, &rule, 0, now))
		d.Remaining, d.Delay = max(d.Remaining, int64(amount)), 0
	}
	d.Degraded = true
	return d
}
