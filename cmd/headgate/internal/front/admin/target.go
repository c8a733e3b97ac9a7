package admin

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/headgate-go/headgate/cmd/headgate/internal/node/summary"
	"github.com/headgate-go/headgate/limit"
	"github.com/headgate-go/headgate/policy"
)

// A bucket is a Target that has been found in the policy.
type bucket struct {
	policy.Limit
	key    limit.Key
	values []string // nil if the target gave a fingerprint
	// hints say how the bucket may differ from what the operator had in mind.
	hints []string
	// aliases are the same caller's buckets under other spellings of its key. Its
	// requests are charged to those too, so a change must reach them.
	aliases []bucket
}

func (a *Admin) find(t Target) (b bucket, err error) {
	r := a.rules()
	var known bool
	if b.Limit, known = r.limit(t.Limit); !known {
		return b, unknown("limit", t.Limit, slices.Collect(maps.Keys(r.limits)))
	}
	if t.Fingerprint != "" {
		if len(t.Attributes) > 0 {
			return b, errors.New("give the caller's attributes or a fingerprint, not both")
		}
		b.key, err = a.resolveFingerprint(t.Fingerprint)
		b.aliases = a.knownAliases(b.Name, b.key)
		return b, err
	}
	if len(b.Key) == 0 && len(t.Attributes) > 0 {
		return b, fmt.Errorf("limit %q has one bucket for all callers; leave the attributes out to change it for everyone", b.Name)
	}
	attributes, err := canonicalAttributes(t.Attributes)
	if err != nil {
		return b, err
	}
	if slices.Contains(b.Key, "ip") {
		if err := r.requireOneCaller(attributes); err != nil {
			return b, err
		}
	}
	encoded, err := r.Keys(r.limits[b.Name], attributes)
	if err != nil {
		return b, fmt.Errorf("%w; name the caller as %s=VALUE", err, strings.Join(b.Key, "=VALUE "))
	}
	b.values = policy.KeyValues(encoded[0])
	b.hints = append(ignoredAttributeHints(b.Limit, attributes), literalValueHints(attributes)...)
	if b.key, err = a.config.Gate.Key(b.Name, attributes); err != nil {
		return b, err
	}
	b.aliases, err = a.aliases(b.Limit, encoded[1:])
	return b, err
}

func (a *Admin) aliases(l policy.Limit, keys [][]byte) ([]bucket, error) {
	aliases := make([]bucket, len(keys))
	for i, encoded := range keys {
		values := policy.KeyValues(encoded)
		key, err := a.config.Gate.Key(l.Name, keyAttributes(l, values))
		if err != nil {
			return nil, err
		}
		aliases[i] = bucket{Limit: l, key: key, values: values}
	}
	return aliases, nil
}

// knownAliases returns the aliases of a fingerprint whose values this node has seen.
func (a *Admin) knownAliases(name string, key limit.Key) []bucket {
	var values []string
	for _, t := range a.config.Denials.top(time.Now()) {
		if t.limit == name && t.key == key && len(t.values) > 0 {
			values = t.values
		}
	}
	for _, o := range a.control.State().Overrides {
		if o.Limit == name && o.Key == key && len(o.Values) > 0 {
			values = o.Values
		}
	}
	l, known := a.rules().limit(name)
	if !known || len(values) != len(l.Key) {
		return nil
	}
	// A value that was cut short gives another key.
	b, err := a.find(Target{Limit: name, Attributes: keyAttributes(l, values)})
	if err != nil || b.key != key {
		return nil
	}
	return b.aliases
}

func keyAttributes(l policy.Limit, values []string) policy.Map {
	attributes := policy.Map{}
	for i, name := range l.Key {
		attributes[name] = values[i]
	}
	return attributes
}

// requireOneCaller refuses a network that is more than one caller, and strips the
// length from one that is not.
func (r rules) requireOneCaller(attributes policy.Map) error {
	network, err := netip.ParsePrefix(attributes["ip"])
	if err != nil {
		return nil
	}
	if !network.IsSingleIP() && (network.Addr().Is4() || network.Bits() < r.spec.IPv6Prefix) {
		return errors.New("that network is many callers, and a change is for one; match a network with overrides in the policy")
	}
	attributes["ip"] = network.Addr().String()
	return nil
}

// literalValueHints points out values that look like a pattern or a URL.
func literalValueHints(attributes policy.Map) (hints []string) {
	for _, name := range slices.Sorted(maps.Keys(attributes)) {
		value := attributes[name]
		switch {
		case strings.Contains(value, "*"):
			hints = append(hints, fmt.Sprintf("the * in %.100q is taken literally; patterns belong in the policy.", name))
		case name == "path" && strings.ContainsAny(value, "?%"):
			hints = append(hints, "path is counted both as given and as the proxy would read it, decoded and without its query; give parameters as query.NAME.")
		}
	}
	return hints
}

// ignoredAttributeHints names the attributes that seem to narrow a change, but do not.
func ignoredAttributeHints(l policy.Limit, attributes policy.Map) (hints []string) {
	if len(l.Key) == 0 {
		return []string{l.Name + " has one bucket, so this covers every caller."}
	}
	for _, name := range slices.Sorted(maps.Keys(attributes)) {
		isSource := func(part string) bool { return part == name || name == "path" && isCapture(part) }
		if !slices.ContainsFunc(l.Key, isSource) {
			hints = append(hints, fmt.Sprintf("%.100q is not in the key of %s, so this covers the caller whatever its value.", name, l.Name))
		}
	}
	return hints
}

func isCapture(attribute string) bool { return strings.HasPrefix(attribute, "path.") }

// resolveFingerprint returns the key for a whole fingerprint, or for the start of one that this node shows.
func (a *Admin) resolveFingerprint(fingerprint string) (key limit.Key, err error) {
	shown := a.shownKeys()
	if key.UnmarshalText([]byte(fingerprint)) == nil {
		if concealed := a.control.Conceal(key); shown[concealed] {
			return concealed, nil // It was copied from a backup.
		}
		return key, nil
	}
	prefix := strings.ToLower(fingerprint)
	if !looksLikeFingerprint(prefix) {
		return key, fmt.Errorf("a fingerprint is %d hexadecimal digits, or at least the first %d", len(key.String()), summary.ShortFingerprint)
	}
	matches := slices.DeleteFunc(slices.Collect(maps.Keys(shown)), func(k limit.Key) bool { return !strings.HasPrefix(k.String(), prefix) })
	if len(matches) != 1 {
		return key, refuse(http.StatusNotFound, "this node knows %d callers whose fingerprint starts with %s; give all of it, or the caller's attributes", len(matches), prefix)
	}
	return matches[0], nil
}

// shownKeys returns the fingerprints that this node shows, of all the fleet's callers.
func (a *Admin) shownKeys() map[limit.Key]bool {
	shown := map[limit.Key]bool{}
	state := a.control.State()
	for _, c := range a.fleetCallers() {
		shown[c.Fingerprint] = true
	}
	for _, o := range state.Overrides {
		shown[o.Key] = true
	}
	for _, e := range state.Audit {
		shown[e.Key] = true
	}
	delete(shown, limit.Key{})
	return shown
}
