// Package api serves the decision API, which docs/openapi.yaml describes.
//
// api.go routes and answers, calls.go defines the bodies and their bounds, and
// decode.go reads one and words its errors. The work is done in the caller's own
// process, so shedding and hot keys do not apply.
package api

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"strconv"
	"time"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/cmd/headgate/internal/node/fastpath"
	"github.com/headgate-go/headgate/internal/exchange"
	"github.com/headgate-go/headgate/internal/header"
	"github.com/headgate-go/headgate/internal/httprules"
	"github.com/headgate-go/headgate/internal/nethttp"
	"github.com/headgate-go/headgate/internal/observe"
	"github.com/headgate-go/headgate/policy"
)

// Options configure the API.
type Options struct {
	// Token, if set, is what every call must present.
	Token string
	// Auth serves /v1/auth.
	Auth   Auth
	Logger *slog.Logger
}

// Auth is the front for forward auth.
type Auth interface {
	Serve(ctx context.Context, w exchange.Writer, r *httprules.Request)
}

// Handler serves the API listener, under net/http and on the fast path.
type Handler struct {
	options  Options
	gate     *headgate.Gate
	provider *httprules.Provider
}

// New returns the Handler of g.
func New(g *headgate.Gate, o Options) *Handler {
	return &Handler{options: o, gate: g, provider: httprules.NewProvider(o.Logger)}
}

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	request := nethttp.Describe(nil, r)
	h.serve(r.Context(), nethttp.Writer{ResponseWriter: w}, &request, func(into *bytes.Buffer) bool { return readBody(w, r, into) })
}

// Takes implements fastpath.Handler.
func (*Handler) Takes(*fastpath.Request) bool { return true }

// ServeFast implements fastpath.Handler.
func (h *Handler) ServeFast(ctx context.Context, w exchange.Client, r *fastpath.Request) {
	h.serve(ctx, w, &r.Request, func(into *bytes.Buffer) bool {
		into.Write(r.Body)
		return true
	})
}

// serve calls read for the body of a call. If that returns false, it has answered.
func (h *Handler) serve(ctx context.Context, w exchange.Writer, r *httprules.Request, read func(into *bytes.Buffer) bool) {
	token := h.options.Token
	switch path := r.URL.Path; {
	// Authorization is the end user's in forward auth, and may be a limit's key.
	case path == "/v1/auth" && token != "" && !httprules.HasBearer("Bearer "+header.Get(r.Header, "Headgate-Token"), token):
		h.refuse(w, r, http.StatusUnauthorized, "the gateway must send this server's --api-token in the header Headgate-Token")
	case path == "/v1/auth":
		h.options.Auth.Serve(ctx, w, r)
	case path != "/v1/check" && path != "/v1/done":
		exchange.WriteProblem(w, http.StatusNotFound, "this listener serves POST /v1/check, POST /v1/done and /v1/auth")
	case token != "" && !httprules.HasBearer(header.Get(r.Header, "Authorization"), token):
		w.Fields().Set("Www-Authenticate", "Bearer")
		h.refuse(w, r, http.StatusUnauthorized, `the call needs "Authorization: Bearer TOKEN" with this server's --api-token`)
	case r.Method != http.MethodPost:
		w.Fields().Set("Allow", http.MethodPost)
		exchange.WriteProblem(w, http.StatusMethodNotAllowed, "use POST, with a JSON body")
	default:
		s := scratches.Get().(*scratch)
		defer scratches.Put(s)
		s.body.Reset()
		switch {
		case !read(&s.body):
		case path == "/v1/check":
			h.check(ctx, w, r, s)
		default:
			h.done(ctx, w, r, s)
		}
	}
}

// refuse answers a call that no rule will see, and gives it its line in the access log.
func (h *Handler) refuse(w exchange.Writer, r *httprules.Request, status int, detail string) {
	observe.Of(h.gate).Refuse(r.Method, r.Header, status)
	exchange.WriteProblem(w, status, detail)
}

func (h *Handler) check(ctx context.Context, w exchange.Writer, r *httprules.Request, s *scratch) {
	var call checkCall
	if err := s.decode(&call); err != nil {
		h.refuse(w, r, http.StatusBadRequest, err.Error())
		return
	}
	request := headgate.Request{Attributes: policy.Map(call.Attributes), Cost: call.Cost, Origin: r.Header}
	ticket, d := h.gate.Issue(ctx, request, milliseconds(call.TTL))
	h.provider.For(h.gate.Policy()).SetRateLimitHeaders(w.Fields(), &d)
	status := http.StatusOK
	if !d.Allowed {
		status = d.Status
	}
	s.answer = appendDecision(s.answer[:0], &d, ticket)
	writeJSON(w, status, s.answer)
}

// appendDecision writes the JSON itself, since reflection would cost as much as the decision.
func appendDecision(b []byte, d *headgate.Decision, ticket string) []byte {
	b = strconv.AppendBool(append(b, `{"allowed":`...), d.Allowed)
	b = appendText(b, `,"reason":`, string(d.Reason))
	b = appendText(b, `,"limit":`, d.Limit)
	if d.RetryAfter > 0 {
		b = strconv.AppendInt(append(b, `,"retry_after_ms":`...), httprules.RoundUp(d.RetryAfter, time.Millisecond), 10)
	}
	b = strconv.AppendBool(append(b, `,"degraded":`...), d.Degraded)
	b = append(b, `,"limits":[`...)
	for i, l := range d.Limits() {
		if i > 0 {
			b = append(b, ',')
		}
		b = httprules.AppendJSON(append(b, `{"name":`...), l.Name)
		b = strconv.AppendInt(append(b, `,"remaining":`...), max(l.Remaining, 0), 10)
		b = strconv.AppendInt(append(b, `,"reset_after_ms":`...), httprules.RoundUp(l.ResetAfter, time.Millisecond), 10)
		b = append(b, '}')
	}
	b = appendText(append(b, ']'), `,"ticket":`, ticket)
	return append(b, "}\n"...)
}

// appendText appends a member, unless its text is empty.
func appendText(b []byte, name, text string) []byte {
	if text == "" {
		return b
	}
	return httprules.AppendJSON(append(b, name...), text)
}

// done answers 200 whenever calling again would be pointless, so that a client
// can retry until it gets one.
func (h *Handler) done(ctx context.Context, w exchange.Writer, r *httprules.Request, s *scratch) {
	var call doneCall
	if err := s.decode(&call); err != nil {
		h.refuse(w, r, http.StatusBadRequest, err.Error())
		return
	}
	err := h.gate.Redeem(ctx, call.Ticket, call.usage())
	switch {
	case err == nil:
		writeJSON(w, http.StatusOK, []byte(`{"settled":true}`+"\n"))
	case errors.Is(err, headgate.ErrTicketUsed):
		writeJSON(w, http.StatusOK, []byte(`{"settled":false,"reason":"already_settled"}`+"\n"))
	case errors.Is(err, headgate.ErrTicketExpired):
		writeJSON(w, http.StatusOK, []byte(`{"settled":false,"reason":"expired"}`+"\n"))
	default:
		h.refuse(w, r, http.StatusBadRequest, err.Error())
	}
}

func writeJSON(w exchange.Writer, status int, body []byte) {
	header.SetEach(w.Fields(), "Content-Type", "application/json", "Content-Length", header.Number(w.Fields(), int64(len(body))))
	exchange.Send(w, status, body)
}
