package replay

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/limit"
	"github.com/headgate-go/headgate/policy"
)

// A simulation sends logged requests through a Gate, and counts what it does.
type simulation struct {
	logs         *logSet
	gate         *headgate.Gate
	demand       *demand
	limits       []*simulatedLimit
	byName       map[string]*simulatedLimit
	unreplayable unreplayableRules
	// units are those that a line may state an amount of.
	units []string
	// nothing is the cost of a request that was refunded.
	nothing map[string]float64
	// needsEnds is whether the end of a request matters to any limit.
	needsEnds bool

	// now is the log's time, in microseconds.
	now      int64
	inFlight inFlightRequests
	// cell and anyDenied belong to the request being decided: its cell in the
	// timeline, and whether any limit, even a shadow one, has denied it.
	cell      *cell
	anyDenied bool

	total       tally
	first, last int64
	delayed     int64
	timeline    timeline
}

// simulatedLimit is a limit and its denials.
type simulatedLimit struct {
	policy.Limit
	index      int
	replayable bool
	meter      *demandMeter
	denials    denials
	// lastDenied numbers the last request that it denied, from 1.
	lastDenied int64
}

func newSimulation(p *policy.Policy, logs *logSet, maxKeys int) (*simulation, error) {
	spec := p.Spec()
	replayable, unreplayable := logs.dropUnreplayable(&spec)
	reduced, err := policy.New(spec)
	if err != nil {
		return nil, err
	}
	r := &simulation{logs: logs, unreplayable: unreplayable, byName: map[string]*simulatedLimit{}, timeline: timeline{room: maxCells, step: steps[0]}}
	if r.demand, err = newDemand(reduced, replayable, maxKeys); err != nil {
		return nil, err
	}
	r.nothing = map[string]float64{}
	for i, l := range p.Spec().Limits {
		r.nothing[l.Unit] = 0
		w := &simulatedLimit{Limit: l, index: i, replayable: replayable[i], meter: r.demand.meters[i], denials: denials{callers: map[limit.Key]*deniedCaller{}}}
		r.limits = append(r.limits, w)
		r.byName[l.Name] = w
		r.needsEnds = r.needsEnds || w.replayable && dependsOnEnds(w)
		if l.Unit != policy.Requests && !slices.Contains(r.units, l.Unit) {
			r.units = append(r.units, l.Unit)
		}
	}
	r.gate, err = headgate.New(reduced, headgate.Options{
		MaxKeys:  maxKeys,
		Logger:   slog.New(slog.DiscardHandler),
		Now:      func() time.Time { return time.UnixMicro(r.now) },
		OnDenial: r.denied,
	})
	return r, err
}

// run goes through the requests twice at once: for the Gate, and for demand.
func (r *simulation) run(ctx context.Context, progress *progress) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return r.demand.measure(ctx, r.logs) })
	group.Go(func() error {
		return r.logs.each(ctx, func(q *request) {
			r.decide(ctx, q)
			progress.replayed.Store(r.total.Requests)
		})
	})
	return group.Wait()
}

func (r *simulation) decide(ctx context.Context, q *request) {
	r.inFlight.endUpTo(q.at)
	if r.total.Requests == 0 {
		r.first = q.at
	}
	r.now, r.last = q.at, q.at
	r.cell = r.timeline.at(time.UnixMicro(q.at).Unix(), len(r.limits))
	r.anyDenied = false
	pass, decision := r.gate.Enter(ctx, headgate.Request{Attributes: q, Cost: q.statedCost(), Preflight: q.logged.Preflight})

	outcome := tally{Requests: 1}
	switch {
	case !decision.Allowed:
		outcome.Denied = 1
	case r.anyDenied:
		outcome.ShadowDenied = 1
	}
	r.total.add(outcome)
	r.cell.add(outcome)
	if !decision.Allowed {
		return
	}
	if decision.Delay > 0 {
		r.delayed++
	}
	if q.logged.Refunded {
		pass.Done(headgate.Usage{Cost: r.nothing})
		return
	}
	if !r.needsEnds {
		pass.Done(headgate.Usage{})
		return
	}
	usage := r.usage(q, decision.Delay)
	r.inFlight.start(q.at, q.end+decision.Delay.Microseconds(), func(now int64) {
		r.now = now
		pass.Done(usage)
	})
}

func (r *simulation) denied(d headgate.Denial) {
	w := r.byName[d.Limit]
	// Several buckets of one limit may deny a request.
	if w.lastDenied == r.total.Requests+1 {
		return
	}
	w.lastDenied = r.total.Requests + 1
	w.denials.add(d, r.now)
	r.cell.byLimit[w.index]++
	r.anyDenied = true
}

func (r *simulation) usage(q *request, delay time.Duration) headgate.Usage {
	u := headgate.Usage{Status: q.status, Bytes: q.bytes, Latency: cmp.Or(q.logged.Backend, q.duration)}
	if delay > 0 {
		u.Latency = max(u.Latency, 1) // given none, the Gate would measure the delay
	}
	u.Rows, _ = q.amount(rowsField)
	for _, unit := range r.units {
		if n, ok := q.amount(unit); ok {
			if u.Cost == nil {
				u.Cost = map[string]float64{}
			}
			u.Cost[unit] = n
		}
	}
	return u
}
