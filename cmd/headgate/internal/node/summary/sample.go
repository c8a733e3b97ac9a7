package summary

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// HistoryLength is how many seconds of samples are kept. The history is for a
// first look; Prometheus keeps the long view.
const HistoryLength = 900

// RulesPerSample bounds the limits of a Sample, and its groups. It holds the
// history to a few megabytes whatever the policy.
const RulesPerSample = 100

// Sample is what happened in about a second. A class or limit without traffic is left out.
type Sample struct {
	Seq     int64     `json:"seq"`
	At      time.Time `json:"at"`
	Seconds float64   `json:"seconds"`
	// Nodes is how many nodes' traffic it holds.
	Nodes   int               `json:"nodes"`
	Total   Counts            `json:"total"`
	Classes map[string]Counts `json:"classes,omitempty"`
	Limits  map[string]Counts `json:"limits,omitempty"`
	Shedder *Load             `json:"shedder,omitzero"`
	// Groups has the named shedders that had work.
	Groups map[string]Load `json:"groups,omitempty"`
	Reads  Reads           `json:"reads"`
	// Degraded counts the requests decided without Redis.
	Degraded uint64 `json:"degraded,omitzero"`
	// Marks name what else happened in that second, such as a change of policy.
	Marks []string `json:"marks,omitempty"`
}

// Counts add up to the requests decided, but for Failed, which counts admitted
// requests again as they end badly. Shadow is those that only shadow mode let
// through, and is not part of Allowed.
type Counts struct {
	Allowed uint64 `json:"allowed,omitzero"`
	Shadow  uint64 `json:"shadow,omitzero"`
	Limited uint64 `json:"limited,omitzero"`
	Shed    uint64 `json:"shed,omitzero"`
	Failed  uint64 `json:"failed,omitzero"`
}

// Plus returns the sum of two counts.
func (c Counts) Plus(o Counts) Counts {
	return Counts{c.Allowed + o.Allowed, c.Shadow + o.Shadow, c.Limited + o.Limited, c.Shed + o.Shed, c.Failed + o.Failed}
}

// Requests returns the number of requests decided.
func (c Counts) Requests() uint64 { return c.Allowed + c.Shadow + c.Limited + c.Shed }

// Plus returns the sum of two counts of reads.
func (r Reads) Plus(o Reads) Reads {
	return Reads{r.Fetched + o.Fetched, r.Saved + o.Saved, r.ShadowSaved + o.ShadowSaved}
}

func (l Load) plus(o Load) Load {
	worst := l.LatencyRatio
	if worst == 0 || o.LatencyRatio > 0 && o.LatencyRatio < worst {
		worst = o.LatencyRatio
	}
	return Load{l.Limit + o.Limit, l.InFlight + o.InFlight, l.Queued + o.Queued, worst}
}

// Second returns the Unix time at which s ended. Nodes take samples as each second
// begins, by a timer that may be a little early and much later.
func (s *Sample) Second() int64 { return s.At.Add(100 * time.Millisecond).Unix() }

// Add adds the figures of o to s, whose maps must be its own.
func (s *Sample) Add(o *Sample) {
	s.Total = s.Total.Plus(o.Total)
	s.Reads = s.Reads.Plus(o.Reads)
	s.Degraded += o.Degraded
	s.Classes = addAll(s.Classes, o.Classes, Counts.Plus)
	s.Limits = addAll(s.Limits, o.Limits, Counts.Plus)
	s.Groups = addAll(s.Groups, o.Groups, Load.plus)
	if o.Shedder != nil {
		s.Shedder = new(cmp.Or(s.Shedder, &Load{}).plus(*o.Shedder))
	}
	for _, mark := range o.Marks {
		if !slices.Contains(s.Marks, mark) {
			s.Marks = append(s.Marks, mark)
		}
	}
}

func addAll[T any](sums, more map[string]T, plus func(T, T) T) map[string]T {
	if sums == nil && len(more) > 0 {
		sums = make(map[string]T, len(more))
	}
	for name, value := range more {
		sums[name] = plus(sums[name], value)
	}
	return sums
}

// Busiest returns s with at most n limits, those that denied most and then the
// busiest, and at most n groups. It leaves the maps of s as they are.
func (s Sample) Busiest(n int) Sample {
	s.Limits = greatest(s.Limits, n, func(a, b Counts) int {
		return cmp.Or(cmp.Compare(a.Limited+a.Shadow, b.Limited+b.Shadow), cmp.Compare(a.Allowed, b.Allowed))
	})
	s.Groups = greatest(s.Groups, n, func(a, b Load) int { return cmp.Compare(a.InFlight+a.Queued, b.InFlight+b.Queued) })
	return s
}

func greatest[T any](all map[string]T, n int, compare func(a, b T) int) map[string]T {
	if len(all) <= n {
		return all
	}
	names := slices.SortedFunc(maps.Keys(all), func(a, b string) int { return cmp.Or(compare(all[b], all[a]), cmp.Compare(a, b)) })
	kept := make(map[string]T, n)
	for _, name := range names[:n] {
		kept[name] = all[name]
	}
	return kept
}
