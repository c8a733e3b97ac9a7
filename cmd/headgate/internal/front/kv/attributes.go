package kv

import (
	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/command"
	"github.com/headgate-go/headgate/policy"
)

// Attributes are the names that the gateway gives to the policy.
var Attributes = []string{"user", "client", "ip", "db", "command", "subcommand", "kind", "key"}

// attributes describe a session's current command to the policy.
type attributes struct {
	user, client, ip, db string
	request              *request
	// commands is nil if the store has not listed them.
	commands *command.Table
}

// IsUnknownCommand keeps a word that is no command out of the access log and traces.
func (a *attributes) IsUnknownCommand() bool { return a.request.info.Unknown && a.commands != nil }

// Attribute gives only the first of a command's keys.
func (a *attributes) Attribute(name string) (value string, ok bool) {
	r := a.request
	switch name {
	case "user":
		value = a.user
	case "client":
		value = a.client
	case "ip":
		value = a.ip
	case "db":
		value = a.db
	case "command":
		value = r.info.Name
	case "subcommand":
		value = r.info.Subcommand
	case "kind":
		value = string(r.info.Kind)
	case "key":
		if len(r.keys) > 0 {
			return r.keys[0], true
		}
	}
	return value, value != ""
}

// Detail implements policy.Detailed.
func (a *attributes) Detail(name string, into *policy.Sent) {
	r := a.request
	into.AnyCase = true
	switch {
	case name == "key":
		into.Parts = true
		into.Values = append(into.Values, r.keys...)
	case name == "kind" && r.info.Unknown:
		into.Values = append(into.Values, string(command.Write), string(command.Read), string(command.Other))
	default:
		if value, ok := a.Attribute(name); ok {
			into.Values = append(into.Values, value)
		}
	}
}
