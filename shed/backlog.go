package shed

import (
	"math"
	"time"
)

const (
	// minSampleInterval is how often a backlog is sampled, unless the backend is slow.
	minSampleInterval = 190 * time.Millisecond
	// floodIntervals is the number of jumps in a row that no burst explains.
	floodIntervals = 4
	// growthRatio is how far a backlog may creep above its lowest level.
	growthRatio = 1.1
	// withdrawnDecay is the share of withdrawn requests remembered at each sample.
	withdrawnDecay = 0.95
	// referenceDecay is how far that level follows a fall at each sample. Closed-loop
	// clients that pause for a moment come back to where they were.
	referenceDecay = 0.1
	// paceDecay is the share of the pace remembered at each sample.
	paceDecay = 0.9
	// The trend sums rises, in standard deviations of chance, and keeps trendDecay
	// of itself at each sample. A sample adds at most one, so a burst adds little.
	trendDecay  = 0.97
	steadyTrend = 5
)

// A backlog watches whether a class's outstanding requests keep growing. A burst
// jumps once and drains, and closed-loop clients stay level: all will be served
// if they wait. Only arrivals that keep outrunning the backend call for refusals.
type backlog struct {
	sampledAt time.Duration
	level     float64 // outstanding requests at the last sample
	reference float64 // the lowest level, plus the jumps since
	jumped    bool    // at the last sample
	jumps     float64 // recent samples at which it did
	trend     float64
	admitted  float64 // since the last sample
	pace      float64 // the most admitted in one interval lately
	// withdrawn requests stay in the level for a while: a queue that is level only
	// because its clients give up is still overloaded.
	withdrawn float64
}

// start begins to watch when a queue forms. One that has only just emptied keeps its reference.
func (b *backlog) start(now time.Duration, outstanding int) {
	level := float64(outstanding)
	reference := level
	if now-b.sampledAt < standsFor {
		reference = max(level, b.reference)
	}
	*b = backlog{sampledAt: now, level: level, reference: reference}
}

// sample takes the level. Slow growth counts only while the backend is full:
// until then, the limit itself may be the cause.
func (b *backlog) sample(now time.Duration, outstanding int, full bool) {
	level := float64(outstanding) + b.withdrawn
	rise := level - b.level
	b.pace = max(b.admitted, paceDecay*b.pace)
	jumped := rise > b.pace/2+3*math.Sqrt(b.pace+2)
	if jumped || b.jumped || !full {
		b.reference = max(b.reference, min(b.reference+rise, level))
	}
	b.reference -= referenceDecay * max(b.reference-level, 0)
	b.trend = max(trendDecay*b.trend+min(rise/math.Sqrt(2*b.pace+2), 1), 0)
	b.jumped = jumped
	if jumped {
		b.jumps = min(b.jumps+1, floodIntervals)
	} else {
		b.jumps = max(b.jumps-0.5, 0)
	}
	b.withdrawn *= withdrawnDecay
	b.level = float64(outstanding) + b.withdrawn
	b.admitted = 0
	b.sampledAt = now
}

// forgive drops the evidence of growth so far.
func (b *backlog) forgive() {
	b.reference = max(b.reference, b.level)
	b.jumps = 0
	b.trend = 0
}

// growing is false of a backlog that one interval's admissions would clear. Closed-loop
// clients of a fast backend can make such a one come and go, and all are soon served.
func (b *backlog) growing() bool {
	if b.level < b.pace {
		return false
	}
	return b.jumps >= floodIntervals || b.trend > steadyTrend || b.level > growthRatio*b.reference+2*math.Sqrt(b.reference)+1
}
