package policy

import (
	"errors"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/headgate-go/headgate/limit"
)

// Spec is a policy as Go values. It mirrors the file, and the zero value of a
// field means its default.
//
// Fields tagged omitzero leave the Hash of a policy that does not use them as
// it was in earlier releases, so nodes agree on it during an upgrade.
type Spec struct {
	// TrustedProxies are the peers whose X-Forwarded-For is believed.
	TrustedProxies []netip.Prefix
	// ClientIPHeader, if set, names the header in which they give the client's address.
	ClientIPHeader string `json:",omitzero"`
	// IPv6Prefix is how many bits of an IPv6 address make a key. The default is 64.
	IPv6Prefix int
	// Headers defaults to Draft11.
	Headers HeaderStyle
	// CORS is nil to let any origin read Headgate's own answers, without credentials.
	CORS *CORS `json:",omitzero"`
	// JWT and Lookups give the attributes that say who a caller is.
	JWT     []JWT    `json:",omitempty"`
	Lookups []Lookup `json:",omitempty"`
	// Priorities are tried in order. A request that matches none is Normal.
	Priorities []Priority
	// Costs are tried in order. A request that matches none costs one request unit.
	Costs []Cost
	// Limits all apply, if they match.
	Limits []Limit
	// Shedding is nil for none.
	Shedding *Shedding
	// HotKeys are tried in order.
	HotKeys []HotKey
	// Upstreams are tried in order.
	Upstreams []Upstream `json:",omitempty"`
}

// Match maps attribute names to alternative patterns. It holds when every
// attribute is present and fits one of its patterns. An empty Match holds for
// every request, and as an Unless excludes none.
//
// In a pattern, * stands for any run of characters, and "sha256:HEX" for the
// value with that digest. The attribute ip also takes CIDR networks. In a path,
// {name} stands for one segment, which the same rule can read as path.name.
type Match map[string][]string

// Priority gives matching requests a class.
type Priority struct {
	Class         Class
	Match, Unless Match
}

// Cost prices matching requests in request units: Base, plus so much for each
// row, KiB of body and millisecond of backend time.
type Cost struct {
	Match, Unless               Match
	Base, PerRow, PerKiB, PerMS float64
}

// Units that Headgate measures itself. The amount of any other unit is reported
// by the caller or the upstream.
const (
	Requests     = "requests"
	RequestUnits = "request_units"
)

// Limit applies a rate or a concurrency limit to matching requests.
type Limit struct {
	limit.Config
	Match, Unless Match
	// Key names the attributes whose values choose a bucket. With none, there is one bucket.
	Key []string
	// IgnoreCase compares the key's values without their letter case or surrounding space.
	IgnoreCase bool `json:",omitzero"`
	// RateFrom names an attribute that holds a caller's rate, such as 600/min. If it
	// is absent or bad, Rate applies.
	RateFrom string `json:",omitzero"`
	// OnMissingKey defaults to MissingSkip.
	OnMissingKey MissingKey
	// Unit is what Rate counts. The default is Requests.
	Unit string
	// Estimate is the units reserved for a key whose costs are not yet known.
	// The default is the average over the limit's recent requests.
	Estimate float64 `json:",omitzero"`
	// CountStatus, if set, refunds every request that ends in another HTTP status.
	CountStatus []int
	// Mode defaults to Enforce.
	Mode Mode
	// Status is the HTTP status of a denial. The default is 429.
	Status int
	// Overrides are tried in order.
	Overrides []Override
}

// Override gives matching requests other numbers in the same bucket.
type Override struct {
	Match, Unless Match
	Rate          limit.Rate
	// Burst defaults to Rate.N, as a limit's does: it is not inherited when Rate is set.
	Burst      float64
	Concurrent int64
	// Unlimited exempts the request from the limit.
	Unlimited bool
}

// With returns the limit's configuration under an override. The algorithm stays
// the limit's own. An Unlimited override has no numbers, and changes none.
func (l Limit) With(o Override) (limit.Config, error) {
	c, err := l.Resolve()
	hasRate := o.Rate != limit.Rate{}
	hasNumbers := hasRate || o.Burst != 0 || o.Concurrent != 0
	switch {
	case err != nil:
		return c, err
	case o.Unlimited && hasNumbers:
		return c, errors.New("an unlimited override takes no rate, burst or concurrent; remove one or the other")
	case o.Unlimited:
		return c, nil
	case !hasNumbers:
		return c, errors.New("this override changes nothing; give it rate, burst, concurrent or unlimited: true")
	case c.Concurrent != 0 && (hasRate || o.Burst != 0):
		return c, errors.New("the limit is on concurrency, so its overrides take concurrent, not rate or burst")
	case c.Concurrent == 0 && o.Concurrent != 0:
		return c, errors.New("the limit is on a rate, so its overrides take rate or burst, not concurrent")
	}
	if hasRate {
		c.Rate = o.Rate
	}
	c.Burst = o.Burst
	c.Concurrent = o.Concurrent
	return c.Resolve()
}

// Shedding turns load shedding on.
type Shedding struct {
	// Caller names the attributes that tell callers apart. Within a class, the
	// heaviest callers are shed first.
	Caller []string
	// MaxInFlight, if set, caps the adaptive limit of each shedder on each node.
	MaxInFlight int
	// Mode defaults to Enforce.
	Mode Mode
	// Groups are tried in order. Requests that match none share one shedder.
	Groups []Group `json:",omitzero"`
}

// Group gives matching requests a shedder of their own, for routes that have
// their own capacity.
type Group struct {
	Name          string
	Match, Unless Match
	// MaxInFlight and Mode, if not set, are those of the Shedding.
	MaxInFlight int
	Mode        Mode
}

// HotKey coalesces and caches matching reads of an item while it is in heavy
// demand. A cached answer skips the backend's authorisation, so a rule needs
// either Key or Shared.
type HotKey struct {
	// Name defaults to "hot-N" for the Nth rule.
	Name          string
	Match, Unless Match
	// Key names the attributes that tell callers apart. A request that has none
	// of them shares with nobody.
	Key []string
	// Shared lets every caller have the same answer, if their credentials are
	// equal or the answer says that it is public.
	Shared bool
	// Ignore names credentials that do not change the answer, such as cookie._ga.
	Ignore []string `json:",omitzero"`
	// Threshold is the demand on one node above which an item is hot. The default is 50/s.
	Threshold limit.Rate
	// TTL is how long an answer is kept. The default is 3 s.
	TTL time.Duration
	// MaxBytes bounds the rule's cache on each node. The default is 64 MiB.
	MaxBytes int64
	// Mode defaults to Enforce.
	Mode Mode
}

// clone returns a copy that shares no memory with s.
func (s Spec) clone() Spec {
	s.TrustedProxies = slices.Clone(s.TrustedProxies)
	s.cloneCallers()
	s.Priorities = slices.Clone(s.Priorities)
	s.Costs = slices.Clone(s.Costs)
	s.Limits = slices.Clone(s.Limits)
	s.HotKeys = slices.Clone(s.HotKeys)
	s.Upstreams = cloneUpstreams(s.Upstreams)
	for i := range s.Limits {
		l := &s.Limits[i]
		l.Key = slices.Clone(l.Key)
		l.CountStatus = slices.Clone(l.CountStatus)
		l.Overrides = slices.Clone(l.Overrides)
	}
	for i := range s.HotKeys {
		h := &s.HotKeys[i]
		h.Key = slices.Clone(h.Key)
		h.Ignore = slices.Clone(h.Ignore)
	}
	if s.CORS != nil {
		s.CORS = &CORS{Origins: slices.Clone(s.CORS.Origins)}
	}
	if s.Shedding != nil {
		s.Shedding = new(*s.Shedding)
		s.Shedding.Caller = slices.Clone(s.Shedding.Caller)
		s.Shedding.Groups = slices.Clone(s.Shedding.Groups)
	}
	s.eachRule(func(_ field, match, unless *Match) {
		*match = match.clone()
		*unless = unless.clone()
	})
	return s
}

func (m Match) clone() Match {
	m = maps.Clone(m)
	for name, patterns := range m {
		m[name] = slices.Clone(patterns)
	}
	return m
}

// eachRule visits everything that has a match and an unless.
func (s *Spec) eachRule(visit func(at field, match, unless *Match)) {
	for i := range s.Priorities {
		visit(field{"priorities"}.item(i), &s.Priorities[i].Match, &s.Priorities[i].Unless)
	}
	for i := range s.Costs {
		visit(field{"costs"}.item(i), &s.Costs[i].Match, &s.Costs[i].Unless)
	}
	for i := range s.Limits {
		l := &s.Limits[i]
		at := field{"limits"}.item(i)
		visit(at, &l.Match, &l.Unless)
		for j := range l.Overrides {
			visit(at.key("overrides").item(j), &l.Overrides[j].Match, &l.Overrides[j].Unless)
		}
	}
	if s.Shedding != nil {
		for i := range s.Shedding.Groups {
			g := &s.Shedding.Groups[i]
			visit(field{"shedding", "groups"}.item(i), &g.Match, &g.Unless)
		}
	}
	for i := range s.HotKeys {
		visit(field{"hot_keys"}.item(i), &s.HotKeys[i].Match, &s.HotKeys[i].Unless)
	}
	for i := range s.Upstreams {
		visit(field{"upstreams"}.item(i), &s.Upstreams[i].Match, &s.Upstreams[i].Unless)
	}
}
