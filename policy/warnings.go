package policy

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// Warnings returns what is valid but probably not meant, such as a rule that can
// never apply. For a parsed policy they are in the order of the file.
func (p *Policy) Warnings() []*Problem {
	r := linter{policy: p, spec: &p.spec}
	r.lint()
	if len(r.warnings) > 0 && p.source != nil {
		// Parsed again, because the tree is many times the size of the policy and rarely needed.
		root, _ := parseYAML(p.source)
		for _, w := range r.warnings {
			w.File = p.filename
			w.locate(root)
		}
		slices.SortStableFunc(r.warnings, func(a, b *Problem) int { return cmp.Or(a.Line-b.Line, a.Column-b.Column) })
	}
	return r.warnings
}

type linter struct {
	policy   *Policy
	spec     *Spec
	warnings []*Problem
}

func (r *linter) warnIf(likely bool, at field, format string, args ...any) {
	if likely {
		r.warnings = append(r.warnings, at.problem(format, args...))
	}
}

func (r *linter) lint() {
	s := r.spec
	for i, network := range s.TrustedProxies {
		r.warnIf(network.Bits() == 0, field{"trusted_proxies"}.item(i), "trusting every address lets any client choose its own ip; list only your proxies")
	}
	r.warnIf(len(s.Priorities) > 0 && s.Shedding == nil && !r.policy.read["priority"], field{"priorities"},
		"nothing uses these priorities; add shedding: {}, or match on priority in a limit")
	r.warnIf(len(s.Costs) > 0 && !slices.ContainsFunc(s.Limits, func(l Limit) bool { return l.Unit == RequestUnits }), field{"costs"},
		"no limit spends these costs; give one unit: request_units")
	r.rules()
	r.commandRules()
	r.callers()
	for i := range s.Limits {
		r.limit(field{"limits"}.item(i), &s.Limits[i], r.policy.compiledLimits[i].key)
	}
	if s.Shedding != nil {
		r.key(field{"shedding", "caller"}, s.Shedding.Caller)
	}
	modeNames := map[string]bool{"shedding": true}
	for i, l := range s.Limits {
		r.warnIf(modeNames[l.Name], field{"limits"}.item(i).key("name"), sharedModeName, l.Name)
		modeNames[l.Name] = true
	}
	if s.Shedding != nil {
		for i, g := range s.Shedding.Groups {
			r.warnIf(modeNames[g.Name], field{"shedding", "groups"}.item(i).key("name"), sharedModeName, g.Name)
			modeNames[g.Name] = true
		}
		for i, u := range s.Upstreams {
			isGroup := slices.ContainsFunc(s.Shedding.Groups, func(g Group) bool { return g.Name == u.Name })
			r.warnIf(modeNames[u.Name] && !isGroup, field{"upstreams"}.item(i).key("name"), sharedModeName, u.Name)
			modeNames[u.Name] = true
		}
	}
	for i, h := range s.HotKeys {
		at := field{"hot_keys"}.item(i)
		r.key(at.key("key"), h.Key)
		r.warnIf(modeNames[h.Name], at.key("name"), sharedModeName, h.Name)
		ignoresLogins := slices.ContainsFunc(h.Ignore, func(name string) bool { return slices.Contains(wholeCredentials, name) })
		r.warnIf(ignoresLogins && len(h.Match) == 0 && len(h.Unless) == 0, at.key("ignore"),
			"this ignores a credential on every path, so callers can get each other's pages; add a match for the public paths")
	}
}

var wholeCredentials = []string{"header.authorization", "header.cookie", "header.x-api-key"}

const sharedModeName = "something else is called %s too, so changing its mode at run time changes both; rename this one"

func (r *linter) rules() {
	// For each list in which the first match wins, the matches that have won outright.
	type won struct{ list, match string }
	earlier := map[won]bool{}
	r.spec.eachRule(func(at field, match, unless *Match) {
		r.match(at.key("match"), *match)
		r.match(at.key("unless"), *unless)
		list := at[:len(at)-1].String()
		text := fmt.Sprintf("%q", *match)
		r.warnIf(len(*unless) > 0 && implies(*match, *unless), at.key("unless"), "this excludes everything that the rule matches, so it never applies")
		if list == "limits" {
			return
		}
		r.warnIf(earlier[won{list, text}] || earlier[won{list, fmt.Sprintf("%q", Match{})}], at,
			"this never applies, because the first match wins and an earlier rule takes all its requests; move it up")
		if len(*unless) == 0 {
			earlier[won{list, text}] = true
		}
	})
}

// implies reports whether match plainly repeats each entry of other.
func implies(match, other Match) bool {
	for name, patterns := range other {
		if !slices.Equal(match[name], patterns) {
			return false
		}
	}
	return true
}

// pathMistakes are habits from routers and regular expressions.
var pathMistakes = []struct {
	symptom *regexp.Regexp
	cause   string
}{
	{regexp.MustCompile(`^\^|\$$|/\.[*+]|\[.+\]|\|`), "a path is not a regular expression; use * for any text, {name} for one segment and a list for alternatives"},
	{regexp.MustCompile(`^[^/*]`), "an HTTP path starts with /, so this matches none"},
	{regexp.MustCompile(`\?`), "a path is matched without its query; match on query.NAME instead"},
	{regexp.MustCompile(`%[[:xdigit:]]{2}`), "a path is matched decoded; write the character instead of its % escape"},
	{regexp.MustCompile(`/:\w`), "this matches a colon; for any one segment, write {name}"},
}

var paddedNumber = regexp.MustCompile(`^-?\d+\.\d*0$`)

func (r *linter) match(at field, m Match) {
	for _, name := range slices.Sorted(maps.Keys(m)) {
		r.attribute(at.key(name), name)
		for i, text := range m[name] {
			cause := r.patternMistake(name, text)
			r.warnIf(cause != "", at.key(name).item(i), "%s", cause)
		}
	}
}

func (r *linter) patternMistake(name, text string) string {
	switch {
	case strings.HasPrefix(text, digestPrefix):
	case strings.HasPrefix(text, "“") || strings.HasPrefix(text, "‘"):
		return "curly quotes are part of the value; use straight ones, or none"
	case name == "path":
		for _, mistake := range pathMistakes {
			if mistake.symptom.MatchString(text) {
				return mistake.cause
			}
		}
	case strings.HasPrefix(name, BodyPrefix) && paddedNumber.MatchString(text):
		return "a JSON number is matched in its plainest form, so this fits only a string; drop the final zeros"
	case name == "priority":
		class, err := parseClass(text)
		if err == nil && class != Normal && !slices.ContainsFunc(r.spec.Priorities, func(p Priority) bool { return p.Class == class }) {
			return "no entry of priorities gives the class " + text + ", so no request has it"
		}
	case strings.Contains(text, ", ") && !strings.ContainsAny(text, ";=("):
		return "this is one value with a comma in it; write alternatives as a list, [a, b]"
	}
	return ""
}

func (r *linter) attribute(at field, name string) {
	// Shorter names, such as id and cost, are near Headgate's own by chance.
	const minLength = 5
	if r.policy.Provides(name) {
		return
	}
	first, rest, dotted := strings.Cut(name, ".")
	meant := name
	lower := strings.ToLower(name)
	switch {
	case dotted:
		if near, ok := nearest(first+".", knownPrefixes); ok && len(first) >= minLength {
			meant = near + rest
		}
	case strings.HasPrefix(lower, "x-") || lower == "authorization" || lower == "user-agent":
		meant = headerPrefix + lower
	case len(name) >= minLength:
		near, _ := nearest(name, knownNames)
		meant = cmp.Or(near, name)
	}
	if meant == name {
		r.undeclared(at, name)
	}
	r.warnIf(meant != name, at, "HTTP requests have no attribute %s; did you mean %s?", name, meant)
	r.warnIf(strings.HasPrefix(name, "header.headgate-"), at, "Headgate-* headers are dropped from requests, so this one is never present")
}

func (r *linter) key(at field, names []string) {
	for i, name := range names {
		r.attribute(at.item(i), name)
		r.warnIf(name == "header.x-forwarded-for", at.item(i), "a client can write any X-Forwarded-For; use ip, and list your proxies in trusted_proxies")
	}
}

// openAIUnits are OpenAI's names for the units that are read from its answers.
var openAIUnits = map[string]string{"prompt_tokens": InputTokens, "completion_tokens": OutputTokens}

func (r *linter) limit(at field, l *Limit, k key) {
	r.key(at.key("key"), l.Key)
	for i, a := range k {
		capture := strings.TrimPrefix(a.name, capturePrefix)
		partial := a.kind == kindCapture && slices.ContainsFunc(a.paths[0].patterns, func(p pattern) bool { return !p.glob.captures(capture) })
		r.warnIf(partial && l.OnMissingKey == MissingSkip, at.key("key").item(i), "some of this limit's paths do not capture %s, and requests to those skip it", a.name)
	}
	near, _ := nearest(l.Unit, []string{Requests, RequestUnits, InputTokens, OutputTokens, TotalTokens})
	near = cmp.Or(openAIUnits[l.Unit], near)
	r.warnIf(near != "" && near != l.Unit, at.key("unit"), "%s is taken for a unit that callers report; did you mean %s?", l.Unit, near)
	size := cmp.Or(l.Burst, l.Rate.N)
	r.warnIf(l.Unit == Requests && l.Rate.N > 0 && size < 1, at, "this limit never holds a whole request, so it denies them all; use a longer period or a larger burst")
}
