package admin

import (
	"slices"
	"time"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/cmd/headgate/internal/node/build"
	"github.com/headgate-go/headgate/cmd/headgate/internal/node/summary"
	"github.com/headgate-go/headgate/internal/store"
	"github.com/headgate-go/headgate/policy"
	"github.com/headgate-go/headgate/shed"
)

// classOrder is by importance.
var classOrder = [...]policy.Class{policy.Critical, policy.High, policy.Normal, policy.Low}

// summarize describes this node, for itself and for the rest of the fleet.
func (a *Admin) summarize() summary.Summary {
	now := time.Now()
	stats := a.config.Gate.Stats()
	s := summary.Summary{
		At:            now,
		Release:       build.Version(),
		Degraded:      a.degraded(),
		PolicyRefused: a.policyError() != nil,
		Limits:        mapSlice(stats.Limits, summarizeLimit),
		Shedders:      summarizeShedders(&stats),
		Callers:       mapSlice(a.config.Denials.top(now), deniedCaller.summarize),
	}
	for _, class := range classOrder {
		n := stats.Classes[class]
		s.Classes = append(s.Classes, summary.Class{Name: class.String(), Allowed: n.Allowed, Limited: n.Limited, Shed: n.Shed, Failed: n.Failed})
	}
	for _, rule := range stats.HotKeys {
		s.HotKeyRules = append(s.HotKeyRules, summary.HotKeyRule{Name: rule.Name, Mode: rule.Mode, Hot: rule.Hot, Reads: reads(rule), Separated: rule.Separated})
		for _, k := range rule.Keys {
			s.HotKeys = append(s.HotKeys, summary.HotKey{Rule: rule.Name, Fingerprint: k.Key, PerSecond: k.Rate})
		}
	}
	if a.config.Backends != nil {
		s.Backends = a.config.Backends()
	}
	s.Backends = append(s.Backends, callerBackends(stats.Callers)...)
	return s
}

// callerBackends returns the servers that say who callers are.
func callerBackends(stats headgate.CallerStats) (backends []summary.Backend) {
	for _, l := range stats.Lookups {
		b := summary.Backend{Kind: summary.Lookup, Name: l.Name, Requests: l.Known + l.Unknown + l.Failed, Failures: l.Failed}
		backends = append(backends, b.Found(!l.Failing))
	}
	for _, issuer := range stats.Issuers {
		backends = append(backends, summary.Backend{Kind: summary.TokenKeys, Name: issuer.Issuer}.Found(!issuer.Failing))
	}
	return backends
}

// degraded reports whether this node cannot reach all of its Redis.
func (a *Admin) degraded() bool {
	if a.config.Fleet == nil {
		return false
	}
	shards := a.config.Fleet.Shards()
	return len(shards) == 0 || slices.ContainsFunc(shards, func(s store.Shard) bool { return !s.Up })
}

func (a *Admin) policyError() error {
	if a.config.PolicyError == nil {
		return nil
	}
	return a.config.PolicyError()
}

func summarizeLimit(l headgate.LimitStats) summary.Limit {
	return summary.Limit{
		Name: l.Name, Mode: l.Mode, Allowed: l.Allowed, Denied: l.Denied, ShadowDenied: l.ShadowDenied, Degraded: l.Degraded,
		Gaps: mapSlice(l.Gaps, func(g headgate.Gap) summary.Gap { return summary.Gap(g) }),
	}
}

func summarizeShedders(stats *headgate.Stats) (shedders []summary.Shedder) {
	if stats.Shedding != nil {
		shedders = append(shedders, summarizeShedder("", stats.SheddingMode, stats.Shedding))
	}
	for i := range stats.Groups {
		g := &stats.Groups[i]
		shedders = append(shedders, summarizeShedder(g.Name, g.Mode, &g.Stats))
	}
	return shedders
}

func summarizeShedder(name string, mode policy.Mode, stats *shed.Stats) summary.Shedder {
	s := summary.Shedder{Name: name, Mode: mode, Active: stats.Shedding, State: stats.State, Reason: stats.Reason, Load: load(stats)}
	if s.Active {
		s.ActiveNodes = 1
	}
	for _, n := range stats.Shed {
		s.Shed += n
	}
	return s
}

func (t deniedCaller) summarize() summary.Caller {
	c := summary.Caller{
		Limit: t.limit, Fingerprint: t.key, Reason: t.reason, Shadow: t.shadow,
		Denials: t.sum(), LastDenied: t.last.Truncate(time.Second),
	}
	if t.quota != nil {
		c.Rate = t.quota.Rate
		c.Concurrent = t.quota.Concurrent
	}
	return c
}

func reads(h headgate.HotKeyStats) summary.Reads {
	return summary.Reads{Fetched: h.Fills + h.Passed, Saved: h.Hits + h.Coalesced, ShadowSaved: h.ShadowSaved}
}

func load(s *shed.Stats) summary.Load {
	return summary.Load{Limit: s.Limit, InFlight: s.InFlight, Queued: s.Queued, LatencyRatio: s.LatencyRatio}
}

// mapSlice never returns nil, so that an empty list is [] in JSON.
func mapSlice[From, To any](list []From, one func(From) To) []To {
	converted := make([]To, len(list))
	for i, item := range list {
		converted[i] = one(item)
	}
	return converted
}
