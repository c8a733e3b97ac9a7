package headgate

import (
	"net/http"
	"time"

	"github.com/headgate-go/headgate/internal/engine"
)

// describe joins the decisions of a call's limits in d.
func (c *call) describe(d *Decision) {
	d.Allowed = true
	d.Class = c.class.Class
	var status *LimitStatus
	var statusOf *limitRule
	limits := c.limits
	for i := range limits {
		m := &limits[i]
		if m.rule.shadow || !m.isDecided() || m.onlyCounts() && m.took() {
			continue
		}
		decision := &m.charge.Decision
		if decision.Degraded {
			d.Degraded = true
		}
		if decision.Delay > d.Delay {
			d.Delay = decision.Delay
		}
		if !decision.Allowed {
			m.waitForOverride(decision)
			d.deny(m, decision)
		}
		if decision.Remaining < 0 || decision.Reason == InvalidCost {
			continue
		}
		// Of a request's several keys under one limit, the tightest is shown.
		if statusOf != m.rule {
			status = d.add()
			statusOf = m.rule
		} else if status.Denied || decision.Allowed && status.Remaining <= decision.Remaining {
			continue
		}
		status.Quota = m.quota.Quota
		status.Denied = !decision.Allowed
		status.Cost = m.charge.Amount
		status.Remaining = decision.Remaining
		status.ResetAfter = decision.ResetAfter
	}
}

// waitForOverride tells a caller that an operator has blocked when the block ends.
func (m *matchedLimit) waitForOverride(decision *engine.Decision) {
	if decision.Reason != RateLimited || m.quota.Rate.N > 0 {
		return
	}
	if s := m.rule.keyOverrides[m.key]; s.quota == m.quota && !s.expires.IsZero() {
		decision.RetryAfter = max(time.Until(s.expires), time.Millisecond)
		decision.ResetAfter = decision.RetryAfter
	}
}

// deny records a limit's denial, unless one that lasts longer is there. A
// RetryAfter of zero lasts for ever.
func (d *Decision) deny(m *matchedLimit, decision *engine.Decision) {
	if !d.Allowed && (d.RetryAfter == 0 || decision.RetryAfter != 0 && decision.RetryAfter <= d.RetryAfter) {
		return
	}
	d.Allowed = false
	d.Reason = decision.Reason
	d.RetryAfter = decision.RetryAfter
	d.Limit = m.rule.Name
	d.Status = m.rule.Status
	d.Detail = m.hit.Ambiguous
	switch decision.Reason {
	case StoreUnavailable, Canceled:
		d.Status = http.StatusServiceUnavailable
	case InvalidCost, Ambiguous:
		d.Status = http.StatusBadRequest
	}
}
