package policy

import "slices"

// Classification is what a policy says about one request. Indexes refer to the
// lists of the policy's Spec. Its slices are valid until it is next given to
// Classify; reuse it, from one goroutine at a time, to avoid allocating.
type Classification struct {
	// Resolver is set by the caller. Without one, jwt and lookups give no attributes.
	Resolver Resolver
	// Pending means that Resolver had no answer yet. Only the limits for which
	// NeedsResolver is false are then right; classify again once it has.
	Pending bool

	Class Class
	// Cost is the index of the cost rule, or -1.
	Cost int
	// OtherCosts are more such indexes, for a request that may match rules of which
	// none is the most expensive in every part. Each part costs the most that any asks.
	OtherCosts []int
	// Limits are those that match, in the policy's order and whatever their mode.
	// A limit has several hits in a row if the request can be read as having several keys.
	Limits []Hit
	// Keyless are the limits that match, but skip the request because it lacks their key.
	Keyless []int
	// Group is the index of the shedding group, or -1.
	Group int
	// Upstream is the index of the upstream, or -1.
	Upstream int
	// Caller encodes the attributes of Shedding.Caller. It is empty if the request has none of them.
	Caller []byte
	// HotKey is the index of the hot-key rule, or -1. Requests may share an
	// answer only if their Sharers are equal.
	HotKey  int
	Sharers []byte

	request request
	// overrides backs the OtherOverrides of the hits.
	overrides []int
}

// Hit is a limit that applies to a request.
type Hit struct {
	// Limit is an index, and so is Override unless it is -1.
	Limit, Override int
	// OtherOverrides are more such indexes, strictest first, for a request that may
	// match several. It is charged under each that has a count of its own.
	OtherOverrides []int
	// Key is equal for two requests exactly when they share a bucket. It may hold
	// secrets: store only a fingerprint of it.
	Key []byte
	// AliasOf, unless nil, is the Key of the same caller as the request spelled it.
	// This hit's Key is then the spelling that all others have in common, such as
	// a cookie's decoded value.
	AliasOf []byte
	// Rate is the value of the limit's RateFrom, if the request has one.
	Rate string
	// Missing means that the request lacks the key, and the limit denies such requests.
	Missing bool
	// Ambiguous, unless empty, says why the request's buckets cannot be known. It
	// quotes no value. Such a request is refused if the limit is enforced.
	Ambiguous string
}

// Classify finds the rules that apply to a request and writes them to c. It
// supplies priority and path.NAME itself. Once c has been used, it allocates
// nothing for an ordinary request.
//
// Where servers differ in how they read a request, it gets every limit, the
// lowest class, the highest cost and the strictest override of all the readings.
// It gets a group or a hot-key rule only if they agree.
func (p *Policy) Classify(a Attributes, c *Classification) { p.classify(a, c, true) }

// ClassifyUnshared is Classify for a request that cannot share an answer, such as
// a write. It tries no hot-key rule.
func (p *Policy) ClassifyUnshared(a Attributes, c *Classification) { p.classify(a, c, false) }

// ClassifyGiven is Classify for an operator's question, in which a may state claims
// and the fields of lookups itself. Never use it for a client's request.
func (p *Policy) ClassifyGiven(a Attributes, c *Classification) {
	c.request.providedMayBeGiven = true
	p.classify(a, c, true)
	c.request.providedMayBeGiven = false
}

func (p *Policy) classify(a Attributes, c *Classification, mayShare bool) {
	r := &c.request
	r.reset(p, a)
	r.resolver = c.Resolver
	p.findClass(r)
	c.Class = r.class

	var certain bool
	c.OtherCosts = c.OtherCosts[:0]
	c.Cost, certain = p.costs.first(r)
	if !certain {
		c.findHighestCost(p)
	}
	c.Group, certain = p.groups.first(r)
	if !certain {
		c.Group = onlyOption(p.groups.options(r))
	}

	c.Limits = c.Limits[:0]
	c.Keyless = c.Keyless[:0]
	c.overrides = c.overrides[:0]
	for _, i := range p.limits.index.candidates(r) {
		if p.limits.rules[i].fit(r) != no {
			c.addHits(p, int(i))
		}
	}

	c.Caller = p.caller.caller(r)
	c.HotKey, c.Sharers = -1, nil
	if mayShare {
		c.HotKey, c.Sharers = p.findHotKey(r)
	}
	c.route(p)
	c.Pending = r.pending
	r.attributes, r.detailed = nil, nil
}

func onlyOption(options []int) int {
	if len(options) == 1 {
		return options[0]
	}
	return -1
}

func (p *Policy) findHotKey(r *request) (rule int, sharers []byte) {
	r.headIsGet = true
	rule, certain := p.hotKeys.first(r)
	r.headIsGet = false
	if rule < 0 || !certain || r.irregularPath || r.detailed != nil && r.value(p.method).disputed() {
		return -1, nil
	}
	k := p.sharingKeys[rule]
	if len(k) == 0 {
		return rule, nil
	}
	// Callers without the key may be known to the backend in some other way.
	sharers, missing, _ := k.encode(r)
	if missing == len(k) || slices.ContainsFunc(k, func(a *attribute) bool { return r.value(a).disputed() }) {
		return -1, nil
	}
	return rule, sharers
}

func (c *Classification) addHits(p *Policy, i int) {
	r := &c.request
	l := &p.spec.Limits[i]
	b := &p.compiledLimits[i]
	encoded, missing, several := b.key.encode(r)
	if missing > 0 && !several && l.OnMissingKey == MissingSkip {
		c.Keyless = append(c.Keyless, i)
		return
	}
	first := len(c.Limits)
	override, certain := b.overrides.first(r)
	switch {
	case !certain:
		c.addUnderEachOverride(l, b, i)
	case several:
		c.addEachKey(l, b.key, i, override)
	case missing > 0:
		c.addMissing(l, i, override)
	default:
		c.addHit(i, override, encoded)
	}
	if b.rateFrom != nil {
		r.setRates(c.Limits[first:], b.rateFrom)
	}
}

func (c *Classification) addHit(limit, override int, key []byte) *Hit {
	// Filled in place, which is measurably faster than appending a finished Hit.
	c.Limits = append(c.Limits, Hit{})
	hit := &c.Limits[len(c.Limits)-1]
	hit.Limit = limit
	hit.Override = override
	hit.Key = key
	return hit
}

// addMissing adds the hit of a request that lacks the limit's key.
func (c *Classification) addMissing(l *Limit, i, override int) {
	r := &c.request
	r.scratch = append(r.scratch, missingKey)
	hit := c.addHit(i, override, slices.Clip(r.scratch[len(r.scratch)-1:]))
	hit.Missing = l.OnMissingKey == MissingDeny && !l.exempts(override)
}

// addUnderEachOverride adds the hits of a request that may match several overrides, or none.
func (c *Classification) addUnderEachOverride(l *Limit, b *compiledLimit, i int) {
	firstHit := len(c.Limits)
	firstOther := len(c.overrides)
	options := b.strictestOverrides(&c.request)
	c.overrides = append(c.overrides, options[1:]...)
	c.addEachKey(l, b.key, i, options[0])
	for j := firstHit; j < len(c.Limits); j++ {
		c.Limits[j].OtherOverrides = c.overrides[firstOther:]
	}
}

// addEachKey adds a hit for each way to read the limit's key.
func (c *Classification) addEachKey(l *Limit, k key, i, override int) {
	r, start := &c.request, len(c.Limits)
	choices, ambiguous := k.choices(r)
	lacking := false
	for choice := range choices {
		if encoded, missing := k.encodeChoice(r, choice); missing {
			lacking = true
		} else {
			c.addHit(i, override, encoded)
		}
	}
	if len(c.Limits) > start+1 && k.isOneCaller(r) {
		for j := start + 1; j < len(c.Limits); j++ {
			c.Limits[j].AliasOf = c.Limits[start].Key
		}
	}
	// Of too many choices only the first is made, and it must not hide the rest.
	if lacking && (l.OnMissingKey != MissingSkip || choices == 1 && ambiguous != "" && k.complete(r)) {
		c.addMissing(l, i, override)
	}
	switch {
	case len(c.Limits) == start:
		c.Keyless = append(c.Keyless, i)
	case !l.exempts(override):
		for j := start; j < len(c.Limits); j++ {
			c.Limits[j].Ambiguous = ambiguous
		}
	}
}

func (l *Limit) exempts(override int) bool { return override >= 0 && l.Overrides[override].Unlimited }
