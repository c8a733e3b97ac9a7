package tracing

import (
	"encoding/hex"
	"net/http"
	"net/textproto"
	"slices"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/headgate-go/headgate/internal/header"
	"github.com/headgate-go/headgate/internal/observe"
)

// Trace is for observe.Observer. It makes h name the request's span as the parent
// of whatever the backend does.
func (t *Tracer) Trace(r *observe.Record, h header.Fields) {
	if h == nil {
		h = header.Map{}
	}
	ctx, span := t.Start(headerCarrier{h}, "headgate")
	t.propagator.Inject(ctx, headerCarrier{h})
	id := span.SpanContext().TraceID()
	r.TraceID = hex.AppendEncode(r.TraceID[:0], id[:])
	if span.IsRecording() {
		r.Span = requestSpan{span}
	}
}

type requestSpan struct{ span trace.Span }

func (s requestSpan) End(r *observe.Record) {
	attributes := make([]attribute.KeyValue, 0, 16)
	text := func(key, value string) {
		if value != "" {
			attributes = append(attributes, attribute.String(key, value))
		}
	}
	flag := func(key string, set bool) {
		if set {
			attributes = append(attributes, attribute.Bool(key, true))
		}
	}
	text("http.request.method", string(r.Method))
	text("server.address", string(r.Host))
	text("url.path", string(r.Path))
	text("db.operation.name", string(r.Command))
	text("headgate.request_id", string(r.RequestID))
	text("headgate.decision", r.Decision)
	text("headgate.reason", string(r.Reason))
	text("headgate.limit", r.Limit)
	text("headgate.class", r.Class.String())
	text("headgate.upstream", r.Upstream)
	flag("headgate.cached", r.Cached)
	flag("headgate.degraded", r.Degraded)
	if r.Status != 0 {
		attributes = append(attributes, attribute.Int("http.response.status_code", r.Status))
	}
	for w, waited := range r.Waits {
		attributes = append(attributes, attribute.Float64("headgate.wait."+observe.Wait(w).String()+"_ms", float64(waited.Microseconds())/1000))
	}
	if len(r.Limits) > 0 {
		var names []string
		for i := range r.Limits {
			names = append(names, r.Limits[i].Name)
		}
		attributes = append(attributes, attribute.StringSlice("headgate.rules", slices.Compact(names)))
	}
	s.span.SetAttributes(attributes...)
	if r.Status >= http.StatusInternalServerError {
		s.span.SetStatus(codes.Error, "")
	}
	s.span.End()
}

// headerCarrier lets propagators read and write a header.
type headerCarrier struct{ fields header.Fields }

func (c headerCarrier) Keys() []string { return c.fields.Names() }

func (c headerCarrier) Set(name, value string) {
	c.fields.Set(textproto.CanonicalMIMEHeaderKey(name), value)
}

// Get copies the value, which a span may keep for longer than the request's buffer lasts.
func (c headerCarrier) Get(name string) string {
	return strings.Clone(strings.Join(c.fields.Values(textproto.CanonicalMIMEHeaderKey(name)), ","))
}
