// Package rls answers Envoy's rate limit service from a Gate. Package rlsgrpc
// has the protocol and the server.
//
// gate.go decides a call, attributes.go reads a descriptor, and status.go and
// headers.go word the answer. The protocol never says how a request ended, so only
// rate limits apply.
package rls

import (
	"context"
	"log/slog"
	"net/textproto"
	"sync"
	"time"

	"google.golang.org/grpc/metadata"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/cmd/headgate/internal/node/rlsgrpc"
	"github.com/headgate-go/headgate/internal/header"
	"github.com/headgate-go/headgate/internal/httprules"
	"github.com/headgate-go/headgate/internal/observe"
)

// New returns a service whose calls g decides. Each descriptor is one
// request to g, and all of a call's descriptors are charged together.
func New(g *headgate.Gate, log *slog.Logger) rlsgrpc.Service {
	return &gateService{gate: g, log: log, provider: httprules.NewProvider(log)}
}

type gateService struct {
	gate     *headgate.Gate
	log      *slog.Logger
	provider *httprules.Provider

	warnedOfLimit, warnedOfCredit sync.Once
}

// scratch is the memory of one call, kept for the next.
type scratch struct {
	attributes []attributes
	requests   []headgate.Request
	decisions  []headgate.Decision
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

func (s *gateService) ShouldRateLimit(ctx context.Context, r *rlsgrpc.Request) (*rlsgrpc.Response, error) {
	if err := rlsgrpc.Validate(r); err != nil {
		return nil, err
	}
	x := scratches.Get().(*scratch)
	defer scratches.Put(x)
	x.attributes = x.attributes[:0]
	x.requests = x.requests[:0]
	for _, d := range r.Descriptors {
		x.attributes = append(x.attributes, attributes{r.Domain, d.Entries})
	}
	preflight := isPreflight(r)
	for i, d := range r.Descriptors {
		x.requests = append(x.requests, headgate.Request{
			Attributes: &x.attributes[i],
			Cost:       s.cost(r, d),
			Spent:      d.HitsAddend != nil && !d.IsNegativeHits,
			Preflight:  preflight,
		})
	}
	if observe.Of(s.gate) != nil && len(x.requests) > 0 {
		x.requests[0].Origin = originOf(ctx)
	}
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = httprules.AnswerWithin(ctx, time.Until(deadline))
		defer cancel()
	}
	x.decisions = s.gate.Check(ctx, x.decisions[:0], x.requests...)

	response := rlsgrpc.NewResponse(len(x.decisions))
	for i := range x.decisions {
		d := &x.decisions[i]
		describe(response.Statuses[i], d)
		if !d.Allowed {
			response.OverallCode = rlsgrpc.OverLimit
		}
	}
	response.ResponseHeadersToAdd = responseHeaders(s.provider.For(s.gate.Policy()), r, x.decisions)
	return response, nil
}

// originOf returns a call's metadata, where Envoy puts its trace context, as a header.
func originOf(ctx context.Context) header.Map {
	sent, _ := metadata.FromIncomingContext(ctx)
	origin := make(header.Map, len(sent))
	for name, values := range sent {
		origin[textproto.CanonicalMIMEHeaderKey(name)] = values
	}
	return origin
}

// cost states an addend as the amount of whatever unit a limit counts. Without
// one, the policy prices the request.
func (s *gateService) cost(r *rlsgrpc.Request, d *rlsgrpc.Descriptor) map[string]float64 {
	if d.Limit != nil {
		s.warnedOfLimit.Do(func() {
			s.log.Warn("ignoring the limit that a descriptor brought; use overrides in the policy")
		})
	}
	hits := float64(rlsgrpc.Hits(r, d))
	if d.IsNegativeHits {
		s.warnedOfCredit.Do(func() {
			s.log.Warn("negative hits are not given back under a policy; they count as zero")
		})
		hits = 0
	} else if d.HitsAddend == nil && r.HitsAddend == 0 {
		return nil
	}
	cost := map[string]float64{}
	for _, unit := range s.provider.For(s.gate.Policy()).Units() {
		cost[unit] = hits
	}
	return cost
}
