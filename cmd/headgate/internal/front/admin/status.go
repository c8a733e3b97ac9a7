package admin

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/headgate-go/headgate/cmd/headgate/internal/node/build"
	"github.com/headgate-go/headgate/cmd/headgate/internal/node/fleetview"
	"github.com/headgate-go/headgate/cmd/headgate/internal/node/summary"
	"github.com/headgate-go/headgate/internal/control"
	"github.com/headgate-go/headgate/internal/store"
	"github.com/headgate-go/headgate/limit"
	"github.com/headgate-go/headgate/policy"
)

const notInPolicy = "not in this node's policy"

func (a *Admin) status(c apiRequest) (Status, error) {
	scope, err := a.scope(c)
	if err != nil {
		return Status{}, err
	}
	r := a.rules()
	totals := scope.totals()
	state := a.control.State()
	s := Status{
		Role:      c.role,
		Now:       time.Now(),
		Node:      a.describeNode(r),
		Scope:     scope.describe(),
		Limits:    mapSlice(totals.Limits, r.limitStatus),
		Classes:   totals.Classes,
		Groups:    []Shedder{},
		HotKeys:   mapSlice(totals.HotKeyRules, func(h summary.HotKeyRule) HotKeyRule { return HotKeyRule{h, cmp.Or(r.modes[h.Name], h.Mode)} }),
		Backends:  append([]summary.Backend{}, totals.Backends...),
		Nodes:     members(scope.fleet, r.Hash(), state.SecretID),
		Shards:    []Shard{},
		Modes:     mapSlice(state.Modes, r.modeChange),
		Overrides: a.presenter(c.role, state).overrides,
	}
	for _, shedder := range totals.Shedders {
		if shedder.Name == "" {
			s.Shedding = &Shedder{shedder, cmp.Or(r.modes[sheddingName], shedder.Mode)}
		} else {
			s.Groups = append(s.Groups, Shedder{shedder, cmp.Or(r.modes[shedder.Name], shedder.Mode)})
		}
	}
	if fleet := a.config.Fleet; fleet != nil {
		s.Shards = mapSlice(fleet.Shards(), shard)
	}
	if scope.fleet.LastKnown {
		s.LastKnown = cmp.Or(scope.fleet.ListedAt, a.started)
	}
	if scope.count(func(n fleetview.Node) bool { return n.Summary.Degraded }) > 0 {
		nodes := a.config.Gate.Stats().Nodes
		for i := range s.Limits {
			s.Limits[i].WithoutRedis = r.withoutRedis(s.Limits[i].Limit, nodes)
		}
	}
	s.Warnings = a.warnings(&s, scope, state)
	return s, nil
}

func (a *Admin) describeNode(r rules) Node {
	n := Node{
		Host: a.host, Zone: a.config.Zone, Version: build.Version(), Started: a.started, PolicyPath: a.config.PolicyPath,
		PolicyHash: r.Hash(), Store: "memory", Degraded: a.degraded(), Keys: a.config.Gate.Stats().Keys,
	}
	if a.config.Fleet != nil {
		n.Store = "redis"
	}
	if a.demoEnded.Load() {
		n.Demo = "ended"
	} else if a.config.Marks != nil {
		n.Demo = "playing"
	}
	return n
}

func (r rules) limitStatus(counts summary.Limit) LimitStatus {
	l, known := r.limit(counts.Name)
	if !known {
		return LimitStatus{Limit: counts, PolicyMode: counts.Mode, Rule: notInPolicy, Key: []string{}}
	}
	rule := describe(l, control.Numbers{Rate: l.Rate, Burst: l.Burst, Concurrent: l.Concurrent})
	if l.RateFrom != "" {
		rule += ", or " + l.RateFrom
	}
	return LimitStatus{Limit: counts, PolicyMode: l.Mode, Rule: rule, Key: append([]string{}, l.Key...)}
}

// withoutRedis says what a limit enforces for the keys whose shard is out of reach.
func (r rules) withoutRedis(counts summary.Limit, nodes int) string {
	l, known := r.limit(counts.Name)
	switch {
	case !known || counts.Mode == policy.Off:
		return ""
	case l.OnStoreFailure == limit.FallbackAllow:
		return "allows every request"
	case l.OnStoreFailure == limit.FallbackDeny:
		return "denies every request"
	case nodes <= 1:
		return "this node counts alone"
	}
	// Three digits say enough of a share that also follows each key's traffic.
	n, _ := strconv.ParseFloat(strconv.FormatFloat(l.Rate.N/float64(nodes), 'g', 3, 64), 64)
	even := control.Numbers{Rate: l.Rate, Concurrent: int64(math.Ceil(float64(l.Concurrent) / float64(nodes)))}
	even.Rate.N = n
	return fmt.Sprintf("each of %d nodes allows only its share, about %s", nodes, even.Describe())
}

func (r rules) modeChange(m control.Mode) ModeChange {
	if _, ok := r.modes[m.Name]; !ok {
		return ModeChange{m, notInPolicy}
	}
	return ModeChange{Mode: m}
}

// members leaves out the secret's id, against which a viewer could test guesses.
func members(fleet fleetview.Fleet, policyHash, secretID string) []Member {
	return mapSlice(fleet.Nodes, func(n fleetview.Node) Member {
		return Member{
			ID: n.ID, Host: n.Host, Zone: n.Zone, PolicyHash: n.PolicyHash, Self: n.Self, Report: report(n),
			// While Redis is away the others may have loaded a new policy too.
			OtherPolicy: !fleet.LastKnown && n.PolicyHash != "" && n.PolicyHash != policyHash,
			OtherSecret: n.SecretID != "" && n.SecretID != secretID,
		}
	})
}

func report(n fleetview.Node) *Report {
	s := n.Summary
	if s == nil {
		return nil
	}
	r := &Report{
		AgeMS: n.Age.Milliseconds(), Late: n.Late, Version: s.Release, Degraded: s.Degraded, PolicyRefused: s.PolicyRefused,
		Shedding: slices.ContainsFunc(s.Shedders, func(s summary.Shedder) bool { return s.Active && s.Mode == policy.Enforce }),
	}
	if len(s.Samples) > 0 {
		last := &s.Samples[len(s.Samples)-1]
		r.PerSecond = math.Round(float64(last.Total.Requests()) / max(last.Seconds, 1))
	}
	return r
}

func shard(s store.Shard) Shard {
	shown := Shard{
		Addr: s.Addr, Zone: s.Zone, Up: s.Up, Slots: s.Slots, Calls: s.Calls, Failures: s.Failures,
		Replicas: mapSlice(s.Replicas, func(r store.Replica) Replica { return Replica{r.Addr, r.Zone} }),
	}
	var answered uint64
	for _, n := range s.Latency {
		answered += n
	}
	shown.MeanLatencyMS = 1000 * s.LatencySum.Seconds() / float64(max(answered, 1))
	return shown
}

func (a *Admin) audit(c apiRequest) (Audit, error) {
	count, err := c.number("count", control.AuditLength)
	entries := a.control.State().Audit
	return Audit{entries[:min(count, len(entries))]}, err
}

func (a *Admin) listOverrides(c apiRequest) (Overrides, error) {
	return Overrides{a.presenter(c.role, a.control.State()).overrides}, nil
}

// number reads a query parameter.
func (c apiRequest) number(name string, fallback int) (int, error) {
	text := c.URL.Query().Get(name)
	if text == "" {
		return fallback, nil
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < 0 {
		return 0, fmt.Errorf("%s must be a whole number, zero or more", name)
	}
	return n, nil
}
