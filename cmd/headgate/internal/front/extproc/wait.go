package extproc

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
)

// extendAfter is when Envoy is asked for more time: half of its default message_timeout.
const extendAfter = 100 * time.Millisecond

// decisionContext bounds the wait for one decision. Unlike context.WithTimeout's, its
// deadline is void once the decision is made, because a hot key's fill lives on in it.
type decisionContext struct {
	// Context is the stream's.
	context.Context
	call     *call
	deadline time.Time
	// waiting is made when something first waits, which most decisions never do.
	waiting atomic.Pointer[cancellable]

	// mu keeps the timer from sending while the call's goroutine does.
	mu                sync.Mutex
	timer             *time.Timer
	extended, decided bool
}

// cancellable ends with its stream at the latest.
type cancellable struct {
	context.Context
	cancel context.CancelFunc
}

// decide admits the request in time for the answer to reach Envoy, which on a timeout
// would let the request pass, or fail it. A fifth of the time is left for the answer.
func (c *call) decide() (allowed bool) {
	timeout := c.processor.options.Timeout
	d := &decisionContext{Context: c.stream.Context(), call: c, deadline: time.Now().Add(timeout - timeout/5)}
	d.mu.Lock()
	d.timer = time.AfterFunc(min(extendAfter, timeout/2), d.onTimer)
	d.mu.Unlock()
	defer d.finish()
	return c.x.Admit(d)
}

// Deadline implements context.Context.
func (d *decisionContext) Deadline() (time.Time, bool) { return d.deadline, true }

// Done implements context.Context.
func (d *decisionContext) Done() <-chan struct{} { return d.forWaiting().Done() }

// Err implements context.Context.
func (d *decisionContext) Err() error { return d.current().Err() }

// Value implements context.Context.
func (d *decisionContext) Value(key any) any { return d.current().Value(key) }

func (d *decisionContext) current() context.Context {
	if waiting := d.waiting.Load(); waiting != nil {
		return waiting
	}
	return d.Context
}

func (d *decisionContext) forWaiting() *cancellable {
	if d.waiting.Load() == nil {
		ctx, cancel := context.WithCancel(d.Context)
		d.waiting.CompareAndSwap(nil, &cancellable{ctx, cancel})
	}
	return d.waiting.Load()
}

// onTimer first asks for more time, which Envoy grants once for each message, and then ends the wait.
func (d *decisionContext) onTimer() {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case d.decided:
	case d.extended:
		d.forWaiting().cancel()
	default:
		d.extended = true
		d.call.send(&reply{OverrideMessageTimeout: durationpb.New(d.call.processor.options.Timeout)})
		d.timer.Reset(time.Until(d.deadline))
	}
}

func (d *decisionContext) finish() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.decided = true
	d.timer.Stop()
	if d.extended {
		d.call.processor.filter.noteLongWait(d.call.stream.Context().Err() != nil)
	}
}
