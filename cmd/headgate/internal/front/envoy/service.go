package envoy

import (
	"context"
	"math"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	corepb "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/headgate-go/headgate/cmd/headgate/internal/node/rlsgrpc"
	"github.com/headgate-go/headgate/cmd/headgate/internal/node/tracing"
	"github.com/headgate-go/headgate/internal/engine"
	"github.com/headgate-go/headgate/limit"
)

// service answers calls as the original does. It matches descriptors and builds
// the answers, and leaves all counting to the engine.
type service struct {
	answerSettings
	counts *engine.Node
	// limiterConfig is the configuration of every limiter, except for its rate.
	limiterConfig limit.Config
	stats         *stats
	// tracer is nil unless traces are sent.
	tracer *tracing.Tracer
	// rules is nil until the first good load.
	rules atomic.Pointer[ruleSet]
}

// match is one descriptor of a call.
type match struct {
	// rule is nil if the descriptor has no limit, or its limit was replaced.
	rule   *rule
	stats  *ruleStats
	key    limit.Key
	hits   int64
	credit bool
	// skipped means that the hits are not counted, because a sibling is over.
	skipped bool
	status  *rlsgrpc.Status
}

func (m *match) counted() bool { return m.rule != nil && !m.rule.unlimited }

// callBuffers is the memory of one call.
type callBuffers struct {
	matches []match
	charges []engine.Charge
}

var bufferPool = sync.Pool{New: func() any { return new(callBuffers) }}

// use puts rules in force. Counts are kept, as they belong to descriptors and not to rules.
func (s *service) use(rules *ruleSet) (err error) {
	for _, r := range rules.rules {
		if !r.unlimited {
			if r.limiter, err = s.limiter(r.limit); err != nil {
				return err
			}
		}
	}
	s.stats.forgetRemovedRules(rules)
	for _, r := range rules.rules {
		r.stats = s.stats.named(r.path)
	}
	s.rules.Store(rules)
	return nil
}

func (s *service) limiter(l *rlsgrpc.Limit) (*engine.Limiter, error) {
	config := s.limiterConfig
	length := rlsgrpc.Length(l.Unit)
	// A rate of zero would count nothing. Half a hit also denies every call, and keeps
	// the count for when the limit is raised.
	config.Rate = limit.Rate{N: max(float64(l.RequestsPerUnit), 0.5), Per: length}
	if times := time.Duration(l.UnitMultiplier.GetValue()); times > 1 && length > 0 {
		config.Rate.Per *= min(times, limit.MaxPeriod/length+1) // too long, but not overflowing
	}
	return s.counts.Limiter(engine.Config(config))
}

// ShouldRateLimit is decide for gRPC.
func (s *service) ShouldRateLimit(ctx context.Context, r *rlsgrpc.Request) (*rlsgrpc.Response, error) {
	start := time.Now()
	response, err := s.decideInSpan(ctx, metadataCarrier{ctx}, r)
	s.stats.grpcCalls.Add(1)
	if s.stats.grpcSeconds != nil {
		s.stats.grpcSeconds.Observe(time.Since(start).Seconds())
	}
	return response, err
}

func (s *service) decide(ctx context.Context, r *rlsgrpc.Request) (*rlsgrpc.Response, error) {
	x := bufferPool.Get().(*callBuffers)
	defer bufferPool.Put(x)
	matches, err := s.match(r, x.matches[:0])
	if err != nil {
		s.stats.badCalls.Add(1)
		return nil, err
	}
	x.matches = matches
	response := rlsgrpc.NewResponse(len(matches))
	for i := range matches {
		m := &matches[i]
		m.status = response.Statuses[i]
		if m.rule != nil && m.rule.unlimited {
			m.status.LimitRemaining = math.MaxUint32
		}
	}
	// A gateway that stops waiting lets the request through, so it must still count.
	s.count(context.WithoutCancel(ctx), x)

	over, nearest := s.verdict(matches)
	if over && s.shadow {
		s.stats.globalShadows.Add(1)
	} else if over {
		response.OverallCode = rlsgrpc.OverLimit
	}
	response.ResponseHeadersToAdd = s.responseHeaders.describe(nearest)
	response.RequestHeadersToAdd = s.requestHeaders.describe(nearest)
	if s.metadata {
		response.DynamicMetadata = dynamicMetadata(r, matches)
	}
	return response, nil
}

// match appends what each descriptor of r matches.
func (s *service) match(r *rlsgrpc.Request, matches []match) ([]match, error) {
	if err := rlsgrpc.Validate(r); err != nil {
		return nil, err
	}
	rules := s.rules.Load()
	if rules == nil {
		return nil, status.Error(codes.Unavailable, "no rate limit configuration is loaded")
	}
	domain := rules.domains[r.Domain]
	if domain == nil {
		s.stats.noDomain.Add(uint64(len(r.Descriptors)))
		return append(matches, make([]match, len(r.Descriptors))...), nil
	}
	var replaced []string
	for i, d := range r.Descriptors {
		m := match{hits: int64(rlsgrpc.Hits(r, d)), credit: d.IsNegativeHits}
		var visited nodePath
		if d.Limit != nil {
			own := &rlsgrpc.Limit{RequestsPerUnit: d.Limit.RequestsPerUnit, Unit: rlsgrpc.Unit(d.Limit.Unit), UnitMultiplier: d.Limit.UnitMultiplier}
			limiter, err := s.limiter(own)
			if err != nil {
				return nil, status.Errorf(codes.InvalidArgument, "the limit of descriptor %d needs a known unit, and a period of at most ten years", i)
			}
			m.rule = &rule{limit: own, limiter: limiter}
			m.stats = s.stats.forOwnLimit(r.Domain, d.Entries)
		} else {
			m.rule, visited = domain.match(d.Entries, make(nodePath, 0, 8))
		}
		if d.Limit == nil && m.rule != nil {
			m.stats = s.stats.forRule(m.rule, r.Domain, d.Entries, visited)
			replaced = append(replaced, m.rule.replaces...)
		}
		if m.counted() {
			m.key = s.counts.Key(string(appendIdentity(make([]byte, 0, 256), r.Domain, d.Entries, visited)))
		}
		matches = append(matches, m)
	}
	for i := range matches {
		if m := &matches[i]; m.counted() && slices.Contains(replaced, m.rule.limit.Name) {
			m.rule = nil
		}
	}
	return matches, nil
}

// verdict reports whether an ordinary descriptor is over its limit, or every
// one in quota mode is. nearest is the last ordinary one that is over, or else
// the first with the least left.
func (s *service) verdict(matches []match) (over bool, nearest *rlsgrpc.Status) {
	var quotas, spentQuotas int
	least := uint32(math.MaxUint32)
	for _, m := range matches {
		if !m.counted() {
			continue
		}
		if m.status.LimitRemaining < least {
			nearest = m.status
			least = m.status.LimitRemaining
		}
		isOver := m.status.Code == rlsgrpc.OverLimit
		switch {
		case s.quota || m.rule.quota:
			quotas++
			if isOver {
				spentQuotas++
			}
		case isOver:
			over, nearest = true, m.status
		}
	}
	return over || quotas > 0 && spentQuotas == quotas, nearest
}

func (h headerNames) describe(s *rlsgrpc.Status) []*corepb.HeaderValue {
	if !h.on || s == nil {
		return nil
	}
	return []*corepb.HeaderValue{
		{Key: h.limit, Value: strconv.FormatUint(uint64(s.CurrentLimit.RequestsPerUnit), 10)},
		{Key: h.remaining, Value: strconv.FormatUint(uint64(s.LimitRemaining), 10)},
		{Key: h.reset, Value: strconv.FormatInt(s.DurationUntilReset.Seconds, 10)},
	}
}
