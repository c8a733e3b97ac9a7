package admin

import (
	"fmt"
	"maps"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/policy"
)

// callerWarnings say why a token or a lookup gave no attributes.
func callerWarnings(findings []headgate.CallerFinding) (warnings []string) {
	for _, f := range findings {
		if f.Why != "" {
			warnings = append(warnings, fmt.Sprintf("There is no %s.*: %s.", f.Name, f.Why))
		}
	}
	return warnings
}

// withCallers adds to the given attributes those from tokens and lookups. Of a list it adds the first member.
func withCallers(given policy.Map, findings []headgate.CallerFinding) policy.Map {
	all := maps.Clone(given)
	for _, f := range findings {
		for _, field := range f.Fields {
			if name := f.Name + "." + field.Name; all[name] == "" {
				all[name] = field.Value
			}
		}
	}
	return all
}
