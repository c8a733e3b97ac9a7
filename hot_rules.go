package headgate

import (
	"reflect"

	"github.com/headgate-go/headgate/internal/sharing"
	"github.com/headgate-go/headgate/policy"
)

// hotRule is a hot_keys rule in force. It lasts until a reload or an operator changes it.
type hotRule struct {
	policy.HotKey
	sharing    *sharing.Rule
	partitions *sharing.Partitions
	// earlier holds the counts of the rules that had this name before.
	earlier HotKeyStats
}

// replaceHotRules returns the rules for specs, which are p's. Those of old that are
// unchanged, and have the same credentials, keep their answers. The rest are emptied.
func replaceHotRules(old []*hotRule, p *policy.Policy, specs []policy.HotKey) []*hotRule {
	leaving := make(map[string]*hotRule, len(old))
	for _, rule := range old {
		leaving[rule.Name] = rule
	}
	rules := make([]*hotRule, len(specs))
	for i, spec := range specs {
		before := leaving[spec.Name]
		who := sharing.NewRule(p, &spec)
		if before != nil && reflect.DeepEqual(before.HotKey, spec) && reflect.DeepEqual(before.sharing, who) {
			rules[i] = before
			delete(leaving, spec.Name)
			continue
		}
		rules[i] = &hotRule{HotKey: spec, sharing: who, partitions: sharing.NewPartitions(&spec)}
		if before != nil {
			rules[i].earlier = before.counts()
		}
	}
	for _, rule := range leaving {
		rule.partitions.Close()
	}
	return rules
}

// matchHotKeyRule prepares the call for sharing.Lookup.
func (c *call) matchHotKeyRule(r *Request) {
	if c.class.HotKey < 0 || c.class.Pending || r.Item == "" || r.Within.matchedHotKeyRule() {
		return
	}
	rule := c.rules.hot[c.class.HotKey]
	if rule.Mode == policy.Off {
		return
	}
	c.read.Rule = rule.sharing
	c.read.Partitions = rule.partitions
	c.read.Item = r.Item
	c.read.Attributes = r.Attributes
}

// matchedHotKeyRule reports whether an enclosing call has matched a hot_keys
// rule. It may be leading a fill, for which a call inside it must not wait.
func (p Pass) matchedHotKeyRule() bool {
	c := p.lock()
	if c == nil {
		return false
	}
	defer c.mu.Unlock()
	return c.class.HotKey >= 0
}
