package headgate

import (
	"context"
	"slices"

	"github.com/headgate-go/headgate/internal/engine"
	"github.com/headgate-go/headgate/internal/identity"
	"github.com/headgate-go/headgate/internal/observe"
)

// A request whose token or lookup is not cached is classified twice. Begin finds
// only its early limits: the rate limits that need neither. Those are charged
// before the caller is identified, so that they bound the signature checks and
// lookups that a client can cause. The second classification takes their charges over.

// identify completes a call that Begin left pending. If an early limit denies the
// request, it stays unidentified, and the stages that follow report the denial.
func (c *call) identify(ctx context.Context) {
	// Separate from identifyPending, so that other requests cost no call.
	if c.class.Pending {
		c.identifyPending(ctx)
	}
}

func (c *call) identifyPending(ctx context.Context) {
	c.prepareCharges(false)
	if c.takeRates(ctx) {
		c.holdEarlyCharges()
		c.adoptEarlyCharges(c.resolve(ctx))
	}
}

// identifyAll is identify for the calls of one Check. It returns false if an early limit denied them.
func identifyAll(ctx context.Context, calls []*call, rs []Request) (ok bool) {
	if !slices.ContainsFunc(calls, func(c *call) bool { return c.class.Pending }) || anyLacksKey(calls) {
		return true
	}
	for _, c := range calls {
		c.limits = slices.DeleteFunc(c.limits, func(m matchedLimit) bool { return !m.rule.early })
	}
	if !takeUnsettled(ctx, calls, rs) {
		return false
	}
	for _, c := range calls {
		c.holdEarlyCharges()
	}
	// A gateway that gives up usually lets the request through, so only its deadline ends the wait.
	wait := context.WithoutCancel(ctx)
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		wait, cancel = context.WithDeadline(wait, deadline)
		defer cancel()
	}
	identified := true
	for i, c := range calls {
		if !c.class.Pending {
			c.request = rs[i] // to match its other limits again
		}
		identified = c.resolve(wait) && identified
	}
	for _, c := range calls {
		c.adoptEarlyCharges(identified)
	}
	return true
}

// earlyCharge is a matched limit that was charged before its caller was identified.
type earlyCharge struct {
	limit  matchedLimit
	charge engine.Charge
}

// holdEarlyCharges copies the charges out of the lists that are about to be made again.
func (c *call) holdEarlyCharges() {
	for _, m := range c.limits {
		if !m.lacksKey && !m.repeated {
			c.early = append(c.early, earlyCharge{m, *m.charge})
		}
	}
}

// resolve waits for tokens and lookups, and matches the request's limits again.
// It reports whether every answer that it waited for identified the caller.
func (c *call) resolve(ctx context.Context) (identified bool) {
	identified = true
	since := c.record.Elapsed()
	// One answer can raise another question, as when a lookup's key is a claim.
	for c.class.Pending {
		identified = c.caller.Wait(ctx) && identified
		c.classify(&c.request)
	}
	c.record.Waited(observe.Lookup, since)
	c.stage = begun
	c.kinds = 0
	c.limits = c.limits[:0]
	c.charges = c.charges[:0]
	c.match(&c.request)
	c.request = Request{}
	return identified
}

func (c *call) adoptEarlyCharges(identified bool) {
	for i := range c.early {
		c.adopt(&c.early[i], identified)
	}
	c.early = c.early[:0] // The matched limits point into it until addCharge copies them.
}

// adopt gives an early charge to the limit that has been matched in its place.
func (c *call) adopt(early *earlyCharge, identified bool) {
	was := &early.limit
	i := slices.IndexFunc(c.limits, func(m matchedLimit) bool {
		return m.rule == was.rule && m.key == was.key && !m.charged && !m.lacksKey && m.quota.limiter.SharesCount(was.quota.limiter)
	})
	if i < 0 {
		// A run-time override has ended meanwhile, and the limit is charged anew.
		early.charge.Cancel()
		c.closeDebit(was, true)
		c.forgetIfUnestimated(was)
		return
	}
	m := &c.limits[i]
	was.hit = m.hit
	*m = *was
	m.charge = &early.charge
	m.charged = true
	if !identified && !m.rule.is(settling) && m.took() {
		// A later denial refunds nothing, or invented credentials would cost nothing.
		m.charge.Insist = true
	}
}

// refundEarlyCharges is for a request that is denied without a Take.
func (c *call) refundEarlyCharges() {
	for i := range c.limits {
		if m := &c.limits[i]; m.charged && !m.charge.Insist {
			m.charge.Cancel()
		}
	}
}

// CallerStats describes the work for a policy's jwt and lookups.
type CallerStats = identity.Stats

// The parts of CallerStats.
type (
	// TokenStats counts tokens by the result of their check.
	TokenStats = identity.TokenStats
	// IssuerStats describes the keys of one issuer.
	IssuerStats = identity.IssuerStats
	// LookupStats counts one lookup's calls by their result.
	LookupStats = identity.LookupStats
)
