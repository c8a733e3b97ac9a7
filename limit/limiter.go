package limit

import (
	"context"
	"time"

	"github.com/headgate-go/headgate/internal/engine"
)

// Limiter enforces one limit on any number of keys. It is safe for concurrent
// use, and a decision made in memory or from a lease allocates nothing.
//
// It gives up some accuracy to be fast, bounded and always available:
//
//   - Under Leased, one node may deny a key while others still hold up to
//     Config.Tolerance of its units. A node that crashes loses what it held.
//   - Under Eventual, a key may exceed its limit by Config.Tolerance or by one request
//     for each node. A node that crashes never reports its latest admissions.
//   - A node remembers a denial for up to a second, so it may notice another
//     node's refund or reset that late.
//   - While the store is down, each node enforces a share. A fleet that is wholly
//     cut off admits at most twice the limit, plus one request for each node.
//   - A busy sliding window forgives a use up to 2% of its period late.
//   - Beyond Options.MaxKeys it forgets buckets that are at most half used. If
//     there are none, new keys share buckets with each other.
//
// So do not use it as the ledger for money or stock, where one unit too many is
// a fault: use a transaction in your database. Replicated with FallbackDeny comes
// closest. It also knows nothing of the service's load; for that, see package shed.
type Limiter engine.Limiter

// New returns a limiter on a node of its own. One that has a Store must be closed.
func New(c Config, o Options) (*Limiter, error) {
	l, err := engine.New(engine.Config(c), o.inner())
	return (*Limiter)(l), err
}

func (l *Limiter) inner() *engine.Limiter { return (*engine.Limiter)(l) }

// Close closes the node of a limiter made by New.
func (l *Limiter) Close() { l.inner().Close() }

// Allow takes one unit from key's bucket.
func (l *Limiter) Allow(ctx context.Context, key string) Decision {
	return Decision((*engine.Limiter)(l).AllowN(ctx, key, 1))
}

// AllowN takes amount units from key's bucket, or none. On a concurrency limit
// it only says whether a slot was free; use Acquire to hold one.
func (l *Limiter) AllowN(ctx context.Context, key string, amount float64) Decision {
	return Decision((*engine.Limiter)(l).AllowN(ctx, key, amount))
}

// Acquire takes one of key's slots, or one unit of a rate. Call release when
// the work ends; it is never nil, and only its first call counts.
func (l *Limiter) Acquire(ctx context.Context, key string) (release func(), _ Decision) {
	release, d := l.inner().Acquire(ctx, key)
	return release, Decision(d)
}

// ErrNever is the error of a Wait that no amount of waiting could satisfy.
var ErrNever = engine.ErrNever

// Wait blocks until it has taken amount units from key's bucket. It fails at
// once, having taken nothing, if they cannot come before ctx's deadline. One
// limiter serves a key's waiters in their order of arrival.
//
// On a concurrency limit it is an error: use WaitAcquire.
func (l *Limiter) Wait(ctx context.Context, key string, amount float64) error {
	return l.inner().Wait(ctx, key, amount)
}

// WaitAcquire is Acquire that waits, as Wait does, until one of key's slots is
// free. Call release when the work ends; it is never nil.
func (l *Limiter) WaitAcquire(ctx context.Context, key string) (release func(), err error) {
	return l.inner().WaitAcquire(ctx, key)
}

// Peek says what Allow would answer, and takes nothing. A replica in the
// node's zone may answer, so it can lag.
func (l *Limiter) Peek(ctx context.Context, key string) Decision {
	return Decision(l.inner().Peek(ctx, key))
}

// Reset refills key's bucket. Other nodes may remember a denial for a second more.
func (l *Limiter) Reset(ctx context.Context, key string) error { return l.inner().Reset(ctx, key) }

// Usage is what a key has used of a window.
type Usage struct {
	// Used is of the current window, from Start to End. For a SlidingWindow that is
	// the period up to now. Previous is of the window before, from PreviousStart to
	// Start. Without Config.KeepUsage, Previous and PreviousStart are zero.
	Used, Previous            float64
	Start, End, PreviousStart time.Time
	// Approximate means that Used may include other nodes' unspent leases or lack what
	// they have yet to report, or that a node without a store has run out of room under Options.MaxKeys.
	Approximate bool
}

// Errors of Limiter.Usage.
var (
	// ErrNoWindow is for a token bucket or a concurrency limit.
	ErrNoWindow = engine.ErrNoWindow
	// ErrUsageUnknown means that the store did not answer.
	ErrUsageUnknown = engine.ErrUsageUnknown
)

// Usage returns what key has used on all nodes together. It is never a guess: if the
// store cannot be asked, it is an error.
func (l *Limiter) Usage(ctx context.Context, key string) (Usage, error) {
	u, err := l.inner().Usage(ctx, key)
	return Usage(u), err
}

// Decision is one limit's answer for one key.
type Decision struct {
	Allowed bool
	// Degraded means that the store could not be reached, and the limit's
	// Fallback decided.
	Degraded bool
	Reason   Reason
	// Remaining is the whole units, or slots, that are left. Units leased by
	// other nodes count as used. It is -1 if another limit had already denied
	// the request and the store was not asked.
	Remaining int64
	// RetryAfter is how long a denied request should wait, if waiting helps.
	RetryAfter time.Duration
	// ResetAfter is how long the bucket takes to fill, or the window to end.
	ResetAfter time.Duration
	// Delay is how long an allowed request waited under Config.MaxDelay.
	Delay time.Duration
}

// Reason is a string that says why a request was denied, such as "rate_limited".
// It is empty for one that was allowed.
type Reason = engine.Reason

const (
	// RateLimited means that the bucket has too few units for now.
	RateLimited Reason = engine.RateLimited
	// ConcurrencyLimited means that every slot is in use.
	ConcurrencyLimited Reason = engine.ConcurrencyLimited
	// CostExceedsBurst means that even a full bucket is too small, so that
	// waiting will not help.
	CostExceedsBurst Reason = engine.CostExceedsBurst
	// StoreUnavailable means that the store did not answer and the limit says
	// FallbackDeny.
	StoreUnavailable Reason = engine.StoreUnavailable
	// Canceled means that the caller's context ended before the store
	// answered. It says nothing of the limit or of the store.
	Canceled Reason = engine.Canceled
	// InvalidCost means an amount that is negative, NaN or above MaxAmount.
	InvalidCost Reason = engine.InvalidCost
)
