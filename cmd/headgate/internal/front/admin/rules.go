package admin

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/headgate-go/headgate/internal/control"
	"github.com/headgate-go/headgate/limit"
	"github.com/headgate-go/headgate/policy"
)

// sheddingName is what modes and denials call the shedder.
const sheddingName = "shedding"

// rules is the policy in force when a request began, for looking names up.
type rules struct {
	*policy.Policy
	spec   policy.Spec
	limits map[string]int         // indexes into spec.Limits
	modes  map[string]policy.Mode // of everything that has one
}

func (a *Admin) rules() rules {
	p := a.config.Gate.Policy()
	r := rules{Policy: p, spec: p.Spec(), limits: map[string]int{}, modes: map[string]policy.Mode{}}
	for i, l := range r.spec.Limits {
		r.limits[l.Name] = i
		r.modes[l.Name] = l.Mode
	}
	for _, h := range r.spec.HotKeys {
		r.modes[h.Name] = h.Mode
	}
	if r.spec.Shedding != nil {
		r.modes[sheddingName] = r.spec.Shedding.Mode
		for _, u := range r.spec.Upstreams {
			r.modes[u.Name] = r.spec.Shedding.Mode
		}
		for _, g := range r.spec.Shedding.Groups {
			r.modes[g.Name] = cmp.Or(g.Mode, r.spec.Shedding.Mode)
		}
	}
	return r
}

func (r rules) limit(name string) (policy.Limit, bool) {
	i, ok := r.limits[name]
	if !ok {
		return policy.Limit{}, false
	}
	return r.spec.Limits[i], true
}

// keyOf returns the attributes by which a limit, or the shedder, tells callers apart.
func (r rules) keyOf(name string) []string {
	if name == sheddingName && r.spec.Shedding != nil {
		return r.spec.Shedding.Caller
	}
	l, _ := r.limit(name)
	return l.Key
}

// identity pairs a key's values with the attributes that they belong to.
func (r rules) identity(role Role, name string, key limit.Key, values []string) Identity {
	attributes := r.keyOf(name)
	id := Identity{Fingerprint: key, Key: []KeyPart{}}
	for i, value := range values[:min(len(values), len(attributes))] {
		id.Key = append(id.Key, KeyPart{attributes[i], role.reveal(value)})
	}
	return id
}

// describe says a limit's numbers in words, with what they count.
func describe(l policy.Limit, n control.Numbers) string {
	text := n.Describe()
	if n.Rate == (limit.Rate{}) {
		return text
	}
	if l.Algorithm != limit.TokenBucket && l.Algorithm != "" {
		text += ", " + strings.ReplaceAll(string(l.Algorithm), "_", " ")
	}
	if l.Unit != policy.Requests && l.Unit != "" {
		text += " in " + l.Unit
	}
	if l.TimeZone != "" {
		text += ", " + l.TimeZone
	}
	if l.Consistency == limit.Eventual {
		text += ", eventual"
	}
	return text
}

// unknown refuses a name, and offers the nearest of those that exist.
func unknown(what, name string, names []string) error {
	const listed = 10 // fits a line or two
	slices.Sort(names)
	if len(names) == 0 {
		return refuse(http.StatusNotFound, "this node's policy has no %s at all", what)
	}
	if strings.Contains(name, "=") { // It is an attribute, whose value is not for error messages.
		return refuse(http.StatusNotFound, "the name of a %s comes before the attributes", what)
	}
	hint := fmt.Sprintf("did you mean %q?", nearest(name, names))
	if len(names) > 1 && len(names) <= listed {
		hint += " The policy has " + strings.Join(names, ", ") + "."
	}
	return refuse(http.StatusNotFound, "unknown %s %.100q; %s", what, name, hint)
}

// nearest prefers a name that contains word, as header.x-api-key does x-api-key.
func nearest(word string, names []string) string {
	word = strings.ToLower(fmt.Sprintf("%.100s", word))
	distance := func(name string) int {
		name = strings.ToLower(name)
		if !strings.Contains(name, word) {
			return 2 * levenshtein.ComputeDistance(word, name)
		}
		return min(len(name)-len(word), 1)
	}
	return slices.MinFunc(names, func(a, b string) int { return cmp.Compare(distance(a), distance(b)) })
}
