package headgate

import (
	"cmp"
	"context"

	"github.com/headgate-go/headgate/limit"
	"github.com/headgate-go/headgate/policy"
)

// Balance says how the bucket with a fingerprint stands under a limit. It is
// Explain for a caller whose attributes are not at hand, so it must be told what
// they would select: the index of one of the policy's overrides, or -1, and the
// value of the limit's rate_from, or "". It spends nothing.
func (g *Gate) Balance(ctx context.Context, limitName string, k limit.Key, override int, rate string) (ExplainedLimit, error) {
	rule, err := g.rules.Load().limit(limitName)
	if err != nil {
		return ExplainedLimit{}, err
	}
	if override >= len(rule.overrides) {
		override = -1
	}
	key := g.node.Reveal(k)[0]
	if rule.RateFrom == "" {
		rate = ""
	}
	q, steered := rule.quotaOfHit(&policy.Hit{Rate: rate}, override, key)
	l := ExplainedLimit{Quota: cmp.Or(q, rule.own).Quota, Mode: rule.Mode, Key: k, Override: override, Steered: steered}
	if !steered && override < 0 && q != rule.own {
		l.RateFrom = rule.RateFrom
	}
	if q == unlimited {
		l.Unlimited = true
		l.Decision.Allowed = true
		return l, nil
	}
	l.Decision = limit.Decision(q.limiter.Bucket(key).Peek(ctx))
	return l, nil
}
