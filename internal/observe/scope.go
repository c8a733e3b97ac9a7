package observe

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"

	"github.com/headgate-go/headgate/policy"
)

// scopeBytes tell apart the limits of all the policies that one log can span.
const scopeBytes = 4

// Scope returns a digest of all that decides which requests l counts, under which
// key and override, and at what price. It leaves out l's name, numbers and mode. So
// where a log shows a limit with some scope, a replay can put any other with that
// scope in its place.
func Scope(spec *policy.Spec, l *policy.Limit) string {
	conditions := []policy.Match{l.Match, l.Unless}
	var exempt []bool
	for _, o := range l.Overrides {
		conditions = append(conditions, o.Match, o.Unless)
		exempt = append(exempt, o.Unlimited)
	}
	var costs []policy.Cost
	if l.Unit == policy.RequestUnits {
		costs = spec.Costs
	}
	var priorities []policy.Priority
	if slices.Contains(l.Key, "priority") || slices.ContainsFunc(conditions, func(m policy.Match) bool { return m["priority"] != nil }) {
		priorities = spec.Priorities
	}
	return digest(struct {
		Conditions   []policy.Match
		Priorities   []policy.Priority `json:",omitempty"`
		Key          []string          `json:",omitempty"`
		Exempt       []bool            `json:",omitempty"`
		Costs        []policy.Cost     `json:",omitempty"`
		IgnoreCase   bool              `json:",omitempty"`
		RateFrom     string            `json:",omitempty"`
		OnMissingKey policy.MissingKey
		Unit         string
	}{conditions, priorities, l.Key, exempt, costs, l.IgnoreCase, l.RateFrom, l.OnMissingKey, l.Unit})
}

func digest[T any](value T) string {
	h := sha256.New()
	_ = json.NewEncoder(h).Encode(value) // Names and patterns always encode.
	return hex.EncodeToString(h.Sum(nil)[:scopeBytes])
}
