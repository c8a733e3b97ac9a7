package engine_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"
	_ "time/tzdata"

	"github.com/headgate-go/headgate/internal/engine"
	"github.com/headgate-go/headgate/internal/testkit/simstore"
)

var keptDaily = engine.Config{Rate: engine.Rate{N: 90, Per: engine.Day}, TimeZone: "Asia/Tokyo", KeepUsage: true}

// untilTokyoMidnight is from midnight UTC, when virtual time starts.
const untilTokyoMidnight = 15 * time.Hour

func (m *member) mustHaveUsed(used, previous float64) {
	m.t.Helper()
	time.Sleep(time.Second) // for settlements on their way
	if u, err := m.Usage(m.t.Context(), "key"); err != nil || u.Used != used || u.Previous != previous {
		m.t.Fatalf("usage %+v, %v; want %v after %v", u, err, used, previous)
	}
}

func TestSettlementsCountInTheWindowThatAdmittedThem(t *testing.T) {
	for name, stored := range map[string]bool{"memory": false, "store": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				time.Sleep(untilTokyoMidnight - time.Second)
				var s *simstore.Store
				if stored {
					s = simstore.New(1)
				}
				m := join(t, s, keptDaily, engine.Options{})
				cheap, expensive := m.mustTake(m.charge(10)), m.mustTake(m.charge(10))
				ticket := m.node.Ticket([]engine.Charge{*m.mustTake(m.charge(10))}, []byte("note"), time.Minute)
				time.Sleep(2 * time.Second)
				m.mustAdmit(2, 2)
				cheap.Settle(1)
				expensive.Settle(100)
				charges, note, err := m.node.Redeem(t.Context(), ticket)
				if err != nil || string(note) != "note" {
					t.Fatal(string(note), err)
				}
				charges[0].Settle(15)
				m.mustHaveUsed(2, 116)
			})
		})
	}
}

func TestAnOutageOverAWindowsEndLosesNoUsage(t *testing.T) {
	for _, fallback := range []engine.Fallback{engine.FallbackLocal, engine.FallbackAllow} {
		synctest.Test(t, func(t *testing.T) {
			time.Sleep(untilTokyoMidnight - 5*time.Second)
			c := keptDaily
			c.OnStoreFailure = fallback
			c.Consistency = engine.Leased // which must take no lease
			_, members := fleet(t, 3, c)
			each := func(requests int) (admitted float64) {
				for _, m := range members {
					admitted += float64(m.admits(requests))
				}
				return admitted
			}
			before := each(5)
			members[0].mustHaveUsed(15, 0)
			setAll(members, simstore.Down)
			refunded := members[1].mustTake(members[1].charge(3))
			before += each(40)
			if u, err := members[0].Usage(t.Context(), "key"); !errors.Is(err, engine.ErrUsageUnknown) {
				t.Fatalf("in an outage: %+v, %v", u, err)
			}
			time.Sleep(10 * time.Second)
			refunded.Cancel()
			after := each(7)
			setAll(members, simstore.Healthy)
			members[2].mustHaveUsed(after, before)
			if before < 80 || after != 21 {
				t.Fatalf("admitted %v and then %v", before, after)
			}
		})
	}
}

func TestKeptUsageIncludesWhatShadowModeLetsThrough(t *testing.T) {
	everywhere(t, keptDaily, func(_ *testing.T, m *member) {
		c := m.charge(40)
		c.Shadow = true
		for range 4 {
			m.mustTake(c)
		}
		m.mustTake(c).Cancel()
		m.mustHaveUsed(160, 0)
	})
}

func TestUsageLeavesOutTheNodesOwnLease(t *testing.T) {
	hourly := engine.Config{Rate: perHour(10_000), Algorithm: engine.FixedWindow}
	everywhere(t, hourly, func(t *testing.T, m *member) {
		m.mustAdmit(50, 50)
		if u, err := m.Usage(t.Context(), "key"); err != nil || u.Used != 50 {
			t.Fatalf("%+v, %v", u, err)
		}
	})
}
