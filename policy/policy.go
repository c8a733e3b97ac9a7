package policy

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"slices"
)

// Policy is a validated set of rules. It never changes, and is safe for concurrent use.
type Policy struct {
	spec     Spec
	hash     string
	filename string
	source   []byte

	priorities, costs, limits, groups, hotKeys, upstreams ruleList

	bodyRules      bodyRules
	compiledLimits []compiledLimit // for each limit
	sharingKeys    []key           // for each hot-key rule
	routeIDs       []routeID       // for each upstream
	caller         key
	method         *attribute // if there are hot-key rules

	// providers are by the name before the dot of their attributes.
	providers map[string]*provider

	attributeCount int // how many attributes a request can have
	read, keyed    map[string]bool
}

// compiledLimit says which bucket of a limit a request uses, and with which quota.
type compiledLimit struct {
	key       key
	overrides ruleList
	rateFrom  *attribute // or nil
	// sizes has the limit's own, and then one for each override.
	sizes []quotaSize
}

// New validates a Spec. It keeps no reference to it. Any error is a [*Problem].
func New(s Spec) (*Policy, error) {
	p, problem := build(s.clone())
	if problem != nil {
		return nil, problem
	}
	return p, nil
}

// build takes ownership of s.
func build(s Spec) (*Policy, *Problem) {
	var r resolver
	r.spec(&s)
	if r.problem != nil {
		return nil, r.problem
	}
	p := &Policy{spec: s, read: map[string]bool{}, keyed: map[string]bool{}}
	c := compiler{policy: p, attributes: map[string]*attribute{}}
	c.compile()
	if c.problem != nil {
		return nil, c.problem
	}
	p.hash = hashSpec(p.spec.clone())
	return p, nil
}

// hashBytes is enough to tell apart the policies that one fleet ever runs.
const hashBytes = 6

func hashSpec(s Spec) string {
	s.eachRule(func(_ field, match, unless *Match) {
		for _, m := range []Match{*match, *unless} {
			for name, patterns := range m {
				// The order of paths decides which of them captures.
				if name != "path" {
					slices.Sort(patterns)
				}
			}
		}
	})
	h := sha256.New()
	// Only numbers that are not finite fail to encode, and a resolved Spec has none.
	_ = json.NewEncoder(h).Encode(s)
	return hex.EncodeToString(h.Sum(nil)[:hashBytes])
}

// Spec returns a copy of the rules, with defaults filled in and names and
// patterns in their canonical spelling.
func (p *Policy) Spec() Spec { return p.spec.clone() }

// Hash is a short digest of the rules. Comments, layout, spelling and stating a
// default do not change it.
func (p *Policy) Hash() string { return p.hash }

// Source returns the file that the policy was parsed from, or nil.
func (p *Policy) Source() []byte { return slices.Clone(p.source) }

// Reads returns the names of all attributes that rules read, sorted. They may
// include priority and path.NAME, which Classify supplies.
func (p *Policy) Reads() []string { return slices.Sorted(maps.Keys(p.read)) }

// KeyAttributes returns those of Reads that are part of a limit's or a hot-key
// rule's key, or that identify a caller to the shedder.
func (p *Policy) KeyAttributes() []string { return slices.Sorted(maps.Keys(p.keyed)) }
