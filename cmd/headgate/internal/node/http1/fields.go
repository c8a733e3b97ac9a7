// Package http1 reads and writes HTTP/1.1 for the fast path. It parses only the
// strict grammar of RFC 9112, on which all servers agree, and leaves every other
// message to net/http. It therefore never rejects a message by itself.
//
// A head is copied once, into a string from which its parts are cut. So no string
// points into a buffer that is used again, and whoever gets one may keep it.
//
// fields.go has the header's lines, request.go a request's head, response.go a
// whole response, and framing.go finds the end of a request that net/http reads.
package http1

import (
	"encoding/binary"

	"golang.org/x/net/http/httpguts"

	"github.com/headgate-go/headgate/internal/header"
)

// maxFields is far above what clients and servers send. It bounds the linear searches.
const maxFields = 200

// scanResult says how far a head could be read.
type scanResult uint8

const (
	complete scanResult = iota
	incomplete
	irregular
)

// isToken holds the bytes of a method or a field's name.
var isToken = func() (table [256]bool) {
	for c := range table {
		table[c] = httpguts.IsTokenRune(rune(c))
	}
	return table
}()

// span locates a field in a head.
type span struct{ name, colon, value, end int }

// fieldScanner finds the fields of one head at a time.
type fieldScanner struct {
	spans []span
	// size is that of the head, with its empty line.
	size int
	// length is Content-Length, or -1.
	length  int64
	chunked bool
}

// scan reads the lines from b[at:] to the empty one. It brings each name to its
// canonical case, in place, which changes nothing for another parser.
func (s *fieldScanner) scan(b []byte, at int) scanResult {
	s.spans = s.spans[:0]
	s.length = -1
	s.chunked = false
	for {
		colon := canonicalize(b, at)
		switch {
		case colon == len(b):
			return incomplete
		case colon == at:
			s.size = at + len("\r\n")
			return lineEnd(b, at)
		case b[colon] != ':' || len(s.spans) == maxFields:
			return irregular
		}
		end := valueEnd(b, colon+1)
		if result := lineEnd(b, end); result != complete {
			return result
		}
		f := span{name: at, colon: colon, value: colon + 1, end: end}
		for f.value < f.end && isSpace(b[f.value]) {
			f.value++
		}
		for f.value < f.end && isSpace(b[f.end-1]) {
			f.end--
		}
		if !s.noteFraming(b[at:colon], b[f.value:f.end]) {
			return irregular
		}
		s.spans = append(s.spans, f)
		at = end + len("\r\n")
	}
}

// noteFraming accepts one field that says where the body ends, in its plainest form.
func (s *fieldScanner) noteFraming(name, value []byte) bool {
	isFirst := s.length < 0 && !s.chunked
	switch string(name) {
	case "Content-Length":
		s.length = parseLength(value)
		return isFirst && s.length >= 0
	case "Transfer-Encoding":
		s.chunked = true
		return isFirst && string(value) == "chunked"
	}
	return true
}

// parseLength returns -1 unless text is a number of up to 18 digits, which cannot overflow.
func parseLength(text []byte) (n int64) {
	if len(text) == 0 || len(text) > 18 {
		return -1
	}
	for _, c := range text {
		if c < '0' || c > '9' {
			return -1
		}
		n = 10*n + int64(c-'0')
	}
	return n
}

func isSpace(c byte) bool { return c == ' ' || c == '\t' }

// canonicalize returns the end of the name that starts at b[at].
func canonicalize(b []byte, at int) int {
	startsWord := true
	for ; at < len(b) && isToken[b[at]]; at++ {
		c := b[at]
		if startsWord && 'a' <= c && c <= 'z' || !startsWord && 'A' <= c && c <= 'Z' {
			b[at] = c ^ ('a' - 'A')
		}
		startsWord = c == '-'
	}
	return at
}

// valueEnd returns the index of the first control byte but tab in b[at:], or len(b).
func valueEnd(b []byte, at int) int {
	// Eight bytes at a time, while all are printable ASCII: a lower one borrows from
	// its top bit, and DEL carries into it.
	const ones, tops = 0x0101010101010101, 0x8080808080808080
	for ; at+8 <= len(b); at += 8 {
		word := binary.LittleEndian.Uint64(b[at:])
		if (word|(word-' '*ones)|(word+ones))&tops != 0 {
			break
		}
	}
	for ; at < len(b); at++ {
		if c := b[at]; c < ' ' && c != '\t' || c == 0x7f {
			break
		}
	}
	return at
}

// lineEnd expects CRLF at b[at].
func lineEnd(b []byte, at int) scanResult {
	switch {
	case at == len(b), b[at] == '\r' && at+1 == len(b):
		return incomplete
	case b[at] == '\r' && b[at+1] == '\n':
		return complete
	}
	return irregular
}

// fixPragma does as net/http does with the HTTP/1.0 way to say no-cache.
func fixPragma(h header.Fields) {
	if header.Get(h, "Pragma") == "no-cache" && !header.Has(h, "Cache-Control") {
		header.Set(h, "Cache-Control", "no-cache")
	}
}

// AppendField appends a line of a header. No text can break out of that line: an
// invalid name appends nothing, and control bytes in the value become spaces.
func AppendField(b []byte, name, value string) []byte {
	for i := range len(name) {
		if !isToken[name[i]] {
			return b
		}
	}
	if name == "" {
		return b
	}
	b = append(append(b, name...), ": "...)
	start := len(b)
	b = append(b, value...)
	for at := valueEnd(b, start); at < len(b); at = valueEnd(b, at) {
		b[at] = ' '
	}
	return append(b, "\r\n"...)
}
