package policy

import (
	"maps"
	"slices"
	"strings"
)

// compiler turns the matches and keys of a resolved Spec into the form that
// Classify runs, and rewrites them in the Spec in their canonical spelling.
type compiler struct {
	firstProblem
	policy     *Policy
	attributes map[string]*attribute
	// capturing is every path entry of a match that has a capture.
	capturing []*entry
	// ignoringCase is the key of the limit being compiled, if it has ignore_case.
	ignoringCase []string
}

func (c *compiler) compile() {
	p, s := c.policy, &c.policy.spec
	c.declareProviders()
	p.priorities = compileList(s.Priorities, field{"priorities"}, func(at field, x *Priority) rule {
		u := c.rule(at, &x.Match, &x.Unless, nil)
		c.require(x.Match["priority"] == nil && x.Unless["priority"] == nil, at, "priorities decide a request's priority, so they cannot match on it")
		return u
	})
	p.costs = compileList(s.Costs, field{"costs"}, func(at field, x *Cost) rule {
		return c.rule(at, &x.Match, &x.Unless, nil)
	})
	p.limits = compileList(s.Limits, field{"limits"}, c.limit)
	p.hotKeys = compileList(s.HotKeys, field{"hot_keys"}, func(at field, h *HotKey) rule {
		u := c.rule(at, &h.Match, &h.Unless, nil)
		p.sharingKeys = append(p.sharingKeys, c.key(at.key("key"), h.Key, pathEntries(u.match)))
		return u
	})
	c.upstreams(s.Upstreams)
	if len(s.HotKeys) > 0 {
		p.method = c.shared("method")
	}
	if s.Shedding != nil {
		p.groups = compileList(s.Shedding.Groups, field{"shedding", "groups"}, func(at field, g *Group) rule {
			return c.rule(at, &g.Match, &g.Unless, nil)
		})
		// Shedding has no match of its own, so it may use any rule's captures.
		p.caller = c.key(field{"shedding", "caller"}, s.Shedding.Caller, c.capturing)
	}
	c.compileCredentials()
	c.compileBodyRules()
}

func (c *compiler) limit(at field, l *Limit) rule {
	if l.IgnoreCase {
		c.ignoringCase = l.Key
		defer func() { c.ignoringCase = nil }()
	}
	u := c.rule(at, &l.Match, &l.Unless, nil)
	restrictUnavailable(l, &u)
	paths := pathEntries(u.match)
	c.policy.compiledLimits = append(c.policy.compiledLimits, compiledLimit{
		key: c.key(at.key("key"), l.Key, paths),
		overrides: compileList(l.Overrides, at.key("overrides"), func(at field, o *Override) rule {
			override := c.rule(at, &o.Match, &o.Unless, paths)
			excludeUnidentified(&override)
			return override
		}),
		rateFrom: c.compileRateFrom(at.key("rate_from"), l, paths),
		sizes:    quotaSizes(l),
	})
	return u
}

func compileList[T any](items []T, at field, compile func(field, *T) rule) ruleList {
	rules := make([]rule, len(items))
	matches := make([][]*entry, len(items))
	for i := range items {
		rules[i] = compile(at.item(i), &items[i])
		matches[i] = rules[i].match
	}
	return ruleList{rules, newIndex(matches)}
}

// rule takes the path entries whose captures the rule inherits.
func (c *compiler) rule(at field, match, unless *Match, paths []*entry) rule {
	entries := c.match(at.key("match"), match, paths)
	own := pathEntries(entries)
	u := newRule(entries, c.match(at.key("unless"), unless, append(own, paths...)))
	if len(own) > 0 && slices.ContainsFunc(own[0].patterns, func(p pattern) bool { return strings.Contains(p.text, "{") }) {
		c.capturing = append(c.capturing, own[0])
	}
	return u
}

func (c *compiler) match(at field, m *Match, paths []*entry) []*entry {
	if len(*m) == 0 || c.problem != nil {
		*m = nil
		return nil
	}
	canonical := make(Match, len(*m))
	for _, written := range slices.Sorted(maps.Keys(*m)) {
		name := CanonicalName(written)
		c.check(at.key(written), checkName(name))
		c.require(canonical[name] == nil, at.key(written), "%s is given twice; list its alternatives in one entry", name)
		c.require(len((*m)[written]) > 0, at.key(written), "an empty list matches nothing; give a value, or remove the entry")
		canonical[name] = (*m)[written]
	}
	*m = canonical

	// In sorted order, path comes before the captures that depend on it.
	var entries []*entry
	for _, name := range slices.Sorted(maps.Keys(canonical)) {
		a := c.attribute(at.key(name), name, append(pathEntries(entries), paths...))
		a.list = !slices.Contains(singleHeaders, name)
		a = c.caseless(a)
		patterns := make([]pattern, len(canonical[name]))
		for i, text := range canonical[name] {
			var err error
			if patterns[i], err = parsePattern(a.kind, a.spell(text)); err != nil {
				c.check(at.key(name).item(i), err)
				return nil
			}
			canonical[name][i] = patterns[i].text
			a.verbatim = a.verbatim || patterns[i].isVerbatim()
		}
		entries = append(entries, newEntry(a, patterns))
	}
	return entries
}

func (c *compiler) key(at field, names []string, paths []*entry) key {
	c.require(len(names) <= maxKeyAttributes, at, "a key has at most %d attributes", maxKeyAttributes)
	if c.problem != nil {
		return nil
	}
	k := make(key, len(names))
	for i, written := range names {
		name := CanonicalName(written)
		c.check(at.item(i), checkName(name))
		c.require(!slices.Contains(names[:i], name), at.item(i), "%s is listed twice; remove one", name)
		names[i] = name
		k[i] = c.attribute(at.item(i), name, paths)
		if k[i].kind == kindPath {
			k[i] = c.newAttribute(name, kindPathKey)
			k[i].source = c.shared(name)
			k[i].paths = paths
		}
		k[i] = c.caseless(k[i])
		c.policy.keyed[name] = true
	}
	return k
}

func (c *compiler) attribute(at field, name string, paths []*entry) *attribute {
	c.policy.read[name] = true
	c.checkProvided(at, name)
	capture, isCapture := strings.CutPrefix(name, capturePrefix)
	if !isCapture {
		return c.shared(name)
	}
	a := c.newAttribute(name, kindCapture)
	for _, e := range paths {
		if slices.ContainsFunc(e.patterns, func(p pattern) bool { return p.glob.captures(capture) }) {
			a.paths = append(a.paths, e)
		}
	}
	c.require(len(a.paths) > 0, at, `no path in this rule's match captures %s; add one, such as match: {path: "/things/{%s}"}`, name, capture)
	return a
}

// shared returns the one attribute that all rules use for a name.
func (c *compiler) shared(name string) *attribute {
	if a := c.attributes[name]; a != nil {
		return a
	}
	a := c.newAttribute(name, kindOf(name))
	if p := c.policy.providers[familyOf(name)]; p != nil {
		a.kind = kindProvided
		a.provider = p
	}
	c.attributes[name] = a
	return a
}

func (c *compiler) newAttribute(name string, k kind) *attribute {
	c.policy.attributeCount++
	return &attribute{name: name, kind: k, id: c.policy.attributeCount - 1}
}

// pathEntries returns the entry on path, if there is one.
func pathEntries(entries []*entry) []*entry {
	if i := slices.IndexFunc(entries, func(e *entry) bool { return e.attribute.kind == kindPath }); i >= 0 {
		return []*entry{entries[i]}
	}
	return nil
}
