package headgate

import (
	"time"

	"github.com/headgate-go/headgate/internal/header"
	"github.com/headgate-go/headgate/limit"
	"github.com/headgate-go/headgate/policy"
)

// Request is what a gate needs to know of a request.
type Request struct {
	// Attributes are read until the request is decided, and no longer.
	Attributes policy.Attributes
	// Cost states amounts by unit, where they are known in advance. Others are
	// estimated from the caller's recent requests; a request counts as one.
	Cost map[string]float64
	// Tokens, if set, is reserved under limits on a language model's tokens.
	Tokens *TokenEstimate
	// Item names what is read, for hot keys.
	Item string

	// Preflight marks a browser's CORS preflight. It costs its caller nothing,
	// and needs no key: it counts in a bucket of its own, twice as generous.
	Preflight bool
	// Spent marks Cost as a report of work already done. Check then charges it
	// even if it is over the limit, and takes zero to ask whether anything is left.
	Spent bool
	// Ready, if set, is called before the request takes a slot or a place in the
	// shedder, once its rate limits have passed. It may wait, as for the start of
	// a body. If it returns false, the request is cancelled and costs nothing.
	Ready func() bool
	// Within, if set, is the pass under which this gate has already admitted the
	// request. Only the limits that did not apply to it then are applied now.
	Within Pass
	// Origin is the header from which Options.Observer reads the request's id and
	// trace context, and in which it leaves the context for the backend.
	Origin header.Fields

	// continues marks the requests of a Check after the first.
	continues bool
}

// Reason says why a request was denied.
type Reason = limit.Reason

// The reasons. Those from package limit are described there.
const (
	RateLimited        = limit.RateLimited
	ConcurrencyLimited = limit.ConcurrencyLimited
	CostExceedsBurst   = limit.CostExceedsBurst
	StoreUnavailable   = limit.StoreUnavailable
	Canceled           = limit.Canceled
	InvalidCost        = limit.InvalidCost
	// MissingKey means that the request lacks an attribute that a limit insists on.
	MissingKey Reason = "missing_key"
	// Ambiguous means that servers could read the request's key in different ways.
	Ambiguous Reason = "ambiguous"
	// Shed means that the backend is overloaded.
	Shed Reason = "shed"
)

// inlineLimits is how many limits a Decision describes without allocating.
const inlineLimits = 6

// Decision is a gate's answer.
type Decision struct {
	Allowed bool
	// Degraded means that some limit was decided without its store.
	Degraded bool
	Class    policy.Class

	// Reason, Limit and Status describe a denial: why, by which limit if by any,
	// and the HTTP status for it. Of several limits that deny, this is the one
	// that does so for longest.
	Reason Reason
	Limit  string
	Status int
	// Detail gives the cause of an Ambiguous denial. It quotes no value.
	Detail string
	// RetryAfter is how long to wait after a denial, or zero if waiting cannot help.
	RetryAfter time.Duration
	// Delay is how long an allowed request waited under a limit's max_delay.
	Delay time.Duration

	count  int
	inline [inlineLimits]LimitStatus
	more   []LimitStatus
}

// Quota is a limit's numbers as they apply to a request. It is shared between
// decisions, so do not modify it.
type Quota struct {
	Name, Unit string
	Algorithm  limit.Algorithm
	Rate       limit.Rate
	// Burst is zero except for a token bucket, and Concurrent except for a
	// concurrency limit.
	Burst      float64
	Concurrent int64
}

// capacity is the most that a bucket holds.
func (q *Quota) capacity() float64 {
	if q.Burst > 0 {
		return q.Burst
	}
	return q.Rate.N
}

// LimitStatus is where a request leaves one limit.
type LimitStatus struct {
	*Quota
	Denied bool
	// Cost is the units that the request was charged, or would have been.
	Cost float64
	// Remaining is the whole units left, and ResetAfter the time until the
	// bucket is full or its window ends.
	Remaining  int64
	ResetAfter time.Duration
}

// Limits returns the enforced limits that applied, in the policy's order. A
// denial from memory leaves out those whose balance only the store knows.
func (d *Decision) Limits() []LimitStatus {
	if d.more != nil {
		return d.more
	}
	return d.inline[:d.count]
}

// add returns a new last entry of Limits, to be filled in.
func (d *Decision) add() *LimitStatus {
	if d.count < inlineLimits {
		d.count++
		return &d.inline[d.count-1]
	}
	if d.more == nil {
		d.more = append(make([]LimitStatus, 0, 2*inlineLimits), d.inline[:]...)
	}
	d.more = append(d.more, LimitStatus{})
	return &d.more[len(d.more)-1]
}

// Denial is what Options.OnDenial is told.
type Denial struct {
	// Limit is empty for a request that was shed.
	Limit  string
	Reason Reason
	// Shadow means that the request was not really denied.
	Shadow bool
	Class  policy.Class
	// Key is the fingerprint of the limit's key, or of the shed caller.
	Key limit.Key
	// Quota has the numbers that applied. It is nil for a request that was shed.
	Quota *Quota

	encoded []byte
}

// Values returns the values behind Key, which may be secrets. It can be called
// only until OnDenial returns.
func (d Denial) Values() []string { return policy.KeyValues(d.encoded) }
