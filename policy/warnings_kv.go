package policy

import (
	"slices"
	"strings"
)

var (
	commandKinds = []string{"read", "write", "other"}
	// unchargedCommands never reach the policy in the key-value gateway.
	unchargedCommands = []string{"AUTH", "HELLO", "SELECT", "RESET", "COMMAND", "PING", "QUIT", "DISCARD", "UNWATCH"}
	// commandAttributes are the gateway's names, by what people write in their place.
	commandAttributes = map[string]string{
		"cmd": "command", "commands": "command", "comand": "command", "Command": "command", "keys": "key", "database": "db", "client_name": "client",
	}
)

// commandRules looks for mistakes in rules for the key-value gateway.
func (r *linter) commandRules() {
	r.spec.eachRule(func(at field, match, unless *Match) {
		r.commandMatch(at.key("match"), *match)
		r.commandMatch(at.key("unless"), *unless)
		for i, text := range (*match)["command"] {
			r.warnIf(slices.Contains(unchargedCommands, strings.ToUpper(text)), at.key("match").key("command").item(i),
				"the key-value gateway puts no rule on %s; forbid it in the store's ACL instead", strings.ToUpper(text))
		}
	})
}

func (r *linter) commandMatch(at field, m Match) {
	for name := range m {
		meant := commandAttributes[name]
		// Other programs may use the rest as names of their own.
		r.warnIf(meant == "command" || meant != "" && r.policy.read["command"], at.key(name),
			"the key-value gateway has no attribute %s; did you mean %s?", name, meant)
	}
	for i, text := range m["command"] {
		r.warnIf(strings.ContainsAny(text, " |") && !strings.Contains(text, ", "), at.key("command").item(i),
			"in the key-value gateway a command is one word; write {command: CONFIG, subcommand: SET}, or a list for alternatives")
	}
	for i, text := range m["kind"] {
		lower := strings.ToLower(text)
		resembles := r.policy.read["command"] || strings.HasPrefix(lower, "read") || strings.HasPrefix(lower, "writ")
		r.warnIf(resembles && !slices.Contains(commandKinds, lower) && !strings.Contains(text, "*"), at.key("kind").item(i),
			"in the key-value gateway a kind is read, write or other")
	}
}
