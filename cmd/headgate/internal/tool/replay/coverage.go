package replay

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/headgate-go/headgate/policy"
)

// rowsField is the field that gives per_row its rows. A named unit comes from the field
// of its name.
const rowsField = "rows"

// neededFields lists what a policy needs from each line.
func neededFields(p *policy.Policy) []string {
	var names []string
	for _, name := range p.Reads() {
		if name != "priority" {
			names = append(names, sourceOf(name))
		}
		if name == "method" {
			overrides := policy.MethodOverrides()
			names = append(names, overrides[:]...)
		}
		if strings.HasPrefix(name, "query.") {
			names = append(names, "path") // see has
		}
	}
	names = append(names, neededAmounts(p)...)
	slices.Sort(names)
	return slices.Compact(names)
}

// neededAmounts lists those of neededFields that are numbers.
func neededAmounts(p *policy.Policy) (names []string) {
	for _, l := range p.Spec().Limits {
		switch l.Unit {
		case policy.Requests:
		case policy.RequestUnits:
			names = append(names, l.Unit, rowsField)
		default:
			names = append(names, l.Unit)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func sourceOf(attribute string) string {
	if strings.HasPrefix(attribute, "path.") {
		return "path"
	}
	return attribute
}

// has reports whether the logs record an attribute. A log with
// request targets records every parameter, even if nobody sent it.
func (t *logSet) has(attribute string) bool {
	if t.ownLines > 0 {
		// It has no query, and paths are masked.
		if strings.HasPrefix(attribute, "query.") || strings.HasPrefix(attribute, "path.") {
			return false
		}
		if strings.HasPrefix(attribute, "logged-") || len(t.unitScopes[attribute]) > 0 {
			return true
		}
	}
	if attribute == "priority" || strings.HasPrefix(attribute, "query.") && t.has("path") {
		return true
	}
	i := slices.Index(t.config.Attributes, sourceOf(attribute))
	return i >= 0 && t.attributes[i]
}

// lacks returns those of the attributes that the logs do not record.
func (t *logSet) lacks(match policy.Match, more ...string) []string {
	names := slices.AppendSeq(slices.Clone(more), maps.Keys(match))
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), t.has)
}

// unreplayable is a rule that needs what the logs lack, and what became of it.
type unreplayable struct {
	Rule    string   `json:"rule"`
	Missing []string `json:"missing"`
	Effect  string   `json:"effect"`
}

type unreplayableRules []unreplayable

func (u *unreplayableRules) add(rule string, missing []string, effect string) {
	if len(missing) > 0 {
		*u = append(*u, unreplayable{rule, missing, effect})
	}
}

// addConditions covers a rule that is kept although the logs lack what its conditions read.
func (u *unreplayableRules) addConditions(t *logSet, rule string, match, unless policy.Match) {
	u.add(rule, t.lacks(match), "never matches")
	u.add(rule, t.lacks(unless), "its unless excludes nothing")
}

const notReplayed = "not replayed"

// dropUnreplayable takes out of spec the rules that need what the logs lack, and
// lists them. Left in, a limit whose key was not logged could seem to deny
// everything. It returns which limits remain.
func (t *logSet) dropUnreplayable(spec *policy.Spec) (replayable []bool, rules unreplayableRules) {
	rules = unreplayableRules{}
	if t.ownLines > 0 {
		t.useFingerprints(spec)
	}
	for i, p := range spec.Priorities {
		rules.addConditions(t, fmt.Sprintf("priority %d (%s)", i+1, p.Class), p.Match, p.Unless)
	}
	usesCosts := false
	for i := range spec.Limits {
		l := &spec.Limits[i]
		name := "limit " + l.Name
		missing := t.limitLacks(l)
		rules.add(name, missing, notReplayed)
		replayable = append(replayable, len(missing) == 0)
		if !replayable[i] {
			l.Mode = policy.Off
			continue
		}
		usesCosts = usesCosts || l.Unit == policy.RequestUnits && !t.has(l.Unit)
		rules.addConditions(t, name, nil, l.Unless)
		if l.RateFrom != "" {
			rules.add(name, t.lacks(nil, l.RateFrom), "every caller gets the limit's own rate")
		}
		for j, o := range l.Overrides {
			rules.addConditions(t, fmt.Sprintf("%s, override %d", name, j+1), o.Match, o.Unless)
		}
	}
	if usesCosts {
		for i, c := range spec.Costs {
			name := fmt.Sprintf("cost %d", i+1)
			rules.addConditions(t, name, c.Match, c.Unless)
			rules.add(name, t.costLacks(c), "counted as zero")
		}
	}
	if spec.Shedding != nil {
		rules.add("shedding", []string{"the latency that shedding would have led to"}, notReplayed)
	}
	for _, h := range spec.HotKeys {
		rules.add("hot key rule "+h.Name, []string{"the responses to cache"}, notReplayed)
	}
	spec.Shedding, spec.HotKeys = nil, nil
	// Replay asks no issuer or service. A log may record their attributes itself.
	spec.JWT, spec.Lookups = nil, nil
	return replayable, rules
}

func (t *logSet) limitLacks(l *policy.Limit) []string {
	missing := t.lacks(l.Match, l.Key...)
	if t.ownLines > 0 && slices.Contains(l.Key, "path") && !slices.Contains(missing, "path") {
		missing = append(missing, "path")
	}
	if l.Unit != policy.Requests && l.Unit != policy.RequestUnits && !t.has(l.Unit) {
		missing = append(missing, l.Unit)
	}
	if len(l.CountStatus) > 0 && !t.statuses {
		missing = append(missing, "status")
	}
	if l.Concurrent > 0 && !t.durations {
		missing = append(missing, "duration")
	}
	return missing
}

func (t *logSet) costLacks(c policy.Cost) (missing []string) {
	if c.PerRow > 0 && !t.has(rowsField) {
		missing = append(missing, rowsField)
	}
	if c.PerKiB > 0 && !t.sizes {
		missing = append(missing, "bytes")
	}
	if c.PerMS > 0 && !t.durations {
		missing = append(missing, "duration")
	}
	return missing
}
