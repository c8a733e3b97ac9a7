package exchange

import (
	"errors"
	"net/http"
	"sync/atomic"

	"github.com/headgate-go/headgate/hotkey"
	"github.com/headgate-go/headgate/internal/header"
	"github.com/headgate-go/headgate/internal/httprules"
)

// response is what the cache holds.
type response struct {
	httprules.Stored
	// senders counts the clients that are being sent its body.
	senders atomic.Int64
}

// IsShared reports whether the request is answered by SharedAnswer, and needs no backend.
func (x *Exchange) IsShared() bool { return x.cacheErr != nil || x.Cached.Source.Shared() }

// SharedAnswer answers with another request's response, or the part of it that
// was asked for, or else says why the wait for it failed. It sets the header in h.
func (x *Exchange) SharedAnswer(h header.Fields) (status int, body []byte) {
	switch {
	case x.cacheErr == nil:
	case errors.Is(x.cacheErr, hotkey.ErrPanicked):
		return x.Request.Problem(http.StatusInternalServerError, "the read that this request was waiting for failed").Render(h)
	default:
		return x.Request.Problem(http.StatusGatewayTimeout, "the request ended while it was waiting for another's read").Render(h)
	}
	shared := &x.Cached
	shared.Value.SetHeaders(h, shared.Age)
	httprules.MarkSource(h, shared.Source, shared.TTL)
	body = shared.Value.Body
	if !x.Request.AsksForPart() {
		return shared.Status, body
	}
	stateType(h, body)
	part := x.Request.SelectPart(h, shared.Status, int64(len(body)))
	if part.Length >= 0 {
		body = body[part.Offset:][:part.Length]
	}
	return part.Status, body
}

func (x *Exchange) serveShared(w Writer) {
	status, body := x.SharedAnswer(w.Fields())
	w.WriteHeader(status)
	// The writer notes a client that has gone.
	switch {
	case len(body) == 0:
	case x.cacheErr != nil:
		_, _ = w.Write(body)
	default:
		_ = x.Front.outbox.send(w, x.Cached.Value, body)
	}
}

const (
	// smallBody is no more than a connection costs anyway.
	smallBody = 64 << 10
	// maxOutbox is four caches of the default size.
	maxOutbox = 256 << 20
)

// outbox counts the large bodies that are being sent, each once. A slow client
// keeps its body alive after the cache has dropped it, so max_bytes alone would
// not bound them.
type outbox struct{ bytes atomic.Int64 }

// admits reports whether a body of that size may be collected. If not, it is
// passed on at the client's pace, which takes no memory.
func (o *outbox) admits(size int64) bool { return size <= smallBody || o.bytes.Load() < maxOutbox }

// send writes body, which is r's, a part of it, or as much of it as has arrived.
func (o *outbox) send(w Writer, r *response, body []byte) error {
	if size := int64(max(len(body), len(r.Body))); size > smallBody {
		// The size is the same for all senders: a stream's leader sends alone.
		if r.senders.Add(1) == 1 {
			o.bytes.Add(size)
		}
		defer func() {
			if r.senders.Add(-1) == 0 {
				o.bytes.Add(-size)
			}
		}()
	}
	_, err := w.Write(body)
	return err
}
