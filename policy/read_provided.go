package policy

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"
)

// Resolver answers for a policy's jwt and lookups during one classification. It
// must not wait, nor keep the strings that it is given.
type Resolver interface {
	// Token is asked about a token that was found in the attribute from.
	Token(from, token string) Answer
	// Lookup is asked about the key of the named lookup.
	Lookup(name, key string) Answer
}

// Answer is what a token or a lookup says of a caller.
type Answer struct {
	Status AnswerStatus
	// Fields are sorted by name. A list has one for each member.
	Fields []Field
}

// Field is a claim of a token, or a field of a lookup's answer.
type Field struct{ Name, Value string }

// AnswerStatus says whether an Answer has fields, and if not, why.
type AnswerStatus uint8

const (
	// Absent means that there is no credential, or that it is a bad token.
	Absent AnswerStatus = iota
	// Unknown means that the lookup's service does not know the key.
	Unknown
	// Unavailable means that the service or the issuer's keys cannot be reached.
	Unavailable
	// Pending means that the answer must be waited for.
	Pending
	// Known means that Fields describe the caller.
	Known
)

// Named returns the fields with that name.
func (a Answer) Named(name string) []Field {
	start, _ := slices.BinarySearchFunc(a.Fields, name, func(f Field, name string) int { return strings.Compare(f.Name, name) })
	end := start
	for end < len(a.Fields) && a.Fields[end].Name == name {
		end++
	}
	return a.Fields[start:end]
}

// providerAnswer is one provider's Answer for one request.
type providerAnswer struct {
	generation uint64 // the request that it belongs to
	Answer
	// standIn, unless empty, is the credential by which the caller is counted for lack of a field.
	standIn string
	// ambiguous means that servers could read the credential in different ways.
	ambiguous bool
}

// readProvided reads jwt.CLAIM or NAME.FIELD. What the request itself has under
// that name counts only if an operator gave it.
func (r *request) readProvided(a *attribute, v *value) {
	if (r.derivedMayBeGiven || r.providedMayBeGiven) && r.attributes != nil {
		if text, ok := r.attributes.Attribute(a.name); ok {
			v.add(text, alternative)
			return
		}
	}
	answer := r.ask(a.provider)
	fields := answer.Named(a.name[len(a.provider.name)+1:])
	switch {
	case answer.ambiguous:
		v.add("", alternative)
		v.setOverflow()
		v.ambiguous = "comes from a credential that is repeated, or can be read in several ways"
	case len(fields) > 0:
		v.setMembers(fields)
	default:
		v.absence = answer.Status
		v.text = answer.standIn
		v.standIn = answer.standIn != ""
	}
}

// setMembers makes a list fit a pattern if any member does. As a key it is its first member.
func (v *value) setMembers(members []Field) {
	v.add(members[0].Value, alternative)
	for _, member := range members[1:] {
		v.others = append(v.others, reading{text: member.Value, role: synonym})
		v.roles = synonym
		v.multiple = true
	}
}

func (r *request) ask(p *provider) *providerAnswer {
	answer := &r.answers[p.id]
	if answer.generation == r.generation {
		return answer
	}
	switch {
	case r.resolver == nil:
		*answer = providerAnswer{}
	case p.name == jwtName:
		*answer = r.askIssuers(p)
	default:
		*answer = r.askLookup(p)
	}
	answer.generation = r.generation
	r.pending = r.pending || answer.Status == Pending
	return answer
}

// askIssuers returns the claims of the request's first good token.
func (r *request) askIssuers(p *provider) (unchecked providerAnswer) {
	for _, from := range p.credentials {
		v := r.value(from)
		if !v.present {
			continue
		}
		var answer providerAnswer
		switch {
		case !v.disputed():
			answer = r.askAboutToken(from, v.credential())
		case from.kind == kindCookie && v.count() <= maxTokenCookies:
			answer = r.askAboutCookies(from, v)
		default:
			answer.ambiguous = true
		}
		switch {
		case answer.ambiguous || answer.Status == Known || answer.Status == Pending:
			return answer
		case answer.Status == Unavailable:
			unchecked = answer
		}
	}
	return unchecked
}

func (r *request) askAboutToken(from *attribute, credential string) providerAnswer {
	token := withoutScheme(credential)
	answer := providerAnswer{Answer: r.resolver.Token(from.name, token)}
	if answer.Status == Unavailable {
		answer.standIn = token
	}
	return answer
}

// maxTokenCookies bounds the signature checks of one request.
const maxTokenCookies = 4

// askAboutCookies is for a repeated cookie, which browsers send when an old one has
// another domain or path. It is ambiguous only if it has good tokens of two users.
func (r *request) askAboutCookies(from *attribute, v *value) (best providerAnswer) {
	for i := range v.chargedCount() {
		answer := r.askAboutToken(from, v.chargedAt(i).text)
		switch {
		case answer.Status == Pending:
			return answer
		case answer.Status == Known && best.Status == Known:
			if !isOneUser(answer.Answer, best.Answer) {
				return providerAnswer{ambiguous: true}
			}
		case answer.Status == Known || best.Status == Absent:
			best = answer
		}
	}
	return best
}

func isOneUser(a, b Answer) bool {
	isSame := func(claim string) bool { return slices.Equal(a.Named(claim), b.Named(claim)) }
	return len(a.Named("sub")) > 0 && isSame("sub") && isSame("iss") || slices.Equal(a.Fields, b.Fields)
}

func withoutScheme(credential string) string {
	if _, token, ok := splitCredential(kindCredential, credential); ok {
		return token
	}
	return credential
}

func (r *request) askLookup(p *provider) providerAnswer {
	v := r.value(p.credentials[0])
	if !v.present {
		// A key that comes from another provider shares its fate.
		return providerAnswer{Answer: Answer{Status: v.absence}, standIn: v.text}
	}
	if v.disputed() {
		return providerAnswer{ambiguous: true}
	}
	key := v.credential()
	if key == "" {
		return providerAnswer{}
	}
	return providerAnswer{Answer: r.resolver.Lookup(p.name, key), standIn: key}
}

// credential returns the reading that all spellings of a value have in common, as
// key.caller does. Otherwise each spelling of a known key would be a new, unknown caller.
func (v *value) credential() string {
	text := v.text
	for i := range v.others {
		if x := &v.others[i]; x.role&charged != 0 && len(x.text) <= len(text) {
			text = x.text
		}
	}
	return text
}

const (
	standInPrefix = "unidentified:"
	// standInDigest is how many bytes of a credential's SHA-256 stand for it.
	standInDigest = 16
	standInLength = len(standInPrefix) + 2*standInDigest
)

// encodeStandIn encodes a credential that takes the place of a field in a key.
// Its length is written in two bytes where one would do. No value is encoded
// so, and therefore no field can reach its bucket. It holds a digest, because
// operators are shown a key's values and should not be shown a live token.
func (x *reading) encodeStandIn(r *request) {
	start := len(r.scratch)
	r.scratch = append(r.scratch, x.text...)
	sum := sha256.Sum256(r.scratch[start:])
	b := append(r.scratch[:start], byte(standInLength)|0x80, 0)
	b = append(b, standInPrefix...)
	b = hex.AppendEncode(b, sum[:standInDigest])
	x.encoded = slices.Clip(b[start:])
	r.scratch = b
}

// setRates gives hits the text of their limit's rate_from.
func (r *request) setRates(hits []Hit, rateFrom *attribute) {
	v := r.value(rateFrom)
	if !v.present || v.disputed() {
		return
	}
	for i := range hits {
		hits[i].Rate = v.text
	}
}
