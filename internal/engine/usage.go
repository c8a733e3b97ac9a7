package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/headgate-go/headgate/internal/bucket"
	"github.com/headgate-go/headgate/internal/store"
)

// Errors of Bucket.Usage, which package limit documents.
var (
	ErrNoWindow     = errors.New("only a fixed or sliding window has a usage to read")
	ErrUsageUnknown = errors.New("the usage is unknown, because the store did not answer")
)

// Usage is limit.Usage, where the fields are documented.
type Usage struct {
	Used, Previous            float64
	Start, End, PreviousStart time.Time
	Approximate               bool
}

// Usage is limit.Limiter.Usage.
func (l *Limiter) Usage(ctx context.Context, key string) (Usage, error) {
	return l.Bucket(l.key(key)).Usage(ctx)
}

// Usage adds up all the bucket's counts, whichever overrides made them.
func (b Bucket) Usage(ctx context.Context) (u Usage, err error) {
	l, n := b.limiter, b.limiter.node
	if l.rule.Algorithm == bucket.TokenBucket {
		return u, ErrNoWindow
	}
	at := n.clock.now()
	if n.fleet == nil {
		u.Used, u.Previous = n.memory.Usage(b.id, l.rule, at)
		evicted, shared := n.memory.Overflow()
		u.Approximate = shared > 0 || evicted > 0 && !l.rule.KeepUsage
	} else if at, err = n.fleet.usage(ctx, l, b.id, &u); err != nil {
		return Usage{}, fmt.Errorf("%w: %w", ErrUsageUnknown, err)
	}

	inZone := func(at int64) time.Time { return time.UnixMicro(at).In(l.rule.Zone.Location()) }
	start, end := at-l.rule.Period, at
	if l.rule.Algorithm == bucket.FixedWindow {
		start, end = l.rule.Window(at)
	}
	u.Start, u.End = inZone(start), inZone(end)
	if l.rule.KeepUsage {
		before, _ := l.rule.Window(start - 1)
		u.PreviousStart = inZone(before)
	}
	return u, nil
}

// usage asks the primary, after sending it what this node has yet to report. It
// returns the store's time.
func (f *fleet) usage(ctx context.Context, l *Limiter, id store.ID, u *Usage) (at int64, err error) {
	if e := f.find(id); e != nil {
		now := f.clock.now()
		e.mu.Lock()
		f.returnLeaseLocked(e, now)
		f.flushLocked(e, now, true)
		e.mu.Unlock()
	}
	op := l.rateOp(id)
	op.Kind = store.Usage
	op.ID.Quota = store.WholeBucket
	res, err := f.callWithin(ctx, op, usageTimeout)
	u.Used, u.Previous = res.State.Used, res.Previous
	u.Approximate = l.params.Tolerance+l.params.Unreported > 0 && f.nodes() > 1
	return res.State.At, err
}

// usageTimeout is longer than a decision may wait, since no request is held up.
const usageTimeout = 2 * time.Second

// Counter returns a limiter that counts in l's buckets and denies nothing.
func (l *Limiter) Counter() (*Limiter, error) {
	c := l.config
	c.Rate.N = MaxAmount
	c.OnStoreFailure = FallbackAllow
	counter, err := l.variant(c)
	if err == nil {
		counter.quota = l.quota
	}
	return counter, err
}

// SharesWindow reports whether l's Usage includes what is used under other.
func (l *Limiter) SharesWindow(other *Limiter) bool {
	return l.params.Identity == other.params.Identity
}

// keepsEndedWindow reports whether the window that holds at has ended, and its
// usage is still to be kept right.
func (l *Limiter) keepsEndedWindow(at, now int64) bool {
	return l.rule.KeepUsage && now >= l.rule.WindowEnd(at)
}

// correctEndedWindowLocked queues a settlement for the window in which its request
// was admitted, so that it neither goes missing nor counts in the next.
func (e *entry) correctEndedWindowLocked(c bucket.Change, now int64) {
	e.queueRefundLocked(refund{Amount: c.Refund - c.Debit, At: c.RefundAt, Since: now})
}

// keepEndedDebtLocked rescues a debt that the end of its window would forgive.
func (e *entry) keepEndedDebtLocked(now int64) {
	if d := e.debt; d != nil && e.limiter.keepsEndedWindow(d.All.At, now) {
		e.correctEndedWindowLocked(bucket.Change{Debit: d.All.Used, RefundAt: d.All.At}, now)
		e.debt = nil
	}
}
