package policy

import (
	"cmp"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"
)

// JWT names an issuer whose tokens give the attributes jwt.CLAIM.
type JWT struct {
	// Issuer must equal a token's iss.
	Issuer string
	// Audience, unless empty, must have a member in a token's aud.
	Audience []string
	// Keys is the URL or the file of the issuer's public keys, as a JWKS or PEM.
	// The default is what the issuer's discovery document names.
	Keys string
	// From is the attribute that holds the token. The default is header.authorization.
	From string
	// Leeway is how long after its expiry a token still counts.
	Leeway time.Duration
}

// KeysAreFile reports whether Keys names a file.
func (j JWT) KeysAreFile() bool { return j.Keys != "" && !strings.Contains(j.Keys, "://") }

// Lookup names a service whose answers give the attributes NAME.FIELD.
type Lookup struct {
	Name string
	// Key is the attribute whose value is sent to URL.
	Key string
	URL string
	// TTL is how long an answer is used before the service is asked again. The default is a minute.
	TTL time.Duration
	// Timeout is how long a request waits for an answer. The default is a second.
	Timeout time.Duration
	// MaxBytes bounds the answers that each node keeps. The default is 64 MiB.
	MaxBytes int64
}

// Gives reports whether an attribute is one of the lookup's fields.
func (l Lookup) Gives(attribute string) bool { return familyOf(attribute) == l.Name }

// PublicURL returns a URL without its user and query, either of which may hold a secret.
func PublicURL(text string) string {
	u, err := url.Parse(text)
	if err != nil {
		return ""
	}
	return (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}).String()
}

const (
	// jwtName comes before the dot in the attributes of tokens.
	jwtName = "jwt"

	maxIssuers = 64 // each has a goroutine
	maxLookups = 16 // each has a cache

	defaultTokenAttribute = "header.authorization"
	defaultLookupTTL      = time.Minute
	defaultLookupTimeout  = time.Second
)

var (
	lookupName = regexp.MustCompile(`^[A-Za-z][\w-]{0,63}$`)
	// builtInFamilies are the words before a dot that need no declaration.
	builtInFamilies = []string{"header", "query", "cookie", "path", "body", "grpc"}
)

var jwtKeys = keys[JWT]{
	"issuer":   func(d *decoder, n *yaml.Node, j *JWT) { j.Issuer = d.word(n) },
	"audience": func(d *decoder, n *yaml.Node, j *JWT) { j.Audience = d.audiences(n) },
	"keys":     func(d *decoder, n *yaml.Node, j *JWT) { j.Keys = d.word(n) },
	"from":     func(d *decoder, n *yaml.Node, j *JWT) { j.From = d.word(n) },
	"leeway":   func(d *decoder, n *yaml.Node, j *JWT) { j.Leeway = d.duration(n) },
}

var lookupKeys = keys[Lookup]{
	"name": func(d *decoder, n *yaml.Node, l *Lookup) { l.Name = d.word(n) },
	"key":  func(d *decoder, n *yaml.Node, l *Lookup) { l.Key = d.word(n) },
	"url":  func(d *decoder, n *yaml.Node, l *Lookup) { l.URL = d.word(n) },
	"ttl": func(d *decoder, n *yaml.Node, l *Lookup) {
		l.TTL = positive(d, n, d.duration(n), "the default is 1m")
	},
	"timeout": func(d *decoder, n *yaml.Node, l *Lookup) {
		l.Timeout = positive(d, n, d.duration(n), "the default is 1s")
	},
	"max_bytes": func(d *decoder, n *yaml.Node, l *Lookup) {
		l.MaxBytes = positive(d, n, d.bytes(n), "the default is 64MiB")
	},
}

func (d *decoder) audiences(n *yaml.Node) []string {
	audiences := decodeList(d, n, (*decoder).word)
	d.expect(len(audiences) > 0, n, "at least one name; remove it to accept any")
	return audiences
}

func (s *Spec) cloneCallers() {
	s.Lookups = slices.Clone(s.Lookups)
	s.JWT = slices.Clone(s.JWT)
	for i := range s.JWT {
		s.JWT[i].Audience = slices.Clone(s.JWT[i].Audience)
	}
}

func (r *resolver) callers(s *Spec) {
	r.require(len(s.JWT) <= maxIssuers, field{"jwt"}, "jwt has %d entries, and the most is %d", len(s.JWT), maxIssuers)
	r.require(len(s.Lookups) <= maxLookups, field{"lookups"}, "lookups has %d entries, and the most is %d", len(s.Lookups), maxLookups)
	for i := range s.JWT {
		r.issuer(field{"jwt"}.item(i), &s.JWT[i])
	}
	taken := map[string]bool{}
	for i := range s.Lookups {
		r.lookup(field{"lookups"}.item(i), &s.Lookups[i], taken)
	}
	for i := range s.Limits {
		l := &s.Limits[i]
		at := field{"limits"}.item(i)
		r.require(l.RateFrom == "" || l.Concurrent == 0, at.key("rate_from"), "rate_from does not go with concurrent; give plans their slots in overrides")
		r.require(l.RateFrom == "" || len(l.Key) > 0, at.key("rate_from"), "rate_from gives each caller a rate, so this limit needs a key, such as key: customer.id")
		r.require(!l.IgnoreCase || len(l.Key) > 0, at.key("ignore_case"), "ignore_case applies to the values of a limit's key, and this limit has none")
	}
}

func (r *resolver) issuer(at field, j *JWT) {
	r.require(j.Issuer != "", at, "this entry has no issuer; add the iss of its tokens, such as issuer: https://id.example")
	r.require(j.Keys != "" || isWebURL(j.Issuer), at.key("issuer"), "only an issuer that is a URL has a discovery document; add keys, with a file or a URL")
	r.require(j.Keys == "" || j.KeysAreFile() || isWebURL(j.Keys), at.key("keys"), "keys must be a file's path, or a URL that starts with https:// or http://")
	r.require(!strings.Contains(j.Keys, "-----BEGIN"), at.key("keys"), "keys names a file or a URL; save the key in a file, and give its path")
	r.require(j.Leeway >= 0, at.key("leeway"), "leeway cannot be negative")
	j.From = CanonicalName(cmp.Or(j.From, defaultTokenAttribute))
}

func (r *resolver) lookup(at field, l *Lookup, taken map[string]bool) {
	folded := strings.ToLower(l.Name)
	isReserved := folded == jwtName || slices.Contains(builtInFamilies, folded) || slices.Contains(knownNames, folded)
	r.require(l.Name != "", at, "this lookup has no name; add one, such as name: customer")
	r.require(lookupName.MatchString(l.Name), at.key("name"), "a lookup's name starts its attributes' names, so it is a letter and then up to 63 letters, digits, - and _")
	r.require(!isReserved, at.key("name"), "Headgate's own attributes are called %s; choose another name, such as customer", folded)
	r.require(!taken[folded], at.key("name"), "duplicate name %q; give each lookup its own", l.Name)
	taken[folded] = true

	r.require(l.Key != "", at, "this lookup has no key; add the attribute to send, such as key: header.x-api-key")
	r.require(isWebURL(l.URL), at.key("url"), "a lookup needs a url that starts with http:// or https://, such as http://billing/lookup")
	r.require(l.TTL >= 0 && l.Timeout >= 0 && l.MaxBytes >= 0, at, "ttl, timeout and max_bytes cannot be negative")
	l.Key = CanonicalName(l.Key)
	l.TTL = cmp.Or(l.TTL, defaultLookupTTL)
	l.Timeout = cmp.Or(l.Timeout, defaultLookupTimeout)
	l.MaxBytes = cmp.Or(l.MaxBytes, defaultMaxBytes)
}

func isWebURL(text string) bool {
	u, err := url.Parse(text)
	return err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Hostname() != ""
}

// callers warns of issuers and lookups that do nothing, and of rules that need one.
func (r *linter) callers() {
	s := r.spec
	for i, l := range s.Lookups {
		at := field{"lookups"}.item(i)
		r.attribute(at.key("key"), l.Key)
		r.warnIf(len(r.policy.FieldsRead(l.Name)) == 0, at, "no rule reads this lookup; use a field of its answer, as in key: %s.id", l.Name)
	}
	for i, j := range s.JWT {
		r.attribute(field{"jwt"}.item(i).key("from"), j.From)
	}
	r.warnIf(len(s.JWT) > 0 && len(r.policy.FieldsRead(jwtName)) == 0, field{"jwt"}, "no rule reads a claim; use one, as in key: jwt.sub")
	for i, l := range s.Limits {
		if l.RateFrom == "" {
			continue
		}
		at := field{"limits"}.item(i).key("rate_from")
		r.attribute(at, l.RateFrom)
		r.warnIf(slices.Contains(builtInFamilies, familyOf(l.RateFrom)), at,
			"a client can choose its own rate by sending %s, unless a gateway in front replaces it", l.RateFrom)
	}
}

// undeclared warns of an attribute that looks like a token's or a lookup's, and is
// neither. It is no error, because programs and gateways may give any name.
func (r *linter) undeclared(at field, name string) {
	family := familyOf(name)
	switch {
	case family == "" || r.policy.Provides(name) || slices.Contains(builtInFamilies, family):
	case strings.EqualFold(family, jwtName):
		r.warnIf(true, at, "no token is verified, so HTTP requests have no %s; add a jwt section that names the issuer", name)
	default:
		r.warnIf(len(r.spec.Lookups) > 0, at, "no lookup is called %s, so HTTP requests have no %s", family, name)
	}
}

// familyOf returns what comes before the first dot of a name, if it has one.
func familyOf(name string) string {
	if family, _, dotted := strings.Cut(name, "."); dotted {
		return family
	}
	return ""
}
