package admin

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/headgate-go/headgate/cmd/headgate/internal/node/summary"
	"github.com/headgate-go/headgate/limit"
	"github.com/headgate-go/headgate/policy"
)

// maxSimilar bounds the callers that are found by a part of their key or fingerprint.
const maxSimilar = 8

// A search works out which callers some text may mean. It does not know what kind
// of text that is: a value can look like a fingerprint, or hold an equals sign.
type search struct {
	presenter
	admin *Admin
	// denied are the fleet's denied callers.
	denied     []summary.Caller
	candidates []*candidate
}

// A candidate is a caller who may be the one meant.
type candidate struct {
	key limit.Key
	// values are nil if this node has not seen them.
	values []string
	// limits are those whose key it could be.
	limits []policy.Limit
	// typed says that the key was worked out from the text, and is not a fingerprint in it.
	typed bool
}

func (s *search) candidate(key limit.Key) (c *candidate, isNew bool) {
	if i := slices.IndexFunc(s.candidates, func(c *candidate) bool { return c.key == key }); i >= 0 {
		return s.candidates[i], false
	}
	c = &candidate{key: key}
	s.candidates = append(s.candidates, c)
	return c, true
}

// byAttributes tries each limit whose whole key the attributes give.
func (s *search) byAttributes(attributes policy.Map) {
	for _, l := range s.spec.Limits {
		s.addTyped(l, attributes)
	}
}

// byValue tries each limit whose key is one attribute.
func (s *search) byValue(value string) {
	for _, l := range s.spec.Limits {
		if len(l.Key) == 1 && (l.Key[0] != "ip" || isAddress(value)) {
			s.addTyped(l, policy.Map{l.Key[0]: value})
		}
	}
}

func isAddress(text string) bool {
	address, _, _ := strings.Cut(text, "/")
	_, err := netip.ParseAddr(address)
	return err == nil
}

func (s *search) addTyped(l policy.Limit, attributes policy.Map) {
	b, err := s.admin.find(Target{Limit: l.Name, Attributes: attributes})
	if err != nil || len(l.Key) == 0 {
		return
	}
	c, _ := s.candidate(b.key)
	c.typed = true
	c.values = b.values
	if !slices.ContainsFunc(c.limits, func(added policy.Limit) bool { return added.Name == l.Name }) {
		c.limits = append(c.limits, l)
	}
}

// parsePairs reads "user=42 region=eu". It returns nil for any other text.
func parsePairs(text string) policy.Map {
	attributes := policy.Map{}
	for pair := range strings.FieldsSeq(text) {
		name, value, ok := strings.Cut(pair, "=")
		if !ok {
			return nil
		}
		attributes[policy.CanonicalName(name)] = value
	}
	return attributes
}

// looksLikeFingerprint takes text in lower case.
func looksLikeFingerprint(text string) bool {
	whole := len(limit.Key{}.String())
	return len(text) >= summary.ShortFingerprint && len(text) <= whole && strings.Trim(text, "0123456789abcdef") == ""
}

// byFingerprint takes a whole fingerprint, or the start of one that the fleet shows.
func (s *search) byFingerprint(prefix string) {
	known := s.admin.shownKeys()
	var whole limit.Key
	if whole.UnmarshalText([]byte(prefix)) == nil {
		known[whole] = true
	}
	maps.DeleteFunc(known, func(key limit.Key, _ bool) bool { return !strings.HasPrefix(key.String(), prefix) })
	s.addKnown(slices.Collect(maps.Keys(known)))
}

// byPart looks through the values that this node has seen.
func (s *search) byPart(part string) {
	part = strings.ToLower(part)
	var keys []limit.Key
	for key, values := range s.values {
		if slices.ContainsFunc(values, func(v string) bool { return strings.Contains(strings.ToLower(v), part) }) {
			keys = append(keys, key)
		}
	}
	s.addKnown(keys)
}

// addKnown adds fingerprints, which do not say what attributes they were made of.
func (s *search) addKnown(keys []limit.Key) {
	slices.SortFunc(keys, func(a, b limit.Key) int { return strings.Compare(a.String(), b.String()) })
	for _, key := range keys[:min(len(keys), maxSimilar)] {
		c, isNew := s.candidate(key)
		if !isNew {
			continue
		}
		c.values = s.values[key]
		for _, l := range s.spec.Limits {
			if len(l.Key) > 0 && (c.values == nil || len(l.Key) == len(c.values)) {
				c.limits = append(c.limits, l)
			}
		}
	}
}
