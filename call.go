package headgate

import (
	"context"
	"hash/maphash"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/headgate-go/headgate/internal/observe"
	"github.com/headgate-go/headgate/shed"
)

// Call is one request on its way through a gate. This file is its whole path:
//
//	c := gate.Begin(request) // identify and classify
//	c.Limit(ctx)             // rate limits alone; optional, before a cache lookup
//	c.Admit(ctx)             // the remaining limits, then the shedder
//	c.Done(usage)            // settle
//
// For work that is done in another process, Ticket replaces Admit and Done.
//
// A denial, Done or Ticket ends the call, and its methods then do nothing. Until
// it is admitted, a call belongs to one goroutine.
type Call struct {
	Pass
	hotKeyStage
}

// Begin identifies and classifies a request. It charges nothing and never waits.
// If a token or a lookup is not cached, the next stage finishes the job.
func (g *Gate) Begin(r Request) Call {
	return g.begin(inProcess, g.rules.Load(), &r).handle()
}

func (g *Gate) begin(from front, rules *rules, r *Request) *call {
	c := g.newCall(from, rules, r)
	if rules.redactor != nil && !r.continues {
		c.beginRecord(r)
	}
	c.classify(r)
	if c.class.Pending {
		c.request = *r // for identify, which classifies it again
	}
	c.match(r)
	return c
}

// classify finds the policy's rules for a request, from the tokens and lookups that are at hand.
func (c *call) classify(r *Request) {
	if c.front == inProcess && r.Item == "" {
		c.rules.policy.ClassifyUnshared(r.Attributes, &c.class)
	} else {
		c.rules.policy.Classify(r.Attributes, &c.class)
	}
}

// match finds the price, the shedder, the cache and the buckets that those rules name.
func (c *call) match(r *Request) {
	c.pricing.set(c.rules, &c.class)
	c.shedder = c.rules.shedder(&c.class)
	if r.Within.call != nil {
		c.nestIn(r.Within)
	}
	c.matchHotKeyRule(r)
	c.matchLimits()
	if len(r.Cost) > 0 {
		c.stateAmounts(r.Cost)
	}
	if r.Preflight {
		c.priceAsPreflight()
	}
}

// Limit applies the rate limits alone, for a request that a cache may answer. If
// the cache does, call Done at once: the request costs its base price, and takes
// no slot and no place in the shedder. Otherwise go on to Admit.
func (h Call) Limit(ctx context.Context) (d Decision) {
	c := h.undecided()
	if c == nil {
		return endedCall
	}
	if c.limit(ctx, false) {
		c.describe(&d)
		return d
	}
	c.conclude(&d)
	c.end()
	return d
}

// limit is also called by sharing.Lookup, which knows whether an answer is cached.
func (c *call) limit(ctx context.Context, cached bool) bool {
	c.identify(ctx)
	c.prepareCharges(cached)
	return c.takeRates(ctx)
}

// Admit applies the limits that remain, in one round trip to the store, and then
// the shedder of the request's group. It may wait: for a lookup or the store, up to
// their timeouts; under a limit's max_delay or count_status; and in the shedder's queue.
// If the request is allowed, call Done when the work ends, however it ends.
func (h Call) Admit(ctx context.Context) (d Decision) {
	c := h.undecided()
	if c == nil {
		return endedCall
	}
	c.admit(ctx, &d)
	return d
}

func (c *call) admit(ctx context.Context, d *Decision) {
	c.identify(ctx)
	c.prepareCharges(false)
	switch {
	case c.read.Busy:
		c.shed(d, time.Second+rand.N(time.Second)) // with jitter, or all would come back together
	case c.read.Shared:
		c.pricing.Cached = true
		c.conclude(d)
	case c.limitsRatesFirst() && !c.takeRates(ctx):
		c.conclude(d)
	case c.awaitsReady() && !c.ready():
		c.refuse(d, Canceled, 0)
	case !c.takeAll(ctx) || c.shedder == nil:
		c.conclude(d)
	default:
		c.askShedder(ctx, d)
	}
	if c.read.Rule != nil {
		c.read.Decided(d.Allowed, c.withinRates())
	}
	if d.Allowed && c.tokens != nil {
		c.reserveInFull()
	}
	if !d.Allowed {
		c.end()
	} else if c.pricing.Price.PerMS > 0 && c.has(measured) {
		c.admittedAt = c.gate.elapsed()
	}
}

func (c *call) askShedder(ctx context.Context, d *Decision) {
	var caller uint64
	if len(c.class.Caller) > 0 {
		caller = maphash.Bytes(hashSeed, c.class.Caller)
	}
	since := c.record.Elapsed()
	place, verdict := c.shedder.Admit(ctx, shed.Class(c.class.Class), caller)
	c.record.Waited(observe.Queue, since)
	if !verdict.Admitted {
		c.shed(d, verdict.RetryAfter)
		return
	}
	if verdict.Shadowed {
		c.reportShed(true)
	}
	c.place = place
	c.conclude(d)
}

// conclude fills in d from the charges decided so far, and counts it.
func (c *call) conclude(d *Decision) {
	c.stage = decided
	c.describe(d)
	c.count(d)
}

// refuse turns down a request that its limits allowed, and refunds what they took.
func (c *call) refuse(d *Decision, reason Reason, retryAfter time.Duration) {
	for i := range c.charges {
		if charge := &c.charges[i]; !charge.Insist {
			charge.Cancel()
		}
	}
	c.stage = decided
	c.describe(d)
	d.Allowed = false
	d.Reason = reason
	d.Status = http.StatusServiceUnavailable
	d.RetryAfter = retryAfter
	c.count(d)
}

func (c *call) shed(d *Decision, retryAfter time.Duration) {
	c.refuse(d, Shed, retryAfter)
	c.reportShed(false)
}

// Done settles the request's real cost, releases its slots and tells the shedder
// how it went. It does not wait for the store. Only the first Done counts.
func (p Pass) Done(u Usage) {
	c := p.lock()
	if c == nil {
		return
	}
	c.serial++
	place := c.takePlace()
	c.mu.Unlock()

	if c.stage == ratesAllowed {
		c.pricing.Cached = true
		c.conclude(new(Decision))
	}
	place.Done(shedOutcomes[u.outcome()])
	if c.stage == decided {
		c.countFailure(&u)
		c.settle(&u)
	}
	if c.record != nil {
		c.recordUsage(&u)
	}
	c.recycle()
}

// Ticket is Admit for work that is done elsewhere, so nothing is shed. If an
// allowed request has anything to settle or release, it returns a ticket that any
// gate on the same store can Redeem. After ttl, a minute if zero, the slots are
// released and what was charged stands.
func (h Call) Ticket(ctx context.Context, ttl time.Duration) (ticket string, d Decision) {
	c := h.undecided()
	if c == nil {
		return "", endedCall
	}
	defer c.end()
	if ttl <= 0 {
		ttl = defaultTicketTTL
	}
	c.identify(ctx)
	c.prepareCharges(false)
	for i := c.rateCharges; i < len(c.charges); i++ {
		c.charges[i].TTL = ttl
	}
	c.warnOfLocalLayers()
	if !c.limitsRatesFirst() || c.takeRates(ctx) {
		c.takeAll(ctx)
	}
	c.conclude(&d)
	if !d.Allowed {
		return "", d
	}
	return c.writeTicket(ttl), d
}

// Enter decides whether to do a request's work. It is Begin and [Call.Admit].
func (g *Gate) Enter(ctx context.Context, r Request) (_ Pass, d Decision) {
	c := g.begin(inProcess, g.rules.Load(), &r)
	c.admit(ctx, &d)
	if !d.Allowed {
		return Pass{}, d
	}
	return Pass{c, c.serial}, d
}

// Issue is Enter for work that is done elsewhere. It is Begin and [Call.Ticket].
func (g *Gate) Issue(ctx context.Context, r Request, ttl time.Duration) (ticket string, d Decision) {
	return g.begin(decisionAPI, g.rules.Load(), &r).handle().Ticket(ctx, ttl)
}
