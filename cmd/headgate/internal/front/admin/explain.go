package admin

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/internal/control"
	"github.com/headgate-go/headgate/internal/httprules"
	"github.com/headgate-go/headgate/limit"
	"github.com/headgate-go/headgate/policy"
)

// maxAttributes is more than any policy reads of one request.
const maxAttributes = 256

func (a *Admin) explain(c apiRequest) (none Explanation, err error) {
	request, err := decode[ExplainRequest](c)
	if err != nil {
		return none, err
	}
	attributes, err := canonicalAttributes(request.Attributes)
	if err != nil {
		return none, err
	}
	r := a.rules()
	found := a.config.Gate.Explain(c.Context(), attributes)
	e := Explanation{
		Class: found.Class.String(), Skipped: []Skipped{}, Warnings: append(r.unusedAttributeWarnings(attributes), literalValueHints(attributes)...),
		Limits: mapSlice(found.Limits, func(l headgate.ExplainedLimit) ExplainedLimit { return r.explainLimit(c.role, l) }),
	}
	e.Warnings = append(e.Warnings, callerWarnings(found.Callers)...)
	attributes = withCallers(attributes, found.Callers)
	if len(r.spec.Upstreams) > 0 {
		e.Upstream = cmp.Or(found.Upstream, policy.DefaultUpstream)
	}
	e.Allowed = !slices.ContainsFunc(e.Limits, func(l ExplainedLimit) bool { return !l.Allowed && l.Mode == policy.Enforce })
	for i, l := range r.spec.Limits {
		if !slices.ContainsFunc(e.Limits, func(applied ExplainedLimit) bool { return applied.Name == l.Name }) {
			e.Skipped = append(e.Skipped, r.skipped(i, attributes))
		}
	}
	return e, nil
}

// canonicalAttributes spells attributes' names as a policy does.
func canonicalAttributes(given map[string]string) (policy.Map, error) {
	if len(given) > maxAttributes {
		return nil, fmt.Errorf("give at most %d attributes", maxAttributes)
	}
	attributes := policy.Map{}
	for name, value := range given {
		name = policy.CanonicalName(name)
		if old, repeated := attributes[name]; repeated && old != value {
			return nil, fmt.Errorf("%.100q is given twice", name)
		}
		attributes[name] = value
	}
	return attributes, nil
}

func (r rules) explainLimit(role Role, l headgate.ExplainedLimit) ExplainedLimit {
	numbers := control.Numbers{Rate: l.Rate, Burst: l.Burst, Concurrent: l.Concurrent}
	if l.Unlimited {
		numbers = control.Numbers{Unlimited: true}
	}
	source := "policy"
	if l.Steered {
		source = "run-time override"
	} else if l.Override >= 0 {
		source = fmt.Sprintf("policy override %d", l.Override+1)
	} else if l.RateFrom != "" {
		source = l.RateFrom
	}
	if role != RoleAdmin {
		l.Key = limit.Key{} // It would tell a viewer which guess a logged fingerprint stands for.
	}
	own, _ := r.limit(l.Name)
	d := l.Decision
	return ExplainedLimit{
		Name: l.Name, Mode: l.Mode, Identity: r.identity(role, l.Name, l.Key, l.Values),
		Numbers: numbers, Rule: describe(own, numbers), Source: source,
		Allowed: d.Allowed, Reason: d.Reason, Remaining: d.Remaining, Degraded: d.Degraded,
		RetryAfterMS: httprules.RoundUp(d.RetryAfter, time.Millisecond), ResetAfterMS: httprules.RoundUp(d.ResetAfter, time.Millisecond),
	}
}

// skipped says why a limit does not apply: no match, or attributes that were not given.
func (r rules) skipped(index int, attributes policy.Map) Skipped {
	l := r.spec.Limits[index]
	absent := func(name string) bool {
		_, given := attributes[name]
		return !given && name != "priority" && !isCapture(name)
	}
	s := Skipped{Name: l.Name, Why: "the request does not match"}
	var unmatched []string
	for _, name := range slices.Sorted(maps.Keys(l.Match)) {
		if absent(name) {
			unmatched = append(unmatched, name)
		}
	}
	// Match again without the conditions on absent attributes, using a policy of this one limit.
	relaxed := policy.Limit{Config: l.Config, Match: maps.Clone(l.Match), Unless: l.Unless}
	maps.DeleteFunc(relaxed.Match, func(name string, _ []string) bool { return slices.Contains(unmatched, name) })
	if p, err := policy.New(policy.Spec{Priorities: r.spec.Priorities, Limits: []policy.Limit{relaxed}}); err == nil {
		var c policy.Classification
		p.Classify(attributes, &c)
		if len(c.Limits) == 0 {
			return s
		}
	}
	s.Needs = unmatched
	for _, name := range l.Key {
		if attributes[name] == "" && !isCapture(name) && name != "priority" && l.OnMissingKey == policy.MissingSkip && !slices.Contains(s.Needs, name) {
			s.Needs = append(s.Needs, name)
		}
	}
	if len(s.Needs) > 0 {
		s.Why = "not given: " + strings.Join(s.Needs, ", ")
	}
	return s
}

// unusedAttributeWarnings warns of attributes that make no difference, which are usually misspelt.
func (r rules) unusedAttributeWarnings(attributes policy.Map) []string {
	warnings, read := []string{}, r.Reads()
	for _, name := range slices.Sorted(maps.Keys(attributes)) {
		switch {
		case isCapture(name):
			warnings = append(warnings, fmt.Sprintf("%.100q is ignored: it comes from the path, so give the whole path.", name))
		case name == "priority":
			warnings = append(warnings, "priority is ignored: the policy's priorities decide it.")
		case len(read) > 0 && !slices.Contains(read, name):
			warnings = append(warnings, fmt.Sprintf("No rule reads %.100q; the nearest that one does is %q.", name, nearest(name, read)))
		}
	}
	return warnings
}
