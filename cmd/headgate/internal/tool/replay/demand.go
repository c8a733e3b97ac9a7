package replay

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/headgate-go/headgate/policy"
)

// A meter's key takes several times the memory of a Gate's, so a meter keeps
// only 1/meterKeyDivisor of --max-keys.
const meterKeyDivisor = 4

// demand follows the requests as if nothing denied or delayed them, and shows
// each to the meters of its limits.
type demand struct {
	policy *policy.Policy
	spec   policy.Spec
	// meters has an element for each limit, and replayable says which are in use.
	meters     []*demandMeter
	replayable []bool
	class      policy.Classification
	inFlight   inFlightRequests
}

func newDemand(p *policy.Policy, replayable []bool, maxKeys int) (*demand, error) {
	d := &demand{policy: p, spec: p.Spec(), replayable: replayable}
	for _, l := range d.spec.Limits {
		m, err := newMeter(l, max(maxKeys/meterKeyDivisor, minSweep))
		if err != nil {
			return nil, err
		}
		if l.Unit == policy.RequestUnits {
			for _, c := range d.spec.Costs {
				m.expect(c.Base) // the estimate for a new caller
			}
		}
		d.meters = append(d.meters, m)
	}
	return d, nil
}

func (d *demand) measure(ctx context.Context, logs *logSet) error {
	defer d.inFlight.endUpTo(math.MaxInt64)
	return logs.each(ctx, d.note)
}

func (d *demand) note(q *request) {
	d.inFlight.endUpTo(q.at)
	d.policy.Classify(q, &d.class)
	for i, hit := range d.class.Limits {
		m := d.meters[hit.Limit]
		if !d.replayable[hit.Limit] {
			continue
		}
		t := &m.tiers[hit.Override+1]
		// A request that has several keys has a hit for each.
		if i == 0 || hit.Limit != d.class.Limits[i-1].Limit {
			t.requests++
		}
		if t.unlimited || hit.Missing || hit.Ambiguous != "" {
			continue
		}
		amount := d.amount(&d.spec.Limits[hit.Limit], q)
		if u := m.begin(t, hit.Key, amount, q.at); u != nil {
			d.inFlight.start(q.at, q.end, func(now int64) { m.end(t, u, amount, now) })
		}
	}
}

// amount returns what a request will have cost a limit, once it has ended.
func (d *demand) amount(l *policy.Limit, q *request) float64 {
	if len(l.CountStatus) > 0 && q.status != 0 && !slices.Contains(l.CountStatus, q.status) {
		return 0
	}
	if l.Unit == policy.Requests {
		if rule := q.loggedAmount(l.Unit); rule != nil && rule.Stated {
			return rule.Units
		}
		return 1
	}
	stated, ok := q.amount(l.Unit)
	switch {
	case ok || l.Unit != policy.RequestUnits:
		return stated
	case d.class.Cost < 0:
		return 1
	}
	rows, _ := q.amount(rowsField)
	c := &d.spec.Costs[d.class.Cost]
	return c.Base + c.PerRow*rows + c.PerKiB*float64(q.bytes)/1024 + c.PerMS*float64(q.duration)/float64(time.Millisecond)
}
