package policy

import (
	"crypto/sha256"
	"strings"
)

// kind says where an attribute's value comes from and how it is read.
type kind uint8

const (
	kindText kind = iota
	kindIP
	kindMethod
	kindHost
	kindPath
	kindHeader
	kindCredential
	kindCookie
	kindQuery
	kindRPC  // grpc.service and grpc.method, which are segments of a path
	kindWord // command, subcommand and kind, whose case Sent.AnyCase may make irrelevant

	// Classify derives the rest from other attributes.
	kindPriority
	kindCapture
	kindPathKey  // path, as part of a key
	kindProvided // by a token or a lookup
	kindFolded   // another attribute, under ignore_case
)

func (a *attribute) holdsCredentials() bool {
	if a.kind == kindFolded {
		return a.source.holdsCredentials()
	}
	return a.kind == kindHeader || a.kind == kindCredential || a.kind == kindCookie
}

var kinds = map[string]kind{
	"ip": kindIP, "method": kindMethod, "host": kindHost, "path": kindPath, "priority": kindPriority,
	"grpc.service": kindRPC, "grpc.method": kindRPC,
	"command": kindWord, "subcommand": kindWord, "kind": kindWord,
}

// kindOf takes a canonical name that is no capture.
func kindOf(name string) kind {
	switch {
	case strings.HasPrefix(name, "cookie."):
		return kindCookie
	case strings.HasPrefix(name, "query."):
		return kindQuery
	case strings.HasSuffix(strings.ToLower(name), "authorization"):
		return kindCredential
	case strings.HasPrefix(name, headerPrefix):
		return kindHeader
	}
	return kinds[name]
}

// attribute is a name that rules read. Rules share one for each name, except for
// those whose meaning depends on the rule's own path patterns.
type attribute struct {
	name string
	kind kind
	id   int // in request.values

	// list means that patterns are compared with each member of a header's list.
	list bool
	// verbatim means that some pattern, such as a digest, could not be normalised
	// as values are, so it is compared with their lower-case spelling too.
	verbatim bool

	// For a capture or a path in a key: the path entries that apply, in order of preference.
	paths []*entry
	// For a path in a key: the path itself. For a folded attribute: the original.
	source *attribute
	// folded is its copy for ignore_case, once a limit needs that.
	folded *attribute
	// provider is nil unless the value comes from a token or a lookup.
	provider *provider
}

// request is the working memory of a classification. Attributes are fetched when
// a rule first needs them, and a generation number saves clearing the others.
type request struct {
	attributes Attributes
	detailed   Detailed // the same, if it is that
	ipv6Prefix int
	// class is the lowest class that the request may have, and classes has a bit for each.
	class   Class
	classes uint8
	// derivedMayBeGiven lets the caller state captures and the priority itself.
	derivedMayBeGiven bool
	// providedMayBeGiven lets it state claims and the fields of lookups.
	providedMayBeGiven bool
	// headIsGet makes a HEAD fit a pattern for GET for certain.
	headIsGet bool
	// irregularPath means that the path has parameters, backslashes or dot segments.
	irregularPath bool

	resolver Resolver
	// pending means that the resolver has not answered something that a rule needs.
	pending bool
	answers []providerAnswer // by provider

	generation uint64
	values     []value
	sent       Sent
	scratch    scratch
	candidates []int32
	options    []int
}

// maxScratch is the most memory that one request leaves for the next.
const maxScratch = 1 << 20

func (r *request) reset(p *Policy, a Attributes) {
	if len(r.values) < p.attributeCount || cap(r.scratch) > maxScratch {
		r.values = make([]value, p.attributeCount)
		r.scratch = nil
	}
	if len(r.answers) < len(p.providers) {
		r.answers = make([]providerAnswer, len(p.providers))
	}
	r.pending = false
	r.attributes = a
	r.ipv6Prefix = p.spec.IPv6Prefix
	r.detailed, _ = a.(Detailed)
	r.generation++
	r.irregularPath = false
	r.scratch = r.scratch[:0]
	r.candidates = r.candidates[:0]
}

func (r *request) value(a *attribute) *value {
	v := &r.values[a.id]
	if v.generation != r.generation {
		r.fetch(a, v)
	}
	return v
}

func (r *request) fetch(a *attribute, v *value) {
	others := v.others[:0]
	*v = value{}
	v.generation = r.generation
	v.others = others
	switch {
	case a.kind >= kindPriority:
		r.derive(a, v)
	case r.detailed != nil:
		r.fetchDetail(a, v)
	case r.attributes != nil:
		if text, ok := r.attributes.Attribute(a.name); ok {
			r.read(a, v, text)
		}
	}
}

func (r *request) fetchDetail(a *attribute, v *value) {
	sent := r.detail(a.name)
	v.ambiguous = sent.Ambiguous
	if sent.Optional {
		v.setOptional()
	}
	v.parts = sent.Parts
	v.anyCase = sent.AnyCase
	if len(sent.Values) > maxReadings && !sent.Parts {
		v.setOverflow()
	}
	for _, text := range sent.Values {
		r.read(a, v, text)
	}
}

// detail returns what the request sent for a name. The next call replaces it.
func (r *request) detail(name string) *Sent {
	r.sent = Sent{Values: r.sent.Values[:0]}
	if r.detailed != nil {
		r.detailed.Detail(name, &r.sent)
	} else if text, ok := r.attributes.Attribute(name); ok {
		r.sent.Add(text)
	}
	return &r.sent
}

// read adds the readings of one text that was sent.
func (r *request) read(a *attribute, v *value, text string) {
	switch a.kind {
	case kindIP:
		r.readIP(v, text)
	case kindMethod:
		r.readMethod(v, text)
	case kindHost:
		v.add(r.scratch.host(text), alternative)
	case kindPath:
		r.readPath(a, v, text)
	case kindHeader, kindCredential:
		r.readHeader(a, v, text)
	case kindCookie:
		r.readCookie(v, text)
	case kindRPC, kindWord:
		r.addFolded(v, text)
	default:
		v.add(text, alternative)
	}
}

// addFolded adds an alternative that patterns may fit in any letter case.
func (r *request) addFolded(v *value, text string) *reading {
	x := v.add(text, alternative)
	if x != nil {
		if lower := r.scratch.lower(text); lower != text {
			x.lower = lower
		}
	}
	return x
}

func (r *request) derive(a *attribute, v *value) {
	switch a.kind {
	case kindPathKey:
		r.readPathKey(a, v)
		return
	case kindProvided:
		r.readProvided(a, v)
		return
	case kindFolded:
		r.readFolded(a, v)
		return
	}
	if r.derivedMayBeGiven && r.attributes != nil {
		if text, ok := r.attributes.Attribute(a.name); ok {
			v.add(text, alternative)
			return
		}
	}
	if a.kind == kindCapture {
		r.readCapture(a, v)
		return
	}
	v.add(r.class.String(), alternative)
	if r.classes != 1<<r.class {
		for _, class := range classesLowestFirst {
			if r.classes&(1<<class) != 0 {
				v.add(class.String(), alternative)
			}
		}
	}
}

func (r *request) digest(x *reading) string {
	if x.digest == "" {
		start := len(r.scratch)
		r.scratch = append(r.scratch, x.text...)
		sum := sha256.Sum256(r.scratch[start:])
		r.scratch = append(r.scratch[:start], sum[:]...)
		x.digest = r.scratch.since(start)
	}
	return x.digest
}
