// Package meter measures what an admitted request uses (bytes, rows, units and
// the backend's time) and settles it with the Gate, once.
//
// A [Front] is one middleware or set of interceptors. It starts a [Meter] for each
// request, which is also the handler's context, so that reports can find it.
//
// The backend's time leaves out every wait for the client. Work that a handler
// does on another goroutine during such a wait is therefore not timed.
package meter

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/internal/llm"
	"github.com/headgate-go/headgate/limit"
)

const (
	// slowClient is how long a request may wait for its client, in all, before
	// it gives up its place in the shedder. It is above a round trip within a region
	// and the scheduler's delays, so that ordinary requests still report their latency.
	slowClient = 50 * time.Millisecond
	// StreamAfter is how long a response may go on after it has flushed some
	// content, before it counts as a stream. A flush alone proves nothing: a
	// reverse proxy flushes every response of unknown length.
	StreamAfter = 100 * time.Millisecond
	// maxUnits bounds the named units of one request, far above what a policy uses.
	maxUnits = 32
)

// Protocol is the context key of a Meter. Each protocol finds only its own, so
// that code which serves both, and reports to both, is not charged twice.
type Protocol uint8

// The protocols.
const (
	HTTP Protocol = iota
	GRPC
)

// From returns the innermost Meter of ctx, or nil.
func From(ctx context.Context, p Protocol) *Meter {
	m, _ := ctx.Value(p).(*Meter)
	return m
}

// Front is what the meters of one middleware have in common.
type Front struct {
	Protocol Protocol
	Gate     *headgate.Gate
	Logger   *slog.Logger
	warned   sync.Once
}

// EnclosingPass returns the pass under which an outer middleware has already
// admitted a request to the same gate, or the zero Pass.
//
// A request that a handler makes up, as for each item of a batch, may inherit
// the context but is a request of its own. Its target tells them apart.
func (f *Front) EnclosingPass(ctx context.Context, target string) headgate.Pass {
	m := From(ctx, f.Protocol)
	for m != nil && m.front.Gate != f.Gate {
		m = m.outer
	}
	if m == nil || m.target != target {
		return headgate.Pass{}
	}
	return m.Pass
}

// Meter measures one admitted request.
//
// It is safe for concurrent use: a proxy or a stream reads on one goroutine while
// it writes on another, and either may outlive the handler. Whatever arrives
// after settlement is ignored.
type Meter struct {
	context.Context
	// Pass is the request's. End calls its Done.
	Pass headgate.Pass
	// Model, if set before the backend is asked, reads the tokens in its answer.
	Model  *llm.Call
	front  *Front
	target string
	// outer is the meter of the middleware around this one, if there is one.
	outer *Meter
	began time.Time
	// retained is set by Done and Hold.
	retained atomic.Bool

	mu    sync.Mutex
	usage headgate.Usage
	// holds counts what must end before settlement: the handler, a hijacked
	// connection, and an upstream that works on after the handler.
	holds       int32
	leftShedder bool

	// The backend's clock is paused while any call waits for the client.
	pauses    int32
	pausedAt  time.Duration // since began
	pausedFor time.Duration // in all, before pausedAt

	slowTimer, streamTimer *time.Timer
}

// Start begins to measure, in a zero Meter, the request of ctx. Call End after it.
func (m *Meter) Start(ctx context.Context, f *Front, pass headgate.Pass, target string) {
	m.Context = ctx
	m.Pass = pass
	m.front = f
	m.target = target
	m.outer = From(ctx, f.Protocol)
	m.began = time.Now()
	m.holds = 1
}

// Value implements context.Context.
func (m *Meter) Value(key any) any {
	if key == m.front.Protocol {
		return m
	}
	return m.Context.Value(key)
}

// Done implements context.Context.
func (m *Meter) Done() <-chan struct{} {
	m.retained.Store(true)
	return m.Context.Done()
}

// AddBytes counts bytes of a body that were moved without waiting.
func (m *Meter) AddBytes(n int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.usage.Bytes += int64(n)
}

// Pause marks the start of a call that may wait for the client.
func (m *Meter) Pause() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.pauses++
	if m.pauses > 1 {
		return
	}
	m.pausedAt = time.Since(m.began)
	switch {
	case m.leftShedder:
	case m.slowTimer == nil:
		m.slowTimer = time.AfterFunc(slowClient, m.Yield)
	default:
		m.slowTimer.Reset(slowClient - m.pausedFor)
	}
}

// Resume marks the end of that call, which moved n bytes of a body.
func (m *Meter) Resume(n int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.usage.Bytes += int64(n)
	m.pauses--
	if m.pauses > 0 {
		return
	}
	m.pausedFor += time.Since(m.began) - m.pausedAt
	if !m.leftShedder {
		m.slowTimer.Stop()
	}
}

// AddRows adds to the rows that the request has read or written. Like every
// report, it reaches the outer meters too, and does nothing on a nil Meter.
func (m *Meter) AddRows(rows float64) { m.report(report{amount: rows, add: true}) }

// SetRows replaces the rows.
func (m *Meter) SetRows(rows float64) { m.report(report{amount: rows}) }

// AddUnits adds to the amount of a unit.
func (m *Meter) AddUnits(unit string, amount float64) {
	if unit != "" {
		m.report(report{unit: strings.ToLower(unit), amount: amount, add: true})
	}
}

// SetUnits replaces the amount of a unit, whose name must not be empty.
func (m *Meter) SetUnits(unit string, amount float64) {
	m.report(report{unit: strings.ToLower(unit), amount: amount})
}

type report struct {
	unit   string // empty for rows
	amount float64
	add    bool
}

// total returns the amount that stands after r.
func (r report) total(earlier float64) float64 {
	if r.add {
		return min(earlier+r.amount, limit.MaxAmount)
	}
	return r.amount
}

func (m *Meter) report(r report) {
	valid := r.amount >= 0 && r.amount <= limit.MaxAmount // and so not NaN
	if m != nil && !valid {
		m.WarnOfInvalidReport()
		return
	}
	for ; m != nil; m = m.outer {
		m.record(r)
	}
}

func (m *Meter) record(r report) {
	m.mu.Lock()
	defer m.mu.Unlock()
	earlier, known := m.usage.Cost[r.unit]
	switch {
	case m.holds <= 0:
	case r.unit == "":
		m.usage.Rows = r.total(m.usage.Rows)
	case m.usage.Cost == nil:
		m.usage.Cost = map[string]float64{r.unit: r.amount}
	case known || len(m.usage.Cost) < maxUnits:
		m.usage.Cost[r.unit] = r.total(earlier)
	}
}

// WarnOfInvalidReport logs, once for each Front, that a report was ignored.
func (m *Meter) WarnOfInvalidReport() {
	m.front.warned.Do(func() {
		m.front.Logger.Warn("ignoring reported rows or units that are not a number from 0 to 1e15")
	})
}

// FirstEvent leaves the shedder, with the time until now as the request's latency.
func (m *Meter) FirstEvent() { m.leaveShedder(headgate.Pass.FirstEvent) }

// Yield leaves the shedder, and tells it nothing.
func (m *Meter) Yield() { m.leaveShedder(headgate.Pass.Yield) }

func (m *Meter) leaveShedder(how func(headgate.Pass)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.leftShedder {
		m.leftShedder = true
		how(m.Pass)
	}
}

// IfStillStreaming calls leave, which is FirstEvent or Yield, unless the request
// is settled within StreamAfter. Only the first call counts.
func (m *Meter) IfStillStreaming(leave func(*Meter)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.leftShedder && m.streamTimer == nil {
		m.streamTimer = time.AfterFunc(StreamAfter, func() { leave(m) })
	}
}

// Retained reports whether m may still be in use after End: by a timer, by whoever
// holds it, or by a context that is derived from it.
func (m *Meter) Retained() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.retained.Load() || m.slowTimer != nil || m.streamTimer != nil
}

// Hold puts settlement off, past End, until release is called.
func (m *Meter) Hold() (release func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.holds++
	m.retained.Store(true)
	return sync.OnceFunc(func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.releaseLocked()
	})
}

// End records how the handler ended, and settles the request unless it is held.
func (m *Meter) End(status int, abandoned bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.usage.Status = status
	m.usage.Abandoned = abandoned
	m.releaseLocked()
}

func (m *Meter) releaseLocked() {
	m.holds--
	if m.holds != 0 {
		return
	}
	m.leftShedder = true
	for _, timer := range [...]*time.Timer{m.slowTimer, m.streamTimer} {
		if timer != nil {
			timer.Stop()
		}
	}
	stoppedAt := m.pausedAt
	if m.pauses == 0 {
		stoppedAt = time.Since(m.began)
	}
	m.usage.Latency = max(stoppedAt-m.pausedFor, 1) // Zero would ask for the Gate's own measure.
	if m.Model != nil {
		m.usage.Tokens = m.Model.Finish(m.usage.Status, m.usage.Abandoned)
	}
	m.Pass.Done(m.usage)
}
