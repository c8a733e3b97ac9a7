package engine

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/headgate-go/headgate/internal/bucket"
	"github.com/headgate-go/headgate/internal/store"
)

// Charge is limit.Charge, where the fields are documented. The two must keep the same layout.
type Charge struct {
	Limiter  *Limiter
	Key      Key
	Amount   float64
	Least    float64
	Shadow   bool
	Insist   bool
	MaxDelay time.Duration
	TTL      time.Duration
	Decision Decision
	ChargeState
}

// ChargeState is the engine's own part of a Charge.
type ChargeState struct {
	receipt receipt
	decided bool
	// postponed leaves the charge for a later round of calls: see rounds.go.
	// mayBeUndone marks one that had no time for that, so its debit may be undone.
	postponed, mayBeUndone bool
	waitedOut              bool // its delay has been waited out
	// expectsSettlement means that other nodes may have refunded much of the bucket.
	expectsSettlement bool
	// ticket is set on a charge that Redeem returned.
	ticket *redemption
	// storeWait is how long Take has waited for the store. Only the first of a
	// request's charges keeps it.
	storeWait time.Duration
	entry     *entry
	slots     *slotEntry
	waiter    *waiter
}

// ExpectSettlement says that the limit's charges are corrected when their requests end.
func (s *ChargeState) ExpectSettlement() { s.expectsSettlement = true }

// receipt says where a charge was taken from, so that it goes back there.
// Tickets carry it.
type receipt struct {
	Source source
	// At is when it was debited, on the source's clock.
	At int64
	// Holder owns a slot that has a TTL.
	Holder uint64
}

type source uint8

const (
	fromNowhere source = iota // nothing was taken, or it is settled
	fromMemory
	fromStore
	fromShare
)

func (c *Charge) id() store.ID { return c.Limiter.id(c.Key) }

func (c *Charge) denies() bool { return c.decided && !c.Decision.Allowed && !c.Shadow }

// TakeEach is limit.Node.TakeEach.
func (n *Node) TakeEach(ctx context.Context, charges []Charge) { n.decide(ctx, charges, false) }

func anyDenies(charges []Charge) bool {
	for i := range charges {
		if charges[i].denies() {
			return true
		}
	}
	return false
}

// decide gives every charge its decision, and reports whether any denies. If
// together is set, the charges after a denial take nothing.
func (n *Node) decide(ctx context.Context, charges []Charge, together bool) (denied bool) {
	now := n.clock.now()
	for i := range charges {
		c := &charges[i]
		switch {
		case c.decided:
		case !validAmount(c.Amount):
			c.decided = true
			c.Decision = Decision{Reason: InvalidCost}
		case c.Limiter.hasZeroRate():
			c.decided = true
			c.Decision = c.Limiter.zeroRateDecision(c.Amount, now)
		case c.TTL > 0:
			c.receipt.Holder = rand.Uint64() | 1
		}
		denied = denied || c.denies()
	}
	if n.fleet != nil {
		n.fleet.decide(ctx, charges, together, now)
		return anyDenies(charges)
	}
	for i := range charges {
		c := &charges[i]
		switch {
		case c.decided:
			continue
		case together && denied && !c.Insist:
			c.decided = true
			c.Decision = c.Limiter.lookInMemory(c.id(), c.Amount, now)
			continue
		case !c.Insist && c.Limiter.takeTokensFromMemory(&c.Decision, c.Key, c.Amount, now):
			c.receipt.At = now
		case c.Limiter.params.Slots > 0:
			c.takeSlotFromMemory(c.Limiter.params.Slots, now)
		default:
			c.receipt.At = c.Limiter.changeInMemory(&c.Decision, c.Key, c.need(), now)
		}
		c.took(fromMemory)
		denied = denied || c.denies()
	}
	return denied
}

func (c *Charge) takeSlotFromMemory(limit, now int64) {
	memory := c.Limiter.node.memory
	if c.TTL == 0 {
		ok, used := memory.Acquire(c.id(), limit, now)
		c.Decision = describeSlots(ok, limit-used)
		return
	}
	held, others := memory.Hold(c.id(), c.hold(limit), now)
	c.Decision = describeSlots(held > 0, limit-others-held)
}

// hold returns the operation that takes a slot with a TTL.
func (c *Charge) hold(limit int64) store.Hold {
	return store.Hold{Holder: c.receipt.Holder, Limit: limit, Want: 1, TTL: c.TTL.Microseconds()}
}

// took records that c.Decision stands, and where an allowed charge came from.
func (c *Charge) took(from source) {
	c.decided = true
	if c.Decision.Allowed || c.countsInShadow() {
		c.receipt.Source = from
	}
}

// countsInShadow reports whether c is debited even if it is denied: its request is
// served all the same, and the usage that is kept must show that.
func (c *Charge) countsInShadow() bool { return c.Shadow && c.Limiter.rule.KeepUsage }

// Cancel is limit.Charge.Cancel.
func (c *Charge) Cancel() {
	if c.receipt.Source == fromNowhere {
		return
	}
	c.Settle(0)
	d, rule := &c.Decision, c.Limiter.rule
	d.Remaining = min(d.Remaining+int64(c.Amount), int64(rule.Capacity))
	d.Delay = 0
	if rule.Algorithm == bucket.TokenBucket && rule.N > 0 {
		d.ResetAfter = max(d.ResetAfter-micros(rule.RefillTime(c.Amount)), 0)
	}
}

// Settle releases a slot, or corrects the units taken to amount. See limit.Charge.Settle.
func (c *Charge) Settle(amount float64) {
	from := c.receipt.Source
	if from == fromNowhere {
		return
	}
	c.receipt.Source = fromNowhere
	if c.Limiter.params.Slots > 0 {
		c.release(from)
		return
	}
	if amount == c.Amount || !validAmount(amount) {
		return
	}
	change := bucket.Change{Debit: max(amount-c.Amount, 0), Refund: max(c.Amount-amount, 0), RefundAt: c.receipt.At}
	if c.ticket != nil {
		c.ticket.settle(c, from, change)
	} else {
		c.correct(from, change)
	}
}

func (c *Charge) correct(from source, change bucket.Change) {
	l, n := c.Limiter, c.Limiter.node
	if from == fromMemory {
		now := n.clock.now()
		if l.keepsEndedWindow(change.RefundAt, now) {
			change.Refund, change.Debit = change.Refund-change.Debit, 0
		}
		n.memory.Change(c.id(), l.rule, now, &change)
	} else {
		n.fleet.settle(l, c.id(), from, change)
	}
}

func (c *Charge) release(from source) {
	n := c.Limiter.node
	switch {
	case c.receipt.Holder == 0 && from == fromMemory:
		n.memory.Release(c.id())
	case c.receipt.Holder == 0:
		n.fleet.release(c.slots)
	case from != fromMemory:
		n.fleet.releaseHolder(c, from)
	default:
		n.memory.Hold(c.id(), store.Hold{Holder: c.receipt.Holder}, n.clock.now())
	}
}

// need is what one request asks of a rate bucket.
type need struct {
	amount float64
	// overdraft is how far beyond its capacity a token bucket may lend, to a
	// request that will wait until the units are due.
	overdraft float64
	// insist debits the amount even when the request is denied.
	insist bool
}

func (l *Limiter) need(amount float64) need {
	return need{amount: amount, overdraft: l.overdraft, insist: l.config.CountDenied}
}

func (c *Charge) need() need {
	l := c.Limiter
	n := l.need(c.Amount)
	n.insist = n.insist || c.Insist || c.countsInShadow()
	if c.MaxDelay > 0 && c.MaxDelay < l.config.MaxDelay {
		n.overdraft *= float64(c.MaxDelay) / float64(l.config.MaxDelay)
	}
	return n
}

// addTo makes c take the need from a bucket under rule.
func (n need) addTo(c *bucket.Change, rule *bucket.Rule) {
	c.Need = n.amount
	c.Insist = n.insist
	if n.amount <= rule.Capacity {
		c.Overdraft = n.overdraft
	}
}

// takeTokensFromMemory is a short cut for changeInMemory, for a simple token bucket.
// If it returns false, it decided nothing.
func (l *Limiter) takeTokensFromMemory(d *Decision, k Key, amount float64, now int64) bool {
	if !l.simpleBucket || amount > l.rule.Capacity {
		return false
	}
	used, refill, ok, done := l.node.memory.Take(l.id(k), l.rule, now, amount)
	if !done {
		return false
	}
	l.describeTokens(d, used, refill, ok)
	if !ok {
		d.Reason = RateLimited
		d.RetryAfter = micros(max(l.rule.FullIn(used-(l.rule.Capacity-amount)), 1))
	}
	return true
}

// changeInMemory decides on a node without a store. It returns the instant of the debit.
func (l *Limiter) changeInMemory(d *Decision, k Key, n need, now int64) int64 {
	var change bucket.Change
	n.addTo(&change, l.rule)
	ok, reading := l.node.memory.Change(l.id(k), l.rule, now, &change)
	l.describe(d, l.rule, n.amount, ok, reading)
	return reading.At
}
