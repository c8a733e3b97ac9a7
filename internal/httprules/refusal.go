package httprules

import (
	"net/http"
	"strconv"
	"time"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/internal/header"
	"github.com/headgate-go/headgate/internal/observe"
)

// The problem types that the IETF's RateLimit draft registers.
const (
	quotaExceeded   = "https://iana.org/assignments/http-problem-types#quota-exceeded"
	reducedCapacity = "https://iana.org/assignments/http-problem-types#temporary-reduced-capacity"
)

var problemTypes = map[headgate.Reason]string{
	headgate.RateLimited:        quotaExceeded,
	headgate.ConcurrencyLimited: quotaExceeded,
	headgate.CostExceedsBurst:   quotaExceeded,
	headgate.StoreUnavailable:   reducedCapacity,
	headgate.Shed:               reducedCapacity,
}

// Refusal is an answer that Headgate gives in the upstream's place, in the form
// that its client can read: a problem body, a gRPC status or the error of a model's
// API, open to pages on other origins.
type Refusal struct {
	// Status is the HTTP status that describes it.
	Status int

	request *Request
	// A refusal has a decision, or else only a detail.
	decision *headgate.Decision
	detail   string
}

// Denial returns the answer to a request that d denies.
func (r *Request) Denial(d *headgate.Decision) Refusal {
	return Refusal{Status: d.Status, request: r, decision: d}
}

// Problem returns the answer to a request that failed for the cause in detail.
func (r *Request) Problem(status int, detail string) Refusal {
	return Refusal{Status: status, request: r, detail: detail}
}

// Detail returns the cause of a Problem.
func (f Refusal) Detail() string { return f.detail }

// Render sets the refusal's headers in h, and returns the status and body to send.
func (f Refusal) Render(h header.Fields) (status int, body []byte) { return f.RenderIn(h, nil) }

// RenderIn is Render with memory that it may use for the body.
func (f Refusal) RenderIn(h header.Fields, buffer []byte) (status int, body []byte) {
	rules := f.request.Rules
	origin := header.Get(f.request.Header, "Origin")
	if origin != "" && rules.AllowOrigin(h, origin) {
		expose(h, rules.exposedNames())
	}
	if f.request.ID != "" {
		header.Set(h, observe.RequestIDHeader, f.request.ID)
	}
	if f.decision != nil {
		rules.SetRateLimitHeaders(h, f.decision)
	}
	contentType := header.Get(f.request.Header, "Content-Type")
	if !IsGRPCType(contentType) {
		if api := f.request.modelAPI(); api != noModelAPI {
			return f.Status, f.renderForModelAPI(api, h)
		}
		return f.Status, f.problem().render(h, buffer[:0])
	}
	if f.decision != nil {
		GRPCDenial(f.decision).setHeaders(h, contentType)
		return http.StatusOK, nil
	}
	grpcProblem(f.Status, f.detail).setHeaders(h, contentType)
	// gRPC wants 200. But a failure of the upstream keeps its status for those who
	// count failures, and clients take 502 to 504 for UNAVAILABLE anyway.
	if f.Status >= http.StatusBadGateway {
		return f.Status, nil
	}
	return http.StatusOK, nil
}

// RenderProblem is Render for a call to one of Headgate's own APIs, which no page
// on another origin may read.
func RenderProblem(h header.Fields, status int, detail string) (body []byte) {
	return problem{Status: status, Detail: detail}.render(h, nil)
}

func (f Refusal) problem() problem {
	d := f.decision
	if d == nil {
		return problem{Status: f.Status, Detail: f.detail}
	}
	return problem{
		Type:         problemTypes[d.Reason],
		Detail:       explain(d),
		Status:       d.Status,
		Reason:       string(d.Reason),
		Limit:        d.Limit,
		limits:       d.Limits(),
		RetryAfterMS: RoundUp(d.RetryAfter, time.Millisecond),
	}
}

// explain says why d is a denial, in words that are fit for the client.
func explain(d *headgate.Decision) string {
	name := `"` + d.Limit + `"`
	if !needsNoEscape(d.Limit) {
		name = strconv.Quote(d.Limit)
	}
	switch d.Reason {
	case headgate.RateLimited:
		return "the limit " + name + " is used up"
	case headgate.ConcurrencyLimited:
		return "the limit " + name + " has too many requests in flight"
	case headgate.CostExceedsBurst:
		return "the request costs more than the limit " + name + " ever allows at once"
	case headgate.StoreUnavailable:
		return "the limit " + name + " cannot be checked at the moment"
	case headgate.MissingKey:
		return "the request lacks the key of the limit " + name
	case headgate.Ambiguous:
		return d.Detail
	case headgate.Canceled:
		return "the request was cancelled"
	case headgate.Shed:
		return "the service is overloaded"
	}
	return "the request's cost is not a valid amount"
}
