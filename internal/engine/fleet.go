package engine

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v4"

	"github.com/headgate-go/headgate/internal/bucket"
	"github.com/headgate-go/headgate/internal/store"
)

// fleet is the part of a node that deals with a store. It has an entry for each
// rate bucket in use, and a slotEntry for each key of a concurrency limit.
type fleet struct {
	node     *Node
	backend  store.Backend
	clock    *clock
	memory   *store.Memory
	minNodes int
	maxKeys  int

	entries *xsync.Map[entryKey, *entry]
	slots   *xsync.Map[entryKey, *slotEntry]

	// slotKeys counts the slot entries that are within maxKeys.
	slotKeys atomic.Int64

	// backgroundCalls counts the calls in flight for which no request waits. Those of
	// eventual limits are so many that they would crowd out the rest, so they count apart.
	backgroundCalls, eventualCalls atomic.Int64
	maintainer                     maintainer
	// roundTrip is a moving average of the store's answer time, in microseconds.
	roundTrip atomic.Int64

	// restoredNodes is the fleet's size before this process started.
	restoredNodes atomic.Int64
	// reported asks for the state file to be written again at once, because the
	// store has been sent something in it, which a restart must not send again.
	reported chan struct{}

	waiters, timers, rateCalls sync.Pool
}

// entryKey is a store.ID folded into 16 bytes, which keeps the tables small.
type entryKey [2]uint64

func keyOf(id store.ID) entryKey { return entryKey{id.Hi ^ id.Limit, id.Lo ^ uint64(id.Quota)} }

func newFleet(n *Node, backend store.Backend, o Options) *fleet {
	f := &fleet{
		node:       n,
		backend:    backend,
		clock:      &n.clock,
		memory:     n.memory,
		minNodes:   o.MinNodes,
		maxKeys:    o.MaxKeys,
		reported:   make(chan struct{}, 1),
		entries:    xsync.NewMap[entryKey, *entry](),
		slots:      xsync.NewMap[entryKey, *slotEntry](),
		maintainer: maintainer{ticking: make(chan struct{}, 1), stop: make(chan struct{})},
	}
	f.maintainer.running.Go(f.runMaintainer)
	return f
}

// nodes returns the number of nodes among which limits are divided.
func (f *fleet) nodes() int { return max(f.knownNodes(), f.minNodes, 1) }

// knownNodes returns the fleet's last known size, or zero.
func (f *fleet) knownNodes() int { return cmp.Or(f.backend.Nodes(), int(f.restoredNodes.Load())) }

// leaseCap returns the most that this node may hold of one of l's buckets.
func (f *fleet) leaseCap(l *Limiter) float64 {
	if l.params.Tolerance == 0 || f.backend.Nodes() == 0 || f.maintainer.closed.Load() {
		return 0
	}
	return float64(int64(l.params.Tolerance / float64(f.nodes())))
}

func (f *fleet) noteRoundTrip(took int64) {
	if micros(took) > f.backend.Timeout() {
		return // a pause of the store says nothing about its distance
	}
	if mean := f.roundTrip.Load(); mean > 0 {
		took = mean + (took-mean)/8
	}
	f.roundTrip.Store(max(took, 1))
}

// fitsIn reports whether a wait in microseconds ends well within a budget.
func fitsIn(wait int64, budget time.Duration) bool { return micros(wait) < budget*3/4 }

// canWaitFor reports whether a request has time to wait for a call that is in
// flight, and still to make its own if that one does not decide it.
func (f *fleet) canWaitFor(sent, now int64) bool {
	trip := f.roundTrip.Load()
	return trip > 0 && fitsIn(max(sent+trip-now, 0)+trip, f.backend.Timeout())
}

// signal wakes whoever waits, or next waits, on a channel with room for one.
func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// waiter is a charge that waits for the store. The mutex of its entry guards it.
type waiter struct {
	limiter *Limiter
	need
	mu    *sync.Mutex
	ready chan struct{}

	// mayBeUndone is copied from the Charge.
	mayBeUndone bool
	// askedIn is the Seq of the first call that asked for its slot, or zero.
	askedIn uint32
	// abandoned means that the request gave up, so whatever it is granted goes back.
	abandoned bool
	answered  bool
	failed    bool
	decision  Decision
	at        int64
}

func (f *fleet) newWaiter(c *Charge, mu *sync.Mutex) *waiter {
	w, _ := f.waiters.Get().(*waiter)
	if w == nil {
		w = &waiter{ready: make(chan struct{}, 1)}
	}
	*w = waiter{limiter: c.Limiter, need: c.need(), mayBeUndone: c.mayBeUndone, mu: mu, ready: w.ready}
	c.waiter = w
	return w
}

// answerLocked wakes the request, which recycles w. The caller must not touch w again.
func (w *waiter) answerLocked() {
	w.answered = true
	w.ready <- struct{}{}
}

func (w *waiter) failLocked() {
	w.failed = true
	w.answerLocked()
}

// decide is Node.decide with a store. Cached denials come first, so that a denied
// flood takes nothing and calls nobody. Then there is usually one round of calls.
func (f *fleet) decide(ctx context.Context, charges []Charge, together bool, now int64) {
	for i := range charges {
		if c := &charges[i]; !c.decided {
			f.denyCached(c, now)
		}
	}
	for {
		more := together && len(charges) > 1 && f.planRound(charges, f.backend.Timeout()-charges[0].storeWait, now)
		f.decideRound(ctx, charges, together, now)
		if !more {
			return
		}
		now = f.clock.now()
	}
}

// decideRound sends every call before it awaits any.
func (f *fleet) decideRound(ctx context.Context, charges []Charge, together bool, now int64) {
	denied := together && anyDenies(charges)
	waiting := false
	for i := range charges {
		c := &charges[i]
		switch {
		case c.decided, c.postponed:
		case denied && !c.Insist:
			f.describeCached(c, now)
		default:
			if c.Limiter.params.Slots > 0 {
				f.beginSlot(c, now)
			} else {
				f.beginRate(c, now)
			}
			denied = denied || together && c.denies()
			waiting = waiting || c.waiter != nil
		}
	}
	if waiting {
		f.await(ctx, charges, now)
	}
}

// canceled is the decision for a caller that stopped waiting for the store.
var canceled = Decision{Reason: Canceled, Remaining: -1, RetryAfter: defaultRetry}

// await collects the answers that come within what is left of the request's
// time budget, and falls back for the rest.
func (f *fleet) await(ctx context.Context, charges []Charge, start int64) {
	timer, _ := f.timers.Get().(*time.Timer)
	if timer == nil {
		timer = time.NewTimer(f.backend.Timeout())
	}
	timer.Reset(f.backend.Timeout() - charges[0].storeWait)
	// Only the timer means an outage. The end of ctx says nothing about the store.
	var late, timedOut bool
	for i := range charges {
		c := &charges[i]
		w := c.waiter
		if w == nil {
			continue
		}
		if !late {
			select {
			case <-w.ready:
				f.collect(c)
				continue
			case <-timer.C:
				timedOut = true
			case <-ctx.Done():
			}
			late = true
		}
		switch {
		case !w.abandon():
			<-w.ready
			f.collect(c)
		case !timedOut:
			c.waiter = nil
			c.decided = true
			c.Decision = canceled
			if c.Insist && c.Limiter.params.Slots == 0 {
				// The abandoned call's debit will be refunded, but the work was done.
				f.settle(c.Limiter, c.id(), fromStore, bucket.Change{Debit: c.Amount, RefundAt: start})
			}
		default:
			c.waiter = nil
			f.fallBack(c)
		}
	}
	timer.Stop()
	f.timers.Put(timer)
	charges[0].storeWait += micros(f.clock.now() - start)
}

// collect decides a charge whose waiter has been woken.
func (f *fleet) collect(c *Charge) {
	w := c.waiter
	c.waiter = nil
	if w.failed {
		f.fallBack(c)
	} else {
		c.Decision, c.receipt.At = w.decision, w.at
		c.took(fromStore)
	}
	f.waiters.Put(w)
}

// abandon reports whether the request gave up before it was answered. The timeout
// and the answer can race, and the entry's mutex picks the winner:
//
//	request                      store's goroutine
//	1. sees its timer fire       1. locks the entry
//	2. locks the entry           2. if the waiter is abandoned, refunds its units
//	3. abandons the waiter,      3. otherwise answers it
//	   unless it is answered
//
// So the request either uses the store's decision, or has that decision undone.
func (w *waiter) abandon() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.abandoned = !w.answered
	return w.abandoned
}

// background starts an operation for which no request waits. If it returns
// true, finish is called with the outcome.
func (f *fleet) background(op store.Op, finish func(*store.Call)) (sent bool) {
	call := &store.Call{Op: op}
	call.Finish = func() {
		defer f.backgroundCalls.Add(-1)
		finish(call)
	}
	f.backgroundCalls.Add(1)
	if f.backend.Start(call) != nil {
		f.backgroundCalls.Add(-1)
		return false
	}
	return true
}

// call runs one operation that belongs to no entry, within the store's timeout.
func (f *fleet) call(ctx context.Context, op store.Op) (store.Result, error) {
	return f.callWithin(ctx, op, f.backend.Timeout())
}

func (f *fleet) callWithin(ctx context.Context, op store.Op, timeout time.Duration) (store.Result, error) {
	done := make(chan struct{})
	c := &store.Call{Op: op, Finish: func() { close(done) }}
	if err := f.backend.Start(c); err != nil {
		return store.Result{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	select {
	case <-done:
		return c.Result, c.Err
	case <-ctx.Done():
		return store.Result{}, store.ErrUnknown
	}
}
