// Package sharing defines who may share an answer under a hot_keys rule. Every
// front uses it, through the Gate.
//
// Two requests may share if they ask for the same target and have the same
// credentials. Both are compared as they were sent, not as the policy reads
// them: if two spellings mean the same, the cost is one more read of the backend,
// whereas a wrong guess would give one caller another's answer.
//
// lookup.go is the hot-key stage of a call. sharing.go works out a rule's
// credentials, headers.go compares headers, and partitions.go gives each rule its
// part of a cache. It lies below the Gate, whose Do compares cookies too.
package sharing

import (
	"cmp"
	"encoding/binary"
	"slices"
	"strings"

	"github.com/headgate-go/headgate/internal/header"
	"github.com/headgate-go/headgate/policy"
)

const (
	headerPrefix = "header."
	cookiePrefix = "cookie."
	queryPrefix  = "query."
	cookieHeader = headerPrefix + "cookie"
)

// usualCredentials are credentials under any policy.
var usualCredentials = []string{"header.authorization", cookieHeader, "header.x-api-key"}

// otherCredentialHeaders are those in which widely used APIs take a token, and in
// which authenticating proxies name the caller.
var otherCredentialHeaders = []string{
	"api-key", "apikey", "x-auth-token", "x-access-token", "private-token", "x-goog-api-key", "ocp-apim-subscription-key",
	"remote-user", "x-remote-user", "x-forwarded-user", "x-forwarded-email", "x-auth-request-user", "x-auth-request-email",
	"x-forwarded-client-cert", "x-consumer-id", "cf-access-jwt-assertion", "x-amzn-oidc-identity",
	"x-goog-authenticated-user-id", "x-ms-client-principal", "grpcgateway-cookie",
}

// descriptiveHeaders say what a client is or wants, and so do those that start
// with descriptivePrefixes. A rule that matches on one does not make it a credential.
var (
	descriptiveHeaders = []string{
		"accept", "cache-control", "connection", "host", "origin", "priority", "range", "referer",
		"upgrade", "user-agent", "x-forwarded-for", "x-real-ip", "x-requested-with",
	}
	descriptivePrefixes = []string{"accept-", "content-", "if-", "sec-ch-", "sec-fetch-"}
)

func isDescriptive(attribute string) bool {
	name, isHeader := strings.CutPrefix(attribute, headerPrefix)
	starts := func(prefix string) bool { return strings.HasPrefix(name, prefix) }
	return isHeader && (slices.Contains(descriptiveHeaders, name) || slices.ContainsFunc(descriptivePrefixes, starts))
}

// Rule is what one hot_keys rule, under one policy, compares. It is immutable.
type Rule struct {
	// These are names of headers, in lower case.
	targetHeaders, credentialHeaders []string
	// wireAttributes are the credentials that are headers, cookies or parameters.
	// ownAttributes are the keys that only the program knows, such as a user.
	wireAttributes, ownAttributes []string

	ignoredCookies, ignoredParameters []string
	ignoresAllCookies                 bool
}

// NewRule returns the Rule for h, which is one of p's.
func NewRule(p *policy.Policy, h *policy.HotKey) *Rule {
	r := &Rule{ignoredCookies: withPrefix(h.Ignore, cookiePrefix), ignoredParameters: withPrefix(h.Ignore, queryPrefix)}
	r.ignoresAllCookies = slices.Contains(h.Ignore, cookieHeader)
	isIgnored := func(name string) bool {
		return slices.Contains(h.Ignore, name) || strings.HasPrefix(name, cookiePrefix) && r.ignoresAllCookies
	}
	// The rule's own key separates even public answers, as a part of the target does.
	target := slices.DeleteFunc(slices.Concat(forwardedTarget, h.Key), isIgnored)
	r.targetHeaders = withPrefix(target, headerPrefix)

	for _, name := range identifying(p) {
		switch {
		case isIgnored(name) || slices.Contains(target, name):
		case isOnWire(name):
			r.wireAttributes = append(r.wireAttributes, name)
		case !isStandard(name):
			r.ownAttributes = append(r.ownAttributes, name)
		}
	}
	r.credentialHeaders = withPrefix(r.wireAttributes, headerPrefix)
	for _, name := range otherCredentialHeaders {
		if !isIgnored(headerPrefix+name) && !slices.Contains(r.targetHeaders, name) {
			r.credentialHeaders = append(r.credentialHeaders, name)
		}
	}
	return r
}

// identifying returns the attributes that may tell callers apart under p: its
// keys, and what else it reads from the wire, since an exemption or an override
// can rest on a token too.
func identifying(p *policy.Policy) []string {
	names := slices.Concat(usualCredentials, p.KeyAttributes())
	for _, name := range p.Reads() {
		if isOnWire(name) && !isDescriptive(name) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func isOnWire(name string) bool {
	return strings.HasPrefix(name, headerPrefix) || strings.HasPrefix(name, cookiePrefix) || strings.HasPrefix(name, queryPrefix)
}

// isStandard reports whether every request of its front has the attribute.
func isStandard(name string) bool {
	kind, _, _ := strings.Cut(name, ".")
	return slices.Contains([]string{"ip", "method", "host", "path", "priority", "grpc"}, kind)
}

// withPrefix returns the names that start with prefix, without it.
func withPrefix(names []string, prefix string) (rest []string) {
	for _, name := range names {
		if name, ok := strings.CutPrefix(name, prefix); ok {
			rest = append(rest, name)
		}
	}
	return rest
}

// Request is a request as its front received it.
type Request struct {
	// Target is what identifies the read besides its query and header, such as the host.
	Target []string
	// Query is the raw query string.
	Query string
	// Header is the header or metadata. If it is nil, the request has only its attributes.
	Header header.Fields
	// Dropped names, in lower case, the headers that the backend will not see.
	Dropped []string
	// Varying, if set, gives the Variant of a hotkey.Query. Partial is as there.
	Varying Varying
	Partial bool
}

// Varying is a request whose answer may depend on its header.
type Varying interface{ Variant(vary string) string }

// appendTarget appends what identifies the read, whoever asks.
func (r *Rule) appendTarget(b []byte, req *Request) []byte {
	for _, part := range req.Target {
		b = appendText(b, part)
	}
	if req.Header == nil {
		return b
	}
	b = appendText(b, withoutPairs(req.Query, "&", r.ignoredParameters))
	return r.appendHeaders(b, req, r.targetHeaders)
}

// appendCredentials appends who asks, which is nothing for an anonymous request.
//
// A program that gives no Header names its callers as it likes, and its rule
// says whether they share. Only headers, cookies and parameters count there.
func (r *Rule) appendCredentials(b []byte, req *Request, attributes policy.Attributes) []byte {
	names := r.wireAttributes
	if req.Header != nil {
		names = r.ownAttributes
		b = r.appendHeaders(b, req, r.credentialHeaders)
	} else if m, ok := attributes.(policy.Map); ok {
		return r.appendFromMap(b, m)
	}
	for _, name := range names {
		value, _ := attributes.Attribute(name)
		b = r.appendAttribute(b, name, value)
	}
	return b
}

// appendFromMap looks through m once, which is faster than asking it for absent
// headers. It also finds the cookies that no rule names.
func (r *Rule) appendFromMap(b []byte, m policy.Map) []byte {
	type attribute struct{ name, value string }
	found := make([]attribute, 0, 4) // on the stack, for ordinary requests
	for name, value := range m {
		if len(name) <= len(queryPrefix) {
			continue // ip, method, host or path
		}
		if credential, ok := r.credentialNamed(name); ok {
			found = append(found, attribute{credential, value})
		}
	}
	if len(found) > 1 {
		slices.SortFunc(found, func(x, y attribute) int { return cmp.Or(cmp.Compare(x.name, y.name), cmp.Compare(x.value, y.value)) })
	}
	for _, a := range found {
		b = r.appendAttribute(b, a.name, a.value)
	}
	return b
}

// credentialNamed returns the usual name of an attribute, if it is a credential.
func (r *Rule) credentialNamed(name string) (string, bool) {
	if cookie, ok := strings.CutPrefix(name, cookiePrefix); ok {
		return name, !r.ignoresAllCookies && !slices.Contains(r.ignoredCookies, cookie)
	}
	for _, known := range r.wireAttributes {
		if name == known || header.SameName(name, known) {
			return known, true
		}
	}
	return "", false
}

func (r *Rule) appendAttribute(b []byte, name, value string) []byte {
	if name == cookieHeader {
		value = withoutPairs(value, ";", r.ignoredCookies)
	}
	if value == "" {
		return b
	}
	return appendText(appendText(b, name), value)
}

// appendText prefixes text with its length, so that no two lists look alike.
func appendText(b []byte, text string) []byte {
	return append(binary.AppendUvarint(b, uint64(len(text))), text...)
}
