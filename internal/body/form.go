package body

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
)

// formSearch is a search in a form, where user.email is also written user[email].
type formSearch struct {
	*search
	dotted, bracketed string
	seen              bool
}

func newFormSearches(searches []*search) []formSearch {
	forms := make([]formSearch, len(searches))
	for i, s := range searches {
		forms[i] = formSearch{search: s, dotted: strings.Join(s.path, "."), bracketed: s.path[0]}
		for _, name := range s.path[1:] {
			forms[i].bracketed += "[" + name + "]"
		}
	}
	return forms
}

func (f *formSearch) compare(name string) likeness {
	spelled := max(compareNames(name, f.dotted), compareNames(name, f.bracketed))
	if spelled == different && compareNames(strings.Trim(name, `[]'" `), f.dotted) != different {
		return similar // Rack and Express read [email] as email, and PHP trims spaces and quotes.
	}
	return spelled
}

// holds reports whether a name is that of a part of the field, as email[] is.
func (f *formSearch) holds(name string) bool {
	// A name of nothing but brackets must not take quadratic time.
	end := 0
	for range len(f.path) + 1 {
		next := strings.IndexByte(name[end:], '[')
		if next < 0 {
			return false
		}
		end += next + 1
		if f.compare(name[:end-1]) != different {
			return true
		}
	}
	return false
}

// match says how like the field's name a name is, and notes a repeated or nested field.
func (f *formSearch) match(name string) likeness {
	spelled := f.compare(name)
	switch {
	case f.holds(name):
		f.fail(notScalar)
		return different
	case spelled >= sameButForCase && f.seen:
		f.fail(repeated)
	case spelled >= sameButForCase:
		f.seen = true
	}
	return spelled
}

// readForm reads a URL-encoded form. If the text is valid JSON too, what looks like
// a field is more likely part of a string, so it is only another reading.
func readForm(text []byte, searches []*search, alsoJSON bool) {
	forms := newFormSearches(searches)
	for pair := range strings.SplitSeq(view(text), "&") {
		readPair(pair, forms, alsoJSON)
		if strings.Contains(pair, ";") { // where some servers end a pair too
			for part := range strings.SplitSeq(pair, ";") {
				readPair(part, forms, true)
			}
		}
	}
}

// readPair takes a doubtful pair, which few servers see, for another reading of a field.
func readPair(pair string, forms []formSearch, doubtful bool) {
	name, escaped, _ := strings.Cut(pair, "=")
	name, _ = unescape(name)
	for i := range forms {
		f := &forms[i]
		var spelled likeness
		if doubtful {
			spelled = min(f.compare(name), similar)
		} else {
			spelled = f.match(name)
		}
		if spelled == different {
			continue
		}
		value, regular := unescape(escaped)
		if !regular && !doubtful {
			f.fail(encoded)
		}
		f.add(fromLatin1(value), spelled)
	}
}

// unescape decodes as the most lenient servers do: it keeps a broken escape, and
// reads IIS's %u0041. Neither is regular.
func unescape(escaped string) (text string, regular bool) {
	if !strings.ContainsAny(escaped, "%+") {
		return escaped, true
	}
	regular = true
	out := make([]byte, 0, len(escaped))
	for i := 0; i < len(escaped); i++ {
		c := escaped[i]
		if c == '+' {
			c = ' '
		}
		if c != '%' {
			out = append(out, c)
		} else if code, ok := hexAt(escaped, i+1, 2); ok {
			out = append(out, byte(code))
			i += 2
		} else if code, ok := hexAt(escaped, i+2, 4); ok && (escaped[i+1] == 'u' || escaped[i+1] == 'U') {
			out = utf8.AppendRune(out, code)
			i += 5
			regular = false
		} else {
			out = append(out, c)
			regular = false
		}
	}
	return view(out), regular
}

func hexAt(s string, start, digits int) (code rune, ok bool) {
	if start+digits > len(s) || strings.Trim(s[start:start+digits], "0123456789abcdefABCDEF") != "" {
		return 0, false
	}
	n, err := strconv.ParseUint(s[start:start+digits], 16, 16)
	return rune(n), err == nil
}

// fromLatin1 gives a value that is not UTF-8 the bucket of its spelling in UTF-8.
func fromLatin1(value string) string {
	if utf8.ValidString(value) {
		return value
	}
	text, _ := charmap.ISO8859_1.NewDecoder().String(value) // Every byte is valid.
	return text
}

var (
	boundaryParameter = regexp.MustCompile(`(?i)[;,]\s*[\w-]*boundary[\w*-]*\s*=`)
	extendedName      = regexp.MustCompile(`(?i);\s*name\*`)
	// bareBoundary needs quotes, which Java and Android clients often leave out.
	bareBoundary = regexp.MustCompile(`(?i);\s*boundary=(([\w.+-]*)[=/:][\w.+=/:-]*)\s*(?:;|$)`)
)

// findBoundary also returns the shortest start of the boundary that a server may take for all of it.
func findBoundary(contentType string) (boundary, start string) {
	if _, parameters, err := mime.ParseMediaType(contentType); err == nil {
		return parameters["boundary"], parameters["boundary"]
	}
	if match := bareBoundary.FindStringSubmatch(contentType); match != nil {
		return match[1], cmp.Or(match[2], match[1])
	}
	return "", ""
}

// readMultipart refuses a form in which another parser could find other parts.
func readMultipart(content []byte, contentType string, searches []*search, alsoJSON bool) error {
	boundary, start := findBoundary(contentType)
	delimiters := bytes.Count(content, []byte("--"+start))
	if alsoJSON && (boundary == "" || delimiters == 0) {
		return nil // It is JSON under the wrong type.
	}
	if boundary == "" || len(boundaryParameter.FindAllString(contentType, 2)) != 1 {
		return errMultipart
	}
	forms := newFormSearches(searches)
	reader := multipart.NewReader(bytes.NewReader(content), boundary)
	for parts := 0; ; parts++ {
		part, err := reader.NextRawPart()
		// A delimiter that this parser passed over, in the epilogue or after a bare
		// line feed, starts a part for others.
		if errors.Is(err, io.EOF) && delimiters == parts+1 {
			return nil
		}
		if err != nil || !readPart(part, forms) {
			return errMultipart
		}
	}
}

func readPart(part *multipart.Part, forms []formSearch) (valid bool) {
	dispositions := part.Header["Content-Disposition"]
	if len(dispositions) != 1 || extendedName.MatchString(dispositions[0]) {
		return false
	}
	_, parameters, err := mime.ParseMediaType(dispositions[0])
	if err != nil {
		return false
	}
	name := parameters["name"]
	unescaped, _ := unescape(name)
	var value []byte
	for i := range forms {
		f := &forms[i]
		spelled := f.match(name)
		if spelled == different {
			spelled = min(f.compare(unescaped), similar)
		}
		switch {
		case spelled == different:
		case parameters["filename"] != "":
			f.fail(notScalar)
		case isEncoded(part):
			f.fail(encoded)
		default:
			if value == nil {
				if value, err = io.ReadAll(part); err != nil {
					return false
				}
			}
			f.add(fromLatin1(view(value)), spelled)
		}
	}
	return true
}

func isEncoded(part *multipart.Part) bool {
	for _, coding := range part.Header["Content-Transfer-Encoding"] {
		if coding = strings.ToLower(coding); coding != "7bit" && coding != "8bit" && coding != "binary" {
			return true
		}
	}
	return !charsetIsReadable(strings.Join(part.Header["Content-Type"], ";"), false)
}
