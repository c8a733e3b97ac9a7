package admin

import (
	"maps"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/headgate-go/headgate/cmd/headgate/internal/node/summary"
	"github.com/headgate-go/headgate/internal/control"
	"github.com/headgate-go/headgate/limit"
)

// defaultCount is how many callers or hot keys fit a screen.
const defaultCount = 20

// Top answers GET /v1/top.
type Top struct {
	Scope   Scope    `json:"scope"`
	Callers []Caller `json:"callers"`
	HotKeys []HotKey `json:"hot_keys"`
}

// Caller is someone who was denied in the last five minutes.
type Caller struct {
	Limit string `json:"limit"`
	Identity
	Reason     limit.Reason `json:"reason"`
	Shadow     bool         `json:"shadow"`
	Denials    uint64       `json:"denials"`
	LastDenied time.Time    `json:"last_denied"`
	// LastNode is the id of the node that denied last, if there is a fleet.
	LastNode string `json:"last_node,omitzero"`
	// Override is the one that the caller has under that limit, if any.
	Override *Override `json:"override,omitzero"`
}

// HotKey is a key that is hot now. Key is empty unless it is hot on the node that answered.
type HotKey struct {
	summary.HotKey
	Key string `json:"key"`
}

func (a *Admin) top(c apiRequest) (Top, error) {
	count, err := c.number("count", defaultCount)
	if err != nil {
		return Top{}, err
	}
	scope, err := a.scope(c)
	if err != nil {
		return Top{}, err
	}
	p := a.presenter(c.role, a.control.State())
	callers := scope.callers()
	if name := c.URL.Query().Get("limit"); name != "" {
		callers = slices.DeleteFunc(callers, func(caller summary.Caller) bool { return caller.Limit != name })
		if _, known := p.modes[name]; !known && len(callers) == 0 {
			return Top{}, unknown("limit", name, slices.Collect(maps.Keys(p.limits)))
		}
	}

	items := map[limit.Key]string{}
	for _, rule := range a.config.Gate.Stats().HotKeys {
		for _, k := range rule.Keys {
			items[k.Key] = c.role.reveal(printable(k.Item))
		}
	}
	hot := scope.totals().HotKeys
	return Top{
		Scope:   scope.describe(),
		Callers: mapSlice(callers[:min(count, len(callers))], p.caller),
		HotKeys: mapSlice(hot[:min(count, len(hot))], func(k summary.HotKey) HotKey { return HotKey{k, items[k.Fingerprint]} }),
	}, nil
}

// printable spells out the bytes that are not UTF-8, as in a binary key of the
// key-value gateway. JSON would turn them all into one character.
func printable(text string) string {
	if utf8.ValidString(text) {
		return text
	}
	return strconv.Quote(text)
}

// presenter shows callers to one role, with the key values that this node has seen.
type presenter struct {
	rules
	role Role
	// values are by fingerprint, which depends on them alone.
	values    map[limit.Key][]string
	overrides []Override
}

func (a *Admin) presenter(role Role, state control.State) presenter {
	p := presenter{rules: a.rules(), role: role, values: map[limit.Key][]string{}}
	for _, t := range a.config.Denials.top(time.Now()) {
		if len(t.values) > 0 {
			p.values[t.key] = t.values
		}
	}
	for _, o := range state.Overrides {
		if len(o.Values) > 0 {
			p.values[o.Key] = o.Values
		}
	}
	p.overrides = mapSlice(state.Overrides, func(o control.Override) Override { return p.override(o, state.SecretID) })
	return p
}

func (p presenter) identify(limitName string, key limit.Key) Identity {
	return p.identity(p.role, limitName, key, p.values[key])
}

func (p presenter) override(o control.Override, secretID string) Override {
	l, known := p.limit(o.Limit)
	shown := Override{Limit: o.Limit, Identity: p.identify(o.Limit, o.Key), Numbers: o.Numbers, Rule: describe(l, o.Numbers), Expires: o.Expires}
	switch {
	case !known:
		shown.Dormant = notInPolicy
	case o.SecretID != secretID:
		shown.Dormant = "made with a different --secret"
	case checkOverrideKind(l, o.Numbers) != nil:
		shown.Dormant = "the limit is now of another kind"
	}
	return shown
}

func (p presenter) caller(c summary.Caller) Caller {
	shown := Caller{
		Limit: c.Limit, Identity: p.identify(c.Limit, c.Fingerprint), Reason: c.Reason, Shadow: c.Shadow,
		Denials: c.Denials, LastDenied: c.LastDenied, LastNode: c.Node,
	}
	for _, o := range p.overrides {
		if o.Limit == c.Limit && o.Fingerprint == c.Fingerprint {
			shown.Override = &o
		}
	}
	return shown
}
