// Package exchange takes one HTTP request and its response through a Gate. It is
// the one sequence that httpgate, the proxy's fast path and ext_proc all follow,
// and it knows no server:
//
//	x.Admit(ctx)                 // validate, begin the call, look in the cache, admit
//	x.Refusal()                  // the answer, if not admitted; otherwise:
//	x.Start(ctx)                 // begin to measure
//	x.SharedAnswer(h)            // the answer, if IsShared; otherwise ask the backend
//	x.ResponseHeader(status, h)  // take reports, add rate limit headers
//	x.Body(p), x.Flushed()       // find a stream's first event
//	x.End(h, status, abandoned)  // settle
//
// Those steps do no I/O. A front that has a [Writer] and a [Backend] calls
// [Exchange.Serve] after Start, which takes the remaining steps for it.
//
// exchange.go has the steps, and serve.go has Serve. shared.go answers from the
// hot-key cache, recording.go collects an answer for it, and fill.go and part.go
// do that while they serve the request that leads.
package exchange

import (
	"context"
	"log/slog"
	"net/http"
	"time"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/hotkey"
	"github.com/headgate-go/headgate/internal/header"
	"github.com/headgate-go/headgate/internal/httprules"
	"github.com/headgate-go/headgate/internal/meter"
	"github.com/headgate-go/headgate/internal/observe"
)

// Front is what the exchanges in front of one backend share, such as the hot-key
// cache. It is safe for concurrent use.
type Front struct {
	gate      *headgate.Gate
	observer  *observe.Observer
	rules     *httprules.Provider
	meters    meter.Front
	responses *hotkey.Cache[*response]
	outbox    outbox
}

// NewFront returns a Front with an empty cache.
func NewFront(g *headgate.Gate, log *slog.Logger) *Front {
	return &Front{
		gate:      g,
		observer:  observe.Of(g),
		rules:     httprules.NewProvider(log),
		meters:    meter.Front{Protocol: meter.HTTP, Gate: g, Logger: log},
		responses: hotkey.New(hotkey.Config{}, (*response).Size),
	}
}

// Rules returns the rules of the current policy.
func (f *Front) Rules() *httprules.Rules { return f.rules.For(f.gate.Policy()) }

// Exchange is one request and its response. It is for one goroutine at a time, and
// must not be copied. The front sets the first group of fields, and then calls Admit.
type Exchange struct {
	Front   *Front
	Request httprules.Request
	// Inspect, if set, runs once the request has proved well formed, before the Gate
	// sees it. Ready is as in [headgate.Request]. Either may call Reject and return false.
	Inspect, Ready func() bool
	// Dropped names, in lower case, the request's headers that the backend will not see.
	Dropped []string

	// Admit sets these. If Cached has a Fill, the request leads it, and must end it.
	Decision headgate.Decision
	Pass     headgate.Pass
	Cached   hotkey.Result[*response]
	cacheErr error
	// changedItem is the hot-key item that a write may change, and empty for a read.
	changedItem string
	// problem has a Status once the request has been rejected.
	problem httprules.Refusal

	// Meter is also the context in which the backend works.
	Meter meter.Meter
	// Status is zero until the response's header is out. Written counts its body.
	Status  int
	Written int64

	events httprules.EventFinder
	// hadEvent is set once the body has had its first event.
	hadEvent bool
	flushed  bool

	// These belong to Serve. recorder is nil unless the request missed a hot key.
	client   clientWriter
	recorder *recorder
}

// Admit reports whether the request may go on. It may wait, until ctx ends.
func (x *Exchange) Admit(ctx context.Context) bool {
	f, r := x.Front, &x.Request
	httprules.DropReserved(r.Header)
	r.ID = f.observer.RequestID(r.Header)
	if !x.isReadable() {
		f.observer.Refuse(r.Method, r.Header, x.problem.Status)
		return false
	}
	request := headgate.Request{
		Attributes: r,
		Origin:     r.Header,
		Preflight:  r.IsPreflight(),
		Ready:      x.Ready,
		Tokens:     r.Tokens(),
		Within:     f.meters.EnclosingPass(ctx, r.Target), // Routers and StripPrefix leave the target alone.
	}
	isWrite := r.IsWrite()
	if !isWrite && r.IsCacheable() {
		request.Item = r.Item()
	}

	call := f.gate.Begin(request)
	if request.Item != "" {
		x.Cached, x.cacheErr = httprules.Lookup(ctx, call, f.responses, r, x.Dropped)
	}
	x.Decision = call.Admit(ctx)
	if !x.Decision.Allowed {
		request.Within.Yield() // or the shedder would take our own denial for the handler's overload
		return false
	}
	x.Pass = call.Pass
	if isWrite {
		x.changedItem = r.Item()
	}
	return true
}

// isReadable rejects a request from which the Gate could not read its attributes.
func (x *Exchange) isReadable() bool {
	if err := x.Request.Validate(); err != nil {
		x.Reject(http.StatusBadRequest, err.Error())
		return false
	}
	return x.Inspect == nil || x.Inspect()
}

// Reject makes the Refusal a problem, for the cause in detail.
func (x *Exchange) Reject(status int, detail string) { x.problem = x.Request.Problem(status, detail) }

// Refusal returns the answer to a request that was not admitted.
func (x *Exchange) Refusal() httprules.Refusal {
	if x.problem.Status != 0 {
		return x.problem
	}
	return x.Request.Denial(&x.Decision)
}

// IsWrite reports whether an admitted request may change what the cache holds.
func (x *Exchange) IsWrite() bool { return x.changedItem != "" }

// Start begins to measure an admitted request, whose client is there until ctx
// ends. End or Serve must follow.
func (x *Exchange) Start(ctx context.Context) {
	x.Meter.Start(ctx, &x.Front.meters, x.Pass, x.Request.Target)
}

// invalidate drops the cached answers that the request may have changed. Nobody
// knows when a change takes effect, nor which bytes tell the client that it has,
// so it is called before any of them leave. That is one look-up each time.
func (x *Exchange) invalidate() {
	if x.changedItem != "" {
		x.Front.responses.Invalidate(x.changedItem)
	}
}

// IsInterim reports whether another header follows one with this status.
func IsInterim(status int) bool {
	return status < http.StatusOK && status != http.StatusSwitchingProtocols
}

// ResponseHeader makes h ready to go out. After the final header it does nothing.
func (x *Exchange) ResponseHeader(status int, h header.Fields) {
	x.invalidate()
	if x.Status != 0 {
		return
	}
	if IsInterim(status) {
		httprules.TakeReports(h, &x.Meter)
		return
	}
	x.editHeader(status, h)
	x.events = httprules.NewEventFinder(h)
	pass := x.Pass
	switch outcome := x.Outcome(h); {
	case outcome >= httprules.StatusClientClosed && x.clientLeft():
		// An error that the client caused by leaving says nothing about its request.
	case outcome == http.StatusOK && x.events.IsGRPC() && pass.CountsStatus():
		// The call's code is yet to come. One that fails does so at once, and a
		// refund until then would let in another guess at a password.
		time.AfterFunc(meter.StreamAfter, func() { pass.Responded(http.StatusOK) })
	default:
		pass.Responded(outcome)
	}
	if status == http.StatusSwitchingProtocols {
		x.Meter.Yield()
	}
}

func (x *Exchange) editHeader(status int, h header.Fields) {
	x.Status = status
	httprules.TakeReports(h, &x.Meter)
	x.Request.EditResponse(h, status, &x.Decision)
}

func (x *Exchange) clientLeft() bool { return x.Meter.Err() != nil }

// Outcome returns the status for the limits and the shedder. That of a gRPC
// response is always 200, and the code in its header or trailer h says how it ended.
func (x *Exchange) Outcome(h header.Fields) int {
	if x.Status == http.StatusOK && x.events.IsGRPC() {
		return httprules.StatusOfGRPCResponse(h)
	}
	return x.Status
}

// Body takes the next bytes of the response, before they go out. It ends a stream's
// place in the shedder at its first event. The front gives their count to the Meter.
func (x *Exchange) Body(p []byte) {
	x.invalidate()
	x.Written += int64(len(p))
	if x.hadEvent || x.Status >= http.StatusBadRequest || !x.events.Found(p) {
		return
	}
	x.hadEvent = true
	switch {
	case x.events.IsStream():
		x.Meter.FirstEvent()
	case x.flushed:
		x.Meter.IfStillStreaming((*meter.Meter).FirstEvent)
	}
}

// Flushed notes that the response so far is being sent without waiting for the rest.
func (x *Exchange) Flushed() {
	x.invalidate()
	x.flushed = true
	if x.Status >= http.StatusBadRequest {
		x.Meter.IfStillStreaming((*meter.Meter).Yield) // An early error is no sign of a fast backend.
	} else if x.hadEvent {
		x.Meter.IfStillStreaming((*meter.Meter).FirstEvent)
	}
}

// End takes the reports in the trailer h, and settles the request with an Outcome.
// Every admitted request ends here, once.
func (x *Exchange) End(h header.Fields, status int, abandoned bool) {
	x.invalidate()
	httprules.TakeReports(h, &x.Meter)
	x.Meter.End(status, abandoned)
}

// Reusable reports whether, after End, nothing can refer to x any more.
func (x *Exchange) Reusable() bool { return x.recorder == nil && !x.Meter.Retained() }
