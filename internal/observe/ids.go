package observe

import (
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"strings"
)

// randomID returns 32 hexadecimal digits, as nginx's $request_id has.
func randomID() string {
	var id [16]byte
	binary.LittleEndian.PutUint64(id[:8], rand.Uint64())
	binary.LittleEndian.PutUint64(id[8:], rand.Uint64())
	return hex.EncodeToString(id[:])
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
