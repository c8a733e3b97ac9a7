package headgate

import (
	"net/http"
	"sync"
	"time"

	"github.com/headgate-go/headgate/internal/engine"
	"github.com/headgate-go/headgate/internal/identity"
	"github.com/headgate-go/headgate/internal/observe"
	"github.com/headgate-go/headgate/internal/sharing"
	"github.com/headgate-go/headgate/policy"
	"github.com/headgate-go/headgate/shed"
)

// call is the state behind a Call and its Pass. It is pooled, so that a
// decision allocates nothing.
type call struct {
	gate *Gate
	// stripe is the copy of the counters that this call adds to.
	stripe uint32

	rules   *rules
	class   policy.Classification
	pricing pricing
	// shedder is that of the request's group, or nil.
	shedder *shed.Shedder
	ready   func() bool
	tokens  *TokenEstimate
	read    sharing.Read
	callFlags

	// caller answers for the policy's jwt and lookups. While it cannot, request is
	// kept, and early holds what has been charged meanwhile: see identify.go.
	caller  identity.Request
	request Request
	early   []earlyCharge

	// limits are in the policy's order. Of the charges, the first rateCharges are
	// for rate limits and the rest for slots.
	limits      []matchedLimit
	charges     []engine.Charge
	rateCharges int
	// applied identifies the limits that enclosing calls have applied already.
	applied []*limitCounters
	// admittedAt is on the gate's clock, and set only if latency has a price.
	admittedAt time.Duration
	// record is nil unless the request is observed. spareRecord is its memory.
	record, spareRecord *observe.Record
	// checkContext saves Check an allocation.
	checkContext uncancelled

	// mu guards an admitted call against a Pass that is used from two goroutines.
	mu sync.Mutex
	// serial goes up, under mu, when the call ends. A Pass with an older one is stale.
	serial uint64
	place  shed.Place
}

// callFlags are cleared for each request.
type callFlags struct {
	front     front
	stage     stage
	preflight bool
	nested    bool // the request came Within another pass

	// kinds are those of the matched limits that have their key.
	kinds limitKinds
	// Each of these says something of at least one matched limit.
	lacksKey    bool // it is enforced, and cannot tell the request's key
	provisional bool // its debit is tracked in pendingDebits
	unestimated bool // it has no estimate yet
}

func (f *callFlags) has(kinds limitKinds) bool { return f.kinds&kinds != 0 }

// front is how a request reached the gate, which decides what the gate learns of it.
type front uint8

const (
	inProcess   front = iota // Begin, Enter and Do
	decisionAPI              // Issue
	gateway                  // Check, which never hears how a request ended
	fronts
)

// stage is how far a call has come.
type stage uint8

const (
	begun stage = iota
	prepared
	ratesAllowed
	ratesDenied
	decided
)

// endedCall is the answer to a Call that is used after its decision.
var endedCall = Decision{Reason: Canceled, Status: http.StatusServiceUnavailable}

// hotKeyStage lets sharing.Lookup reach a Call's state without its being exported.
type hotKeyStage = sharing.Handle

func (g *Gate) newCall(from front, rules *rules, r *Request) *call {
	c, _ := g.calls.Get().(*call)
	if c == nil {
		c = &call{gate: g, stripe: g.stripe.Add(1) % stripes}
		c.read.Class = &c.class
		c.read.TakeRates = c.limit
		c.read.Identify = c.identify
		c.class.Resolver = &c.caller
	}
	if r.Attributes == nil {
		r.Attributes = policy.Map(nil)
	}
	if rules.callers != nil {
		c.caller.Reset(rules.callers)
	}
	c.rules = rules
	c.ready = r.Ready
	c.tokens = r.Tokens
	c.callFlags = callFlags{front: from, preflight: r.Preflight}
	c.limits = c.limits[:0]
	c.charges = c.charges[:0]
	return c
}

func (c *call) handle() Call {
	return Call{Pass{c, c.serial}, sharing.HandleOf(&c.read)}
}

// undecided returns the call's state, or nil if it has been admitted or has ended.
func (h Call) undecided() *call {
	c := h.lock()
	if c == nil {
		return nil
	}
	defer c.mu.Unlock()
	if c.stage == decided {
		return nil
	}
	return c
}

// nestIn notes what an enclosing call of the same gate has applied, so that it
// is not applied twice.
func (c *call) nestIn(p Pass) {
	outer := p.lock()
	if outer == nil {
		return
	}
	defer outer.mu.Unlock()
	if outer.gate != c.gate {
		return
	}
	c.nested = true
	c.shedder = nil
	c.applied = c.applied[:0]
	if outer.nested {
		c.applied = append(c.applied, outer.applied...)
	}
	for i := range outer.limits {
		c.applied = append(c.applied, outer.limits[i].rule.counters)
	}
}

// end ends a call that has nothing left to settle.
func (c *call) end() {
	c.mu.Lock()
	c.serial++
	c.mu.Unlock()
	c.recycle()
}

func (c *call) recycle() {
	if c.record != nil {
		c.endRecord()
	}
	if c.provisional {
		c.closeDebits()
	}
	if c.unestimated {
		c.forgetUnestimated()
	}
	if c.read.Rule != nil {
		c.read.Reset()
	}
	if c.class.Pending {
		c.request = Request{}
	}
	c.rules = nil
	c.shedder = nil
	c.ready = nil
	c.gate.calls.Put(c)
}
