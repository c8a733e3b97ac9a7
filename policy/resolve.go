package policy

import (
	"cmp"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/headgate-go/headgate/limit"
)

// Bounds of a policy. Each is far above real use, and keeps a mistaken or
// generated file from taking a node's memory.
const (
	maxRules         = 10_000 // in each section
	maxOverrides     = 50_000 // in all limits together
	maxGroups        = 256    // each has a shedder and its own metrics
	maxKeyAttributes = 16
	maxNameLength    = 128 // names go into headers, metric labels and Redis keys
	maxPatternLength = 4096
)

const (
	// defaultIPv6Prefix is the smallest network that a subscriber is given.
	defaultIPv6Prefix = 64
	// An item read defaultThreshold times a second and kept for defaultTTL
	// spares the backend 149 reads of 150, and is stale for less time than a
	// person takes to reload a page.
	defaultThreshold = 50
	defaultTTL       = 3 * time.Second
	// defaultMaxBytes holds a thousand hot answers of 64 KiB.
	defaultMaxBytes = 64 << 20
)

var (
	algorithms    = []limit.Algorithm{limit.TokenBucket, limit.FixedWindow, limit.SlidingWindow}
	consistencies = []limit.Consistency{limit.Eventual, limit.Leased, limit.Exact, limit.Replicated}
	fallbacks     = []limit.Fallback{limit.FallbackLocal, limit.FallbackAllow, limit.FallbackDeny}

	// safeName needs no escaping in a header, a metric label, a log line, a URL or a Redis key.
	safeName = regexp.MustCompile(`^\w[\w.:-]*$`)
	// unitName can stand before the = in Headgate-Units.
	unitName = regexp.MustCompile(`^[a-z][\w.-]*$`)
)

// resolver checks the numbers and words of a Spec and fills in its defaults.
// Matches and keys are left to the compiler.
type resolver struct{ firstProblem }

func (r *resolver) spec(s *Spec) {
	r.counts(s)
	if r.problem != nil {
		return
	}
	for i, network := range s.TrustedProxies {
		r.require(network.IsValid(), field{"trusted_proxies"}.item(i), "not a valid network")
		s.TrustedProxies[i] = canonicalNetwork(network)
	}
	r.clientIPHeader(s)
	r.upstreams(field{"upstreams"}, s.Upstreams)
	s.IPv6Prefix = cmp.Or(s.IPv6Prefix, defaultIPv6Prefix)
	r.require(s.IPv6Prefix > 0 && s.IPv6Prefix <= 128, field{"ipv6_prefix"}, "ipv6_prefix must be from 1 to 128")
	resolveWord(r, nil, "headers", &s.Headers, Draft11, headerStyles)
	if s.CORS != nil {
		r.origins(field{"cors", "origins"}, s.CORS.Origins)
	}

	r.callers(s)
	for i, p := range s.Priorities {
		_, err := parseClass(p.Class.String())
		r.check(field{"priorities"}.item(i).key("class"), err)
	}
	for i, c := range s.Costs {
		for _, weight := range []float64{c.Base, c.PerRow, c.PerKiB, c.PerMS} {
			r.require(weight >= 0 && weight <= limit.MaxAmount, field{"costs"}.item(i), "weights must be from 0 to %g", limit.MaxAmount)
		}
	}
	taken := map[string]bool{}
	for i := range s.Limits {
		at := field{"limits"}.item(i)
		r.name(at, s.Limits[i].Name, taken)
		r.limit(at, &s.Limits[i])
	}
	if s.Shedding != nil {
		r.shedding(field{"shedding"}, s.Shedding)
	}
	clear(taken)
	for i := range s.HotKeys {
		h := &s.HotKeys[i]
		at := field{"hot_keys"}.item(i)
		h.Name = cmp.Or(h.Name, "hot-"+strconv.Itoa(i+1))
		r.name(at, h.Name, taken)
		r.hotKey(at, h)
	}
}

func (r *resolver) counts(s *Spec) {
	section := func(name string, rules int) {
		r.require(rules <= maxRules, field{name}.item(maxRules), "%s has %d entries, and the most is %d", name, rules, maxRules)
	}
	section("trusted_proxies", len(s.TrustedProxies))
	section("priorities", len(s.Priorities))
	section("costs", len(s.Costs))
	section("limits", len(s.Limits))
	section("hot_keys", len(s.HotKeys))
	overrides := 0
	for i := range s.Limits {
		overrides += len(s.Limits[i].Overrides)
		r.require(overrides <= maxOverrides, field{"limits"}.item(i).key("overrides"),
			"the policy has more than %d overrides; one override can list many values", maxOverrides)
	}
}

// resolveWord gives a word its default or its canonical spelling.
func resolveWord[T ~string](r *resolver, at field, key string, word *T, fallback T, options []T) {
	if *word == "" {
		*word = fallback
		return
	}
	var err error
	*word, err = oneOf(key, *word, options)
	r.check(at.key(key), err)
}

func (r *resolver) name(rule field, name string, taken map[string]bool) {
	at := rule.key("name")
	folded := strings.ToLower(name)
	kind, example := "limit", "per-user"
	switch rule[0] {
	case "shedding":
		kind, example = "group", "reports"
	case "upstreams":
		kind, example = "upstream", "search"
	}
	r.require(name != "", at, "this %s has no name; add one, such as name: %s", kind, example)
	r.require(len(name) <= maxNameLength && safeName.MatchString(name), at,
		"a name goes into headers and metrics, so it is up to %d ASCII letters, digits and the marks - _ . : as in per-user", maxNameLength)
	r.require(!taken[folded], at, "duplicate name %q; a name is a rule's identity, so give each its own", name)
	taken[folded] = true
}

func (r *resolver) limit(at field, l *Limit) {
	resolveWord(r, at, "algorithm", &l.Algorithm, "", algorithms)
	resolveWord(r, at, "consistency", &l.Consistency, "", consistencies)
	resolveWord(r, at, "on_store_failure", &l.OnStoreFailure, limit.FallbackLocal, fallbacks)
	resolveWord(r, at, "on_missing_key", &l.OnMissingKey, MissingSkip, missingKeys)
	resolveWord(r, at, "mode", &l.Mode, Enforce, modes)

	l.Unit = cmp.Or(strings.ToLower(l.Unit), Requests)
	if builtIn, err := oneOf("unit", l.Unit, []string{Requests, RequestUnits}); err == nil {
		l.Unit = builtIn
	}
	r.require(len(l.Unit) <= maxNameLength && unitName.MatchString(l.Unit), at.key("unit"),
		"a unit is requests, request_units or a name of your own, such as output_tokens")
	r.require(l.Estimate >= 0 && l.Estimate <= limit.MaxAmount, at.key("estimate"), "estimate must be from 0 to %g", limit.MaxAmount)
	r.require(l.Estimate == 0 || l.Unit != Requests, at.key("estimate"),
		"a request always counts as one, so this limit has nothing to estimate; remove estimate, or name a unit")
	l.Status = cmp.Or(l.Status, http.StatusTooManyRequests)
	r.require(l.Status >= 400 && l.Status <= 599, at.key("status"), "status must be from 400 to 599, such as 429 or 503")
	for _, status := range l.CountStatus {
		r.require(status >= 100 && status <= 599, at.key("count_status"), "count_status takes statuses from 100 to 599, not %d", status)
	}
	slices.Sort(l.CountStatus)
	l.CountStatus = slices.Compact(l.CountStatus)

	if l.Concurrent != 0 {
		r.concurrency(at, l)
	} else {
		r.rate(at, l)
	}
	var err error
	l.Config, err = l.Resolve()
	r.check(at, err)
	for i, o := range l.Overrides {
		_, err := l.With(o)
		r.check(at.key("overrides").item(i), err)
	}
}

func (r *resolver) concurrency(at field, l *Limit) {
	refuse := func(key string, given bool) {
		r.require(!given, at.key(key), "%s does not go with concurrent; remove it, or write a second limit for the rate", key)
	}
	refuse("rate", l.Rate != limit.Rate{})
	refuse("burst", l.Burst != 0)
	refuse("algorithm", l.Algorithm != "")
	refuse("max_delay", l.MaxDelay != 0)
	refuse("expected_keys", l.ExpectedKeys != 0)
	refuse("time_zone", l.TimeZone != "")
	refuse("keep_usage", l.KeepUsage)
	r.require(l.Consistency != limit.Eventual, at.key("consistency"),
		"a slot must be taken before it is used, so a concurrency limit cannot be eventual; remove consistency")
	refuse("unit", l.Unit != Requests)
	refuse("count_status", len(l.CountStatus) > 0)
}

func (r *resolver) rate(at field, l *Limit) {
	r.require(l.Rate != limit.Rate{}, at, "limit %q needs a rate, such as rate: 100/s, or a number of requests in flight, such as concurrent: 20", l.Name)
	plain, err := limit.Config{Rate: l.Rate, Algorithm: l.Algorithm}.Resolve()
	r.check(at.key("rate"), err)
	r.require(l.Burst == 0 || plain.Algorithm == limit.TokenBucket, at.key("burst"),
		"only a token bucket has a burst, and this limit is a %s; remove burst, or set algorithm: token_bucket", plain.Algorithm)
	needsFixedWindow := func(key string, given bool) {
		r.require(!given || plain.Algorithm == limit.FixedWindow, at.key(key),
			"%s is for a fixed window, and this limit is a %s; remove it, or set algorithm: fixed_window", key, plain.Algorithm)
	}
	needsFixedWindow("time_zone", l.TimeZone != "")
	needsFixedWindow("keep_usage", l.KeepUsage)
	plain.TimeZone = l.TimeZone
	_, err = plain.Resolve()
	r.check(at.key("time_zone"), err)
	if l.TimeZone == "UTC" {
		l.TimeZone = "" // Stating a default does not change the Hash.
	}
}

func (r *resolver) origins(at field, origins []string) {
	r.require(len(origins) > 0 && len(origins) <= maxRules, at, "cors needs from 1 to %d origins, as in origins: [https://app.example]", maxRules)
	for i, origin := range origins {
		var err error
		origins[i], err = canonicalOrigin(origin)
		r.check(at.item(i), err)
	}
}

func (r *resolver) shedding(at field, s *Shedding) {
	r.require(s.MaxInFlight >= 0, at.key("max_in_flight"), "max_in_flight cannot be negative")
	resolveWord(r, at, "mode", &s.Mode, Enforce, modes)
	r.require(len(s.Groups) <= maxGroups, at.key("groups"), "shedding has %d groups, and the most is %d", len(s.Groups), maxGroups)
	taken := map[string]bool{}
	for i := range s.Groups {
		g := &s.Groups[i]
		at := at.key("groups").item(i)
		r.name(at, g.Name, taken)
		r.require(g.MaxInFlight >= 0, at.key("max_in_flight"), "max_in_flight cannot be negative")
		resolveWord(r, at, "mode", &g.Mode, "", modes)
	}
}

// ignored checks the credentials that a hot-key rule leaves out.
func (r *resolver) ignored(at field, h *HotKey) {
	for i, written := range h.Ignore {
		name := CanonicalName(written)
		h.Ignore[i] = name
		r.check(at.item(i), checkName(name))
		r.require(!strings.Contains(name, "*"), at.item(i), "ignore takes whole names, without *; to ignore every cookie, list header.cookie")
		kind, _, dotted := strings.Cut(name, ".")
		r.require(dotted && (kind == "header" || kind == "cookie" || kind == "query"), at.item(i),
			"ignore lists headers, cookies and query parameters, such as cookie._ga or query.utm_source; header.cookie is every cookie")
		r.require(!slices.ContainsFunc(h.Key, func(k string) bool { return CanonicalName(k) == name }), at.item(i),
			"%s is in this rule's key, so it cannot be ignored; remove one", name)
	}
}

func (r *resolver) hotKey(at field, h *HotKey) {
	r.require(h.Shared || len(h.Key) > 0, at, "a cached answer skips the upstream's authorisation, so say who may share it: "+
		"key: [header.authorization] for each caller alone, or shared: true for callers with the same credentials or none")
	r.require(!h.Shared || len(h.Key) == 0, at.key("shared"), "a rule takes key or shared: true, not both; remove one")
	r.ignored(at.key("ignore"), h)
	resolveWord(r, at, "mode", &h.Mode, Enforce, modes)
	h.Threshold = cmp.Or(h.Threshold, limit.Rate{N: defaultThreshold, Per: time.Second})
	_, err := limit.Config{Rate: h.Threshold}.Resolve()
	r.check(at.key("threshold"), err)
	r.require(h.Threshold.N > 0, at.key("threshold"), "threshold must be above zero; to cache nearly every read, write 1/min")
	h.TTL = cmp.Or(h.TTL, defaultTTL)
	r.require(h.TTL > 0, at.key("ttl"), "ttl cannot be negative")
	h.MaxBytes = cmp.Or(h.MaxBytes, defaultMaxBytes)
	r.require(h.MaxBytes > 0, at.key("max_bytes"), "max_bytes cannot be negative")
}
