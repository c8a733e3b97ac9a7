// Package body reads fields from a request's body, for the attributes body.PATH,
// and bounds the memory of the bodies that are held for that.
//
// Headgate does not know how the upstream parses a body. So a field is looked for
// in every way that a common server would find it, and what servers read
// differently is a [Field.Problem], never an absent field.
//
//	body.go       which formats a body is read in
//	name.go       which names are the same, and which values
//	json.go       JSON
//	form.go       URL-encoded and multipart forms
//	charset.go    byte order marks, UTF-16 and UTF-32
//	budget.go     the bound on memory
//	hold.go       reading a body within that bound
package body

import (
	"errors"
	"mime"
	"slices"
	"strings"

	"github.com/headgate-go/headgate/internal/header"
)

// Field is what a body holds at one path.
type Field struct {
	// Values has more than one member if servers may read different ones, as in a
	// body that is both valid JSON and a form.
	Values []string
	// Optional means that some servers see no value, since its name is spelled otherwise.
	Optional bool
	// Problem, unless empty, says why the field cannot be used, in words that follow
	// its name. It quotes nothing from the body.
	Problem string
}

// The problems of one field.
const (
	repeated  = "is repeated"
	notScalar = "must be a string, a number or a boolean"
	inList    = "is inside a list"
	encoded   = "has an encoding that servers read differently"
)

// The problems of a whole body.
var (
	errCompressed  = errors.New("the body is compressed")
	errJSON        = errors.New("the body is not valid JSON")
	errMultipart   = errors.New("the body is not a valid multipart form")
	errCharset     = errors.New("the body's charset is not supported; use UTF-8")
	errContentType = errors.New("the header Content-Type is repeated")
)

// maxValues bounds the readings of one field. More count as a repetition.
const maxValues = 4

// Read returns the field at each path, such as "user.email", of a body that was
// sent with the header h. The result shares no memory with content.
func Read(h header.Fields, content []byte, paths []string) []Field {
	searches := make([]*search, len(paths))
	for i, path := range paths {
		searches[i] = newSearch(path)
	}
	err := read(h, content, searches)
	fields := make([]Field, len(paths))
	for i, s := range searches {
		fields[i] = s.Field
		fields[i].Optional = len(s.Values) > 0 && !s.exact
		if err != nil {
			fields[i] = Field{Problem: "cannot be read: " + err.Error()}
		}
	}
	return fields
}

// IsCompressed reports whether a message with the header h has a content coding.
func IsCompressed(h header.Fields) bool {
	return slices.ContainsFunc(h.Values("Content-Encoding"), func(coding string) bool {
		return coding != "" && !strings.EqualFold(coding, "identity")
	})
}

func read(h header.Fields, content []byte, searches []*search) error {
	contentType := header.Get(h, "Content-Type")
	switch {
	case len(content) == 0:
		return nil
	case IsCompressed(h):
		return errCompressed
	case slices.ContainsFunc(h.Values("Content-Type"), func(other string) bool { return other != contentType }):
		return errContentType
	}
	text, wide := toUTF8(content)
	if !charsetIsReadable(contentType, wide) {
		return errCharset
	}
	mediaType, _, _ := mime.ParseMediaType(contentType)
	declaredJSON := mediaType == "application/json" || strings.HasSuffix(mediaType, "+json")
	isJSON := declaredJSON || looksLikeJSON(text)
	if isJSON {
		if err := readJSON(text, searches); err != nil {
			return err
		}
	}
	switch {
	case declaredJSON:
	case !strings.Contains(strings.ToLower(contentType), "multipart/"):
		readForm(text, searches, isJSON)
		if wide { // Servers detect that in JSON, but read a form byte by byte.
			readForm(content, searches, isJSON)
		}
	default:
		return readMultipart(content, contentType, searches, isJSON)
	}
	return nil
}

// search collects one field.
type search struct {
	Field
	path []string
	// exact is set once the field has been found as the policy spells it.
	exact bool
}

func newSearch(path string) *search { return &search{path: strings.Split(path, ".")} }

func (s *search) add(value string, spelled likeness) {
	value = trimPadding(value)
	s.exact = s.exact || spelled == identical
	switch {
	case slices.Contains(s.Values, value):
	case len(s.Values) == maxValues:
		s.fail(repeated)
	default:
		s.Values = append(s.Values, strings.Clone(value))
	}
}

func (s *search) fail(problem string) {
	if s.Problem == "" {
		s.Problem = problem
	}
}

func (s *search) found() bool { return len(s.Values) > 0 }
