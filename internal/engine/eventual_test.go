package engine_test

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headgate-go/headgate/internal/engine"
	"github.com/headgate-go/headgate/internal/testkit/simstore"
)

// eachEventual runs a story in virtual time under each algorithm, at a rate a day.
func eachEventual(t *testing.T, perDay float64, story func(t *testing.T, c engine.Config)) {
	for _, algorithm := range algorithms {
		t.Run(string(algorithm), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				story(t, engine.Config{Rate: engine.Rate{N: perDay, Per: engine.Day}, Algorithm: algorithm, Consistency: engine.Eventual})
			})
		})
	}
}

// eventualGrid is grid with every limit eventual.
func eventualGrid(t *testing.T, check func(*testing.T, scenario)) {
	grid(t, func(t *testing.T, sc scenario) {
		sc.config.Consistency = engine.Eventual
		check(t, sc)
	})
}

func TestSimulatedEventualSaturationStaysWithinItsBound(t *testing.T) {
	eventualGrid(t, func(t *testing.T, sc scenario) {
		sc.load = 2.5 + 2*sc.config.Burst/sc.config.Rate.N/sc.length.Seconds()
		h := sc.run(t)
		h.checkNeverOver(t)
		if h.share() < 0.97 {
			t.Errorf("admitted %.1f%% of the limit", 100*h.share())
		}
	})
}

func TestSimulatedEventualCallerWithinItsRateIsNeverDenied(t *testing.T) {
	eventualGrid(t, checkNeverDenied)
}

func TestSimulatedEventualFaultsKeepTheFleetWithinItsBounds(t *testing.T) {
	eventualGrid(t, checkFaults)
}

func TestEventualAnswersNewAndQuietKeysWithoutWaiting(t *testing.T) {
	for _, rate := range []engine.Rate{perSecond(100), perHour(1000), {N: 20, Per: time.Minute}} {
		synctest.Test(t, func(t *testing.T) {
			s, members := fleet(t, 3, engine.Config{Rate: rate, Consistency: engine.Eventual})
			s.Delay = 10 * time.Millisecond
			const requests, keys = 5000, 2000
			var waited atomic.Int64
			var all sync.WaitGroup
			r := rand.New(rand.NewPCG(1, 1))
			for range requests {
				time.Sleep(time.Duration(r.ExpFloat64() * float64(time.Millisecond)))
				m, key := members[r.IntN(len(members))], strconv.Itoa(r.IntN(keys))
				all.Go(func() {
					began := time.Now()
					if d := m.Allow(t.Context(), key); !d.Allowed || d.Degraded {
						t.Errorf("a quiet key got %+v", d)
					}
					if time.Since(began) > 0 {
						waited.Add(1)
					}
				})
			}
			all.Wait()
			t.Logf("at %v, %d of %d waited", rate, waited.Load(), requests)
			if waited.Load() > requests/50 {
				t.Fail()
			}
		})
	}
}

func TestEventualHeavyCallerGetsItsLimitAndNoMoreAfterAPause(t *testing.T) {
	eachEventual(t, 1000, func(t *testing.T, c engine.Config) {
		s, members := fleet(t, 3, c)
		s.Delay = 10 * time.Millisecond
		flood := func() int64 {
			var admitted atomic.Int64
			var all sync.WaitGroup
			for i := range 12 {
				all.Go(func() { admitted.Add(int64(members[i%3].admits(300))) })
			}
			all.Wait()
			return admitted.Load()
		}
		if got := flood(); got < 1000 || got > 1050 {
			t.Errorf("admitted %d", got)
		}
		for range 4 {
			time.Sleep(15 * time.Second) // several sweeps, and less than one unit's refill in all
			calls := s.Calls()
			if got := flood(); got > 0 || s.Calls()-calls > 3 {
				t.Fatalf("after a pause, admitted %d with %d calls", got, s.Calls()-calls)
			}
		}
	})
}

func TestEventualNoticesAResetInTheBackground(t *testing.T) {
	eachEventual(t, 10, func(t *testing.T, c engine.Config) {
		_, members := fleet(t, 2, c)
		members[0].mustAdmit(10, 20)
		time.Sleep(2 * time.Second)
		if err := members[1].Reset(t.Context(), "key"); err != nil {
			t.Fatal(err)
		}
		members[0].mustAdmit(0, 1)
		time.Sleep(10 * time.Millisecond)
		members[0].mustAdmit(10, 20)
	})
}

func TestEventualSettlesWhetherOrNotTheDebitWasReported(t *testing.T) {
	eachEventual(t, 1000, func(t *testing.T, c engine.Config) {
		s, members := fleet(t, 2, c)
		a, b := members[0], members[1]
		a.mustTake(a.charge(5)).Cancel()
		time.Sleep(2 * time.Second)
		if s.Calls() > 0 {
			t.Errorf("a request that was refunded at once made %d calls", s.Calls())
		}
		early, late := a.mustTake(a.charge(5)), a.mustTake(a.charge(5))
		early.Settle(7)
		time.Sleep(2 * time.Second)
		late.Settle(1)
		b.mustHave(992)

		ticket := a.node.Ticket([]engine.Charge{*a.mustTake(a.charge(20))}, nil, time.Minute)
		time.Sleep(time.Millisecond)
		charges, _, err := b.node.Redeem(t.Context(), ticket)
		if err != nil {
			t.Fatal(err)
		}
		charges[0].Settle(2)
		a.mustHave(990)
	})
}

func TestEventualReportsAreAppliedOnceThroughOutagesAndAStop(t *testing.T) {
	for _, fault := range []simstore.Fault{simstore.Down, simstore.Slow, simstore.Paused} {
		t.Run(fmt.Sprint(fault), func(t *testing.T) {
			eachEventual(t, 1000, func(t *testing.T, c engine.Config) {
				_, members := fleet(t, 2, c)
				a, b := members[0], members[1]
				a.mustAdmit(10, 10)
				a.link.Set(fault)
				time.Sleep(2 * time.Second)
				a.mustAdmit(40, 40)
				a.link.Set(simstore.Healthy)
				time.Sleep(3 * time.Second)
				b.mustHave(950)
				a.mustAdmit(5, 5)
				a.node.Close()
				b.mustHave(945)
			})
		})
	}
}

func TestEventualNeverRepeatsAReportWhoseAnswerIsLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, members := fleet(t, 2, engine.Config{Rate: engine.Rate{N: 1000, Per: engine.Day}, Consistency: engine.Eventual})
		const keys = 500
		members[0].link.Set(simstore.Lossy)
		for i := range keys {
			members[0].Allow(t.Context(), strconv.Itoa(i))
		}
		time.Sleep(5 * time.Second)
		total := 0.0
		for i := range keys {
			u, err := members[1].Usage(t.Context(), strconv.Itoa(i))
			if err != nil || u.Used > 1 {
				t.Fatalf("one request counts as %v: %v", u.Used, err)
			}
			total += u.Used
		}
		if total < 0.95*keys {
			t.Errorf("only %v were reported", total)
		}
	})
}

func TestEventualFollowsItsFallbackOnceTheStoreIsDown(t *testing.T) {
	eachEventual(t, 1000, func(t *testing.T, c engine.Config) {
		c.OnStoreFailure = engine.FallbackDeny
		_, members := fleet(t, 1, c)
		members[0].link.Set(simstore.Down)
		if d := members[0].allow(); d.Reason != engine.StoreUnavailable {
			t.Errorf("%+v", d)
		}
	})
}

func TestALimitChangesModeAndKeepsItsCount(t *testing.T) {
	eachEventual(t, 1000, func(t *testing.T, c engine.Config) {
		_, members := fleet(t, 2, c)
		a, other := members[0], members[1]
		for _, mode := range []engine.Consistency{engine.Eventual, engine.Leased, engine.Eventual, engine.Exact, engine.Eventual} {
			c.Consistency = mode
			a.with(c).mustAdmit(93, 93)
		}
		time.Sleep(2 * time.Second)
		c.Consistency = engine.Exact
		other.with(c).mustAdmit(1000-5*93, 1000)
		if over := a.admits(100); over > 25 {
			t.Errorf("the eventual node went on for %d", over)
		}
	})
}

func TestEventualKeepsEachAdmissionInItsOwnWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(untilTokyoMidnight - 100*time.Millisecond)
		c := keptDaily
		c.Rate.N, c.Consistency = 1000, engine.Eventual
		_, members := fleet(t, 2, c)
		members[0].mustAdmit(7, 7)
		time.Sleep(200 * time.Millisecond)
		members[0].mustAdmit(3, 3)
		time.Sleep(time.Second)
		members[1].mustHaveUsed(3, 7)
	})
}

func TestEventualCountsDenialsAndTakesCreditAsEnvoyExpects(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, members := fleet(t, 2, engine.Config{Rate: perHour(100), Algorithm: engine.FixedWindow, Consistency: engine.Eventual, CountDenied: true})
		a := members[0]
		a.mustAdmit(100, 110)
		calls := s.Calls()
		a.mustAdmit(0, 890)
		if s.Calls() > calls {
			t.Errorf("a denied flood made %d calls", s.Calls()-calls)
		}
		time.Sleep(time.Second)
		members[1].mustHaveUsed(1000, 0)
		a.Bucket(a.node.Key("key")).Credit(t.Context(), 905)
		a.mustAdmit(5, 10)
	})
}
