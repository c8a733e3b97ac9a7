package body

import (
	"bytes"
	"errors"
	"io"
	"strconv"
	"strings"
	"unsafe"

	"github.com/go-json-experiment/json/jsontext"
)

// looksLikeJSON is also true of what only a lenient parser takes for JSON, such as
// an object after a comment. That is then refused as broken.
func looksLikeJSON(text []byte) bool {
	start := trimPadding(view(text))
	for _, prefix := range [...]string{"{", "[", "/*", "//", ")]}"} {
		if strings.HasPrefix(start, prefix) {
			return true
		}
	}
	return false
}

// view returns b as a string, which must not be kept.
func view(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// NewJSONDecoder returns a decoder that reads text in place, and accepts repeated
// names and invalid UTF-8, as most servers do. It bounds nesting at 10,000.
func NewJSONDecoder(text []byte) *jsontext.Decoder {
	return jsontext.NewDecoder(bytes.NewBuffer(text), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
}

// readJSON reads the text once for each field. A policy has few.
func readJSON(text []byte, searches []*search) error {
	for _, s := range searches {
		w := jsonWalker{decoder: NewJSONDecoder(text), search: s}
		if err := w.value(position{rest: s.path, spelled: identical}); err != nil {
			return errJSON
		}
		if _, err := w.decoder.ReadToken(); !errors.Is(err, io.EOF) {
			return errJSON
		}
		if w.repeatedName && s.found() {
			s.fail(repeated)
		}
	}
	return nil
}

// jsonWalker descends only into the values that may hold its field.
type jsonWalker struct {
	decoder *jsontext.Decoder
	search  *search
	// repeatedName means that an object on the path has the next name twice.
	repeatedName bool
	unquoted     []byte
}

// position is how far along a path a value is.
type position struct {
	rest []string
	// spelled is the least likeness of the names so far.
	spelled likeness
	// inList means that the value is a member of a list that the path does not
	// index, such as a batch of calls.
	inList bool
}

func (w *jsonWalker) value(at position) error {
	switch kind := w.decoder.PeekKind(); {
	case len(at.rest) == 0:
		return w.field(at)
	case kind == '{':
		return w.object(at)
	case kind == '[':
		return w.list(at)
	}
	return w.decoder.SkipValue()
}

func (w *jsonWalker) field(at position) error {
	value, err := w.decoder.ReadValue()
	if err != nil {
		return err
	}
	switch kind := value.Kind(); {
	case kind == 'n':
	case at.inList:
		w.search.fail(inList)
	case kind == '{' || kind == '[':
		w.search.fail(notScalar)
	case kind == '"':
		w.search.add(w.unquote(value), at.spelled)
	case kind == '0':
		w.search.add(CanonicalNumber(view(value)), at.spelled)
	default:
		w.search.add(view(value), at.spelled)
	}
	return nil
}

// unquote returns a string that is valid until the next call.
func (w *jsonWalker) unquote(quoted jsontext.Value) string {
	w.unquoted, _ = jsontext.AppendUnquote(w.unquoted[:0], quoted) // Invalid UTF-8 becomes U+FFFD.
	return view(w.unquoted)
}

func (w *jsonWalker) object(at position) error {
	if _, err := w.decoder.ReadToken(); err != nil {
		return err
	}
	seen := false
	for w.decoder.PeekKind() != '}' {
		name, err := w.decoder.ReadValue()
		if err != nil {
			return err
		}
		spelled := compareNames(w.unquote(name), at.rest[0])
		if spelled >= sameButForCase {
			w.repeatedName = w.repeatedName || seen
			seen = true
		}
		if spelled == different {
			err = w.decoder.SkipValue()
		} else {
			err = w.value(position{at.rest[1:], min(at.spelled, spelled), at.inList})
		}
		if err != nil {
			return err
		}
	}
	_, err := w.decoder.ReadToken()
	return err
}

func (w *jsonWalker) list(at position) error {
	if _, err := w.decoder.ReadToken(); err != nil {
		return err
	}
	index, notIndex := strconv.Atoi(at.rest[0])
	for i := 0; w.decoder.PeekKind() != ']'; i++ {
		var err error
		switch {
		case notIndex != nil && w.decoder.PeekKind() == '{':
			err = w.object(position{at.rest, at.spelled, true})
		case notIndex == nil && i == index:
			err = w.value(position{at.rest[1:], at.spelled, at.inList})
		default:
			err = w.decoder.SkipValue()
		}
		if err != nil {
			return err
		}
	}
	_, err := w.decoder.ReadToken()
	return err
}
