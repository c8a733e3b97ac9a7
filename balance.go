package headgate

import (
	"cmp"
	"context"

	"github.com/headgate-go/headgate/limit"
)

// Balance says how the bucket with a fingerprint stands under a limit. It is
// Explain for a caller whose attributes are not at hand, so it must be told the
// index of the policy's override that applies, or -1. It spends nothing.
func (g *Gate) Balance(ctx context.Context, limitName string, k limit.Key, override int) (ExplainedLimit, error) {
	rule, err := g.rules.Load().limit(limitName)
	if err != nil {
		return ExplainedLimit{}, err
	}
	if override >= len(rule.overrides) {
		override = -1
	}
	key := g.node.Reveal(k)[0]
	q, steered := rule.quotaFor(override, key)
	l := ExplainedLimit{Quota: cmp.Or(q, rule.own).Quota, Mode: rule.Mode, Key: k, Override: override, Steered: steered}
	if q == unlimited {
		l.Unlimited = true
		l.Decision.Allowed = true
		return l, nil
	}
	l.Decision = limit.Decision(q.limiter.Bucket(key).Peek(ctx))
	return l, nil
}
