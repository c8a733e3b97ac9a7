// Package header is a small interface to the header of an HTTP message, so that
// code which reads or edits one works with any server's way of storing it.
package header

import (
	"iter"
	"maps"
	"slices"
	"strconv"
)

// Fields is the header of a request or a response.
type Fields interface {
	// Names returns the name of each field, once.
	Names() []string
	// Values returns the lines of a field, which the caller must not modify. The
	// name is in canonical form, such as X-Api-Key, all in lower case, or one of Names.
	Values(name string) []string
	// Set replaces a field, and may keep lines. The name is canonical, or one of Names.
	Set(name string, lines ...string)
	// Del removes a field. The name is as for Set. It may be called during All.
	Del(name string)
}

// Map is the Fields of an http.Header, which converts to it without a copy.
type Map map[string][]string

// Names implements Fields.
func (m Map) Names() []string { return slices.Collect(maps.Keys(m)) }

// Values implements Fields. Unlike http.Header's, it does not allocate.
func (m Map) Values(name string) []string {
	if name == "" || 'A' <= name[0] && name[0] <= 'Z' {
		return m[name]
	}
	key := append(make([]byte, 0, 64), name...) // Ordinary names stay on the stack.
	for i, c := range key {
		if 'a' <= c && c <= 'z' && (i == 0 || key[i-1] == '-') {
			key[i] -= 'a' - 'A'
		}
	}
	if lines, ok := m[string(key)]; ok {
		return lines
	}
	return m[name]
}

// Set implements Fields.
func (m Map) Set(name string, lines ...string) { m[name] = lines }

// Del implements Fields.
func (m Map) Del(name string) { delete(m, name) }

// All yields the name and lines of each field. For a Map or a List it does not allocate.
func All(h Fields) iter.Seq2[string, []string] {
	return func(yield func(string, []string) bool) {
		switch h := h.(type) {
		case *List:
			for _, f := range h.fields {
				if f.name != "" && !yield(f.name, f.lines) {
					return
				}
			}
		case Map:
			for name, lines := range h {
				if !yield(name, lines) {
					return
				}
			}
		default:
			for _, name := range h.Names() {
				if !yield(name, h.Values(name)) {
					return
				}
			}
		}
	}
}

// Get returns the first line of a field, or "".
func Get(h Fields, name string) string {
	if lines := h.Values(name); len(lines) > 0 {
		return lines[0]
	}
	return ""
}

// Has reports whether h has a field, even an empty one.
func Has(h Fields, name string) bool { return len(h.Values(name)) > 0 }

// Set replaces a field with a copy of lines. Unlike a call through the interface,
// it allocates nothing for a List.
func Set(h Fields, name string, lines ...string) {
	if l, ok := h.(*List); ok {
		l.Set(name, lines...)
		return
	}
	h.Set(name, append([]string(nil), lines...)...)
}

// SetEach takes names and values in turn, and replaces each field with one line. It
// allocates nothing for a List, and otherwise once.
func SetEach(h Fields, namesAndValues ...string) {
	if l, ok := h.(*List); ok {
		for i := 0; i < len(namesAndValues); i += 2 {
			l.Set(namesAndValues[i], namesAndValues[i+1])
		}
		return
	}
	values := make([]string, len(namesAndValues)/2)
	for i := range values {
		values[i] = namesAndValues[2*i+1]
		h.Set(namesAndValues[2*i], values[i:i+1:i+1]...)
	}
}

// Number is Text for a number.
func Number(h Fields, n int64) string {
	if 0 <= n && n < 100 {
		return strconv.FormatInt(n, 10) // These are constants.
	}
	return Text(h, strconv.AppendInt(make([]byte, 0, 20), n, 10))
}

// Add appends lines to a field.
func Add(h Fields, name string, lines ...string) {
	if l, ok := h.(*List); ok {
		for _, line := range lines {
			l.Add(name, line)
		}
		return
	}
	h.Set(name, slices.Concat(h.Values(name), lines)...)
}

// Clear deletes every field.
func Clear(h Fields) {
	for name := range All(h) {
		h.Del(name)
	}
}

// Clone returns a copy of h that shares no slice with it.
func Clone(h Fields) Map {
	clone := Map{}
	for name, lines := range All(h) {
		clone[name] = slices.Clone(lines)
	}
	return clone
}

// SameName compares a name as it was sent with one in lower case. It takes "_"
// for "-", as CGI, WSGI, Rack and PHP do.
func SameName(sent, name string) bool {
	if len(sent) != len(name) {
		return false
	}
	for i := range len(sent) {
		c := sent[i]
		if 'A' <= c && c <= 'Z' {
			c += 'a' - 'A'
		}
		if c != name[i] && (c != '_' && c != '-' || name[i] != '_' && name[i] != '-') {
			return false
		}
	}
	return true
}
