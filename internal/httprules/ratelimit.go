package httprules

import (
	"math"
	"strconv"
	"time"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/internal/header"
	"github.com/headgate-go/headgate/limit"
	"github.com/headgate-go/headgate/policy"
)

// maxInteger is the largest integer of a structured field (RFC 9651).
const maxInteger = 999_999_999_999_999

// SetRateLimitHeaders describes d in h, in the policy's style, and adds
// Retry-After if waiting ends the denial. It replaces headers of the same names.
func (r *Rules) SetRateLimitHeaders(h header.Fields, d *headgate.Decision) {
	if !d.Allowed && d.RetryAfter > 0 {
		header.Set(h, "Retry-After", header.Number(h, RoundUp(d.RetryAfter, time.Second)))
	}
	switch {
	case len(d.Limits()) == 0 || r.style == policy.NoHeaders:
	case r.style == policy.Legacy:
		setLegacy(h, d)
	default:
		setDraft(h, d, r.style == policy.Draft12)
	}
}

// setDraft makes one string, which holds both fields.
func setDraft(h header.Fields, d *headgate.Decision, draft12 bool) {
	remaining, reset := ";r=", ";t="
	if draft12 {
		remaining, reset = ";a=", ";w="
	}
	limits := d.Limits()
	text := make([]byte, 0, 512) // Eight ordinary limits stay on the stack.
	for i := range limits {
		l := &limits[i]
		text = appendInteger(appendItem(text, i, l.Name), remaining, l.Remaining)
		if after, known := ResetAfter(l, d); known {
			if l.Denied && d.RetryAfter > 0 {
				after = min(after, d.RetryAfter) // never later than Retry-After, as the draft asks
			}
			text = appendInteger(text, reset, RoundUp(after, time.Second))
		}
		if draft12 {
			text = appendInteger(text, ";c=", int64(math.Ceil(l.Cost)))
		}
	}
	split := len(text)
	for i := range limits {
		text = appendQuota(appendItem(text, i, limits[i].Name), limits[i].Quota)
	}
	both := header.Text(h, text)
	header.SetEach(h, "Ratelimit", both[:split], "Ratelimit-Policy", both[split:])
}

func appendQuota(text []byte, q *headgate.Quota) []byte {
	if q.Concurrent > 0 {
		return append(appendInteger(text, ";q=", q.Concurrent), `;qu="concurrent-requests"`...)
	}
	quota, seconds := wholeRate(q.Rate)
	text = appendInteger(appendInteger(text, ";q=", quota), ";w=", seconds)
	if q.Unit != policy.Requests {
		text = appendString(append(text, ";qu="...), q.Unit)
	}
	return text
}

// wholeRate restates a rate in the integers that the draft demands: 1.5/min is
// 3 in 120 s, and 5/250ms is 20 in 1 s.
func wholeRate(r limit.Rate) (quota, seconds int64) {
	if r.Per%time.Second == 0 && r.Per > 0 && r.N == math.Trunc(r.N) {
		return int64(r.N), int64(r.Per / time.Second)
	}
	// Beyond a hundred periods the window would mislead more than rounding does.
	const maxPeriods = 100
	for k := time.Duration(1); k <= maxPeriods && k*r.Per <= limit.MaxPeriod; k++ {
		if n := r.N * float64(k); k*r.Per%time.Second == 0 && math.Abs(n-math.Round(n)) < 1e-9 {
			return int64(math.Round(n)), int64(k * r.Per / time.Second)
		}
	}
	if r.N < 1 && r.N > 0 {
		return 1, int64(min(math.Ceil(r.Per.Seconds()/r.N), maxInteger))
	}
	seconds = RoundUp(r.Per, time.Second)
	return int64(r.N * float64(seconds) / r.Per.Seconds()), seconds
}

// ResetAfter returns when l, one of d's limits, has room again. That is not
// known for slots, or for a rate of zero that has no end.
func ResetAfter(l *headgate.LimitStatus, d *headgate.Decision) (after time.Duration, known bool) {
	switch {
	case l.Concurrent > 0:
		return 0, false
	case l.Rate.N == 0:
		return d.RetryAfter, l.Denied && d.RetryAfter > 0
	default:
		return l.ResetAfter, true
	}
}

// Tightest picks the limit to show where there is room for one: the one that
// denied, or else the rate with the least left and, of those, the latest reset.
// Slots come back within moments, so they are shown only if there is no rate.
// It returns nil if d has no limits.
func Tightest(d *headgate.Decision) *headgate.LimitStatus {
	var tightest *headgate.LimitStatus
	limits := d.Limits()
	for i := range limits {
		l := &limits[i]
		if l.Name == d.Limit {
			return l
		}
		if tightest == nil || isTighter(l, tightest) {
			tightest = l
		}
	}
	return tightest
}

func isTighter(a, b *headgate.LimitStatus) bool {
	switch {
	case (a.Concurrent > 0) != (b.Concurrent > 0):
		return b.Concurrent > 0
	case a.Remaining != b.Remaining:
		return a.Remaining < b.Remaining
	default:
		return a.ResetAfter > b.ResetAfter
	}
}

func setLegacy(h header.Fields, d *headgate.Decision) {
	tightest := Tightest(d)
	after, known := ResetAfter(tightest, d)
	size := int64(tightest.Rate.N)
	if tightest.Concurrent > 0 {
		size = tightest.Concurrent
		after, known = tightest.ResetAfter, true // Clients of this style expect all three headers.
	} else if tightest.Algorithm == limit.TokenBucket && tightest.Rate.N > 0 {
		size = int64(tightest.Burst)
	}
	values := []string{
		strconv.FormatInt(size, 10),
		strconv.FormatInt(max(tightest.Remaining, 0), 10),
		strconv.FormatInt(RoundUp(after, time.Second), 10),
	}
	h.Set("X-Ratelimit-Limit", values[:1:1]...)
	h.Set("X-Ratelimit-Remaining", values[1:2:2]...)
	if known {
		h.Set("X-Ratelimit-Reset", values[2:]...)
	}
}

func appendItem(text []byte, index int, name string) []byte {
	if index > 0 {
		text = append(text, ", "...)
	}
	return appendString(text, name)
}

func appendInteger(text []byte, parameter string, n int64) []byte {
	return strconv.AppendInt(append(text, parameter...), min(max(n, 0), maxInteger), 10)
}

// appendString writes a structured field's string, which holds only printable ASCII.
func appendString(text []byte, s string) []byte {
	text = append(text, '"')
	if needsNoEscape(s) {
		return append(append(text, s...), '"')
	}
	for _, c := range s {
		if c == '"' || c == '\\' {
			text = append(text, '\\')
		} else if c < ' ' || c > '~' {
			c = '?'
		}
		text = append(text, byte(c))
	}
	return append(text, '"')
}

// RoundUp returns d in whole units, so that a client who waits that long has
// waited long enough.
func RoundUp(d, unit time.Duration) int64 {
	if d <= 0 {
		return 0
	}
	return int64((d-1)/unit) + 1
}
