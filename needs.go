package headgate

import (
	"slices"

	"github.com/headgate-go/headgate/policy"
)

// BodyNeeds is what the rules that may apply to a request need of its body and of
// its answer's. Its slices must not be modified.
type BodyNeeds struct {
	// Fields are the body.PATH attributes that those rules read.
	Fields []string
	// Enforced means that a rule which is not in shadow mode reads one of them.
	Enforced bool
	// Matched are the Fields that such a rule matches on. If one is ambiguous, the
	// front should refuse the request. The gate does so itself for a key.
	Matched []string
	// Tokens means that a limit counts a language model's tokens.
	Tokens bool
}

// BodyNeeds tells a front what to read before Begin. It asks for no body.PATH.
func (g *Gate) BodyNeeds(a policy.Attributes) (needs BodyNeeds) {
	rules := g.rules.Load()
	rules.policy.BodyNeeds(a, func(need *policy.BodyNeed) {
		mode := policy.Enforce
		if need.Limit >= 0 {
			mode = rules.limits[need.Limit].Mode
		}
		if mode == policy.Off {
			return
		}
		needs.Tokens = needs.Tokens || need.Tokens
		needs.Fields = union(needs.Fields, need.Fields)
		if mode == policy.Enforce && len(need.Fields) > 0 {
			needs.Enforced = true
			needs.Matched = union(needs.Matched, need.Matched)
		}
	})
	return needs
}

// union modifies neither list.
func union(a, b []string) []string {
	if len(a) == 0 {
		return b
	}
	for _, name := range b {
		if !slices.Contains(a, name) {
			a = append(slices.Clip(a), name)
		}
	}
	return a
}

// noteBodyFields records whether a gateway gives the fields of a body that limits match
// on. Forward auth never can. Keys have evidence of their own.
func (c *call) noteBodyFields(a policy.Attributes) {
	isGiven := func(name string) bool {
		_, ok := a.Attribute(name)
		return ok
	}
	c.rules.policy.BodyNeeds(a, func(need *policy.BodyNeed) {
		if need.Limit < 0 || len(need.Matched) == 0 || c.preflight {
			return
		}
		rule := c.rules.limits[need.Limit]
		switch field := &rule.gaps.field; {
		case slices.ContainsFunc(need.Matched, isGiven):
			field.succeed()
		case !rule.off && !field.works() && field.miss():
			c.gate.warnOfGap(rule, fieldGap)
		}
	})
}

var fieldGap = Gap{"body_not_read", "no request from a gateway has had the field of the body that the limit matches on, so it is not enforced as written there"}
