package policy

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"
)

// provider is where the attributes of one family come from: the policy's issuers
// together for jwt.CLAIM, or one lookup for NAME.FIELD.
type provider struct {
	name string
	id   int // in request.answers
	// credentials are the attributes that hold a token, or the lookup's key.
	credentials []*attribute
}

// declareProviders must come before any rule is compiled.
func (c *compiler) declareProviders() {
	p := c.policy
	p.providers = map[string]*provider{}
	if len(p.spec.JWT) > 0 {
		p.providers[jwtName] = &provider{name: jwtName}
	}
	for _, l := range p.spec.Lookups {
		p.providers[l.Name] = &provider{name: l.Name, id: len(p.providers)}
	}
}

// compileCredentials must come after the rules, since a credential may be one of their captures.
func (c *compiler) compileCredentials() {
	p := c.policy
	for i, j := range p.spec.JWT {
		c.addCredential(field{"jwt"}.item(i).key("from"), p.providers[jwtName], j.From)
	}
	for i, l := range p.spec.Lookups {
		c.addCredential(field{"lookups"}.item(i).key("key"), p.providers[l.Name], l.Key)
	}
}

func (c *compiler) addCredential(at field, to *provider, name string) {
	if slices.ContainsFunc(to.credentials, func(a *attribute) bool { return a.name == name }) {
		return
	}
	c.require(name != "priority", at, "priority says nothing of who the caller is; name an attribute such as header.x-api-key")
	for _, a := range c.key(at, []string{name}, c.capturing) {
		c.require(a.provider == nil || a.provider.id < to.id, at,
			"%s is not known yet at this point; a lookup's key may be a claim, or a field of a lookup above it", name)
		to.credentials = append(to.credentials, a)
	}
}

// checkProvided refuses a name that is nearly one of a provider's, since a rule
// on it would apply to nobody.
func (c *compiler) checkProvided(at field, name string) {
	family, rest, _ := strings.Cut(name, ".")
	providers := c.policy.providers
	switch {
	case providers[family] != nil:
		// A lookup called user may well be keyed on a program's own attribute, user.
		isKey := slices.ContainsFunc(c.policy.spec.Lookups, func(l Lookup) bool { return l.Key == name })
		c.require(rest != "" || isKey && name == family, at, "name a field of %s after a dot, as in jwt.sub or customer.id", family)
	case rest != "" && !slices.Contains(builtInFamilies, family):
		meant, isNear := nearest(family, slices.Sorted(maps.Keys(providers)))
		c.require(!isNear, at, "nothing gives %s; did you mean %s.%s?", name, meant, rest)
	}
}

// compileRateFrom returns the attribute that holds a limit's rate, or nil.
func (c *compiler) compileRateFrom(at field, l *Limit, paths []*entry) *attribute {
	if l.RateFrom == "" {
		return nil
	}
	l.RateFrom = CanonicalName(l.RateFrom)
	c.check(at, checkName(l.RateFrom))
	c.require(!strings.Contains(l.RateFrom, "/") || c.policy.Provides(l.RateFrom), at,
		"rate_from names an attribute that holds a rate, such as customer.rate; a rate itself goes in rate")
	return c.attribute(at, l.RateFrom, paths)
}

// restrictUnavailable makes a limit apply to callers who cannot be identified for
// now, whichever plan it selects, or they would have no limit at all. A limit
// that denies everything is left as it is: it would turn an outage into a ban.
func restrictUnavailable(l *Limit, u *rule) {
	if l.Concurrent == 0 && l.Rate.N == 0 {
		return
	}
	for _, e := range u.match {
		if e.attribute.provider != nil {
			e.ifAbsent[Unavailable] = maybe
		}
	}
}

// excludeUnidentified keeps an override from callers who are counted by their
// credential, even if it selects by unless alone. They get the limit's own numbers.
func excludeUnidentified(u *rule) {
	for _, e := range u.unless {
		e.ifAbsent[Unknown] = yes
		e.ifAbsent[Unavailable] = yes
	}
}

// providedLast saves a lookup for a request that the other entries rule out.
func providedLast(entries []*entry) []*entry {
	var plain, provided []*entry
	for _, e := range entries {
		if e.attribute.provider != nil {
			provided = append(provided, e)
		} else {
			plain = append(plain, e)
		}
	}
	return append(plain, provided...)
}

// Provides reports whether an attribute comes from the policy's jwt or lookups.
// A request cannot give such an attribute itself.
func (p *Policy) Provides(name string) bool { return p.providers[familyOf(name)] != nil }

// Callers returns a copy of the Spec's JWT and Lookups alone.
func (p *Policy) Callers() ([]JWT, []Lookup) {
	s := Spec{JWT: p.spec.JWT, Lookups: p.spec.Lookups}
	s.cloneCallers()
	return s.JWT, s.Lookups
}

// FieldsRead returns what rules read of the named lookup's answers, or for "jwt" of tokens.
func (p *Policy) FieldsRead(name string) []string {
	var fields []string
	for _, read := range p.Reads() {
		if field, ok := strings.CutPrefix(read, name+"."); ok {
			fields = append(fields, field)
		}
	}
	return fields
}

// NeedsResolver reports whether a token or a lookup can affect the limit at that
// index: whether it applies, its bucket, its numbers or its cost.
func (p *Policy) NeedsResolver(limit int) bool {
	if len(p.providers) == 0 {
		return false
	}
	depends := func(a *attribute) bool {
		return a.provider != nil || a.kind == kindPriority && p.priorities.reads(isProvided)
	}
	l := &p.compiledLimits[limit]
	return p.limits.rules[limit].reads(depends) ||
		slices.ContainsFunc(l.key, depends) ||
		l.overrides.reads(depends) ||
		l.rateFrom != nil && depends(l.rateFrom) ||
		p.spec.Limits[limit].Unit == RequestUnits && p.costs.reads(depends)
}

func isProvided(a *attribute) bool { return a.provider != nil }

func (u rule) reads(wanted func(*attribute) bool) bool {
	return slices.ContainsFunc(slices.Concat(u.match, u.unless), func(e *entry) bool { return wanted(e.attribute) })
}

func (l *ruleList) reads(wanted func(*attribute) bool) bool {
	return slices.ContainsFunc(l.rules, func(u rule) bool { return u.reads(wanted) })
}

// Path returns the path of a file that the policy names. A relative one starts
// from the directory of the policy's own file, if it has one.
func (p *Policy) Path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(filepath.Dir(p.filename), name)
}
