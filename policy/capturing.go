package policy

import (
	"slices"
	"strings"
)

// CapturingPaths returns the path patterns of all rules that have a {name}, sorted.
// What such a segment holds may be as secret as a key.
func (p *Policy) CapturingPaths() []string {
	var patterns []string
	spec := p.Spec()
	spec.eachRule(func(_ field, match, unless *Match) {
		patterns = slices.Concat(patterns, (*match)["path"], (*unless)["path"])
	})
	patterns = slices.DeleteFunc(patterns, func(pattern string) bool { return !strings.Contains(pattern, "{") })
	slices.Sort(patterns)
	return slices.Compact(patterns)
}
