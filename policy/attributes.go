package policy

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// Attributes are the named strings that describe a request. HTTP fronts give
// ip, method, host, path (decoded), header.NAME, query.NAME, cookie.NAME and
// body.PATH; other callers choose their own names.
type Attributes interface {
	// Attribute is asked only for names that a rule reads, as CanonicalName
	// spells them, and for the MethodOverrides of a POST. A classification asks
	// at most once for each that a rule reads.
	Attribute(name string) (value string, ok bool)
}

// Map is Attributes in a map. Header names may be in any letter case.
type Map map[string]string

// Attribute implements Attributes.
func (m Map) Attribute(name string) (string, bool) {
	if value, ok := m[name]; ok || !strings.HasPrefix(name, headerPrefix) {
		return value, ok
	}
	for other, value := range m {
		if len(other) == len(name) && strings.EqualFold(other, name) {
			return value, true
		}
	}
	return "", false
}

const (
	headerPrefix  = "header."
	capturePrefix = "path."
)

// The names and prefixes that mean something to Headgate.
var (
	knownNames    = []string{"ip", "method", "host", "path", "priority"}
	knownPrefixes = []string{headerPrefix, "query.", "cookie.", BodyPrefix, capturePrefix}
)

// CanonicalName returns an attribute's name as a policy asks for it. Header
// names and Headgate's own words are put in lower case; the names of query
// parameters, cookies, captures and other attributes keep theirs.
func CanonicalName(name string) string {
	for _, known := range knownNames {
		if strings.EqualFold(name, known) {
			return known
		}
	}
	for _, prefix := range knownPrefixes {
		switch {
		case len(name) < len(prefix) || !strings.EqualFold(name[:len(prefix)], prefix):
		case prefix == headerPrefix:
			return strings.ToLower(name)
		case !strings.HasPrefix(name, prefix):
			return prefix + name[len(prefix):]
		}
	}
	return name
}

// httpToken is the syntax of a header's name and of a method.
var httpToken = regexp.MustCompile("^[\\w!#$%&'*+.^`~-]+$")

// checkName takes a canonical name.
func checkName(name string) error {
	prefix, rest, _ := strings.Cut(name, ".")
	prefix += "."
	switch {
	case name == "" || len(name) > maxNameLength:
		return fmt.Errorf("an attribute's name is 1 to %d bytes long", maxNameLength)
	case strings.ContainsAny(name, ", "):
		return errors.New("an attribute's name has no commas or spaces; write several as a list, such as [ip, path]")
	case strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) }):
		return errors.New("this attribute's name holds an invisible character; type it again")
	case name == prefix && slices.Contains(knownPrefixes, prefix):
		return fmt.Errorf("a name must follow %q", prefix)
	case strings.HasPrefix(name, BodyPrefix) && (slices.Contains(strings.Split(rest, "."), "") || strings.ContainsAny(rest, "[]*")):
		return errors.New("write the path of a body's field with dots, such as body.user.email or body.items.0.id")
	case strings.HasPrefix(name, headerPrefix) && (!httpToken.MatchString(rest) || strings.Contains(rest, "*")):
		return errors.New("no HTTP header has this name; write one such as header.x-api-key")
	}
	return nil
}

// Detailed is Attributes that can say more than one value for a name, as an
// HTTP request can. Classify calls Detail in place of Attribute.
type Detailed interface {
	Attributes
	// Detail fills in an empty Sent. It leaves it empty if the attribute is absent.
	Detail(name string, into *Sent)
}

// Sent is what a request holds for one attribute.
type Sent struct {
	// Values are in the request's order. Servers differ in which of them they read.
	Values []string
	// Optional means that some servers see none of the values.
	Optional bool
	// Ambiguous, unless empty, says why the attribute cannot be used as a key, in
	// words that follow its name, such as "is repeated". It must quote no value.
	Ambiguous string
	// Escaped is a path as it was before decoding. It may be empty if decoding
	// changed no delimiter.
	Escaped string
	// Parts means that Values are not readings of one value, but are all used, as a
	// command's keys are. Any number is compared with patterns; append them directly.
	Parts bool
	// AnyCase means that the server ignores the letter case of a command,
	// subcommand or kind, so that patterns do too.
	AnyCase bool
}

// maxReadings is how many values of one attribute are compared with patterns. An
// attribute with more may fit any pattern.
const maxReadings = 128

// Add appends a value. It drops those that Classify would not look at.
func (s *Sent) Add(value string) {
	if len(s.Values) <= maxReadings && (len(s.Values) == 0 || value != s.Values[0]) {
		s.Values = append(s.Values, value)
	}
}

// First returns the value that most servers read.
func (s *Sent) First() (string, bool) {
	if len(s.Values) == 0 {
		return "", false
	}
	return s.Values[0], true
}
