package fleetview

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/headgate-go/headgate/cmd/headgate/internal/node/summary"
)

const (
	// The history is stored in a ring of pages, so that a write is small.
	pageSeconds = 30
	pages       = summary.HistoryLength/pageSeconds + 1
	// longestSample is in seconds. A longer one is from a node that stalled, and
	// does not say when its requests came.
	longestSample = 3
)

// timeline holds the fleet's traffic by Unix second. A second is added up many
// times, from whichever summaries are at hand, and the sum over most nodes stands.
type timeline struct {
	seconds map[int64]summary.Sample
	// changed has the first second of each page that differs from what was recorded.
	changed map[int64]bool
}

func newTimeline() timeline {
	return timeline{seconds: map[int64]summary.Sample{}, changed: map[int64]bool{}}
}

// merge takes the recent samples of each of several nodes.
func (t *timeline) merge(nodes [][]summary.Sample) {
	sums := map[int64]*summary.Sample{}
	for _, samples := range nodes {
		addNode(sums, samples)
	}
	for second, sum := range sums {
		if t.put(sum.Busiest(summary.RulesPerSample)) {
			t.changed[second-second%pageSeconds] = true
		}
	}
	oldest := time.Now().Unix() - summary.HistoryLength
	maps.DeleteFunc(t.seconds, func(second int64, _ summary.Sample) bool { return second < oldest })
	maps.DeleteFunc(t.changed, func(first int64, _ bool) bool { return first < oldest })
}

// addNode counts the node once in each second that its samples cover.
func addNode(sums map[int64]*summary.Sample, samples []summary.Sample) {
	var counted int64
	for i := range samples {
		s := &samples[i]
		if s.Seconds > longestSample {
			continue
		}
		last := s.Second()
		first := last - max(int64(math.Round(s.Seconds)), 1) + 1
		for second := first; second <= last; second++ {
			if sums[second] == nil {
				sums[second] = &summary.Sample{At: time.Unix(second, 0)}
			}
			if second > counted {
				sums[second].Nodes++
				counted = second
			}
		}
		sums[last].Add(s)
	}
}

// load takes samples that are sums already.
func (t *timeline) load(samples []summary.Sample) {
	for _, s := range samples {
		t.put(s)
	}
}

// put keeps s unless a fuller sum of its second is known.
func (t *timeline) put(s summary.Sample) (kept bool) {
	s.Seq = s.Second()
	s.Seconds = 1
	old := t.seconds[s.Seq]
	fuller := s.Nodes > old.Nodes || s.Nodes == old.Nodes && s.Total.Requests() > old.Total.Requests()
	if !fuller || time.Until(s.At) > longestSample*time.Second {
		return false
	}
	t.seconds[s.Seq] = s
	return true
}

// between returns the samples after one second, and up to another.
func (t *timeline) between(after, upTo int64) []summary.Sample {
	samples := []summary.Sample{}
	for second := max(after, upTo-summary.HistoryLength) + 1; second <= upTo; second++ {
		if s, ok := t.seconds[second]; ok {
			samples = append(samples, s)
		}
	}
	return samples
}

// takeChangedPages returns the pages that need recording, by their place in the ring.
func (t *timeline) takeChangedPages() map[int][]summary.Sample {
	changed := map[int][]summary.Sample{}
	for _, first := range slices.Sorted(maps.Keys(t.changed)) {
		changed[int(first/pageSeconds%pages)] = t.between(first-1, first+pageSeconds-1)
	}
	clear(t.changed)
	return changed
}

// History returns the fleet's samples after a Unix second. It ends at the last
// second that every node has reported, but does not wait for one that is late.
func (v *View) History(f Fleet, after int64) []summary.Sample {
	complete := time.Now().Unix()
	for _, n := range f.Nodes {
		if n.Summary != nil && !n.Late && len(n.Summary.Samples) > 0 {
			complete = min(complete, n.Summary.Samples[len(n.Summary.Samples)-1].Second())
		}
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.timeline.between(after, complete)
}
