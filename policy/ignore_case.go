package policy

import (
	"cmp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// caseless returns the attribute that the limit being compiled uses for a. Under
// ignore_case, that is a folded copy of each attribute of its key. Its matches and
// overrides read the copy too, or a caller's numbers would depend on its spelling.
func (c *compiler) caseless(a *attribute) *attribute {
	switch a.kind {
	case kindIP, kindMethod, kindHost, kindPath, kindPriority:
		return a // These have their own rules for letter case.
	}
	if !slices.ContainsFunc(c.ignoringCase, func(name string) bool { return CanonicalName(name) == a.name }) {
		return a
	}
	if a.folded == nil {
		a.folded = c.newAttribute(a.name, kindFolded)
		a.folded.source = a
		a.folded.provider = a.provider
	}
	return a.folded
}

// spell returns a pattern's text as the attribute's values are spelled.
func (a *attribute) spell(pattern string) string {
	if a.kind == kindFolded {
		return new(scratch).foldCase(pattern)
	}
	return pattern
}

// readFolded adds each reading of a's source, folded.
func (r *request) readFolded(a *attribute, v *value) {
	source := r.value(a.source)
	if !source.present {
		v.absence = source.absence
		v.text = source.text
		v.standIn = source.standIn
		return
	}
	v.parts = source.parts
	for i := range source.count() {
		x := source.at(i)
		v.add(r.scratch.foldCase(x.text), x.role)
	}
	if source.optional {
		v.setOptional()
	}
	if source.overflow {
		v.setOverflow()
	}
	if source.ambiguous != "" {
		v.ambiguous = source.ambiguous
	}
}

// maxNormalised is longer than any account's name. Normalising can make a text ten times as long.
const maxNormalised = 1024

// foldCase gives one spelling to all texts that a server may take for the same
// name. It drops surrounding white space and joins Unicode's equivalent forms, as
// login forms do. Going through upper case joins letters such as ſ and s too.
func (b *scratch) foldCase(s string) string {
	s = cmp.Or(strings.TrimSpace(s), s)
	if len(s) <= maxNormalised {
		s = norm.NFKC.String(s)
	}
	start := len(*b)
	for _, c := range s {
		*b = utf8.AppendRune(*b, unicode.ToLower(unicode.ToUpper(c)))
	}
	return b.since(start)
}
