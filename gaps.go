package headgate

import (
	"net/http"
	"reflect"
	"strings"
	"sync/atomic"

	"github.com/headgate-go/headgate/policy"
)

// Gap is a way in which a limit that looks right is not being enforced.
type Gap struct {
	// Cause is key_missing, unit_not_reported, no_settlement, body_not_read or body_not_sent.
	Cause string
	// Detail says what is wrong, and what follows from it.
	Detail string
}

const (
	// missesAtFirst requests without a key or a report make a gap, if there has
	// been none with it. A few can be health checks.
	missesAtFirst = 10
	// missesLater in a row mean that an upstream has stopped reporting.
	missesLater = 1000
)

// gaps is the evidence that one limit gets what it needs.
type gaps struct {
	key    [fronts]evidence
	report evidence
	// end and body are for a gateway that must be asked for a response's end, and for a request's body.
	end, body evidence
	// field is for a gateway that gives fields of a body as attributes, or cannot.
	field   evidence
	gateway atomic.Bool // a gateway asked, and the limit needs settlement
}

// evidence counts the requests in a row that lacked something.
type evidence struct {
	// misses starts at zero, and each success sets it to working.
	misses atomic.Int32
}

const working = missesAtFirst - missesLater

func (e *evidence) works() bool   { return e.misses.Load() == working }
func (e *evidence) lacking() bool { return e.misses.Load() >= missesAtFirst }

// miss reports whether it opened a gap.
func (e *evidence) miss() bool { return !e.lacking() && e.misses.Add(1) == missesAtFirst }

// succeed reports whether it closed a gap.
func (e *evidence) succeed() bool { return !e.works() && e.misses.Swap(working) >= missesAtFirst }

// gapsOf keeps the evidence of a limit that needs what it did before a reload.
func gapsOf(rule, old *limitRule) *gaps {
	needs := func(r *limitRule) policy.Limit {
		return policy.Limit{Match: r.Match, Unless: r.Unless, Key: r.Key, Unit: r.Unit, CountStatus: r.CountStatus}
	}
	if old != nil && old.counts == rule.counts && reflect.DeepEqual(needs(old), needs(rule)) {
		return old.gaps
	}
	return new(gaps)
}

var frontNames = [fronts]string{"the proxy or middleware", "the decision API", "a gateway"}

func (r *limitRule) keyGap(at front) Gap {
	return Gap{"key_missing", "no request from " + frontNames[at] + " has had the key " + strings.Join(r.Key, ", ") + ", so the limit enforces nothing there"}
}

func (r *limitRule) reportGap() Gap {
	unit := r.Unit
	if r.counts == requestUnits {
		unit = "rows"
	}
	return Gap{"unit_not_reported", "requests report no " + unit + ", so the limit enforces nothing"}
}

func (r *limitRule) gatewayGap() Gap {
	effect := "requests are charged their base price only"
	if r.counts == slots {
		effect = "this concurrency limit is not applied there, and enforces nothing"
	} else if len(r.CountStatus) > 0 {
		effect = "every request counts, whatever count_status says"
	}
	return Gap{"no_settlement", "a gateway does not say how its requests end, so " + effect}
}

func (r *limitRule) endGap() Gap {
	effect := "what a response reports after its header is not charged"
	if r.counts == slots {
		effect = "a slot is freed when a response begins"
	}
	return Gap{"body_not_sent", "Envoy does not send the responses' bodies that are asked for, so " + effect + "; set allow_mode_override"}
}

func (r *limitRule) bodyGap() Gap {
	return Gap{"body_not_sent", "Envoy does not send the requests' bodies that the limit reads, so it enforces nothing there; set allow_mode_override"}
}

func (r *limitRule) listGaps() (list []Gap) {
	if r.Mode == policy.Off {
		return nil
	}
	for at := range fronts {
		if r.gaps.key[at].lacking() {
			list = append(list, r.keyGap(at))
		}
	}
	if r.gaps.field.lacking() {
		list = append(list, fieldGap)
	}
	if r.gaps.report.lacking() {
		list = append(list, r.reportGap())
	}
	if r.gaps.body.lacking() {
		list = append(list, r.bodyGap())
	} else if r.gaps.end.lacking() {
		list = append(list, r.endGap())
	}
	if r.gaps.gateway.Load() {
		list = append(list, r.gatewayGap())
	}
	return list
}

func (g *Gate) warnOfGap(r *limitRule, gap Gap) {
	g.options.Logger.Warn(gap.Detail, "limit", r.Name, "cause", gap.Cause)
}

// noteKeyless records the limits that skipped a request for lack of their key.
// Once a front has given a key, requests without it are anonymous callers.
func (c *call) noteKeyless() {
	for _, i := range c.class.Keyless {
		rule := c.rules.limits[i]
		key := &rule.gaps.key[c.front]
		if !key.works() && rule.Mode != policy.Off && !c.preflight && key.miss() {
			c.gate.warnOfGap(rule, rule.keyGap(c.front))
		}
	}
}

func (c *call) noteKey(rule *limitRule) {
	if rule.gaps.key[c.front].succeed() {
		c.gate.options.Logger.Info("a request has had the limit's key, so it is enforced", "limit", rule.Name)
	}
}

// noteReport records whether a request came to an amount of the limit's unit.
// One that failed or never reached the backend is not expected to.
func (g *Gate) noteReport(p *pricing, r *limitRule, reported bool, u *Usage) {
	switch {
	case reported:
		g.noteReported(r)
	case p.Cached || u.outcome() != Served || u.Status >= http.StatusMultipleChoices || r.counts == requestUnits && p.Price.PerRow == 0:
	case r.gaps.report.miss():
		g.warnOfGap(r, r.reportGap())
	}
}

func (g *Gate) noteReported(r *limitRule) {
	if r.gaps.report.succeed() {
		g.options.Logger.Info("a request has reported the limit's unit, so it is enforced", "limit", r.Name)
	}
}

func (g *Gate) noteEnd(r *limitRule, seen bool) {
	switch {
	case seen && r.gaps.end.succeed():
		g.options.Logger.Info("the end of a response has been seen, so the limit is enforced", "limit", r.Name)
	case !seen && r.gaps.end.miss():
		g.warnOfGap(r, r.endGap())
	}
}

// noteUnsettled records what becomes of a matched limit whose request's end is never heard of.
func (c *call) noteUnsettled(m *matchedLimit) {
	g, rule := c.gate, m.rule
	switch {
	case !rule.is(settling) || m.lacksKey || c.preflight:
	case rule.counts == slots || len(rule.CountStatus) > 0 || rule.counts == requestUnits && !m.stated && !c.pricing.Price.flat():
		if !rule.gaps.gateway.Load() && !rule.gaps.gateway.Swap(true) {
			g.warnOfGap(rule, rule.gatewayGap())
		}
	case rule.counts == requestUnits:
	case m.stated && m.amount > 0:
		g.noteReported(rule)
	case rule.gaps.report.miss():
		g.warnOfGap(rule, rule.reportGap())
	}
}

// warnOfLocalLayers says once that shedding and hot keys need the work to pass through the gate.
func (c *call) warnOfLocalLayers() {
	g := c.gate
	if c.shedder != nil && !g.warned.shedding.Load() && !g.warned.shedding.Swap(true) {
		g.options.Logger.Warn("shedding is not applied to gateway checks or the decision API, only to the proxy and middleware")
	}
	if c.class.HotKey >= 0 && !g.warned.hotKeys.Load() && !g.warned.hotKeys.Swap(true) {
		g.options.Logger.Warn("hot_keys is not applied to gateway checks or the decision API, only to the proxy and middleware")
	}
}
