package policy

import (
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/headgate-go/headgate/internal/yamlwalk"
	"github.com/headgate-go/headgate/limit"
)

// The keys of the file. A test holds deploy/policy.schema.json to these tables.

var specKeys = keys[Spec]{
	"version": func(d *decoder, n *yaml.Node, _ *Spec) {
		version, _ := parseAmount(d.word(n))
		d.expect(version == 1, n, "1, the only one that this release of Headgate reads")
	},
	"trusted_proxies": func(d *decoder, n *yaml.Node, s *Spec) { s.TrustedProxies = decodeList(d, n, (*decoder).network) },
	"ipv6_prefix": func(d *decoder, n *yaml.Node, s *Spec) {
		s.IPv6Prefix = int(positive(d, n, d.whole(n), "the default is 64"))
	},
	"headers": func(d *decoder, n *yaml.Node, s *Spec) { s.Headers = HeaderStyle(d.word(n)) },
	"cors": func(d *decoder, n *yaml.Node, s *Spec) {
		d.expect(n.Kind == yaml.MappingNode, n, "written as {origins: [https://app.example]}")
		s.CORS = new(corsKeys.decode(d, n))
	},
	"jwt":        func(d *decoder, n *yaml.Node, s *Spec) { s.JWT = decodeList(d, n, jwtKeys.decode) },
	"lookups":    func(d *decoder, n *yaml.Node, s *Spec) { s.Lookups = decodeList(d, n, lookupKeys.decode) },
	"priorities": func(d *decoder, n *yaml.Node, s *Spec) { s.Priorities = decodeList(d, n, (*decoder).priority) },
	"costs":      func(d *decoder, n *yaml.Node, s *Spec) { s.Costs = decodeList(d, n, (*decoder).cost) },
	"limits":     func(d *decoder, n *yaml.Node, s *Spec) { s.Limits = decodeList(d, n, (*decoder).limit) },
	"shedding": func(d *decoder, n *yaml.Node, s *Spec) {
		d.expect(n.Kind == yaml.MappingNode || yamlwalk.IsNull(n), n, "{} for the defaults, or settings such as {mode: shadow}")
		s.Shedding = new(sheddingKeys.decode(d, n))
	},
	"hot_keys":         func(d *decoder, n *yaml.Node, s *Spec) { s.HotKeys = decodeList(d, n, hotKeyKeys.decode) },
	"upstreams":        func(d *decoder, n *yaml.Node, s *Spec) { s.Upstreams = decodeList(d, n, upstreamKeys.decode) },
	"client_ip_header": func(d *decoder, n *yaml.Node, s *Spec) { s.ClientIPHeader = d.word(n) },
}

var corsKeys = keys[CORS]{
	"origins": func(d *decoder, n *yaml.Node, c *CORS) { c.Origins = decodeList(d, n, (*decoder).word) },
}

var priorityKeys = keys[Priority]{
	"match":  func(d *decoder, n *yaml.Node, p *Priority) { p.Match = d.match(n) },
	"unless": func(d *decoder, n *yaml.Node, p *Priority) { p.Unless = d.match(n) },
	"class": func(d *decoder, n *yaml.Node, p *Priority) {
		var err error
		p.Class, err = parseClass(d.word(n))
		d.check(n, err)
	},
}

var costKeys = keys[Cost]{
	"match":   func(d *decoder, n *yaml.Node, c *Cost) { c.Match = d.match(n) },
	"unless":  func(d *decoder, n *yaml.Node, c *Cost) { c.Unless = d.match(n) },
	"base":    func(d *decoder, n *yaml.Node, c *Cost) { c.Base = d.amount(n) },
	"per_row": func(d *decoder, n *yaml.Node, c *Cost) { c.PerRow = d.amount(n) },
	"per_kib": func(d *decoder, n *yaml.Node, c *Cost) { c.PerKiB = d.amount(n) },
	"per_ms":  func(d *decoder, n *yaml.Node, c *Cost) { c.PerMS = d.amount(n) },
}

// dottedThousands is how much of the world writes 4,000.
var dottedThousands = regexp.MustCompile(`^[1-9]\d{0,2}\.\d\d0$`)

const toDenyAll = "to deny every request, use a limit with rate: 0/s"

var limitKeys = keys[Limit]{
	"name":           func(d *decoder, n *yaml.Node, l *Limit) { l.Name = d.word(n) },
	"match":          func(d *decoder, n *yaml.Node, l *Limit) { l.Match = d.match(n) },
	"unless":         func(d *decoder, n *yaml.Node, l *Limit) { l.Unless = d.match(n) },
	"key":            func(d *decoder, n *yaml.Node, l *Limit) { l.Key = decodeList(d, n, (*decoder).word) },
	"ignore_case":    func(d *decoder, n *yaml.Node, l *Limit) { l.IgnoreCase = d.boolean(n) },
	"rate_from":      func(d *decoder, n *yaml.Node, l *Limit) { l.RateFrom = d.word(n) },
	"on_missing_key": func(d *decoder, n *yaml.Node, l *Limit) { l.OnMissingKey = MissingKey(d.word(n)) },
	"rate":           func(d *decoder, n *yaml.Node, l *Limit) { l.Rate = d.rate(n) },
	"burst":          func(d *decoder, n *yaml.Node, l *Limit) { l.Burst = positive(d, n, d.amount(n), toDenyAll) },
	"algorithm":      func(d *decoder, n *yaml.Node, l *Limit) { l.Algorithm = limit.Algorithm(d.word(n)) },
	"unit":           func(d *decoder, n *yaml.Node, l *Limit) { l.Unit = d.word(n) },
	"estimate": func(d *decoder, n *yaml.Node, l *Limit) {
		d.expect(!dottedThousands.MatchString(d.word(n)), n, "written without that dot, which readers take in two ways: 4000 or 4k, or else 4")
		l.Estimate = positive(d, n, d.amount(n), "the default is the average of recent requests")
	},
	"count_status":     func(d *decoder, n *yaml.Node, l *Limit) { l.CountStatus = d.statuses(n) },
	"max_delay":        func(d *decoder, n *yaml.Node, l *Limit) { l.MaxDelay = d.duration(n) },
	"concurrent":       func(d *decoder, n *yaml.Node, l *Limit) { l.Concurrent = positive(d, n, d.whole(n), toDenyAll) },
	"consistency":      func(d *decoder, n *yaml.Node, l *Limit) { l.Consistency = limit.Consistency(d.word(n)) },
	"tolerance":        func(d *decoder, n *yaml.Node, l *Limit) { l.Tolerance = d.tolerance(n) },
	"on_store_failure": func(d *decoder, n *yaml.Node, l *Limit) { l.OnStoreFailure = limit.Fallback(d.word(n)) },
	"mode":             func(d *decoder, n *yaml.Node, l *Limit) { l.Mode = d.mode(n) },
	"status": func(d *decoder, n *yaml.Node, l *Limit) {
		l.Status = int(positive(d, n, d.whole(n), "the default is 429"))
	},
	"time_zone":     func(d *decoder, n *yaml.Node, l *Limit) { l.TimeZone = d.word(n) },
	"keep_usage":    func(d *decoder, n *yaml.Node, l *Limit) { l.KeepUsage = d.boolean(n) },
	"expected_keys": func(d *decoder, n *yaml.Node, l *Limit) { l.ExpectedKeys = d.whole(n) },
	"overrides":     func(d *decoder, n *yaml.Node, l *Limit) { l.Overrides = decodeList(d, n, overrideKeys.decode) },
}

var overrideKeys = keys[Override]{
	"match":      func(d *decoder, n *yaml.Node, o *Override) { o.Match = d.match(n) },
	"unless":     func(d *decoder, n *yaml.Node, o *Override) { o.Unless = d.match(n) },
	"rate":       func(d *decoder, n *yaml.Node, o *Override) { o.Rate = d.rate(n) },
	"burst":      func(d *decoder, n *yaml.Node, o *Override) { o.Burst = positive(d, n, d.amount(n), toDenyAll) },
	"concurrent": func(d *decoder, n *yaml.Node, o *Override) { o.Concurrent = positive(d, n, d.whole(n), toDenyAll) },
	"unlimited":  func(d *decoder, n *yaml.Node, o *Override) { o.Unlimited = d.boolean(n) },
}

var sheddingKeys = keys[Shedding]{
	"caller":        func(d *decoder, n *yaml.Node, s *Shedding) { s.Caller = decodeList(d, n, (*decoder).word) },
	"max_in_flight": func(d *decoder, n *yaml.Node, s *Shedding) { s.MaxInFlight = int(d.whole(n)) },
	"mode":          func(d *decoder, n *yaml.Node, s *Shedding) { s.Mode = d.mode(n) },
	"groups":        func(d *decoder, n *yaml.Node, s *Shedding) { s.Groups = decodeList(d, n, groupKeys.decode) },
}

var groupKeys = keys[Group]{
	"name":          func(d *decoder, n *yaml.Node, g *Group) { g.Name = d.word(n) },
	"match":         func(d *decoder, n *yaml.Node, g *Group) { g.Match = d.match(n) },
	"unless":        func(d *decoder, n *yaml.Node, g *Group) { g.Unless = d.match(n) },
	"max_in_flight": func(d *decoder, n *yaml.Node, g *Group) { g.MaxInFlight = int(d.whole(n)) },
	"mode":          func(d *decoder, n *yaml.Node, g *Group) { g.Mode = d.mode(n) },
}

const toCacheNothing = "to cache nothing, write mode: off"

var hotKeyKeys = keys[HotKey]{
	"name":      func(d *decoder, n *yaml.Node, h *HotKey) { h.Name = d.word(n) },
	"match":     func(d *decoder, n *yaml.Node, h *HotKey) { h.Match = d.match(n) },
	"unless":    func(d *decoder, n *yaml.Node, h *HotKey) { h.Unless = d.match(n) },
	"key":       func(d *decoder, n *yaml.Node, h *HotKey) { h.Key = decodeList(d, n, (*decoder).word) },
	"shared":    func(d *decoder, n *yaml.Node, h *HotKey) { h.Shared = d.boolean(n) },
	"ignore":    func(d *decoder, n *yaml.Node, h *HotKey) { h.Ignore = decodeList(d, n, (*decoder).word) },
	"threshold": func(d *decoder, n *yaml.Node, h *HotKey) { h.Threshold = d.rate(n) },
	"ttl":       func(d *decoder, n *yaml.Node, h *HotKey) { h.TTL = positive(d, n, d.duration(n), toCacheNothing) },
	"max_bytes": func(d *decoder, n *yaml.Node, h *HotKey) { h.MaxBytes = positive(d, n, d.bytes(n), toCacheNothing) },
	"mode":      func(d *decoder, n *yaml.Node, h *HotKey) { h.Mode = d.mode(n) },
}

func (d *decoder) priority(n *yaml.Node) (p Priority) {
	given := decodeMapping(d, n, &p, priorityKeys)
	d.Require(slices.Contains(given, "class"), n, "this priority has no class; add class: critical, high, normal or low")
	return p
}

func (d *decoder) cost(n *yaml.Node) (c Cost) {
	given := decodeMapping(d, n, &c, costKeys)
	d.Require(slices.ContainsFunc(given, func(key string) bool { return key != "match" && key != "unless" }), n,
		"this cost has no weights; add base, per_row, per_kib or per_ms, or base: 0 to make requests free")
	return c
}

func (d *decoder) limit(n *yaml.Node) (l Limit) {
	given := decodeMapping(d, n, &l, limitKeys)
	// A zero Tolerance means the default in Go. In a file it means no leases.
	tolerates := slices.Contains([]limit.Consistency{"", limit.Leased, limit.Eventual}, limit.Consistency(strings.ToLower(string(l.Consistency))))
	if tolerates && l.Tolerance == (limit.Tolerance{}) && slices.Contains(given, "tolerance") {
		l.Consistency = limit.Exact
	}
	return l
}

func (d *decoder) network(n *yaml.Node) netip.Prefix {
	network, err := parseNetwork(d.word(n))
	d.check(n, err)
	return network
}

// mode takes false as well, which is what tools for YAML 1.1 make of off.
func (d *decoder) mode(n *yaml.Node) Mode {
	if word := d.word(n); !strings.EqualFold(word, "false") {
		return Mode(word)
	}
	return Off
}

func (d *decoder) tolerance(n *yaml.Node) limit.Tolerance {
	text, percent := strings.CutSuffix(d.word(n), "%")
	amount, ok := parseAmount(strings.TrimSpace(text))
	d.expect(ok && (!percent || amount <= 100), n, "a percentage up to 100, such as 5%, or a number of units")
	if percent {
		return limit.Tolerance{Percent: amount}
	}
	return limit.Tolerance{Units: amount}
}

var statusClass = regexp.MustCompile(`^[1-5][xX][xX]$`)

// statuses takes 5xx for every status from 500 to 599.
func (d *decoder) statuses(n *yaml.Node) (statuses []int) {
	words := decodeList(d, n, (*decoder).word)
	slices.Sort(words)
	for _, word := range slices.Compact(words) {
		if !statusClass.MatchString(word) {
			status, err := strconv.Atoi(word)
			d.expect(err == nil, n, "a list of statuses, such as [401, 403] or [429, 5xx]")
			statuses = append(statuses, status)
			continue
		}
		for i := range 100 {
			statuses = append(statuses, int(word[0]-'0')*100+i)
		}
	}
	d.expect(len(statuses) > 0, n, "at least one status; remove it to count every request")
	return statuses
}

// otherNames maps what other limiters call a setting to what Headgate does.
var otherNames = map[string]string{
	"rules": "limits", "rate_limits": "limits", "descriptors": "limits",
	"limit": "rate", "rate_limit": "rate", "requests_per_unit": "rate", "window": "rate", "period": "rate",
	"capacity": "burst", "concurrency": "concurrent", "by": "key", "id": "name", "priority": "class",
	"iss": "issuer", "aud": "audience", "audiences": "audience", "jwks": "keys", "jwks_uri": "keys", "jwks_url": "keys",
	"when": "match", "except": "unless", "exclude": "unless", "dry_run": "mode", "shadow_mode": "mode", "enabled": "mode",
}

func unknownKey(name string, known []string) error {
	_, isNear := nearest(name, known)
	isAttribute := kinds[name] != kindText && kinds[name] != kindWord || strings.HasPrefix(CanonicalName(name), headerPrefix)
	switch {
	case slices.Contains(known, otherNames[name]):
		return fmt.Errorf("unknown key %q; did you mean %q?", name, otherNames[name])
	case isAttribute && slices.Contains(known, "match"):
		return fmt.Errorf("unknown key%s; an attribute belongs inside match, as in match: {path: /login}", quotedIfPlain(name))
	case strings.Contains(name, ":") && !isNear:
		return errors.New("unknown key; put a space after the colon")
	}
	return unknown("key", name, known)
}
