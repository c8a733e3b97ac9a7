package header

import (
	"slices"
	"unsafe"
)

// List is the Fields of a server that parses messages itself. It keeps the order
// in which the fields came, and reuses its memory after Reset. A search is linear,
// which for the few fields of a message is faster than hashing.
//
// The zero List is empty.
type List struct {
	fields []field
	// lines holds the lines of fields, so that they need no allocation each.
	lines []string
	// text holds the strings that Text has made.
	text []byte
	// lengths has a bit for the length of each name, which ends most searches at once.
	lengths uint64
}

// field has no name once it is deleted.
type field struct {
	name  string
	lines []string
}

// Reset empties l, and invalidates the slices that Values has returned and the strings from Text.
func (l *List) Reset() {
	clear(l.fields)
	clear(l.lines)
	l.fields = l.fields[:0]
	l.lines = l.lines[:0]
	l.text = l.text[:0]
	l.lengths = 0
}

// Text returns b as a string, to be set in h and kept nowhere else. For a List it
// allocates nothing, and is valid only until Reset. So it is only for what Headgate
// says to one client, after any copy of the header has been taken for the cache.
func Text(h Fields, b []byte) string {
	l, ok := h.(*List)
	if !ok || len(b) == 0 {
		return string(b)
	}
	start := len(l.text)
	l.text = append(l.text, b...)
	return unsafe.String(&l.text[start], len(b))
}

func lengthBit(name string) uint64 { return 1 << (len(name) % 64) }

// find returns the field that has exactly that name, or nil.
func (l *List) find(name string) *field {
	if l.lengths&lengthBit(name) == 0 || name == "" {
		return nil
	}
	for i := range l.fields {
		if f := &l.fields[i]; len(f.name) == len(name) && f.name[0] == name[0] && f.name == name {
			return f
		}
	}
	return nil
}

// Names implements Fields.
func (l *List) Names() (names []string) {
	for _, f := range l.fields {
		if f.name != "" {
			names = append(names, f.name)
		}
	}
	return names
}

// Values implements Fields.
func (l *List) Values(name string) []string {
	if l.lengths&lengthBit(name) == 0 || name == "" {
		return nil
	}
	for i := range l.fields {
		if f := &l.fields[i]; len(f.name) == len(name) && equalFold(f.name, name) {
			return f.lines
		}
	}
	return nil
}

// equalFold compares two names of the same length, in ASCII.
func equalFold(a, b string) bool {
	for i := range len(a) {
		if a[i] != b[i] && (a[i]^b[i] != 'a'-'A' || a[i]|b[i] < 'a' || a[i]|b[i] > 'z') {
			return false
		}
	}
	return true
}

// Set implements Fields.
func (l *List) Set(name string, lines ...string) {
	start := len(l.lines)
	l.lines = append(l.lines, lines...)
	copied := slices.Clip(l.lines[start:])
	if f := l.find(name); f != nil {
		f.lines = copied
		return
	}
	l.fields = append(l.fields, field{name, copied})
	l.lengths |= lengthBit(name)
}

// Add appends a line to a field, whose name is canonical.
func (l *List) Add(name, line string) {
	if f := l.find(name); f != nil {
		f.lines = append(f.lines, line)
		return
	}
	l.lines = append(l.lines, line)
	end := len(l.lines)
	l.fields = append(l.fields, field{name, l.lines[end-1 : end : end]})
	l.lengths |= lengthBit(name)
}

// Del implements Fields.
func (l *List) Del(name string) {
	if f := l.find(name); f != nil {
		*f = field{}
	}
}
