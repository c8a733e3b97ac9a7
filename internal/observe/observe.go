// Package observe is what a Gate tells the access log and the tracer of each
// request. A Record holds no key value: redact.go decides what may be said of a
// request, and scope.go lets a replay recognise a limit by its conditions.
package observe

import (
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate/internal/header"
	"github.com/headgate-go/headgate/limit"
	"github.com/headgate-go/headgate/policy"
)

// Observer hears of every request. Either function may be nil. They run on the
// request's goroutine, and must neither block nor keep the Record.
type Observer struct {
	// Log is called when a request has ended.
	Log func(*Record)
	// Trace is called when a request begins, with its header, which may be nil. It
	// sets the Record's TraceID, and its Span if the request is sampled.
	Trace func(*Record, header.Fields)

	// redactor is that of the policy in force.
	redactor atomic.Pointer[Redactor]
}

// Holder is embedded in a Gate, so that fronts reach its Observer without that being exported.
type Holder struct{ held *Observer }

// Hold returns a Holder of o, which may be nil.
func Hold(o *Observer) Holder { return Holder{o} }

func (h Holder) observer() *Observer { return h.held }

// Of returns a Gate's Observer, or nil.
func Of(gate interface{ observer() *Observer }) *Observer { return gate.observer() }

// Follow returns the Redactor of a policy that is about to come into force. If o is
// nil, so is the Redactor.
func (o *Observer) Follow(p *policy.Policy) *Redactor {
	if o == nil {
		return nil
	}
	x := newRedactor(p)
	o.redactor.Store(x)
	return x
}

// Span is a request's part of a trace.
type Span interface{ End(*Record) }

// RequestIDHeader is the header in which proxies pass on a request's id.
const RequestIDHeader = "X-Request-Id"

// The decisions.
const (
	Allowed  = "allowed"
	Denied   = "denied"
	Shed     = "shed"
	Canceled = "canceled"
	// Refused is for a request that no rule saw, such as a malformed one.
	Refused = "refused"
	// ShadowDenied is a limit's decision, never a request's.
	ShadowDenied = "shadow_denied"
)

// Wait is something for which a request can wait before its work begins.
type Wait int

// The waits: for attributes from elsewhere, for Redis, under max_delay, and in the shedder's queue.
const (
	Lookup Wait = iota
	Store
	Delay
	Queue
	waits
)

func (w Wait) String() string { return [waits]string{"lookup", "store", "delay", "queue"}[w] }

// Record describes one request. Its text is printable ASCII, and empty where it
// is unknown or would give away a key.
type Record struct {
	Start    time.Time
	Duration time.Duration

	RequestID, TraceID          []byte
	Method, Host, Path, Command []byte

	Decision string
	// Reason and Limit are those of a denial.
	Reason limit.Reason
	Limit  string
	Class  policy.Class
	// These name the other rules that matched.
	Group, Upstream, HotKeyRule string
	// Cached means that the answer was another request's, and Degraded that a limit
	// was decided without its store.
	Cached, Degraded, Preflight bool
	// Unsettled means that the work went on elsewhere, and its end is not known.
	Unsettled bool

	// Status is zero if there was none. Bytes and Rows are measured only if a limit needs them.
	Status int
	Bytes  int64
	Rows   float64
	// Backend is the backend's own time, or zero if it was not measured.
	Backend time.Duration
	Waits   [waits]time.Duration
	Limits  []Limit

	Span Span
	// captures is the Redactor's, and is kept here to be reused.
	captures policy.Classification
}

// Limit is a limit that matched a request, under one of its keys.
type Limit struct {
	Name, Scope, Unit string
	// Fingerprint is zero if the request lacked the key.
	Fingerprint limit.Key
	// Override counts from one, in the policy's order. Zero is none.
	Override int
	// Decision is empty if the request was never put to the limit.
	Decision string
	// Amount is what the request came to, or what it asked for if it was denied.
	Amount float64
	// Stated means that the request gave its amount in advance.
	Stated bool
	// Rate is set if it came from the caller's plan.
	Rate limit.Rate
}

// Reset starts the record of another request.
func (r *Record) Reset() {
	r.Start = time.Now()
	r.RequestID, r.TraceID = r.RequestID[:0], r.TraceID[:0]
	r.Method, r.Host, r.Path, r.Command = r.Method[:0], r.Host[:0], r.Path[:0], r.Command[:0]
	r.Decision, r.Reason, r.Limit = Canceled, "", ""
	r.Group, r.Upstream, r.HotKeyRule = "", "", ""
	r.Cached, r.Degraded, r.Preflight, r.Unsettled = false, false, false, false
	r.Status, r.Bytes, r.Rows = 0, 0, 0
	r.Backend = 0
	r.Waits = [waits]time.Duration{}
	r.Limits = r.Limits[:0]
	r.Class = policy.Normal
	r.Span = nil
}

// Elapsed returns the time since the request began. A nil Record reads no clock.
func (r *Record) Elapsed() time.Duration {
	if r == nil {
		return 0
	}
	return time.Since(r.Start)
}

// Waited adds the time since an earlier Elapsed to a wait. A nil Record does nothing.
func (r *Record) Waited(w Wait, since time.Duration) {
	if r != nil {
		r.Waits[w] += time.Since(r.Start) - since
	}
}

// RequestID returns the id in a request's header, and first puts one there if it has
// none. Without an access log, or if o is nil, it does nothing and returns "".
func (o *Observer) RequestID(h header.Fields) string {
	if o == nil || o.Log == nil {
		return ""
	}
	id := header.Get(h, RequestIDHeader)
	if id == "" {
		id = randomID()
		h.Set(RequestIDHeader, id)
	}
	return id
}

// Begin starts r's span. The request's header may be nil.
func (o *Observer) Begin(r *Record, h header.Fields) {
	if o.Trace != nil {
		o.Trace(r, h)
	} else if h != nil {
		r.TraceID = append(r.TraceID, traceIDOf(header.Get(h, "Traceparent"))...)
	}
}

// End finishes r's span, and logs r.
func (o *Observer) End(r *Record) {
	r.Duration = r.Elapsed()
	if r.Span != nil {
		r.Span.End(r)
		r.Span = nil
	}
	if o.Log != nil {
		o.Log(r)
	}
}

// Refuse records a request that was answered before any rule saw it. It says nothing
// of the path, which may be too malformed to mask. If o is nil, it does nothing.
func (o *Observer) Refuse(method string, h header.Fields, status int) {
	if o == nil {
		return
	}
	var r Record
	r.Reset()
	o.redactor.Load().Describe(&r, policy.Map{"method": method}, h)
	o.Begin(&r, h)
	r.Decision = Refused
	r.Status = status
	o.End(&r)
}
