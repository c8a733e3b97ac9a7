package replay

import (
	"slices"
	"strconv"
	"strings"

	"github.com/headgate-go/headgate/cmd/headgate/internal/tool/replay/accesslog"
	"github.com/headgate-go/headgate/internal/observe"
	"github.com/headgate-go/headgate/policy"
)

// Headgate's own log has no key values. It lists the limits that matched, each with
// its scope and its key's fingerprint. These prefixes and a scope name the attributes
// by which a replayed limit reads those.
const (
	fingerprintOf = "logged-key:"
	overrideOf    = "logged-override:"
	rateOf        = "logged-rate:"
)

// maxScopes is far more limits than the policies of one log have.
const maxScopes = 1 << 16

// useFingerprints rewrites the limits that Headgate's own log can feed. One that
// was in force, whatever its name and numbers, applies to the requests that it
// matched then. Another can borrow the key of a limit that matched every request.
func (t *logSet) useFingerprints(spec *policy.Spec) {
	scopes := make([]string, len(spec.Limits))
	for i := range spec.Limits {
		scopes[i] = observe.Scope(spec, &spec.Limits[i])
	}
	original := slices.Clone(spec.Limits)
	for i := range spec.Limits {
		l := &spec.Limits[i]
		if t.scopes[scopes[i]] {
			t.unitScopes[l.Unit] = append(t.unitScopes[l.Unit], scopes[i])
			followLog(l, scopes[i])
		} else if scope := t.lenderOf(spec, original, scopes, l); scope != "" && len(l.Key) > 0 {
			l.Key = []string{fingerprintOf + scope}
		}
	}
}

func followLog(l *policy.Limit, scope string) {
	l.Match = policy.Match{fingerprintOf + scope: {"*"}}
	l.Unless = nil
	l.Key = []string{fingerprintOf + scope}
	l.OnMissingKey = policy.MissingSkip
	if l.RateFrom != "" {
		l.RateFrom = rateOf + scope
	}
	l.Overrides = slices.Clone(l.Overrides)
	for i := range l.Overrides {
		l.Overrides[i].Match = policy.Match{overrideOf + scope: {strconv.Itoa(i + 1)}}
		l.Overrides[i].Unless = nil
	}
}

// lenderOf returns the scope of a logged limit that has l's key and no conditions, or "".
func (t *logSet) lenderOf(spec *policy.Spec, limits []policy.Limit, scopes []string, l *policy.Limit) string {
	plain := policy.Limit{Key: l.Key, IgnoreCase: l.IgnoreCase, OnMissingKey: policy.MissingSkip, Unit: policy.Requests}
	if scope := observe.Scope(spec, &plain); t.scopes[scope] {
		return scope
	}
	for i, other := range limits {
		exempts := slices.ContainsFunc(other.Overrides, func(o policy.Override) bool { return o.Unlimited })
		sameKey := slices.Equal(other.Key, l.Key) && other.IgnoreCase == l.IgnoreCase && other.OnMissingKey == policy.MissingSkip
		if t.scopes[scopes[i]] && sameKey && len(other.Match) == 0 && len(other.Unless) == 0 && !exempts {
			return scopes[i]
		}
	}
	return ""
}

// detailLogged gives the attributes that useFingerprints makes limits read.
func (r *request) detailLogged(name string, into *policy.Sent) {
	colon := strings.IndexByte(name, ':')
	kind, scope := name[:colon+1], name[colon+1:]
	for i := range r.logged.Rules {
		rule := &r.logged.Rules[i]
		if rule.Scope != scope {
			continue
		}
		var value string
		switch {
		case kind == fingerprintOf && rule.Fingerprint == "":
			value = "-"
			into.Ambiguous = "was missing or ambiguous" // and so the request is denied, as it was
		case kind == fingerprintOf:
			value = rule.Fingerprint
		case kind == overrideOf && rule.Override > 0:
			value = strconv.Itoa(rule.Override)
		case kind == rateOf:
			value = rule.Rate
		}
		if value != "" && !slices.Contains(into.Values, value) {
			into.Add(value)
		}
	}
}

// loggedAmount returns the logged limit that says what r came to in a unit, or nil.
func (r *request) loggedAmount(unit string) *accesslog.Rule {
	for i := range r.logged.Rules {
		if rule := &r.logged.Rules[i]; slices.Contains(r.unitScopes[unit], rule.Scope) {
			return rule
		}
	}
	return nil
}

// statedCost returns the amounts that r gave in advance, or nil.
func (r *request) statedCost() (cost map[string]float64) {
	for unit := range r.unitScopes {
		if rule := r.loggedAmount(unit); rule != nil && rule.Stated {
			if cost == nil {
				cost = map[string]float64{}
			}
			cost[unit] = rule.Units
		}
	}
	return cost
}
