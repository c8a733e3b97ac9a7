package headgate

import (
	"slices"
	"time"

	"github.com/headgate-go/headgate/internal/engine"
	"github.com/headgate-go/headgate/limit"
	"github.com/headgate-go/headgate/policy"
)

// counted is what a limit counts.
type counted uint8

const (
	requests      counted = iota
	requestUnits          // priced by a cost rule
	reportedUnits         // a named unit, such as tokens
	slots                 // requests in flight
)

func countedBy(l policy.Limit) counted {
	switch {
	case l.Concurrent > 0:
		return slots
	case l.Unit == policy.Requests:
		return requests
	case l.Unit == policy.RequestUnits:
		return requestUnits
	}
	return reportedUnits
}

// limitKinds is a set of the traits that give a call more to do.
type limitKinds uint8

const (
	measured     limitKinds = 1 << iota // its amount comes from the request's Usage
	concurrent                          // it holds a slot
	countsStatus                        // it has count_status
	delaying                            // it has max_delay

	// settling are the limits whose charge the end of a request can change.
	settling = measured | concurrent | countsStatus
)

func kindsOf(l policy.Limit) (kinds limitKinds) {
	switch countedBy(l) {
	case requestUnits, reportedUnits:
		kinds = measured
	case slots:
		kinds = concurrent
	}
	if len(l.CountStatus) > 0 {
		kinds |= countsStatus
	}
	if l.MaxDelay > 0 {
		kinds |= delaying
	}
	return kinds
}

func (r *limitRule) is(kinds limitKinds) bool { return r.kinds&kinds != 0 }

// price is the weights of a cost rule. Tickets carry it.
type price struct{ Base, PerRow, PerKiB, PerMS float64 }

func (p price) flat() bool { return p == price{Base: p.Base} }

// atLeast returns the higher of each weight, for a request that two cost rules may match.
func (p price) atLeast(o price) price {
	return price{max(p.Base, o.Base), max(p.PerRow, o.PerRow), max(p.PerKiB, o.PerKiB), max(p.PerMS, o.PerMS)}
}

// of ignores what is not a measurement, so that it cannot lower the price.
func (p price) of(u *Usage) float64 {
	units := p.Base + p.PerKiB*float64(max(u.Bytes, 0))/1024 + p.PerMS*float64(max(u.Latency, 0))/float64(time.Millisecond)
	if u.Rows > 0 {
		units += p.PerRow * min(u.Rows, limit.MaxAmount)
	}
	return min(units, limit.MaxAmount)
}

// pricing is the terms on which one request is settled.
type pricing struct {
	Price price
	// Cost is the index of the cost rule, so that a caller's reads and writes
	// are estimated apart.
	Cost int32
	// Cached marks a request answered without the backend. It costs the base price.
	Cached bool
}

// set takes the terms of a request's cost rule. One that several rules may match
// pays the highest of each weight.
func (p *pricing) set(r *rules, c *policy.Classification) {
	p.Price = *r.price(c.Cost)
	p.Cost = int32(c.Cost)
	p.Cached = false
	for _, i := range c.OtherCosts {
		p.Price = p.Price.atLeast(*r.price(i))
	}
}

// settle corrects a charge to what the request really used, and returns that.
func (g *Gate) settle(p *pricing, r *limitRule, c *engine.Charge, charged float64, stated bool, u *Usage) float64 {
	amount, isMeasured := p.amount(r, charged, stated, u)
	if r.tokens != 0 {
		if tokens, counted, ok := g.estimates.tokenAmount(p, r, c.Key, u); ok {
			amount, isMeasured = tokens, counted
		}
	}
	if r.is(measured) {
		if isMeasured {
			g.estimates.learn(p, r, c.Key, amount)
		}
		g.noteReport(p, r, stated || isMeasured && (r.counts == reportedUnits || amount > 0), u)
	}
	if len(r.CountStatus) > 0 && u.statusKnown() && !slices.Contains(r.CountStatus, u.Status) {
		amount = 0
	}
	c.Settle(amount)
	return amount
}

// amount returns what a request comes to, and whether that was measured. Work
// that was cut short and never reported costs what it was charged in advance.
func (p *pricing) amount(r *limitRule, charged float64, stated bool, u *Usage) (_ float64, isMeasured bool) {
	if reported, ok := u.Cost[r.Unit]; ok && r.counts != slots {
		if validAmount(reported) {
			return reported, true
		}
		return charged, false
	}
	switch {
	case r.counts == requestUnits && p.Cached:
		return p.Price.Base, false
	case r.counts == requestUnits && stated && (p.Price.flat() || u.Rows == 0 && u.Bytes == 0 && u.Latency == 0):
		return charged, false
	case r.counts == requestUnits && u.cutShort() && u.Rows == 0:
		return max(charged, p.Price.of(u)), false
	case r.counts == requestUnits:
		return p.Price.of(u), true
	case r.counts == reportedUnits && !stated && !u.cutShort():
		return 0, false
	}
	return charged, false
}
