package ctl

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/headgate-go/headgate/cmd/headgate/internal/front/admin"
	"github.com/headgate-go/headgate/cmd/headgate/internal/node/summary"
	"github.com/headgate-go/headgate/policy"
)

func printStatus(p *page, s admin.Status) {
	n := s.Node
	p.line("Node     %s, Headgate %s, up %s", strings.TrimSpace(n.Host+" "+n.Zone), n.Version, since(n.Started))
	p.line("Policy   %s %s", n.PolicyHash, n.PolicyPath)
	p.line("Store    %s, %d keys on this node", n.Store, n.Keys)
	p.line("Showing  %s", describeScope(s.Scope))
	printWarnings(p, s.Warnings)
	printTraffic(p, s)
	if n.Store == "redis" {
		printNodes(p, s)
		p.section("Redis shards (as this node sees them)")
		table(p, row{"PRIMARY", "STATE", "ZONE", "REPLICAS", "CALLS", "FAILED", "MEAN LATENCY"}, s.Shards, func(h admin.Shard) row {
			return row{h.Addr, ifElse(h.Up, "up", "down"), h.Zone, len(h.Replicas), h.Calls, h.Failures, fmt.Sprintf("%.2f ms", h.MeanLatencyMS)}
		})
	}
	if len(s.Modes) > 0 {
		p.section("Modes set at run time (undo with: mode NAME policy)")
		table(p, row{"NAME", "MODE"}, s.Modes, func(m admin.ModeChange) row {
			return row{m.Name, string(m.Mode.Mode) + dormant(m.Dormant)}
		})
	}
	if len(s.Overrides) > 0 {
		printOverrides(p, s.Overrides)
	}
}

// describeScope says whose figures follow, and how old they are.
func describeScope(s admin.Scope) string {
	switch {
	case s.Node == "":
		return "this node only, as its release has no view of the fleet"
	case s.Alone:
		return "this node only, as it has no Redis"
	case s.Node == admin.ThisNode:
		return "this node only"
	case s.Node != admin.AllNodes:
		return fmt.Sprintf("node %s on %s, as of %s ago%s", s.Node, s.Host, age(s.AgeMS), ifElse(s.Late > 0, " (last known)", ""))
	case s.Nodes == 1:
		return "the fleet, in which this is the only node known"
	}
	text := fmt.Sprintf("the fleet, %d of %d nodes, at most %s old", s.Reporting, s.Nodes, age(s.AgeMS))
	if s.Reporting < s.Nodes {
		text += fmt.Sprintf("; %d not reporting", s.Nodes-s.Reporting)
	}
	if s.Late > 0 {
		text += fmt.Sprintf("; %d only as last known", s.Late)
	}
	return text
}

func printTraffic(p *page, s admin.Status) {
	p.section("Limits (requests since each node started)")
	table(p, row{"NAME", "MODE", "RULE", "KEY", "ALLOWED", "DENIED", "SHADOW-DENIED"}, s.Limits, func(l admin.LimitStatus) row {
		rule := l.Rule + ifElse(l.WithoutRedis != "", " (without Redis: "+l.WithoutRedis+")", "")
		return row{l.Name, modes(l.Mode, l.PolicyMode), rule, strings.Join(l.Key, ", "), l.Allowed, l.Denied, l.ShadowDenied}
	})
	p.section("Classes")
	table(p, row{"NAME", "ALLOWED", "LIMITED", "SHED", "FAILED AFTER ADMISSION"}, s.Classes, func(c summary.Class) row {
		return row{c.Name, c.Allowed, c.Limited, c.Shed, c.Failed}
	})
	if s.Shedding != nil {
		printShedders(p, s)
	}
	if len(s.HotKeys) > 0 {
		p.section("Hot-key rules")
		table(p, row{"NAME", "MODE", "HOT NOW", "READS SAVED", "SHADOW-SAVED", "FETCHED", "DUE TO CREDENTIALS"}, s.HotKeys, func(h admin.HotKeyRule) row {
			return row{h.Name, modes(h.Mode, h.PolicyMode), h.Hot, h.Saved, h.ShadowSaved, h.Fetched, h.Separated}
		})
	}
	if len(s.Backends) > 0 {
		p.section("Upstreams and other backends")
		table(p, row{"KIND", "NAME", "ADDRESS", "STATE", "IN FLIGHT", "REQUESTS", "FAILED"}, s.Backends, func(b summary.Backend) row {
			return row{b.Kind, b.Name, b.Address, backendState(b) + ifElse(b.Clients > 0, fmt.Sprintf(", %d clients", b.Clients), ""), b.InFlight, b.Requests, b.Failures}
		})
	}
}

func printShedders(p *page, s admin.Status) {
	rest := *s.Shedding
	rest.Name = ifElse(len(s.Groups) > 0, "(no group)", "(all)")
	p.section("Shedding")
	headings := row{"GROUP", "MODE", "STATE", "LIMIT", "IN FLIGHT", "QUEUED", "SHED", "LATENCY RATIO"}
	table(p, headings, append([]admin.Shedder{rest}, s.Groups...), func(g admin.Shedder) row {
		state := cmp.Or(g.State, "unknown")
		if g.Active {
			state = "shedding" + ifElse(s.Scope.Reporting > 1, fmt.Sprintf(" on %d of %d", g.ActiveNodes, s.Scope.Reporting), "")
		}
		return row{g.Name, modes(g.Mode, g.PolicyMode), state, g.Limit, g.InFlight, g.Queued, g.Shed, fmt.Sprintf("%.2f", g.LatencyRatio)}
	})
}

func backendState(b summary.Backend) string {
	switch {
	case b.Down > 0 && b.Up > 0:
		return fmt.Sprintf("down for %d of %d nodes", b.Down, b.Up+b.Down)
	case b.Down > 0:
		return "down"
	}
	return ifElse(b.Up > 0, "up", "unknown")
}

func printNodes(p *page, s admin.Status) {
	if s.LastKnown.IsZero() {
		p.section("Live nodes: %d", len(s.Nodes))
	} else {
		p.section("Nodes as last known, at %s: %d", s.LastKnown.Format(time.RFC3339), len(s.Nodes))
	}
	table(p, row{"ID", "HOST", "ZONE", "POLICY", "REQUESTS/S", "FIGURES"}, s.Nodes, func(m admin.Member) row {
		policy := m.PolicyHash + ifElse(m.OtherPolicy, " (differs)", "") + ifElse(m.OtherSecret, " (--secret differs)", "")
		host := m.Host + ifElse(m.Self, " (this node)", "")
		switch r := m.Report; {
		case r == nil:
			return row{m.ID, host, m.Zone, policy, "", "not reporting"}
		case r.Late:
			return row{m.ID, host, m.Zone, policy, "", "last known, " + age(r.AgeMS) + " old"}
		default:
			troubles := ifElse(r.Shedding, ", shedding", "") + ifElse(r.Degraded, ", degraded", "") + ifElse(r.PolicyRefused, ", policy file refused", "")
			return row{m.ID, host, m.Zone, policy, fmt.Sprintf("%.0f", r.PerSecond), age(r.AgeMS) + " old" + troubles}
		}
	})
}

func age(ms int64) string {
	d := time.Duration(ms) * time.Millisecond
	if d > 10*time.Second {
		return d.Round(time.Second).String()
	}
	return fmt.Sprintf("%.1fs", d.Seconds())
}

func modes(inForce, ofPolicy policy.Mode) string {
	return string(inForce) + ifElse(inForce != ofPolicy, " (policy: "+string(ofPolicy)+")", "")
}
