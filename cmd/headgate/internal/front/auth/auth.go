// Package auth answers a gateway that asks whether to pass a request on: Caddy's
// forward_auth, Traefik's forwardAuth and nginx's auth_request.
//
// auth.go decides, and forwarded.go works out which request the gateway means. A
// gateway never says how that request ended, so only rate limits apply.
package auth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/internal/exchange"
	"github.com/headgate-go/headgate/internal/header"
	"github.com/headgate-go/headgate/internal/httprules"
	"github.com/headgate-go/headgate/internal/nethttp"
	"github.com/headgate-go/headgate/internal/observe"
)

// statusHeader carries a refusal's own status when deny_status replaces it.
const statusHeader = "Headgate-Status"

// Checker serves forward auth.
type Checker struct {
	gate     *headgate.Gate
	provider *httprules.Provider
}

// Handler checks the request that a gateway describes against the rate limits
// of g. It answers 200, or the response that the client should get.
func Handler(g *headgate.Gate, log *slog.Logger) *Checker {
	return &Checker{gate: g, provider: httprules.NewProvider(log)}
}

func (h *Checker) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	request := nethttp.Describe(nil, r)
	h.Serve(r.Context(), nethttp.Writer{ResponseWriter: w}, &request)
}

// Serve is ServeHTTP for any server. It sets the request's Rules.
func (h *Checker) Serve(ctx context.Context, w exchange.Writer, request *httprules.Request) {
	gateway, err := parseGateway(request.URL)
	if err != nil {
		exchange.WriteProblem(w, http.StatusBadRequest, err.Error())
		return
	}
	request.Rules = h.provider.For(h.gate.Policy())
	if err := readOriginal(request); err != nil {
		observe.Of(h.gate).Refuse(request.Method, request.Header, http.StatusBadRequest)
		gateway.refuse(w, request.Problem(http.StatusBadRequest, err.Error()))
		return
	}

	if gateway.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = httprules.AnswerWithin(ctx, gateway.timeout)
		defer cancel()
	}
	d := &h.gate.Check(ctx, make([]headgate.Decision, 0, 1), headgate.Request{Attributes: request, Preflight: request.IsPreflight(), Origin: request.Header})[0]
	if !d.Allowed {
		gateway.refuse(w, request.Denial(d))
		return
	}
	request.EditResponse(w.Fields(), http.StatusOK, d)
	header.Set(w.Fields(), "Cache-Control", "no-store")
}

// gateway is what a gateway says of itself in the query. Caddy appends the
// client's own query unless told not to, so no value may let a request pass.
type gateway struct {
	// denyStatus, if set, replaces the status of every refusal.
	denyStatus int
	// timeout, if set, is how long the gateway waits for the answer.
	timeout time.Duration
}

// minTimeout leaves the store time to answer, even if a client chose the timeout.
const minTimeout = 100 * time.Millisecond

func parseGateway(u *url.URL) (g gateway, err error) {
	if u.RawQuery == "" {
		return g, nil
	}
	query := u.Query()
	if text := query.Get("deny_status"); text != "" {
		g.denyStatus, err = strconv.Atoi(text)
		if err != nil || g.denyStatus < 400 || g.denyStatus > 599 {
			return g, errors.New("deny_status must be a status from 400 to 599")
		}
	}
	if text := query.Get("gateway_timeout"); text != "" {
		g.timeout, err = time.ParseDuration(text)
		if err != nil || g.timeout < minTimeout {
			return g, fmt.Errorf("gateway_timeout must be a duration such as 1s, and at least %v", minTimeout)
		}
	}
	return g, nil
}

// refuse never answers 200, not even to a gRPC call, as that would let it pass.
func (g gateway) refuse(w exchange.Writer, refusal httprules.Refusal) {
	if g.denyStatus != 0 {
		// nginx turns every status but 2xx, 401 and 403 into 500.
		header.Set(w.Fields(), statusHeader, strconv.Itoa(refusal.Status))
	}
	_, body := refusal.Render(w.Fields())
	exchange.Send(w, cmp.Or(g.denyStatus, refusal.Status), body)
}
