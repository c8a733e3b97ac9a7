package policy

import (
	"cmp"
	"net/netip"
)

// value is what one request has for an attribute: its usual reading and, rarely,
// the other readings that servers give it.
type value struct {
	generation uint64 // the request that it belongs to
	reading
	others []reading
	// ambiguous says why the value cannot be a key, as in Sent.
	ambiguous string

	present bool
	// absence says why a token or a lookup gave no value.
	absence AnswerStatus
	// multiple means that patterns must be compared with more than the usual reading.
	multiple bool
	// optional means that some servers see no value, and overflow that there were
	// more readings than are kept.
	optional, overflow bool
	// parts is Sent.Parts.
	parts bool
	// roles are those of all the others together.
	roles role
}

// reading is one text that a server may take an attribute to have.
type reading struct {
	text string
	// lower is text in lower case, if that differs and patterns ignore case.
	lower string
	role  role
	// joined means that text is a path in which escapedSlash stands for %2F.
	joined bool
	// anyCase is Sent.AnyCase.
	anyCase bool
	// standIn means that the value is absent, and text is the credential that a key uses instead.
	standIn bool

	// These are made on first use.
	parsed  bool
	addr    netip.Addr
	encoded []byte
	digest  string
}

// role says what a reading other than the usual one is used for. In any role, a
// pattern that fits it may hold.
type role uint8

const (
	// charged readings have their own bucket, which the request pays too.
	charged role = 1 << iota
	// required readings must fit too, for a pattern to hold for certain.
	required
	// synonym readings stand for the usual one: if either fits, both do.
	synonym

	// A matchOnly reading is only compared with patterns, as a member of a header's list is.
	matchOnly role = 0
	// An alternative is as valid a reading as the usual one, as a repeated parameter is.
	alternative = charged | required
)

const tooManyReadings = "can be read in too many ways"

// add records a reading, of which the first is the usual one. It returns nil if
// the reading is not new, or is one too many.
func (v *value) add(text string, as role) *reading {
	if v.present {
		return v.addOther(text, as)
	}
	v.present, v.text = true, text
	return &v.reading
}

func (v *value) addOther(text string, as role) *reading {
	if text == v.text {
		return nil
	}
	v.multiple = true
	v.roles |= as
	// Among very many parts, a repeat costs less than the search for it.
	for i := range min(len(v.others), maxReadings) {
		if x := &v.others[i]; x.text == text {
			x.role |= as
			return nil
		}
	}
	if len(v.others) == maxReadings && !v.parts {
		v.overflow = true
		if as&charged != 0 {
			v.ambiguous = tooManyReadings
		}
		return nil
	}
	v.others = append(v.others, reading{text: text, role: as, anyCase: v.anyCase})
	return &v.others[len(v.others)-1]
}

func (v *value) setOptional() { v.optional, v.multiple = true, true }

// setOverflow notes readings that were not kept. They may fit any pattern, and be any key.
func (v *value) setOverflow() {
	v.overflow, v.multiple = true, true
	v.ambiguous = tooManyReadings
}

// count and at step through all the readings, the usual one first.
func (v *value) count() int { return 1 + len(v.others) }

func (v *value) at(i int) *reading {
	if i == 0 {
		return &v.reading
	}
	return &v.others[i-1]
}

// chargedCount and chargedAt step through the readings that have a bucket.
func (v *value) chargedCount() int {
	if v.parts {
		return v.count()
	}
	n := 1
	for i := range v.others {
		if v.others[i].role&charged != 0 {
			n++
		}
	}
	return n
}

func (v *value) chargedAt(n int) *reading {
	if v.parts {
		return v.at(n)
	}
	x := &v.reading
	for i := 0; n > 0; i++ {
		x = &v.others[i]
		if x.role&charged != 0 {
			n--
		}
	}
	return x
}

// disputed reports whether servers disagree on what the value is, and not only
// on how it is spelled.
func (v *value) disputed() bool {
	return v.roles&required != 0 || v.optional || v.overflow || v.ambiguous != ""
}

// folded returns the text to compare when letter case is ignored.
func (x *reading) folded() string { return cmp.Or(x.lower, x.text) }

// address is invalid if the text is no address.
func (x *reading) address() netip.Addr {
	if !x.parsed && !x.addr.IsValid() {
		x.addr, _ = netip.ParseAddr(x.text)
		x.parsed = true
	}
	return x.addr
}
