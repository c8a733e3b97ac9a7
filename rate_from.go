package headgate

import (
	"log/slog"
	"strings"
	"sync"

	"github.com/headgate-go/headgate/internal/bounded"
	"github.com/headgate-go/headgate/internal/engine"
	"github.com/headgate-go/headgate/limit"
	"github.com/headgate-go/headgate/policy"
)

const (
	// planCacheBytes holds some 4,000 distinct rates for each limit. A quota has no
	// state, so one that is evicted is simply made again.
	planCacheBytes = 4 << 20
	quotaBytes     = 768
	maxRateLength  = 64
)

// plans are the quotas of a limit with rate_from, by the text of their rate.
type plans struct {
	quotas *bounded.Cache[*quota]
	log    *slog.Logger
	warned sync.Once
}

func newPlans(l *policy.Limit, log *slog.Logger) *plans {
	if l.RateFrom == "" {
		return nil
	}
	return &plans{quotas: bounded.New[*quota](planCacheBytes), log: log}
}

// quotaOfHit is quotaFor, with the caller's own rate in place of the limit's.
// Overrides of both kinds win over it.
func (r *limitRule) quotaOfHit(hit *policy.Hit, override int, k limit.Key) (_ *quota, madeAtRunTime bool) {
	q, madeAtRunTime := r.quotaFor(override, k)
	if hit.Rate != "" && q == r.own {
		q = r.planQuota(hit.Rate)
	}
	return q, madeAtRunTime
}

// planQuota returns the limit's own quota if the text is no rate.
func (r *limitRule) planQuota(rate string) *quota {
	rate = rate[:min(len(rate), maxRateLength+1)]
	if q, ok := r.plans.quotas.Get(rate); ok {
		return q
	}
	q := r.newPlanQuota(rate)
	if q == nil {
		q = r.own
		r.plans.warned.Do(func() {
			r.plans.log.Warn("a caller's rate_from is not a rate such as 600/min, so the limit's own rate applies", "limit", r.Name, "attribute", r.RateFrom)
		})
	}
	r.plans.quotas.Put(strings.Clone(rate), q, quotaBytes)
	return q
}

func (r *limitRule) newPlanQuota(text string) *quota {
	rate, err := limit.ParseRate(text)
	if err != nil || len(text) > maxRateLength {
		return nil
	}
	c, err := r.With(policy.Override{Rate: rate})
	if err != nil {
		return nil
	}
	limiter, err := r.own.limiter.WithRate(engine.Config(c))
	if err != nil {
		return nil
	}
	return r.newQuota(c, limiter)
}
