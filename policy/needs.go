package policy

import (
	"slices"
	"strings"
	"sync"
)

// BodyPrefix begins the attributes that are fields of a request's body.
const BodyPrefix = "body."

// The units that are read from the answers of language models.
const (
	InputTokens  = "input_tokens"
	OutputTokens = "output_tokens"
	TotalTokens  = "total_tokens"
)

// IsTokenUnit reports whether unit is read from the answers of language models.
func IsTokenUnit(unit string) bool {
	return unit == InputTokens || unit == OutputTokens || unit == TotalTokens
}

// BodyNeed is what one rule needs of the bodies of a request and its answer.
// Its slices must not be modified.
type BodyNeed struct {
	// Limit is the index of the limit, or -1 for another kind of rule.
	Limit int
	// Fields are the body.PATH attributes that the rule reads. Matched are those of
	// them that it reads other than as a limit's key.
	Fields, Matched []string
	// Tokens means that it counts a model's tokens.
	Tokens bool
}

// bodyRules are the rules that have a BodyNeed, without the entries that cannot be
// judged from the head of a request.
type bodyRules struct {
	ruleList
	needs []BodyNeed
}

// NeedsBodies reports whether any rule reads body.PATH or counts tokens.
func (p *Policy) NeedsBodies() bool { return len(p.bodyRules.needs) > 0 }

var needsRequests = sync.Pool{New: func() any { return new(request) }}

// BodyNeeds calls visit for each rule that needs a body and may apply to a request,
// whatever that body holds. It asks for no body.PATH, and allocates nothing.
func (p *Policy) BodyNeeds(a Attributes, visit func(*BodyNeed)) {
	r := needsRequests.Get().(*request)
	r.reset(p, a)
	for _, i := range p.bodyRules.index.candidates(r) {
		if p.bodyRules.rules[i].fit(r) != no {
			visit(&p.bodyRules.needs[i])
		}
	}
	r.attributes, r.detailed = nil, nil
	needsRequests.Put(r)
}

// compileBodyRules comes after all other rules have been compiled.
func (c *compiler) compileBodyRules() {
	p := c.policy
	if c.problem != nil {
		return
	}
	for _, list := range p.firstMatchLists() {
		for _, u := range list.rules {
			p.addBodyRule(u, BodyNeed{Limit: -1, Matched: bodyFields(u.attributes())})
		}
	}
	for i, u := range p.hotKeys.rules {
		p.addBodyRule(u, BodyNeed{Limit: -1, Matched: bodyFields(slices.Concat(u.attributes(), p.sharingKeys[i]))})
	}
	p.addBodyRule(rule{}, BodyNeed{Limit: -1, Matched: bodyFields(p.caller)})
	for i, u := range p.limits.rules {
		l := &p.compiledLimits[i]
		matched := u.attributes()
		if l.rateFrom != nil {
			matched = append(matched, l.rateFrom)
		}
		for _, a := range l.key {
			if a.provider != nil {
				matched = append(matched, a)
			}
		}
		p.addBodyRule(u, BodyNeed{
			Limit:   i,
			Fields:  bodyFields(l.key),
			Matched: bodyFields(matched),
			Tokens:  IsTokenUnit(p.spec.Limits[i].Unit),
		})
		for _, o := range l.overrides.rules {
			both := rule{match: slices.Concat(u.match, o.match), unless: u.unless}
			p.addBodyRule(both, BodyNeed{Limit: i, Matched: bodyFields(o.attributes())})
		}
	}
	matches := make([][]*entry, len(p.bodyRules.rules))
	for i, u := range p.bodyRules.rules {
		matches[i] = u.match
	}
	p.bodyRules.index = newIndex(matches)
}

// firstMatchLists returns the lists whose rules have a match and no key.
func (p *Policy) firstMatchLists() []ruleList {
	return []ruleList{p.priorities, p.costs, p.groups, p.upstreams}
}

func (p *Policy) addBodyRule(u rule, need BodyNeed) {
	need.Fields = slices.Concat(need.Fields, need.Matched)
	if len(need.Fields) == 0 && !need.Tokens {
		return
	}
	slices.Sort(need.Fields)
	need.Fields = slices.Clip(slices.Compact(need.Fields))
	early := rule{match: slices.DeleteFunc(slices.Clone(u.match), (*entry).isKnownLate)}
	if !slices.ContainsFunc(u.unless, (*entry).isKnownLate) {
		early.unless = u.unless
	}
	p.bodyRules.rules = append(p.bodyRules.rules, early)
	p.bodyRules.needs = append(p.bodyRules.needs, need)
}

// isKnownLate reports whether an entry cannot be judged from the head of a request.
func (e *entry) isKnownLate() bool {
	a := e.attribute
	return a.kind == kindPriority || a.provider != nil || strings.HasPrefix(a.name, BodyPrefix)
}

// bodyFields includes those that hold a token or the key of a lookup.
func bodyFields(attributes []*attribute) (fields []string) {
	for _, a := range attributes {
		if strings.HasPrefix(a.name, BodyPrefix) {
			fields = append(fields, a.name)
		}
		if a.provider != nil {
			fields = append(fields, bodyFields(a.provider.credentials)...)
		}
	}
	return slices.Clip(fields)
}

func (u *rule) attributes() (all []*attribute) {
	for _, e := range slices.Concat(u.match, u.unless) {
		all = append(all, e.attribute)
	}
	return all
}
