package headgate

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/headgate-go/headgate/internal/engine"
	"github.com/headgate-go/headgate/limit"
	"github.com/headgate-go/headgate/policy"
)

// quota is one set of numbers for a limit's buckets, and the limiter that enforces them.
type quota struct {
	*Quota
	limiter *engine.Limiter
	// counter is set on the own quota of a limit that keeps its usage: see addCounter.
	counter *quota
}

// unlimited is the quota of a request that an override exempts.
var unlimited *quota

// keyOverride is an override that was made at run time.
type keyOverride struct {
	quota   *quota
	expires time.Time
}

// quotaFor returns the quota of a key under one of the policy's overrides, or
// under none if that is -1. An override made at run time wins.
func (r *limitRule) quotaFor(override int, k limit.Key) (_ *quota, madeAtRunTime bool) {
	if o, ok := r.keyOverrides[k]; ok && (o.expires.IsZero() || time.Until(o.expires) > 0) {
		return o.quota, true
	}
	if override >= 0 {
		return r.overrides[override], false
	}
	return r.own, false
}

// setQuotas makes the limiters of a limit and of its overrides.
func (g *Gate) setQuotas(rule *limitRule) error {
	var overrides []engine.Override
	var indexes []int // in rule.Overrides
	for i, o := range rule.Overrides {
		if o.Unlimited {
			continue
		}
		c, err := rule.With(o)
		if err != nil {
			return err
		}
		// This text names the override's count in the store, so it can never change.
		match := fmt.Sprintf("%q %q", o.Match, o.Unless)
		byRoute := rule.namesRoute(o.Match) || rule.namesRoute(o.Unless)
		overrides = append(overrides, engine.Override{Config: engine.Config(c), Match: match, ByRoute: byRoute})
		indexes = append(indexes, i)
	}

	c := rule.Config
	// This text names the buckets in the store, so it can never change.
	c.Name = strings.Join(append([]string{rule.Name, rule.Unit}, rule.Key...), "\x00")
	own, overridden, err := g.node.Limiters(engine.Config(c), overrides)
	if err != nil {
		return err
	}
	rule.own = rule.newQuota(c, own)
	rule.overrides = make([]*quota, len(rule.Overrides))
	for i, index := range indexes {
		rule.overrides[index] = rule.newQuota(limit.Config(overrides[i].Config), overridden[i])
	}
	return rule.setCounter()
}

// overrideKey adds an override that was made at run time, unless it does not suit the limit.
func (r *limitRule) overrideKey(o Override) {
	c, err := r.With(policy.Override{Rate: o.Rate, Burst: o.Burst, Concurrent: o.Concurrent, Unlimited: o.Unlimited})
	if err != nil {
		return
	}
	q := unlimited
	ended := !o.Expires.IsZero() && time.Until(o.Expires) <= 0
	if !o.Unlimited && !ended {
		limiter, err := r.own.limiter.ForKey(o.Key, engine.Config(c))
		if err != nil {
			return
		}
		q = r.newQuota(c, limiter)
	}
	if r.keyOverrides == nil {
		r.keyOverrides = map[limit.Key]keyOverride{}
	}
	r.overridable = true
	r.keyOverrides[o.Key] = keyOverride{q, o.Expires}
}

func (r *limitRule) newQuota(c limit.Config, l *engine.Limiter) *quota {
	return &quota{Quota: &Quota{Name: r.Name, Unit: r.Unit, Algorithm: c.Algorithm, Rate: c.Rate, Burst: c.Burst, Concurrent: c.Concurrent}, limiter: l}
}

// namesRoute reports whether m looks at what a request asks for. An attribute of
// the limit's key does not count: it is the same for all of a bucket's requests.
func (r *limitRule) namesRoute(m policy.Match) bool {
	for name, patterns := range m {
		name = policy.CanonicalName(name)
		if describesRequest(name, patterns) && !slices.Contains(r.Key, name) {
			return true
		}
	}
	return false
}

func describesRequest(attribute string, patterns []string) bool {
	family, _, _ := strings.Cut(attribute, ".")
	switch family {
	case "method", "host", "path", "query", "body", "grpc", "priority", "command", "subcommand", "key":
		return true
	case "kind": // A program may have its own attribute of that name, for a kind of caller.
		return slices.ContainsFunc(patterns, func(p string) bool { return slices.Contains([]string{"read", "write", "other"}, strings.ToLower(p)) })
	}
	return false
}

// quotasOf returns all the quotas under which a key can be counted.
func (r *limitRule) quotasOf(k limit.Key) []*quota {
	all := append([]*quota{r.own, r.keyOverrides[k].quota}, r.overrides...)
	return slices.DeleteFunc(all, func(q *quota) bool { return q == unlimited })
}

// overrideCovers reports whether a hit on an alias is left out, because only the
// caller's own spelling has a run-time override. The alias would otherwise hold
// that caller to the limit's usual numbers.
func (g *Gate) overrideCovers(rule *limitRule, alias *policy.Hit) bool {
	if rule.keyOverrides == nil {
		return false
	}
	_, callerHasOne := rule.quotaFor(-1, g.fingerprint(alias.AliasOf))
	_, aliasHasOne := rule.quotaFor(-1, g.fingerprint(alias.Key))
	return callerHasOne && !aliasHasOne
}
