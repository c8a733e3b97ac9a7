package headgate

import (
	"context"
	"fmt"
	"slices"

	"github.com/headgate-go/headgate/limit"
	"github.com/headgate-go/headgate/policy"
)

// KeyUsage returns what one caller has used of a window limit, on all gates and under
// all of the limit's overrides. The attributes are those of the limit's key. It fails
// with [limit.ErrNoWindow] for other limits, and with [limit.ErrUsageUnknown] if
// the store cannot be asked.
//
// Under keep_usage everything is counted in the limit's own window. Otherwise an
// override with a window of another length counts apart, and a caller who has used
// only that one gets its usage.
func (g *Gate) KeyUsage(ctx context.Context, limitName string, a policy.Attributes) (limit.Usage, error) {
	rules := g.rules.Load()
	rule, err := rules.limit(limitName)
	if err != nil {
		return limit.Usage{}, err
	}
	encoded, err := rules.policy.Key(rule.index, a)
	if err != nil {
		return limit.Usage{}, err
	}
	key := g.fingerprint(encoded)
	var own limit.Usage
	for i, q := range rule.windowsOf(key) {
		u, err := q.limiter.Bucket(key).Usage(ctx)
		switch {
		case err != nil:
			return limit.Usage{}, fmt.Errorf("limit %q: %w", limitName, err)
		case u.Used > 0 || rule.KeepUsage:
			return limit.Usage(u), nil
		case i == 0:
			own = limit.Usage(u)
		}
	}
	return own, nil
}

// windowsOf returns a quota for each length of window in which a key can be
// counted, the limit's own first.
func (r *limitRule) windowsOf(k limit.Key) (windows []*quota) {
	for _, q := range r.quotasOf(k) {
		if !slices.ContainsFunc(windows, q.sharesWindow) {
			windows = append(windows, q)
		}
	}
	return windows
}

func (q *quota) sharesWindow(other *quota) bool { return q.limiter.SharesWindow(other.limiter) }

// setCounter makes the quota with which addCounter counts.
func (r *limitRule) setCounter() error {
	if !r.KeepUsage {
		return nil
	}
	limiter, err := r.own.limiter.Counter()
	if err != nil {
		return err
	}
	c := r.Config
	c.Rate.N = limit.MaxAmount
	r.own.counter = r.newQuota(c, limiter)
	return nil
}

// addCounter counts a request in the window that its limit keeps, if none of
// c.limits[first:] does: the caller is unlimited, or has a window of another length.
func (c *call) addCounter(rule *limitRule, hit *policy.Hit, key limit.Key, first int) {
	if !rule.KeepUsage || hit.Missing || hit.Ambiguous != "" {
		return
	}
	if !slices.ContainsFunc(c.limits[first:], func(m matchedLimit) bool { return m.quota.sharesWindow(rule.own) }) {
		c.addLimit(rule, rule.own.counter, hit, key)
	}
}

// onlyCounts reports whether addCounter added m. It has no balance to show.
func (m *matchedLimit) onlyCounts() bool { return m.rule.KeepUsage && m.quota == m.rule.own.counter }

// debited reports whether the limit took the request's amount. One that keeps its
// usage in shadow mode does so even when it would have denied the request.
func (m *matchedLimit) debited() bool {
	return m.took() || m.rule.shadow && m.rule.KeepUsage && m.charge.Decision.Reason == RateLimited
}
