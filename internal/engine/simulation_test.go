package engine_test

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headgate-go/headgate/internal/engine"
	"github.com/headgate-go/headgate/internal/testkit/simstore"
)

// The simulation runs real nodes against a store with delay and faults, in
// virtual time. HEADGATE_LONG=1 runs the whole grid; otherwise a sample of it.

// spread picks the node for a request made at some point, 0 to 1, of a run.
type spread func(r *rand.Rand, nodes int, progress float64) int

var spreads = map[string]spread{
	"even": func(r *rand.Rand, nodes int, _ float64) int { return r.IntN(nodes) },
	"skewed": func(r *rand.Rand, nodes int, _ float64) int {
		return int(math.Pow(r.Float64(), 4) * float64(nodes))
	},
	"shifting": func(r *rand.Rand, nodes int, progress float64) int {
		if r.IntN(5) == 0 {
			return r.IntN(nodes)
		}
		return int(progress*12) % nodes
	},
}

type scenario struct {
	config engine.Config
	nodes  int
	spread string
	seed   uint64
	// load is the demand as a multiple of the rate, arriving at random unless steady.
	load   float64
	steady bool
	length time.Duration
	// script runs beside the traffic.
	script func(s *simstore.Store, members []*member)
}

type event struct {
	engine.Decision
	node         int
	began, ended time.Duration
}

type history struct {
	scenario
	events []event // in the order in which they ended
	calls  int64
}

func (sc scenario) run(t *testing.T) history {
	s, members := simstore.New(sc.seed), make([]*member, sc.nodes)
	for i := range members {
		members[i] = join(t, s, sc.config, engine.Options{})
	}
	var (
		h     = history{scenario: sc}
		mu    sync.Mutex
		wg    sync.WaitGroup
		r     = rand.New(rand.NewPCG(sc.seed, 1))
		start = time.Now()
	)
	if sc.script != nil {
		wg.Go(func() { sc.script(s, members) })
	}
	for {
		gap := float64(time.Second) / (sc.load * sc.config.Rate.N)
		if !sc.steady {
			gap *= r.ExpFloat64()
		}
		time.Sleep(time.Duration(gap))
		began := time.Since(start)
		if began >= sc.length {
			break
		}
		node := spreads[sc.spread](r, sc.nodes, float64(began)/float64(sc.length))
		wg.Go(func() {
			d := members[node].allow()
			mu.Lock()
			defer mu.Unlock()
			h.events = append(h.events, event{d, node, began, time.Since(start)})
		})
	}
	wg.Wait()
	h.calls = s.Calls()
	return h
}

func (h history) admitted(keep func(event) bool) (events []event) {
	for _, e := range h.events {
		if e.Allowed && keep(e) {
			events = append(events, e)
		}
	}
	return events
}

func all(event) bool { return true }

// excess returns the most by which the admissions of any interval exceed rate
// times its length. An admission happened at some instant of its decision, and
// clocks count whole microseconds.
func excess(events []event, rate float64) (most float64) {
	lowest := math.Inf(1)
	for i, e := range events {
		lowest = min(lowest, float64(i)-rate*e.began.Seconds())
		most = max(most, float64(i+1)-rate*(e.ended+time.Microsecond).Seconds()-lowest)
	}
	return most
}

// checkNeverOver is the first guarantee, for the admissions that the store granted.
func (h history) checkNeverOver(t *testing.T) {
	c, events := h.config, h.admitted(func(e event) bool { return !e.Degraded })
	var overdraft float64
	if c.Consistency == engine.Eventual {
		overdraft = max(0.05*cmp.Or(c.Burst, c.Rate.N), float64(h.nodes))
	}
	switch n := int(c.Rate.N + overdraft); c.Algorithm {
	case engine.TokenBucket:
		most := c.Burst + overdraft
		if c.Consistency == engine.Leased {
			most *= 1.05
		}
		if got := excess(events, c.Rate.N); got > most {
			t.Errorf("an interval holds %.1f more than the rate, over %.1f", got, most)
		}
	case engine.FixedWindow:
		windows := map[time.Duration]int{}
		for _, e := range events {
			if w := e.began / time.Second; w == e.ended/time.Second {
				if windows[w]++; windows[w] == n+1 {
					t.Errorf("window %d holds more than %d", w, n)
				}
			}
		}
	case engine.SlidingWindow:
		for i := n; i < len(events); i++ {
			// Events end up to a timeout out of the order in which they began.
			began := events[i-n].began
			for _, e := range events[i-n : min(i, i-n+64)] {
				began = min(began, e.began)
			}
			if events[i].ended-began < time.Second {
				t.Fatalf("%d admissions within %v", n+1, events[i].ended-began)
			}
		}
	}
}

func (h history) checkBoundedWait(t *testing.T) {
	for _, e := range h.events {
		if e.ended-e.began > simstore.Timeout {
			t.Fatalf("a decision took %v", e.ended-e.began)
		}
	}
}

// share returns the admissions as a part of what the limit allows in the run.
func (h history) share() float64 {
	return float64(len(h.admitted(all))) / (h.config.Burst + h.config.Rate.N*h.length.Seconds())
}

// grid runs check on combinations of limit, fleet and spread.
func grid(t *testing.T, check func(*testing.T, scenario)) {
	long := os.Getenv("HEADGATE_LONG") != ""
	configs := []engine.Config{
		{Rate: perSecond(50), Burst: 20},
		{Rate: perSecond(200), Burst: 20},
		{Rate: perSecond(100), Burst: 500},
		{Rate: perSecond(300), Burst: 600},
		{Rate: perSecond(100), Burst: 100, Consistency: engine.Exact},
		{Rate: perSecond(20), Algorithm: engine.FixedWindow},
		{Rate: perSecond(400), Algorithm: engine.FixedWindow},
		{Rate: perSecond(100), Algorithm: engine.SlidingWindow},
	}
	length, seed := 6*time.Second, uint64(0)
	if long {
		length = 20 * time.Second
		configs = append(configs, engine.Config{Rate: perSecond(2000), Burst: 4000}, engine.Config{Rate: perSecond(2000), Burst: 200},
			engine.Config{Rate: perSecond(4000), Algorithm: engine.FixedWindow})
	}
	for _, c := range configs {
		c, _ = c.Resolve()
		for _, nodes := range []int{1, 3, 10, 100} {
			for _, spread := range []string{"even", "skewed", "shifting"} {
				if seed++; !long && seed%11 != 5 {
					continue
				}
				t.Run(fmt.Sprintf("%s-%g-%g-%s/%d-%s", c.Algorithm, c.Rate.N, c.Burst, c.Consistency, nodes, spread), func(t *testing.T) {
					synctest.Test(t, func(t *testing.T) {
						check(t, scenario{config: c, nodes: nodes, spread: spread, seed: seed, length: length})
					})
				})
			}
		}
	}
}

func TestSimulatedSaturationIsNeverOverAndHardlyUnder(t *testing.T) {
	grid(t, func(t *testing.T, sc scenario) {
		sc.load = 2.5 + 2*sc.config.Burst/sc.config.Rate.N/sc.length.Seconds()
		h := sc.run(t)
		h.checkNeverOver(t)
		if h.share() < 0.97 {
			t.Errorf("admitted %.1f%% of the limit", 100*h.share())
		}
	})
}

func TestSimulatedCallerWithinItsRateIsNeverDenied(t *testing.T) { grid(t, checkNeverDenied) }

func checkNeverDenied(t *testing.T, sc scenario) {
	if sc.load, sc.steady = 0.9, true; sc.config.Algorithm == engine.TokenBucket {
		sc.load = 1
	}
	if h := sc.run(t); len(h.admitted(all)) != len(h.events) {
		t.Errorf("admitted %d of %d", len(h.admitted(all)), len(h.events))
	}
}

func TestSimulatedFaultsKeepTheFleetWithinItsBounds(t *testing.T) { grid(t, checkFaults) }

func checkFaults(t *testing.T, sc scenario) {
	sc.load = 3
	calm := sc.length * 2 / 3
	sc.script = func(_ *simstore.Store, members []*member) {
		r := rand.New(rand.NewPCG(sc.seed, 2))
		for range 8 {
			fault, some := simstore.Fault(r.IntN(int(simstore.Paused)+1)), r.IntN(2) == 0
			for _, m := range members {
				if m.link.Set(fault); some && r.IntN(2) == 0 {
					m.link.Set(simstore.Healthy)
				}
			}
			time.Sleep(calm / 8)
		}
		for _, m := range members {
			m.link.Set(simstore.Healthy)
		}
	}
	h := sc.run(t)
	h.checkNeverOver(t)
	h.checkBoundedWait(t)
	// A window can be used at its end and again at the next one's start.
	c, n := sc.config, float64(sc.nodes)
	rate, most := 2*c.Rate.N, 2*c.Burst+n
	if c.Burst == 0 {
		rate, most = rate+n, 2*(rate+n)
	}
	if got := excess(h.admitted(func(e event) bool { return e.Degraded }), rate); got > most {
		t.Errorf("the shares admitted %.1f more than twice the rate, over %.1f", got, most)
	}
	for _, e := range h.events {
		if e.Degraded && e.began > calm+2*simstore.Timeout {
			t.Fatalf("still degraded %v after the last fault", e.began-calm)
		}
	}
}

func TestSimulatedFailoverForgetsAtMostOneBucket(t *testing.T) {
	grid(t, func(t *testing.T, sc scenario) {
		sc.load = 3
		sc.script = func(s *simstore.Store, _ []*member) {
			time.Sleep(sc.length / 2)
			s.Wipe()
		}
		h, c := sc.run(t), sc.config
		if got, most := excess(h.admitted(all), c.Rate.N), 2.05*max(c.Burst, c.Rate.N); got > most {
			t.Errorf("an interval holds %.0f more than the rate, over %.0f", got, most)
		}
	})
}

func TestSimulatedBusyKeyCostsFewCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := engine.Config{Rate: perSecond(2000), Burst: 4000}.Resolve()
		h := scenario{config: c, nodes: 3, spread: "shifting", load: 2.5, length: 5 * time.Second}.run(t)
		h.checkNeverOver(t)
		calls := 100 * float64(h.calls) / float64(len(h.events))
		t.Logf("admitted %.2f%% of the limit with %.2f calls per 100 decisions", 100*h.share(), calls)
		if h.share() < 0.97 || h.share() > 1 || calls > 5 {
			t.Fail()
		}
	})
}
