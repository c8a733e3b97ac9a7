package plan

import (
	"math"
	"math/rand/v2"

	"github.com/headgate-go/headgate/limit"
)

// These mirror package engine. Times are in seconds.
const (
	demandMemory = 2
	leaseGrowth  = 8
	busyDemand   = 1.5
	minLease     = 2
	leaseIdle    = 1
	tick         = 0.25
	busySlots    = 8
	slotRenewal  = 2
)

const (
	// heartbeats is each node's calls a second to count the fleet.
	heartbeats = 1
	// roundTrip is a call's usual time between zones.
	roundTrip = 0.001
	// refundOverflowRate is how often, as measured, a refund meets a lease that was just
	// filled to its cap, and so goes to Redis.
	refundOverflowRate = 1.0 / 3
	// trials is how many requests are simulated to find the cost of a lease. Chance
	// then moves the result by less than 1%.
	trials = 200_000
)

// calls returns the Redis calls a second for that many requests a second.
func (d *load) calls(requests float64, nodes int) float64 {
	if requests == 0 || d.deniesAll() {
		return 0
	}
	onNode := requests / d.keys / float64(nodes)
	most := d.leaseCap(nodes)
	if d.Concurrent > 0 {
		return requests * slotCalls(onNode, most)
	}
	if d.Consistency == limit.Eventual {
		return requests * d.eventualCalls(onNode, d.tolerance()/float64(nodes)/d.amount)
	}
	if most >= minLease {
		return requests * d.leasedCalls(onNode, most)
	}
	if d.settled {
		return 2 * requests
	}
	return requests
}

// leaseCap returns how many requests' worth one node may lease of a key.
func (d *load) leaseCap(nodes int) float64 {
	if d.Consistency != limit.Leased || d.Algorithm == limit.SlidingWindow || d.KeepUsage {
		return 0
	}
	return math.Floor(math.Floor(d.tolerance()/float64(nodes)) / d.amount)
}

// tolerance is in units.
func (d *load) tolerance() float64 {
	return min(d.Tolerance.Units+d.capacity()*d.Tolerance.Percent/100, d.capacity()/2)
}

// leasedCalls returns the calls for each request of a key that comes to a node at
// some rate. Between a key so quiet that every request is a call and one so busy
// that few are, leases come and go in a way that has no short formula. So it
// simulates requests, always the same ones.
func (d *load) leasedCalls(rate, most float64) float64 {
	random := rand.New(rand.NewPCG(1, 1))
	var calls, held, refillBelow, demand float64
	window := math.Inf(1)
	if d.Algorithm == limit.FixedWindow {
		window = d.Rate.Per.Seconds()
	}
	intoWindow := 0.0
	fetch := func(needed bool) {
		size := 0.0
		if demand >= busyDemand {
			size = math.Floor(min(demand*min(leaseGrowth, (window-intoWindow)/demandMemory), most))
		}
		spare := max(size-held, 0)
		if needed || spare > 0 {
			calls++
		}
		if d.settled && size == most {
			calls += refundOverflowRate
		}
		held, refillBelow = held+spare, 0
		if spare >= 4*minLease {
			refillBelow = spare / 4
		}
	}
	for range trials {
		pause := random.ExpFloat64() / rate
		demand *= math.Exp(-pause / demandMemory)
		if idle := leaseIdle + tick*random.Float64(); held > 0 && pause > idle && intoWindow+idle < window {
			calls, held = calls+1, 0 // handed back
		}
		intoWindow += pause
		if intoWindow >= window {
			intoWindow = math.Mod(intoWindow, window)
			held = 0
		}
		if held == 0 {
			fetch(true)
		} else {
			held--
			if held < refillBelow {
				fetch(false)
			}
		}
		demand++
		if d.settled && held == 0 {
			calls++
		}
	}
	return calls / trials
}

// slotCalls is leasedCalls for slots. One takes a call to get and another to give
// back, but a node has one call at a time for a key, which serves all who wait.
func slotCalls(rate, maxSpare float64) float64 {
	unleased := 2 / math.Hypot(1, 2*rate*roundTrip)
	if maxSpare < 1 || rate*demandMemory < 1 {
		return unleased
	}
	random := rand.New(rand.NewPCG(1, 1))
	var calls, held, spare, peak, demand, renewed, arrival, nextTick float64
	var ends []float64 // of the requests in flight
	resize := func(now, busy float64, needed bool) {
		spare = 0
		if demand >= busySlots {
			spare = math.Floor(min(demand, maxSpare))
		}
		want := busy + spare
		if !needed {
			want = min(want, held)
		}
		if want != held || held > 0 && now >= renewed+slotRenewal {
			calls = calls + 1
			held = want
			renewed = now
		}
	}
	for requests := 0; requests < trials; {
		used := float64(len(ends))
		switch {
		case used > 0 && ends[0] < min(arrival, nextTick):
			if spare == 0 {
				resize(ends[0], used-1, false)
			}
			ends = ends[1:]
		case nextTick < arrival:
			demand *= math.Exp(-tick / demandMemory)
			if spare == 0 {
				peak = used
			}
			resize(nextTick, peak, false)
			peak, nextTick = used, nextTick+tick
		default:
			if used >= held {
				resize(arrival, used+1, true)
				demand++ // the engine counts a miss twice
			}
			ends = append(ends, arrival+requestSeconds)
			peak = max(peak, used+1)
			requests = requests + 1
			demand = demand + 1
			arrival = arrival + random.ExpFloat64()/rate
		}
	}
	return min(calls/trials, unleased)
}
