package headgate

import (
	"cmp"
	"context"

	"github.com/headgate-go/headgate/internal/identity"
	"github.com/headgate-go/headgate/limit"
	"github.com/headgate-go/headgate/policy"
)

// Explanation is how a gate would treat a request.
type Explanation struct {
	Class policy.Class
	// Cost and HotKey are indexes in the policy's lists, or -1.
	Cost, HotKey int
	// Upstream is the name of the policy's upstream that matches, or "".
	Upstream string
	// Limits are those that match, whatever their mode.
	Limits []ExplainedLimit
	// Callers are what the request's token and lookups said, as far as rules needed them.
	Callers []CallerFinding
}

// CallerFinding is what one token or lookup said of a request. Its fields may be secrets.
type CallerFinding = identity.Finding

// ExplainedLimit is one limit's part in an Explanation.
type ExplainedLimit struct {
	// Quota has the numbers in force, or the limit's own if Unlimited.
	*Quota
	Mode policy.Mode
	// Key is the bucket's fingerprint, and Values what it stands for.
	Key    limit.Key
	Values []string
	// Override is the index of the policy's override that matches, or -1.
	// Steered means that one set at run time applies instead.
	Override int
	Steered  bool
	// RateFrom is the attribute that gave the rate, if one did.
	RateFrom string
	// Unlimited means that an override exempts the request, and Missing that it
	// is denied because its key is absent or ambiguous. Either way there is no bucket.
	Unlimited, Missing bool
	// Decision is the bucket's balance, and its answer to a request for one unit.
	Decision limit.Decision
}

// Explain says which rules apply to a request and how its buckets stand. It
// spends nothing and counts nothing. It verifies a token and makes lookups as a
// request would, unless a gives their attributes, such as jwt.sub, itself.
func (g *Gate) Explain(ctx context.Context, a policy.Attributes) Explanation {
	rules := g.rules.Load()
	var caller identity.Request
	caller.Reset(rules.callers)
	c := policy.Classification{Resolver: &caller}
	rules.policy.ClassifyGiven(a, &c)
	for c.Pending {
		caller.Wait(ctx)
		rules.policy.ClassifyGiven(a, &c)
	}
	e := Explanation{Class: c.Class, Cost: c.Cost, HotKey: c.HotKey, Upstream: rules.upstreamName(c.Upstream)}
	e.Callers = caller.Findings()
	for i := range c.Limits {
		hit := &c.Limits[i]
		rule := rules.limits[hit.Limit]
		if hit.AliasOf != nil && g.overrideCovers(rule, hit) {
			continue
		}
		first := g.explainHit(ctx, rule, hit, hit.Override)
		e.Limits = append(e.Limits, first)
		for _, override := range hit.OtherOverrides {
			if l := g.explainHit(ctx, rule, hit, override); !l.Unlimited && !first.Steered && !first.Missing {
				e.Limits = append(e.Limits, l)
			}
		}
	}
	return e
}

func (g *Gate) explainHit(ctx context.Context, rule *limitRule, hit *policy.Hit, override int) ExplainedLimit {
	key := g.fingerprint(hit.Key)
	l := ExplainedLimit{Mode: rule.Mode, Key: g.node.Conceal(key), Values: policy.KeyValues(hit.Key), Override: override}
	q, steered := rule.quotaOfHit(hit, override, key)
	if !steered && override < 0 && q != rule.own {
		l.RateFrom = rule.RateFrom
	}
	l.Steered = steered
	l.Quota = cmp.Or(q, rule.own).Quota
	switch {
	case q == unlimited:
		l.Unlimited, l.Decision = true, limit.Decision{Allowed: true}
	case hit.Missing:
		l.Missing, l.Decision = true, limit.Decision{Reason: MissingKey}
	case hit.Ambiguous != "":
		l.Missing, l.Decision = true, limit.Decision{Reason: Ambiguous}
	default:
		l.Decision = limit.Decision(q.limiter.Bucket(key).Peek(ctx))
	}
	return l
}
