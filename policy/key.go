package policy

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
)

// key is the attributes that tell buckets, callers or sharers apart.
//
// It is encoded as each value's length, a uvarint, and then its bytes. Buckets
// in Redis are found by a fingerprint of this encoding, so it can never change.
type key []*attribute

// missingKey is the one bucket of requests that lack a key. It encodes an empty
// value, which no limit's key holds.
const missingKey = 0

const (
	// maxBuckets is how many buckets of one limit a request may be charged to.
	maxBuckets = 16
	// maxPartBuckets replaces it for a key that has parts, which no client can add by a trick of spelling.
	maxPartBuckets = 10_000
)

// encode returns the encoding of the key's usual reading, how many of its values
// are absent or empty, and whether the key may have other choices.
func (k key) encode(r *request) (encoded []byte, missing int, several bool) {
	if len(k) != 1 {
		return k.encodeParts(r)
	}
	// Most keys are one attribute, whose encoding all rules keyed by it share.
	v := r.value(k[0])
	if v.encoded == nil {
		v.encode(r)
	}
	if v.text == "" {
		missing = 1
	}
	return v.encoded, missing, v.roles&charged != 0 || v.ambiguous != ""
}

func (k key) encodeParts(r *request) (encoded []byte, missing int, several bool) {
	for i := range k {
		_, absent, multiple := k[i : i+1].encode(r)
		missing += absent
		several = several || multiple
	}
	start := len(r.scratch)
	for _, a := range k {
		r.scratch = append(r.scratch, r.value(a).encoded...)
	}
	return slices.Clip(r.scratch[start:]), missing, several
}

func (x *reading) encode(r *request) {
	if x.standIn {
		x.encodeStandIn(r)
		return
	}
	text := x.text
	if x.addr.Is6() {
		text = r.scratch.client(x.addr, r.ipv6Prefix)
	}
	b := append(binary.AppendUvarint(r.scratch, uint64(len(text))), text...)
	x.encoded = slices.Clip(b[len(r.scratch):])
	r.scratch = b
}

// choices returns in how many ways the key can be read, and why it cannot be
// used, if so. Beyond maxBuckets it counts only the usual reading.
func (k key) choices(r *request) (n int, ambiguous string) {
	n = 1
	most := maxBuckets
	for _, a := range k {
		v := r.value(a)
		n *= v.chargedCount()
		if v.parts {
			most = maxPartBuckets
		}
		if n > most && v.parts {
			return 1, fmt.Sprintf("%s has more than %d values", a.name, most)
		}
		if n > most {
			return 1, a.name + " " + cmp.Or(v.ambiguous, tooManyReadings)
		}
		if v.ambiguous != "" && ambiguous == "" {
			ambiguous = a.name + " " + v.ambiguous
		}
	}
	return n, ambiguous
}

// encodeChoice encodes one of the key's choices. Choice 0 is the usual reading.
func (k key) encodeChoice(r *request, choice int) (encoded []byte, missing bool) {
	var parts [maxKeyAttributes][]byte
	for i, a := range k {
		v := r.value(a)
		n := v.chargedCount()
		x := v.chargedAt(choice % n)
		choice /= n
		if x.encoded == nil {
			x.encode(r)
		}
		parts[i] = x.encoded
		missing = missing || x.text == ""
	}
	start := len(r.scratch)
	for _, part := range parts[:len(k)] {
		r.scratch = append(r.scratch, part...)
	}
	return slices.Clip(r.scratch[start:]), missing
}

// isOneCaller reports whether the key's choices differ only in how a credential is spelled.
func (k key) isOneCaller(r *request) bool {
	return !slices.ContainsFunc(k, func(a *attribute) bool {
		v := r.value(a)
		return v.disputed() || v.chargedCount() > 1 && !a.holdsCredentials()
	})
}

// complete reports whether the request sent every attribute of the key.
func (k key) complete(r *request) bool {
	return !slices.ContainsFunc(k, func(a *attribute) bool {
		v := r.value(a)
		return !v.present && !v.standIn
	})
}

// caller returns one identity for all spellings of a request, or nil if it has
// none of the key's attributes.
func (k key) caller(r *request) []byte {
	encoded, missing, several := k.encode(r)
	if several {
		// Decoding a value or dropping its parameters shortens it.
		choices, _ := k.choices(r)
		for choice := 1; choice < choices; choice++ {
			other, lacking := k.encodeChoice(r, choice)
			if !lacking && (missing > 0 || len(other) <= len(encoded)) {
				encoded, missing = other, 0
			}
		}
	}
	if missing == len(k) {
		return nil
	}
	return encoded
}

// KeyValues decodes a Hit's Key into the values of its attributes. An IPv6
// address appears as its network, or as the IPv4 address that it stands for.
// The bucket shared by requests that lack a key has one value, the empty string.
// The values may be secrets.
func KeyValues(key []byte) []string {
	var values []string
	for len(key) > 0 {
		length, n := binary.Uvarint(key)
		if n <= 0 || length > uint64(len(key)-n) {
			return nil
		}
		values = append(values, string(key[n:][:length]))
		key = key[n:][length:]
	}
	return values
}

// Key returns the Key that a Hit on the limit at that index would have, from the
// key's attributes alone and whatever the limit matches. A capture may be given
// as path.NAME or through path. For the bucket shared by requests that lack a
// key, give an attribute as the empty string.
func (p *Policy) Key(limit int, a Attributes) ([]byte, error) {
	keys, err := p.Keys(limit, a)
	if err != nil {
		return nil, err
	}
	return keys[0], nil
}

// Keys returns the Key, and then those that the same caller is also charged to
// for another spelling of a credential, such as a cookie's decoded value.
func (p *Policy) Keys(limit int, a Attributes) ([][]byte, error) {
	if limit < 0 || limit >= len(p.compiledLimits) {
		return nil, fmt.Errorf("the policy has no limit at index %d", limit)
	}
	r := &request{derivedMayBeGiven: true}
	r.reset(p, a)
	p.findClass(r)
	l := &p.spec.Limits[limit]
	k := p.compiledLimits[limit].key
	for _, attr := range k {
		v := r.value(attr)
		switch {
		case v.text != "":
		case v.present && l.OnMissingKey == MissingShared:
			return [][]byte{{missingKey}}, nil
		default:
			return nil, fmt.Errorf("limit %q needs a value for %s", l.Name, attr.name)
		}
		if !attr.holdsCredentials() {
			v.others = nil
		}
	}
	var keys [][]byte
	choices, _ := k.choices(r)
	for choice := range choices {
		if encoded, missing := k.encodeChoice(r, choice); !missing {
			keys = append(keys, encoded)
		}
	}
	return keys, nil
}
