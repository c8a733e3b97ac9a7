package accesslog

import (
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/headgate-go/headgate/internal/observe"
	"github.com/headgate-go/headgate/limit"
	"github.com/headgate-go/headgate/policy"
)

// appendLine appends r in format 1. It builds the JSON by hand, since reflection
// would cost a fifth of a proxied request. A field that is empty is left out.
func appendLine(b []byte, r *observe.Record) []byte {
	b = append(b, `{"headgate":1,"time":"`...)
	b = r.Start.UTC().Truncate(time.Microsecond).AppendFormat(b, time.RFC3339Nano)
	b = append(b, '"')
	b = appendText(b, `,"request_id":`, r.RequestID)
	b = appendText(b, `,"trace_id":`, r.TraceID)
	b = appendText(b, `,"method":`, r.Method)
	b = appendText(b, `,"host":`, r.Host)
	b = appendText(b, `,"path":`, r.Path)
	b = appendText(b, `,"command":`, r.Command)
	b = appendNumber(b, `,"status":`, float64(r.Status))
	b = appendMilliseconds(append(b, `,"duration_ms":`...), r.Duration)
	b = appendText(b, `,"decision":`, r.Decision)
	b = appendText(b, `,"reason":`, r.Reason)
	b = appendText(b, `,"limit":`, r.Limit)
	b = appendText(b, `,"class":`, r.Class.String())
	b = appendText(b, `,"group":`, r.Group)
	b = appendText(b, `,"upstream":`, r.Upstream)
	b = appendText(b, `,"hot_key_rule":`, r.HotKeyRule)
	b = appendFlag(b, `,"cached":true`, r.Cached)
	b = appendFlag(b, `,"degraded":true`, r.Degraded)
	b = appendFlag(b, `,"preflight":true`, r.Preflight)
	b = appendFlag(b, `,"unsettled":true`, r.Unsettled)
	b = appendNumber(b, `,"bytes":`, float64(r.Bytes))
	b = appendNumber(b, `,"rows":`, r.Rows)
	if r.Backend > 0 {
		b = appendMilliseconds(append(b, `,"backend_ms":`...), r.Backend)
	}
	b = appendUnits(b, r)
	b = appendWaits(b, r)
	b = append(b, `,"rules":[`...)
	for i := range r.Limits {
		b = appendLimit(b, &r.Limits[i])
	}
	return append(withoutComma(b), "]}\n"...)
}

// appendUnits gives what an allowed request came to in each unit, once.
func appendUnits(b []byte, r *observe.Record) []byte {
	b = append(b, `,"units":{`...)
	for i := range r.Limits {
		l := &r.Limits[i]
		repeated := slices.ContainsFunc(r.Limits[:i], func(o observe.Limit) bool { return o.Unit == l.Unit })
		if r.Decision == observe.Allowed && l.Unit != policy.Requests && !repeated {
			b = append(appendText(b, "", l.Unit), ':')
			b = append(appendFloat(b, l.Amount), ',')
		}
	}
	return append(withoutComma(b), '}')
}

func appendWaits(b []byte, r *observe.Record) []byte {
	b = append(b, `,"waits_ms":{`...)
	for w, waited := range r.Waits {
		b = append(b, '"')
		b = append(b, observe.Wait(w).String()...)
		b = append(b, `":`...)
		b = append(appendMilliseconds(b, waited), ',')
	}
	return append(withoutComma(b), '}')
}

func appendLimit(b []byte, l *observe.Limit) []byte {
	b = appendText(b, `{"name":`, l.Name)
	if l.Fingerprint != (limit.Key{}) {
		b, _ = l.Fingerprint.AppendText(append(b, `,"fingerprint":"`...))
		b = append(b, '"')
	}
	b = appendText(b, `,"decision":`, l.Decision)
	b = appendFloat(append(b, `,"units":`...), l.Amount)
	b = appendFlag(b, `,"stated":true`, l.Stated)
	b = appendNumber(b, `,"override":`, float64(l.Override))
	if l.Rate.Per != 0 {
		b = appendText(b, `,"rate":`, l.Rate.String())
	}
	b = appendText(b, `,"scope":`, l.Scope)
	return append(b, "},"...)
}

func appendText[T ~string | ~[]byte](b []byte, name string, text T) []byte {
	if len(text) == 0 {
		return b
	}
	b, _ = jsontext.AppendQuote(append(b, name...), text) // Bytes that are not UTF-8 become U+FFFD.
	return b
}

func appendFlag(b []byte, field string, set bool) []byte {
	if !set {
		return b
	}
	return append(b, field...)
}

func appendNumber(b []byte, name string, n float64) []byte {
	if n == 0 {
		return b
	}
	return appendFloat(append(b, name...), n)
}

// appendFloat keeps three decimals. What is no amount, such as NaN, becomes 0.
func appendFloat(b []byte, n float64) []byte {
	if !(n >= 0 && n <= limit.MaxAmount) {
		n = 0
	}
	return appendThousandths(b, int64(math.Round(n*1000)))
}

func appendMilliseconds(b []byte, d time.Duration) []byte {
	return appendThousandths(b, max(d.Microseconds(), 0))
}

func appendThousandths(b []byte, n int64) []byte {
	b = strconv.AppendInt(b, n/1000, 10)
	if n %= 1000; n == 0 {
		return b
	}
	return append(b, '.', byte('0'+n/100), byte('0'+n/10%10), byte('0'+n%10))
}

// withoutComma removes the comma after the last member of an object or a list.
func withoutComma(b []byte) []byte {
	if b[len(b)-1] == ',' {
		return b[:len(b)-1]
	}
	return b
}
