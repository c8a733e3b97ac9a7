package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/headgate-go/headgate/cmd/headgate/internal/node/summary"
	"github.com/headgate-go/headgate/limit"
	"github.com/headgate-go/headgate/policy"
)

// maxSearchBytes is as long as a token gets.
const maxSearchBytes = 8 << 10

// FindRequest is the body of POST /v1/find. It has Text or Attributes.
type FindRequest struct {
	// Text is a key value, a fingerprint or its first digits, or ATTR=VALUE pairs.
	// For an admin it may also be a part of a value that the node has seen.
	Text       string            `json:"text,omitzero"`
	Attributes map[string]string `json:"attributes,omitzero"`
}

// Found answers POST /v1/find.
type Found struct {
	Scope   Scope         `json:"scope"`
	Callers []FoundCaller `json:"callers"`
	// Waiting counts the nodes that have yet to say whether they denied them. Ask again in a second.
	Waiting int `json:"waiting"`
}

// FoundCaller is all that the fleet knows of one key.
type FoundCaller struct {
	Identity
	// Seen says that it has used a limit, been denied or been given an override.
	Seen   bool      `json:"seen"`
	Limits []Balance `json:"limits"`
	// Denials has the latest first.
	Denials   []Caller   `json:"denials"`
	Overrides []Override `json:"overrides"`
}

func (a *Admin) findCallers(c apiRequest) (none Found, err error) {
	request, err := decode[FindRequest](c)
	if err != nil {
		return none, err
	}
	scope, err := a.scopeOf(AllNodes)
	if err != nil {
		return none, err
	}
	s := search{presenter: a.presenter(c.role, a.control.State()), admin: a, denied: scope.callers()}
	tags, err := s.run(request)
	if err != nil {
		return none, err
	}

	ctx, cancel := context.WithTimeout(c.Context(), balanceTimeout)
	defer cancel()
	callers := mapSlice(s.candidates, func(c *candidate) FoundCaller { return s.describe(ctx, c) })
	// Any text is a possible value, so only a guess that finds nobody else is worth showing.
	if slices.ContainsFunc(callers, func(c FoundCaller) bool { return c.Seen }) {
		callers = slices.DeleteFunc(callers, func(c FoundCaller) bool { return !c.Seen })
	}
	return Found{Scope: scope.describe(), Callers: callers, Waiting: a.view.Ask(scope.fleet, tags)}, nil
}

// run finds the candidates, and returns what to ask the other nodes.
func (s *search) run(request FindRequest) (tags []summary.Tag, err error) {
	text := strings.TrimSpace(request.Text)
	switch {
	case (text == "") == (len(request.Attributes) == 0):
		return nil, errors.New("give either text, such as a key value or a fingerprint, or attributes")
	case len(text) > maxSearchBytes:
		return nil, fmt.Errorf("the text to find is at most %d bytes", maxSearchBytes)
	case text == "":
		attributes, err := canonicalAttributes(request.Attributes)
		if err != nil {
			return nil, err
		}
		s.byAttributes(attributes)
	default:
		s.byAttributes(parsePairs(text))
		if name, value, ok := strings.Cut(text, "="); ok { // One value, which may hold spaces.
			s.byAttributes(policy.Map{policy.CanonicalName(name): value})
		}
		if len(s.candidates) == 0 {
			s.byValue(text)
		}
	}
	for _, c := range s.candidates {
		tags = append(tags, summary.TagOf(c.key.String()))
	}
	if prefix := strings.ToLower(text); looksLikeFingerprint(prefix) {
		s.byFingerprint(prefix)
		tags = append(tags, summary.TagOf(prefix))
	}
	if text != "" && s.role == RoleAdmin {
		s.byPart(text)
	}
	return tags, nil
}

func (s *search) describe(ctx context.Context, c *candidate) FoundCaller {
	found := FoundCaller{Limits: s.balances(ctx, c), Denials: []Caller{}, Overrides: []Override{}}
	// inUse has the keys, as attributes, of the limits under which the caller has been seen.
	inUse := map[string]bool{}
	seenUnder := func(limitName string) {
		found.Seen = true
		if key := s.keyOf(limitName); len(key) > 0 {
			inUse[strings.Join(key, " ")] = true
		}
		if len(found.Key) == 0 {
			found.Identity = s.identity(s.role, limitName, c.key, c.values)
		}
	}
	for _, denial := range s.denied {
		if denial.Fingerprint == c.key {
			found.Denials = append(found.Denials, s.caller(denial))
			seenUnder(denial.Limit)
		}
	}
	slices.SortStableFunc(found.Denials, func(a, b Caller) int { return b.LastDenied.Compare(a.LastDenied) })
	for _, o := range s.overrides {
		if o.Fingerprint == c.key {
			found.Overrides = append(found.Overrides, o)
			seenUnder(o.Limit)
		}
	}
	for _, b := range found.Limits {
		if b.used() {
			seenUnder(b.Name)
		}
	}

	if found.Seen {
		found.Limits = slices.DeleteFunc(found.Limits, func(b Balance) bool { return !inUse[strings.Join(s.keyOf(b.Name), " ")] })
	} else {
		found.Key = possibleKey(found.Limits)
	}
	found.Fingerprint = c.key
	if c.typed && s.role != RoleAdmin {
		found.hideFingerprint()
	}
	return found
}

// possibleKey names a value that no limit has seen by every attribute that it could be.
func possibleKey(limits []Balance) []KeyPart {
	if len(limits) == 0 {
		return []KeyPart{}
	}
	key := limits[0].Key
	if len(key) != 1 {
		return key
	}
	var attributes []string
	for _, b := range limits {
		if len(b.Key) == 1 && !slices.Contains(attributes, b.Key[0].Attribute) {
			attributes = append(attributes, b.Key[0].Attribute)
		}
	}
	return []KeyPart{{strings.Join(attributes, " or "), key[0].Value}}
}

// hideFingerprint keeps a viewer from learning which guess a logged fingerprint stands for.
func (f *FoundCaller) hideFingerprint() {
	f.Fingerprint = limit.Key{}
	for i := range f.Denials {
		f.Denials[i].Fingerprint = limit.Key{}
		f.Denials[i].Override = nil
	}
	for i := range f.Overrides {
		f.Overrides[i].Fingerprint = limit.Key{}
	}
}
