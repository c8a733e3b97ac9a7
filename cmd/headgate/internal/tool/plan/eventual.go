package plan

import (
	"math/rand/v2"
	"time"

	"github.com/headgate-go/headgate/limit"
)

// These mirror package engine. Times are in seconds.
const (
	reportDelay = 0.75
	reportLead  = 4
	// slidingSlices divides a sliding window's period to give its reportDelay.
	slidingSlices = 50
	// lingerTime is how long a quiet key's report waits for others.
	lingerTime = 0.002
)

// eventualCalls is leasedCalls for an eventual limit, of which a node may hold part
// requests unreported. It simulates the time from one report to the next.
func (d *load) eventualCalls(rate, part float64) float64 {
	random := rand.New(rand.NewPCG(1, 1))
	delay := reportDelay
	if d.Algorithm == limit.SlidingWindow {
		delay = min(d.Rate.Per.Seconds()/slidingSlices, delay)
	}
	if d.Algorithm == limit.FixedWindow && d.Rate.Per <= time.Second && !d.KeepUsage {
		delay = d.Rate.Per.Seconds()
	} else if delay < tick {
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
