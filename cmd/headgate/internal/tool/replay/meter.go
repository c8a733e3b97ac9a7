package replay

import (
	"cmp"
	"maps"
	"math"

	"github.com/headgate-go/headgate/internal/bucket"
	"github.com/headgate-go/headgate/limit"
	"github.com/headgate-go/headgate/policy"
)

// minSweep is the fewest new keys between two sweeps for idle ones.
const minSweep = 4096

// peakError is how far above the truth a peak may be.
const peakError = 0.01

// demandMeter measures what a limit's callers asked for, denied or not.
//
// Demand is the most that one key used in one period of the limit: a window for
// a fixed window, and any period otherwise. That serves a token bucket too,
// since a caller that never uses more than N in a period never empties a bucket
// of N that refills N a period.
type demandMeter struct {
	// tiers has the limit's own numbers, then each override's.
	tiers  []tier
	period bucket.Rule
	// settled is whether an amount is known only when its request ends. Until
	// then the Gate holds an estimate, which is at most the largest amount so far.
	settled bool
	largest float64

	keys       map[string]*usage
	maxKeys    int
	untilSweep int
	// truncated is whether keys has ever been full of busy ones.
	truncated bool
}

// A tier is the requests that get the same numbers.
type tier struct {
	config    limit.Config
	unlimited bool
	refill    bucket.Rule
	requests  int64

	peak    float64
	peakAt  int64
	peakKey string
	// needed is the least N, or number of slots, that is sure to deny nothing.
	// neededBurst is the same for the burst, if the rate stays as it is.
	needed, neededBurst float64
}

type usage struct {
	key             string
	period, backlog bucket.State
	recent          recentUsage
	chargedAt       int64
	inFlight        int
	// load is its usage and requests in flight at the last sweep.
	load float64
}

func newMeter(l policy.Limit, maxKeys int) (*demandMeter, error) {
	m := &demandMeter{
		tiers:   []tier{{config: l.Config}},
		period:  ruleOf(l.Config),
		settled: l.Unit != policy.Requests || len(l.CountStatus) > 0,
		largest: 1,
		keys:    map[string]*usage{},
		maxKeys: maxKeys,
	}
	for _, o := range l.Overrides {
		t := tier{unlimited: o.Unlimited}
		if !o.Unlimited {
			var err error
			if t.config, err = l.With(o); err != nil {
				return nil, err
			}
		}
		m.tiers = append(m.tiers, t)
	}
	for i := range m.tiers {
		m.tiers[i].refill = ruleOf(m.tiers[i].config)
	}
	return m, nil
}

// ruleOf says how a limit forgives usage. A meter only debits, so the rule needs
// no capacity.
func ruleOf(c limit.Config) bucket.Rule {
	r := bucket.Rule{N: c.Rate.N, Period: c.Rate.Per.Microseconds()}
	if c.TimeZone != "" {
		r.Zone, _ = bucket.LoadZone(c.TimeZone) // The policy has loaded it.
	}
	switch {
	case c.Algorithm == limit.SlidingWindow:
		r.Algorithm = bucket.SlidingWindow
	case c.Algorithm != limit.FixedWindow:
	case c.Rate.Per%limit.Month == 0:
		r.Algorithm = bucket.FixedWindow
		r.Months = uint8(c.Rate.Per / limit.Month)
	case c.Rate.Per%limit.Week == 0:
		r.Algorithm = bucket.FixedWindow
		r.Origin = bucket.Monday
	default:
		r.Algorithm = bucket.FixedWindow
	}
	return r
}

func (t *tier) refills() bool { return t.config.Algorithm == limit.TokenBucket && t.config.Rate.N > 0 }

func (m *demandMeter) concurrent() bool { return m.tiers[0].config.Concurrent > 0 }

// begin notes a request's arrival. If it returns a usage, end must follow.
func (m *demandMeter) begin(t *tier, key []byte, amount float64, now int64) *usage {
	u := m.find(key, now)
	if !m.settled && !m.concurrent() {
		m.charge(t, u, amount, now)
		return nil
	}
	u.inFlight++
	if m.concurrent() {
		t.reach(float64(u.inFlight), u, now)
		return u
	}
	held := float64(u.inFlight) * m.largest
	t.needed = max(t.needed, m.counted(u, now)+held)
	if t.refills() {
		t.neededBurst = max(t.neededBurst, t.refill.UsedAt(&u.backlog, now)+held)
	}
	return u
}

func (m *demandMeter) end(t *tier, u *usage, amount float64, now int64) {
	u.inFlight--
	if m.settled {
		m.expect(amount)
		m.charge(t, u, amount, now)
	}
}

// expect notes an amount that the Gate may use as an estimate, which it keeps
// in a float32.
func (m *demandMeter) expect(amount float64) {
	m.largest = max(m.largest, amount, float64(float32(amount)))
}

func (m *demandMeter) charge(t *tier, u *usage, amount float64, now int64) {
	debit := bucket.Change{Debit: amount}
	u.chargedAt = now
	if m.period.Algorithm != bucket.TokenBucket {
		m.period.Apply(&u.period, now, &debit)
		t.needed = max(t.needed, u.period.Used)
	}
	if m.period.Algorithm == bucket.FixedWindow {
		t.reach(u.period.Used, u, now)
	} else {
		t.reach(u.recent.add(now, m.period.Period, amount, t.peak*peakError), u, now)
	}
	if t.refills() {
		t.refill.Apply(&u.backlog, now, &debit)
		t.neededBurst = max(t.neededBurst, u.backlog.Used)
	}
}

// counted returns the usage that stands against a key's next request. A sliding
// window keeps coarser times than recentUsage, and so can count more.
func (m *demandMeter) counted(u *usage, now int64) float64 {
	if m.period.Algorithm == bucket.TokenBucket {
		return u.recent.totalAt(now, m.period.Period)
	}
	return m.period.UsedAt(&u.period, now)
}

func (t *tier) reach(demand float64, u *usage, now int64) {
	if demand > t.peak || t.peakAt == 0 {
		t.peak = demand
		t.peakAt = now
		t.peakKey = u.key
		t.needed = max(t.needed, demand)
	}
}

func (m *demandMeter) find(key []byte, now int64) *usage {
	if u := m.keys[string(key)]; u != nil {
		return u
	}
	m.untilSweep--
	if m.untilSweep < 0 {
		m.sweep(now)
	}
	u := &usage{key: string(key)}
	m.keys[u.key] = u
	return u
}

// sweep drops the keys that no longer matter. If the rest leave little room, the
// lighter half goes too: the peak is hardly going to be one of theirs.
func (m *demandMeter) sweep(now int64) {
	maps.DeleteFunc(m.keys, func(_ string, u *usage) bool {
		u.load = float64(u.inFlight) + m.counted(u, now)
		return u.load == 0 && m.refilled(u, now)
	})
	if len(m.keys) > m.maxKeys*3/4 {
		m.truncated = true
		keepFirstHalf(m.keys, func(a, b *usage) int {
			return cmp.Or(cmp.Compare(b.load, a.load), cmp.Compare(b.chargedAt, a.chargedAt), cmp.Compare(a.key, b.key))
		})
	}
	m.untilSweep = min(max(len(m.keys), minSweep), m.maxKeys-len(m.keys)) - 1
}

func (m *demandMeter) refilled(u *usage, now int64) bool {
	for i := range m.tiers {
		if t := &m.tiers[i]; t.refills() && t.refill.UsedAt(&u.backlog, now) > 0 {
			return false
		}
	}
	return true
}

// roundUp adds headroom, in percent, and rounds up to two significant digits.
func roundUp(n, headroom float64) float64 {
	n = max(math.Ceil(n*(1+headroom/100)-bucket.Epsilon), 1)
	unit := max(math.Pow(10, math.Floor(math.Log10(n))-1), 1)
	return min(math.Ceil(n/unit)*unit, limit.MaxAmount)
}
