package exchange

import (
	"bytes"
	"net/http"
	"time"

	"github.com/headgate-go/headgate/hotkey"
	"github.com/headgate-go/headgate/internal/header"
	"github.com/headgate-go/headgate/internal/httprules"
)

// Recording collects the response to a request that leads a fill. If Begin or Append
// returns false, release the Fill and call neither again. Abandon the Fill at the
// end in any case, which after Share does nothing.
type Recording struct {
	Fill *hotkey.Fill[*response]

	outbox *outbox
	// These are the request and the response's header, before the backend ran.
	request httprules.Request
	before  header.Map
	// partAsWhole records a partial response as if it were whole. Shadow mode only
	// counts answers, and must not change the request.
	partAsWhole bool

	answer   hotkey.Answer[*response]
	length   int64 // Content-Length, or -1
	body     []byte
	reserved int64
}

// NewRecording starts the Recording of x.Cached.Fill. before is a copy of what the
// response's header holds already, for this request alone. It may be nil.
func (x *Exchange) NewRecording(before header.Map) *Recording {
	r := &Recording{Fill: x.Cached.Fill, outbox: &x.Front.outbox, request: x.Request, before: before}
	// The backend may edit the request, as one that consumes Authorization does.
	r.request.Header = header.Clone(x.Request.Header)
	r.partAsWhole = x.Cached.Source != hotkey.Miss && x.Request.AsksForPart()
	return r
}

// Begin takes the backend's own header, and reports whether the response may be
// shared and can fit.
func (r *Recording) Begin(status int, h header.Fields) bool {
	a := &r.answer
	a.Status = status
	if r.partAsWhole && (status == http.StatusNotModified || status == http.StatusPartialContent) {
		status = http.StatusOK
	}
	a.TTL = httprules.ShareFor(status, h, time.Now())
	if a.TTL <= 0 {
		return false
	}
	a.Public = httprules.IsPublic(h)
	a.Value = &response{Stored: httprules.NewStored(r.before, h)}
	a.Vary = httprules.Vary(h)
	if a.Vary != "" {
		a.Variant = r.request.Variant(a.Vary)
	}
	r.length = httprules.ContentLength(h)
	if r.length >= 0 {
		if !r.reserve(r.length) {
			return false
		}
		r.body = make([]byte, 0, r.length)
	}
	return true
}

// Append takes the next bytes of the body, and reports whether they fit.
func (r *Recording) Append(p []byte) bool {
	if !r.reserve(int64(len(r.body) + len(p))) {
		return false
	}
	r.body = append(r.body, p...)
	return true
}

func (r *Recording) reserve(total int64) bool {
	more := total - r.reserved
	r.reserved = max(r.reserved, total)
	return more <= 0 || r.outbox.admits(total) && r.Fill.Reserve(more)
}

// Share gives the response to the Fill, and reports whether it was complete. h is
// the header with any trailers, each named with [http.TrailerPrefix] unless announced.
func (r *Recording) Share(h header.Fields) bool {
	cutShort := r.length >= 0 && r.length != int64(len(r.body)) && !r.partAsWhole
	if cutShort || httprules.HasTrailers(h) {
		r.Fill.Release()
		return false
	}
	if r.length < 0 {
		r.body = bytes.Clone(r.body) // drops the spare capacity
	}
	r.answer.Value.Body = r.body
	r.Fill.Done(r.answer)
	return true
}
