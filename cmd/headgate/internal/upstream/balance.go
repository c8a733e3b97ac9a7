package upstream

import (
	"cmp"
	"math"
	"math/rand/v2"
	"sync/atomic"
	"time"
)

const (
	// sampleWeight is the weight of one request in a replica's averages. Good news
	// weighs more the older the average is, and replaces one that is forgetAfter
	// old, so that a replica which gets few requests can still recover.
	sampleWeight = 0.25
	forgetAfter  = 500 * time.Millisecond
	// latencyNoise is added to each latency, so that differences below it count for little.
	latencyNoise = 200 * time.Microsecond
	// failurePenalty is how many times worse than its peer a replica counts when all of its requests fail.
	failurePenalty = 30
	// minShare is what the worse of two replicas gets at least, since only requests
	// can show that it has recovered. It lapses while maxUnanswered of them wait in vain.
	minShare      = 1.0 / 64
	maxUnanswered = 3
)

// load is how busy and how well a replica has been lately. Two requests may update
// an average at once and lose one sample, which is cheaper than a lock.
type load struct {
	inFlight atomic.Int64
	// unanswered counts the requests sent since the last response, and silentSince
	// is when the first of them was.
	unanswered  atomic.Int64
	silentSince atomic.Int64
	answeredAt  atomic.Int64
	// latency is in nanoseconds to the start of a successful response, and zero
	// until there is one. failures is the fraction of requests that failed.
	latency, failures average
}

func (l *load) begin(at time.Duration) {
	wasIdle := l.inFlight.Add(1) == 1
	if wasIdle {
		l.unanswered.Store(0)
	}
	if l.unanswered.Add(1) == 1 {
		l.silentSince.Store(int64(at))
	}
}

// answered notes a response, and returns the weight that good news has now.
func (l *load) answered(at time.Duration) (goodNews float64) {
	l.unanswered.Store(0)
	age := at - time.Duration(l.answeredAt.Swap(int64(at)))
	return min(1, max(sampleWeight, float64(age)/float64(forgetAfter)))
}

// waiting returns how many requests the replica has had since its last response, and for how long.
func (l *load) waiting(at time.Duration) (requests int64, silence time.Duration) {
	requests = min(l.unanswered.Load(), l.inFlight.Load())
	if requests <= 0 {
		return 0, 0
	}
	return requests, at - time.Duration(l.silentSince.Load())
}

func (l *load) addLatency(d time.Duration, goodNews float64) {
	if l.latency.get() == 0 {
		l.latency.set(float64(d))
		return
	}
	l.latency.add(float64(d), goodNews)
}

// average is a moving average of something of which less is better.
type average struct{ bits atomic.Uint64 }

func (a *average) get() float64      { return math.Float64frombits(a.bits.Load()) }
func (a *average) set(value float64) { a.bits.Store(math.Float64bits(value)) }

func (a *average) add(sample, goodNews float64) {
	const negligible = 1e-6 // Arithmetic on numbers near zero is slow.
	old := a.get()
	switch {
	case sample > old:
		a.set(old + sampleWeight*(sample-old))
	case old > negligible:
		a.set(old + goodNews*(sample-old))
	}
}

// choose draws two replicas, and favours the one that should answer sooner. The
// choice is weighted, not absolute, so that near equals share the traffic evenly
// even when requests come one at a time.
func choose(replicas []*replica, at time.Duration) *replica {
	if len(replicas) == 1 {
		return replicas[0]
	}
	i := rand.IntN(len(replicas))
	j := (i + 1 + rand.IntN(len(replicas)-1)) % len(replicas)
	if rand.Float64() < share(&replicas[i].load, &replicas[j].load, at) {
		return replicas[i]
	}
	return replicas[j]
}

// share returns the chance that a gets the request, and not b.
func share(a, b *load, at time.Duration) float64 {
	waitA, leastA := a.expectedWait(b, at)
	waitB, leastB := b.expectedWait(a, at)
	// A replica that fails at once has nothing in flight, so its penalty is in
	// proportion to its peer's wait too.
	penalty := failurePenalty * max(waitA, waitB)
	costA := waitA + penalty*square(a.failures.get())
	costB := waitB + penalty*square(b.failures.get())
	chance := square(costB) / (square(costA) + square(costB))
	return min(max(chance, leastA), 1-leastB)
}

// expectedWait returns the latency for each request in flight and one more, and
// the least share that the replica should get. A new replica is taken to be like its peer.
func (l *load) expectedWait(peer *load, at time.Duration) (wait, least float64) {
	unanswered, silence := l.waiting(at)
	latency := max(cmp.Or(l.latency.get(), peer.latency.get()), float64(silence))
	wait = float64(l.inFlight.Load()+1) * (latency + float64(latencyNoise))
	if unanswered >= maxUnanswered {
		return wait, 0
	}
	return wait, minShare
}

func square(x float64) float64 { return x * x }
