package validate

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/headgate-go/headgate/limit"
	"github.com/headgate-go/headgate/policy"
)

// description is a policy in plain words, section by section.
type description struct {
	strings.Builder
	keyed   []string // the attributes whose values may be secrets, since they are keys
	lookups []policy.Lookup
}

func describe(p *policy.Policy) string {
	d := description{keyed: p.KeyAttributes()}
	s := p.Spec()
	d.lookups = s.Lookups
	d.callers(s)
	d.priorities(s.Priorities)
	d.costs(s.Costs)
	d.limits(s.Limits)
	d.upstreams(s)
	d.shedding(s.Shedding)
	d.hotKeys(s.HotKeys)
	d.requests(s, slices.DeleteFunc(p.Reads(), p.Provides))
	return d.String()
}

func (d *description) heading(text string) { fmt.Fprintf(d, "\n%s\n", text) }

func (d *description) line(depth int, format string, args ...any) {
	fmt.Fprintf(d, "%s%s\n", strings.Repeat("  ", depth), fmt.Sprintf(format, args...))
}

func (d *description) priorities(priorities []policy.Priority) {
	if len(priorities) == 0 {
		return
	}
	d.heading("Priorities (the first match wins, otherwise normal)")
	for _, p := range priorities {
		d.line(1, "%s: %s.", p.Class, d.selection(p.Match, p.Unless, "all other requests"))
	}
}

func (d *description) costs(costs []policy.Cost) {
	if len(costs) == 0 {
		return
	}
	d.heading("Costs in request units (the first match wins, otherwise 1)")
	for _, c := range costs {
		terms := []string{number(c.Base)}
		add := func(weight float64, of string) {
			if weight > 0 {
				terms = append(terms, number(weight)+" per "+of)
			}
		}
		add(c.PerRow, "row")
		add(c.PerKiB, "KiB")
		add(c.PerMS, "ms")
		d.line(1, "%s: %s.", strings.Join(terms, " + "), d.selection(c.Match, c.Unless, "all other requests"))
	}
}

var (
	missingKeyWords = map[policy.MissingKey]string{
		policy.MissingSkip:   "skip this limit",
		policy.MissingShared: "share one bucket",
		policy.MissingDeny:   "are denied",
	}
	fallbackWords = map[limit.Fallback]string{
		limit.FallbackLocal: "each node enforces its share",
		limit.FallbackAllow: "requests are allowed",
		limit.FallbackDeny:  "requests get 503",
	}
	modeWords = map[policy.Mode]string{
		policy.Shadow: "In shadow mode: it counts and reports, and changes no response.",
		policy.Off:    "Switched off.",
	}
)

func (d *description) mode(depth int, m policy.Mode) {
	if m != policy.Enforce {
		d.line(depth, "%s", modeWords[m])
	}
}

func (d *description) limits(limits []policy.Limit) {
	if len(limits) == 0 {
		d.heading("There are no limits.")
		return
	}
	d.heading("Limits (every one that matches applies)")
	for _, l := range limits {
		owner := "shared by all callers"
		if len(l.Key) > 0 {
			owner = "for each " + series(l.Key, "and")
		}
		d.line(1, "%s: %s, %s.", l.Name, quota(l.Config, l.Unit), owner)
		d.mode(2, l.Mode)
		d.line(2, "Applies to %s.", d.selection(l.Match, l.Unless, "all requests"))
		if optional := slices.DeleteFunc(d.sentInstead(l.Key), alwaysPresent); len(optional) > 0 {
			d.line(2, "Requests without %s %s.", series(optional, "or"), missingKeyWords[l.OnMissingKey])
		}
		if len(l.CountStatus) > 0 {
			d.line(2, "Counts only requests that end in %s.", statuses(l.CountStatus))
		}
		if policy.IsTokenUnit(l.Unit) {
			d.line(2, "Tokens are read from the usage in a model's answer, which forward auth and Envoy's rate limit service never see.")
		}
		if l.Estimate > 0 {
			d.line(2, "A new key's request is estimated at %s.", number(l.Estimate))
		}
		d.callerOptions(l)
		d.overrides(l)
		if l.KeepUsage {
			d.line(2, "Each caller's usage stays readable through the next window, and unlimited callers are counted too.")
		}
		if l.MaxDelay > 0 {
			d.line(2, "Requests over the limit wait up to %s, and otherwise get %d.", l.MaxDelay, l.Status)
		} else if l.Mode == policy.Enforce {
			d.line(2, "Requests over the limit get %d.", l.Status)
		}
		d.line(2, "On Redis: %s; if it is down, %s.", storage(l.Config), fallbackWords[l.OnStoreFailure])
	}
}

// alwaysPresent reports whether every HTTP request that matches a rule has the attribute.
func alwaysPresent(name string) bool {
	return slices.Contains([]string{"ip", "method", "host", "path", "priority"}, name) || strings.HasPrefix(name, "path.")
}

func (d *description) overrides(l policy.Limit) {
	for _, o := range l.Overrides {
		numbers := "no limit"
		if !o.Unlimited {
			// The policy is valid, so each of its overrides is.
			c, _ := l.With(o)
			numbers = quota(c, l.Unit)
		}
		d.line(2, "For %s: %s.", d.selection(o.Match, o.Unless, "all other requests"), numbers)
	}
}

func quota(c limit.Config, unit string) string {
	if unit == policy.RequestUnits {
		unit = "request units"
	}
	amount := count(c.Rate.N, unit)
	switch {
	case c.Concurrent > 0:
		return count(float64(c.Concurrent), unit) + " in flight at once"
	case c.Rate.N == 0:
		return "no " + unit + " at all"
	case c.Algorithm == limit.FixedWindow:
		return fmt.Sprintf("%s per %s (fixed window, aligned to %s)", amount, period(c.Rate.Per), cmp.Or(c.TimeZone, "UTC"))
	case c.Algorithm == limit.SlidingWindow:
		return fmt.Sprintf("%s in any %s (sliding window)", amount, period(c.Rate.Per))
	default:
		return fmt.Sprintf("%s per %s with a burst of %s", amount, period(c.Rate.Per), number(c.Burst))
	}
}

func storage(c limit.Config) string {
	tolerance := number(c.Tolerance.Percent) + "%"
	if c.Tolerance.Units > 0 {
		tolerance = number(c.Tolerance.Units)
	}
	var text string
	switch {
	case c.Consistency == limit.Eventual:
		text = "eventual, so a key can go over by " + tolerance + " or by one request for each node"
	case c.Consistency == limit.Replicated:
		text = "exact, and acknowledged by a replica"
	case c.Consistency == limit.Exact || c.Algorithm == limit.SlidingWindow || c.KeepUsage:
		text = "exact"
	default:
		text = "leased, with a tolerance of " + tolerance
	}
	if c.ExpectedKeys > 0 {
		text += ", packed for " + count(float64(c.ExpectedKeys), "keys")
	}
	return text
}

func (d *description) shedding(s *policy.Shedding) {
	if s == nil {
		return
	}
	d.heading("Shedding")
	d.line(1, "When the backend is overloaded, requests get 503, the lowest priority first.")
	d.mode(1, s.Mode)
	if len(s.Caller) > 0 {
		d.line(1, "Within a priority, the heaviest callers by %s go first.", series(s.Caller, "and"))
	}
	if s.MaxInFlight > 0 {
		d.line(1, "Each node has at most %s in flight.", count(float64(s.MaxInFlight), "requests"))
	}
	for _, g := range s.Groups {
		d.line(1, "%s has its own shedder, for %s.", g.Name, d.selection(g.Match, g.Unless, "all other requests"))
		mode := cmp.Or(g.Mode, s.Mode)
		d.mode(2, mode)
		if most := cmp.Or(g.MaxInFlight, s.MaxInFlight); most > 0 && mode != policy.Off {
			d.line(2, "Each node has at most %s of it in flight.", count(float64(most), "requests"))
		}
	}
}

func (d *description) hotKeys(rules []policy.HotKey) {
	if len(rules) == 0 {
		return
	}
	d.heading("Hot keys (the first match wins)")
	for _, h := range rules {
		d.line(1, "%s: above %s per %s on a node, an answer is cached for %s, within %s.",
			h.Name, count(h.Threshold.N, "reads"), period(h.Threshold.Per), h.TTL, humanize.IBytes(uint64(h.MaxBytes)))
		d.mode(2, h.Mode)
		d.line(2, "Applies to %s.", d.selection(h.Match, h.Unless, "all other requests"))
		if h.Match["key"] != nil || h.Match["command"] != nil {
			d.line(2, "The key-value gateway keeps a reply for at most 1s, and never shares it between users.")
		} else if h.Shared {
			d.line(2, "Callers with the same credentials share an answer, and all callers share one that the upstream marks public.")
		} else {
			d.line(2, "Only requests with the same %s, and the same credentials, share an answer.", series(h.Key, "and"))
		}
		if len(h.Ignore) > 0 {
			d.line(2, "Callers that differ only in %s get the same answer, without the upstream's authorisation.", series(h.Ignore, "or"))
		}
	}
}

// commandAttributes are those that the key-value gateway gives and the proxy does not.
var commandAttributes = []string{"user", "client", "db", "command", "subcommand", "kind", "key"}

func (d *description) requests(s policy.Spec, reads []string) {
	d.heading("Requests and responses")
	if len(s.TrustedProxies) > 0 {
		d.line(1, "X-Forwarded-For is believed from %s.", series(s.TrustedProxies, "and"))
	} else {
		d.line(1, "X-Forwarded-For is believed from nobody.")
	}
	if s.ClientIPHeader != "" {
		d.line(1, "They give the client's address in %s, which is read first.", s.ClientIPHeader)
	}
	if slices.Contains(d.keyed, "ip") {
		d.line(1, "IPv6 addresses count by their /%d network.", s.IPv6Prefix)
	}
	isNotField := func(name string) bool { return !strings.HasPrefix(name, policy.BodyPrefix) }
	if fields := slices.DeleteFunc(slices.Clone(reads), isNotField); len(fields) > 0 {
		d.line(1, "Bodies are read for %s, up to --max-body. Forward auth sees no body.", series(fields, "and"))
	}
	own := slices.DeleteFunc(reads, httpAttribute.MatchString)
	if len(own) > 0 {
		d.line(1, "The proxy does not give %s: the decision API, Envoy or Go code can.", series(own, "or"))
	}
	isNotOfCommands := func(name string) bool { return !slices.Contains(commandAttributes, name) }
	if given := slices.DeleteFunc(own, isNotOfCommands); len(given) > 0 {
		d.line(1, "The key-value gateway gives %s, and answers THROTTLED for 429 and OVERLOADED for 503.", series(given, "and"))
	}
	if s.CORS != nil {
		d.line(1, "Only pages on %s can read denials, and may send credentials.", series(s.CORS.Origins, "or"))
	}
	d.line(1, "Rate limit headers: %s.", s.Headers)
}
