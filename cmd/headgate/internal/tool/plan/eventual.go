package plan

import (
	"math/rand/v2"

	"github.com/headgate-go/headgate/limit"
)

// These mirror package engine. Times are in seconds.
const (
	reportDelay     = 0.75
	fastReportDelay = 1.75
	reportLead      = 4
	// slidingSlices divides a sliding window's period to give its reportDelay.
	slidingSlices = 50
	// lingerTime is how long a quiet key's report waits for others.
	lingerTime = 0.002
)

// eventualCalls is leasedCalls for an eventual limit, of which a node may hold part
// requests unreported. It simulates the time from one report to the next.
func (d *load) eventualCalls(rate, part float64) float64 {
	random := rand.New(rand.NewPCG(1, 1))
	delay := d.reportDelay()
	if delay < tick {
		part = 1
	}
	var calls, requests float64
	for requests < trials {
		due, dropped := delay+tick*random.Float64(), false
		if left := d.Rate.Per.Seconds() * random.Float64(); d.Algorithm == limit.FixedWindow && left < due {
			due, dropped = left, !d.KeepUsage // Nobody needs to hear of a window that has ended.
		}
		held, pressing := gather(random, rate, part, due)
		requests += held
		if pressing || !dropped {
			calls++
		}
		if d.settled {
			// A request in flight at the report is settled by another call, unless the
			// next request's unreported debit comes first and absorbs that.
			overlap := chanceOfAny(rate * requestSeconds)
			calls += overlap / 2
			if pressing {
				calls += 1 - overlap
			}
		}
	}
	return calls / requests
}

// reportDelay returns how long a quiet key's requests gather for a report.
func (d *load) reportDelay() float64 {
	period := d.Rate.Per.Seconds()
	switch {
	case d.Algorithm == limit.TokenBucket && d.tolerance()/d.Rate.N*period < reportDelay:
		return fastReportDelay
	case d.Algorithm == limit.SlidingWindow:
		return min(period/slidingSlices, reportDelay)
	case d.Algorithm == limit.FixedWindow && period <= reportDelay+tick && !d.KeepUsage:
		return 1 // which is after the window has ended
	default:
		return reportDelay
	}
}

// gather returns how many requests one report holds, and whether it went before it was due.
func gather(random *rand.Rand, rate, part, due float64) (held float64, pressing bool) {
	for elapsed := 0.0; elapsed < due && held < trials; elapsed += random.ExpFloat64() / rate {
		held++
		if left := part - held; left < 1 || left <= held && left*elapsed < held*reportLead*(roundTrip+lingerTime) {
			return held, true
		}
	}
	return held, false
}
