package observe

import (
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"strings"
)

// appendRandomID appends 32 hexadecimal digits, as nginx's $request_id has.
func appendRandomID(b []byte) []byte {
	var id [16]byte
	binary.LittleEndian.PutUint64(id[:8], rand.Uint64())
	binary.LittleEndian.PutUint64(id[8:], rand.Uint64())
	return hex.AppendEncode(b, id[:])
}

// traceIDOf returns the trace id in a W3C traceparent, or "".
func traceIDOf(traceparent string) string {
	_, rest, _ := strings.Cut(traceparent, "-")
	id, _, _ := strings.Cut(rest, "-")
	if len(id) != 32 || strings.Trim(id, "0123456789abcdef") != "" {
		return ""
	}
	return id
}
