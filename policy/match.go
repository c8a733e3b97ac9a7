package policy

import (
	"net/http"
	"slices"
)

// fit says whether a condition holds, given that servers differ in how they read
// some requests. "And" is the lesser of two fits, and "or" the greater.
//
// What restricts a request applies from maybe up, and what favours it needs yes.
type fit uint8

const (
	no    fit = iota // under no reading
	maybe            // under some
	yes              // under all, or as the request is spelled
)

func (f fit) not() fit { return yes - f }

// entry is one line of a match: an attribute and its alternatives.
type entry struct {
	attribute *attribute
	patterns  []pattern
	index     index // of patterns
	// literals stands in for a few patterns that are all plain text, as most are.
	literals []string
	// hasUpperCase means that some pattern has upper-case letters, which a request may send in lower case.
	hasUpperCase bool
	// ifAbsent is the fit of a request without the attribute, by the reason. It is usually no.
	ifAbsent [Known + 1]fit
}

func newEntry(a *attribute, patterns []pattern) *entry {
	alternatives := make([][]*entry, len(patterns))
	for i := range patterns {
		alternatives[i] = []*entry{{attribute: a, patterns: patterns[i : i+1]}}
	}
	e := &entry{attribute: a, patterns: patterns, index: newIndex(alternatives)}
	e.hasUpperCase = slices.ContainsFunc(patterns, func(p pattern) bool { return p.hasUpperCase })
	if len(patterns) <= maxScan && !slices.ContainsFunc(patterns, func(p pattern) bool { return !p.isLiteral() }) {
		for _, p := range patterns {
			e.literals = append(e.literals, p.literal)
		}
	}
	return e
}

func (e *entry) fit(r *request) fit {
	v := r.value(e.attribute)
	switch {
	case !v.present:
		return e.ifAbsent[v.absence]
	case v.multiple:
		return e.fitReadings(r, v)
	case e.literals == nil:
	case slices.Contains(e.literals, v.text):
		return yes
	case v.lower == "" && !e.hasUpperCase:
		return no
	}
	return e.fitReading(r, &v.reading, e.index.candidates(r))
}

func (e *entry) fitReading(r *request, x *reading, candidates []int32) fit {
	best := no
	for _, i := range candidates {
		best = max(best, e.patterns[i].fit(r, x))
		if best == yes {
			break
		}
	}
	return best
}

func (e *entry) fitReadings(r *request, v *value) fit {
	if v.overflow {
		return maybe
	}
	candidates := e.index.candidates(r)
	usual := e.fitReading(r, &v.reading, candidates)
	best, worst := usual, yes
	for i := range v.others {
		x := &v.others[i]
		f := e.fitReading(r, x, candidates)
		best = max(best, f)
		switch {
		case x.role&required != 0:
			worst = min(worst, f)
		case x.role&synonym != 0, r.headIsGet && e.attribute.kind == kindMethod:
			usual = max(usual, f)
		}
	}
	if min(usual, worst) == yes && !v.optional {
		return yes
	}
	return min(best, maybe)
}

func fitAll(entries []*entry, r *request) fit {
	all := yes
	for _, e := range entries {
		all = min(all, e.fit(r))
		if all == no {
			break
		}
	}
	return all
}

// rule is a match and its unless.
type rule struct {
	match, unless []*entry
	// These say that the match names one of GET and HEAD, and not the other.
	onlyGet, onlyHead bool
	method            *attribute
}

func newRule(match, unless []*entry) rule {
	u := rule{match: methodLast(match), unless: methodLast(unless)}
	if n := len(u.match); n > 0 && u.match[n-1].attribute.kind == kindMethod {
		var r request
		e := u.match[n-1]
		get := e.fitReading(&r, &reading{text: http.MethodGet}, e.index.all) == yes
		head := e.fitReading(&r, &reading{text: http.MethodHead}, e.index.all) == yes
		u.method = e.attribute
		u.onlyGet = get && !head
		u.onlyHead = head && !get
	}
	u.match = providedLast(u.match)
	u.unless = providedLast(u.unless)
	return u
}

// methodLast saves most requests the search for an override of their method.
func methodLast(entries []*entry) []*entry {
	i := slices.IndexFunc(entries, func(e *entry) bool { return e.attribute.kind == kindMethod })
	if i < 0 {
		return entries
	}
	return slices.Concat(entries[:i], entries[i+1:], entries[i:i+1])
}

func (u *rule) fit(r *request) fit {
	// Separate from fitEntries, so that a rule for every request costs no call.
	if len(u.match)+len(u.unless) == 0 {
		return yes
	}
	return u.fitEntries(r)
}

func (u *rule) fitEntries(r *request) fit {
	f := fitAll(u.match, r)
	if f == no || len(u.unless) == 0 {
		return f
	}
	return min(f, fitAll(u.unless, r).not())
}

// ruleList is the rules of one section, or the overrides of one limit.
type ruleList struct {
	rules []rule
	index index
}

// first returns the position of the first rule that may hold, or -1. If that is
// not certain, the caller must choose among the options.
func (l *ruleList) first(r *request) (position int, certain bool) {
	// Separate from search, so that an empty list costs no call.
	if len(l.rules) == 0 {
		return -1, true
	}
	return l.search(r)
}

func (l *ruleList) search(r *request) (position int, certain bool) {
	for _, i := range l.index.candidates(r) {
		if f := l.rules[i].fit(r); f != no {
			return int(i), f == yes
		}
	}
	return -1, true
}

// options returns each rule that is the first to hold under some reading, and
// -1 if under some reading none holds. The next call replaces the list.
func (l *ruleList) options(r *request) []int {
	r.options = r.options[:0]
	for _, i := range l.index.candidates(r) {
		u := &l.rules[i]
		switch u.fit(r) {
		case no:
		case maybe:
			r.options = append(r.options, int(i))
		case yes:
			if u.onlyHead && !r.value(u.method).disputed() {
				// A list that tells HEAD from GET means what it says of each.
				r.options = slices.DeleteFunc(r.options, func(j int) bool { return l.rules[j].onlyGet })
			}
			r.options = append(r.options, int(i))
			return r.options
		}
	}
	r.options = append(r.options, -1)
	return r.options
}
