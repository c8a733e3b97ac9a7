package headgate

import (
	"cmp"
	"net/http"
	"sync/atomic"

	"github.com/headgate-go/headgate/policy"
	"github.com/headgate-go/headgate/shed"
)

// Stats is what one gate has seen since it was made.
type Stats struct {
	// Limits are in the policy's order.
	Limits []LimitStats
	// Classes counts requests, indexed by policy.Class.
	Classes [classes]ClassStats
	// Degraded counts the requests decided without the store.
	Degraded uint64
	// Shedding is nil, and SheddingMode empty, if the policy has no shedding.
	// They describe the requests that are in none of the Groups.
	Shedding     *shed.Stats
	SheddingMode policy.Mode
	Groups       []GroupStats
	HotKeys      []HotKeyStats
	Callers      CallerStats
	// Keys is the number of buckets of which this gate holds state, and Nodes
	// the number of nodes among which it divides limits.
	Keys, Nodes int
	// KeysEvicted counts the buckets dropped to make room under Options.MaxKeys,
	// and KeysShared the times that a new key found none and shared a bucket.
	KeysEvicted, KeysShared uint64
}

// LimitStats counts one limit's decisions.
type LimitStats struct {
	Name string
	// Mode is the mode in force.
	Mode policy.Mode
	// Allowed counts requests that passed this limit and all others.
	Allowed, Denied, ShadowDenied uint64
	// Degraded counts its decisions made without the store.
	Degraded uint64
	// Gaps say where the limit is not doing what the policy asks, and why.
	Gaps []Gap
}

// ClassStats counts the requests of one priority by their outcome.
type ClassStats struct {
	Allowed, Limited, Shed uint64
	// ShadowLimited is the part of Allowed that a limit in shadow mode would have denied.
	ShadowLimited uint64
	// Failed is the part of Allowed whose work ended in an error or a timeout, such as a 5xx.
	Failed uint64
}

const (
	classes = 4
	// stripes is how many copies of each counter there are, on cache lines of
	// their own. Pooled calls stay with their cores, and each keeps to one copy.
	stripes = 8
)

type limitCounters struct {
	stripes [stripes]struct {
		allowed, denied, shadowDenied, degraded atomic.Uint64
		_                                       [32]byte
	}
	// unestimated counts the requests in flight that were debited no estimate.
	unestimated atomic.Int64
}

type totals [stripes]struct {
	classes  [classes]struct{ allowed, limited, shed, shadowLimited, failed atomic.Uint64 }
	degraded atomic.Uint64
	_        [24]byte
}

// reportShed tells Options.OnDenial of a request that was shed, or would have been.
func (c *call) reportShed(shadow bool) {
	if g, caller := c.gate, c.class.Caller; g.options.OnDenial != nil {
		key := g.node.Conceal(g.fingerprint(caller))
		g.options.OnDenial(Denial{Reason: Shed, Shadow: shadow, Class: c.class.Class, Key: key, encoded: caller})
	}
}

// count adds a decided call to the counters, and reports its denials.
func (c *call) count(d *Decision) {
	c.countRequest(d, c.countLimits(d))
	if c.record != nil {
		c.recordDecision(d, c)
	}
}

// countLimits counts each limit's decision, and reports whether one in shadow
// mode would have denied the request.
func (c *call) countLimits(d *Decision) (shadowed bool) {
	// A limit counts a request once, however many of its keys it was charged under.
	var last *atomic.Uint64
	limits := c.limits
	for i := range limits {
		m := &limits[i]
		decision := &m.charge.Decision
		if m.repeated || !decision.Allowed && (decision.Reason == "" || decision.Reason == Canceled) {
			continue
		}
		n := &m.rule.counters.stripes[c.stripe%stripes]
		if decision.Degraded {
			n.degraded.Add(1)
		}
		counter := &n.allowed
		switch {
		case decision.Allowed && d.Allowed:
		case decision.Allowed && !c.isBottleneck(m, d):
			continue
		case m.rule.shadow:
			if d.Allowed {
				c.noteBottleneck(m)
			}
			shadowed = true
			counter = &n.shadowDenied
		default:
			counter = &n.denied
		}
		if counter == last {
			continue
		}
		counter.Add(1)
		last = counter
		if counter != &n.allowed {
			c.reportDenial(m)
		}
	}
	return shadowed
}

func (c *call) reportDenial(m *matchedLimit) {
	if onDenial := c.gate.options.OnDenial; onDenial != nil {
		key := c.gate.node.Conceal(m.key)
		reason := cmp.Or(m.charge.Decision.Reason, RateLimited) // A bottleneck in shadow mode has none.
		onDenial(Denial{Limit: m.rule.Name, Reason: reason, Shadow: m.rule.shadow, Class: c.class.Class, Key: key, Quota: m.quota.Quota, encoded: m.hit.Key})
	}
}

func (c *call) countRequest(d *Decision, shadowed bool) {
	total := &c.gate.totals[c.stripe]
	if d.Degraded {
		total.degraded.Add(1)
	}
	class := &total.classes[d.Class]
	switch {
	case d.Allowed && c.nested:
	case d.Allowed:
		if class.allowed.Add(1)%overflowCheckEvery == 0 {
			c.gate.logOverflow()
		}
		if shadowed {
			class.shadowLimited.Add(1)
		}
	case d.Reason == Shed:
		class.shed.Add(1)
	case d.Reason != Canceled:
		class.limited.Add(1)
	}
}

// countFailure leaves out a backend's own 429, which is an answer to that caller.
func (c *call) countFailure(u *Usage) {
	outcome := u.outcome()
	if !c.nested && (outcome == Failed || outcome == Overloaded && u.Status != http.StatusTooManyRequests) {
		c.gate.totals[c.stripe].classes[c.class.Class].failed.Add(1)
	}
}

// Stats returns the gate's counters. They keep counting across Update.
func (g *Gate) Stats() Stats {
	rules := g.rules.Load()
	s := Stats{HotKeys: g.hotStats(), Keys: g.node.Keys(), Nodes: g.node.Peers()}
	s.KeysEvicted, s.KeysShared = g.node.Overflow()
	s.Callers = rules.callers.Stats()
	g.logOverflow()
	for _, rule := range rules.limits {
		l := LimitStats{Name: rule.Name, Mode: rule.Mode, Gaps: rule.listGaps()}
		for i := range stripes {
			n := &rule.counters.stripes[i]
			l.Allowed += n.allowed.Load()
			l.Denied += n.denied.Load()
			l.ShadowDenied += n.shadowDenied.Load()
			l.Degraded += n.degraded.Load()
		}
		s.Limits = append(s.Limits, l)
	}
	for i := range stripes {
		s.Degraded += g.totals[i].degraded.Load()
		for class := range classes {
			n, sum := &g.totals[i].classes[class], &s.Classes[class]
			sum.Allowed += n.allowed.Load()
			sum.Limited += n.limited.Load()
			sum.Shed += n.shed.Load()
			sum.Failed += n.failed.Load()
			sum.ShadowLimited += n.shadowLimited.Load()
		}
	}
	s.addShedders(rules.groups)
	return s
}
