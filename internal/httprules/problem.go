package httprules

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/internal/header"
)

// problem is a body after RFC 9457.
type problem struct {
	Type   string
	Status int
	Detail string

	// These are left out if they are empty.
	Reason, Limit string
	RetryAfterMS  int64
	// limits that denied the request are listed as its violated-policies.
	limits []headgate.LimitStatus
}

// render returns the body, in the memory of b, which is empty. It writes the JSON itself:
// a flood is answered with little else, and reflection is slow.
func (p problem) render(h header.Fields, b []byte) []byte {
	const usualSize = 320
	b = slices.Grow(b, usualSize)
	b = appendMember(b, `{"type":`, cmp.Or(p.Type, "about:blank"))
	b = appendMember(b, `,"title":`, cmp.Or(http.StatusText(p.Status), "Request Denied"))
	b = strconv.AppendInt(append(b, `,"status":`...), int64(p.Status), 10)
	b = appendMember(b, `,"detail":`, p.Detail)
	if p.Reason != "" {
		b = appendMember(b, `,"reason":`, p.Reason)
	}
	if p.Limit != "" {
		b = appendMember(b, `,"limit":`, p.Limit)
	}
	before := `,"violated-policies":[`
	for i := range p.limits {
		if l := &p.limits[i]; l.Denied {
			b = appendMember(b, before, l.Name)
			before = ","
		}
	}
	if before == "," {
		b = append(b, ']')
	}
	if p.RetryAfterMS != 0 {
		b = strconv.AppendInt(append(b, `,"retry_after_ms":`...), p.RetryAfterMS, 10)
	}
	b = append(b, "}\n"...)
	header.SetEach(h, "Content-Type", "application/problem+json", "Content-Length", header.Number(h, int64(len(b))), "Cache-Control", "no-store")
	return b
}

func appendMember(b []byte, before, value string) []byte {
	return AppendJSON(append(b, before...), value)
}

// AppendJSON appends text as a JSON string, just as encoding/json writes it.
func AppendJSON(b []byte, text string) []byte {
	start := len(b)
	for rest, more := text, true; more; {
		var piece string
		piece, rest, more = strings.Cut(rest, `"`)
		if !needsNoEscape(piece) {
			encoded, _ := json.Marshal(strings.Clone(text)) // A string always encodes. The copy keeps text off the heap.
			return append(b[:start], encoded...)
		}
		if len(b) > start {
			b = append(b, '\\')
		}
		b = append(append(b, '"'), piece...)
	}
	return append(b, '"')
}

// needsNoEscape reports whether text can stand between quotes as it is: in JSON, in
// Go and in a structured field.
func needsNoEscape(text string) bool {
	for i := range len(text) {
		if !isPlainByte[text[i]] {
			return false
		}
	}
	return true
}

var isPlainByte = func() (table [256]bool) {
	for c := ' '; c <= '~'; c++ {
		table[c] = !strings.ContainsRune(`"\<>&`, c)
	}
	return table
}()
