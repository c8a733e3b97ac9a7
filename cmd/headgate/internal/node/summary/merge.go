package summary

import (
	"cmp"
	"slices"
	"time"

	"github.com/headgate-go/headgate/limit"
)

// Merge adds up the limits, classes, shedders, hot keys and backends of several
// nodes. Their order, and their modes, are those of the first node that has them.
func Merge(nodes []*Summary) Summary {
	var all Summary
	for _, s := range nodes {
		all.Truncated = all.Truncated || s.Truncated
		all.Limits = append(all.Limits, s.Limits...)
		all.Classes = append(all.Classes, s.Classes...)
		all.Shedders = append(all.Shedders, s.Shedders...)
		all.HotKeyRules = append(all.HotKeyRules, s.HotKeyRules...)
		all.HotKeys = append(all.HotKeys, s.HotKeys...)
		all.Backends = append(all.Backends, s.Backends...)
	}
	all.Limits = combine(all.Limits, func(l Limit) string { return l.Name }, (*Limit).add)
	all.Classes = combine(all.Classes, func(c Class) string { return c.Name }, (*Class).add)
	all.Shedders = combine(all.Shedders, func(s Shedder) string { return s.Name }, (*Shedder).add)
	all.HotKeyRules = combine(all.HotKeyRules, func(r HotKeyRule) string { return r.Name }, (*HotKeyRule).add)
	all.HotKeys = combine(all.HotKeys, HotKey.identity, (*HotKey).add)
	all.Backends = combine(all.Backends, Backend.identity, (*Backend).add)
	slices.SortStableFunc(all.HotKeys, func(a, b HotKey) int { return cmp.Compare(b.PerSecond, a.PerSecond) })
	return all
}

// MergeCallers adds up the denials of several nodes, the most denied first. It
// leaves out a node's count of a caller whom it has not denied since the given time.
func MergeCallers(nodes []*Summary, since time.Time) []Caller {
	var all []Caller
	for _, s := range nodes {
		for _, c := range s.Callers {
			if c.LastDenied.After(since) {
				all = append(all, c)
			}
		}
	}
	all = combine(all, Caller.identity, (*Caller).add)
	slices.SortFunc(all, func(a, b Caller) int {
		if a.Denials != b.Denials {
			return cmp.Compare(b.Denials, a.Denials)
		}
		return cmp.Or(cmp.Compare(a.Fingerprint.Sum64(), b.Fingerprint.Sum64()), cmp.Compare(a.Limit, b.Limit))
	})
	return all
}

// CountsOnly returns s without what describes a moment, for a summary that is
// too old to say anything of the present.
func (s *Summary) CountsOnly() *Summary {
	counts := &Summary{Truncated: s.Truncated, Limits: s.Limits, Classes: s.Classes}
	for _, shedder := range s.Shedders {
		counts.Shedders = append(counts.Shedders, Shedder{Name: shedder.Name, Mode: shedder.Mode, Shed: shedder.Shed})
	}
	for _, rule := range s.HotKeyRules {
		rule.Hot = 0
		counts.HotKeyRules = append(counts.HotKeyRules, rule)
	}
	for _, b := range s.Backends {
		counts.Backends = append(counts.Backends, Backend{Kind: b.Kind, Name: b.Name, Address: b.Address, Requests: b.Requests, Failures: b.Failures})
	}
	return counts
}

// combine adds each item to the first that has its identity.
func combine[T any, ID comparable](items []T, identity func(T) ID, add func(*T, T)) []T {
	var combined []T
	index := map[ID]int{}
	for _, item := range items {
		id := identity(item)
		if i, seen := index[id]; seen {
			add(&combined[i], item)
			continue
		}
		index[id] = len(combined)
		combined = append(combined, item)
	}
	return combined
}

func (l *Limit) add(o Limit) {
	l.Allowed += o.Allowed
	l.Denied += o.Denied
	l.ShadowDenied += o.ShadowDenied
	l.Degraded += o.Degraded
	for _, gap := range o.Gaps {
		if !slices.Contains(l.Gaps, gap) {
			l.Gaps = append(slices.Clip(l.Gaps), gap)
		}
	}
}

func (c *Class) add(o Class) {
	c.Allowed += o.Allowed
	c.Limited += o.Limited
	c.Shed += o.Shed
	c.Failed += o.Failed
}

// add describes the shedder as a node that is shedding does, if any is.
func (s *Shedder) add(o Shedder) {
	if o.Active && !s.Active {
		s.Active = true
		s.State = o.State
		s.Reason = o.Reason
	}
	s.ActiveNodes += o.ActiveNodes
	s.Shed += o.Shed
	s.Load = s.plus(o.Load)
}

func (r *HotKeyRule) add(o HotKeyRule) {
	r.Hot = max(r.Hot, o.Hot)
	r.Reads = r.Plus(o.Reads)
	r.Separated += o.Separated
}

func (k HotKey) identity() HotKey { return HotKey{Rule: k.Rule, Fingerprint: k.Fingerprint} }

func (k *HotKey) add(o HotKey) { k.PerSecond += o.PerSecond }

func (b Backend) identity() Backend { return Backend{Kind: b.Kind, Name: b.Name, Address: b.Address} }

func (b *Backend) add(o Backend) {
	b.Up += o.Up
	b.Down += o.Down
	b.InFlight += o.InFlight
	b.Clients += o.Clients
	b.Requests += o.Requests
	b.Failures += o.Failures
}

type callerID struct {
	limit       string
	fingerprint limit.Key
	reason      limit.Reason
	shadow      bool
}

func (c Caller) identity() callerID { return callerID{c.Limit, c.Fingerprint, c.Reason, c.Shadow} }

func (c *Caller) add(o Caller) {
	denials := c.Denials + o.Denials
	if o.LastDenied.After(c.LastDenied) {
		*c = o
	}
	c.Denials = denials
}
