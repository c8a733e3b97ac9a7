package exchange

import (
	"errors"
	"net/http"
	"slices"

	"github.com/headgate-go/headgate/internal/header"
	"github.com/headgate-go/headgate/internal/httprules"
)

var errUnwanted = errors.New("httpgate: the client asked for no more of this response")

// partWriter is given the whole response to a GET, and passes on what its request
// asked for: the header alone, a range, or 304, 412 or 416. The header goes out
// with the first bytes, a flush or the end, by when the length may be known.
type partWriter struct {
	Writer
	request *httprules.Request
	// length is that of the whole body, or -1.
	length int64
	// stop is set once nobody but this client wants the response. It cancels the handler.
	stop func()

	status  int
	started bool
	// skip is the bytes that come before the part, and left its bytes still to come, or -1 for all.
	skip, left int64
	// stopped means that stop was called. With retry, nothing was sent, and
	// the request must go to the handler as it came.
	stopped, retry bool
}

func newPartWriter(w Writer, r *httprules.Request) *partWriter {
	return &partWriter{Writer: w, request: r, length: -1, left: -1}
}

func (w *partWriter) WriteHeader(status int) {
	if IsInterim(status) {
		w.Writer.WriteHeader(status)
		return
	}
	w.status = status
	w.length = httprules.ContentLength(w.Fields())
}

func (w *partWriter) Write(p []byte) (int, error) {
	w.start(p)
	if w.stopped {
		return 0, errUnwanted
	}
	skipped := min(w.skip, int64(len(p)))
	w.skip -= skipped
	part := p[skipped:]
	if w.left >= 0 {
		part = part[:min(w.left, int64(len(part)))]
		w.left -= int64(len(part))
	}
	if len(part) > 0 {
		if _, err := w.Writer.Write(part); err != nil {
			return 0, err
		}
	}
	w.stopIfSatisfied()
	return len(p), nil
}

func (w *partWriter) FlushError() error {
	w.start(nil)
	if w.retry {
		return errUnwanted
	}
	return w.Writer.FlushError()
}

// satisfied reports whether the client has all that it asked for.
func (w *partWriter) satisfied() bool { return w.started && w.left == 0 }

func (w *partWriter) stopIfSatisfied() {
	if w.stop != nil && w.satisfied() {
		w.stopped = true
		w.stop()
	}
}

// start sends the header, unless it has gone. The body begins with first.
func (w *partWriter) start(first []byte) {
	if w.started {
		return
	}
	w.started = true
	defer w.stopIfSatisfied()
	w.retry = w.stop != nil && w.request.NeedsOwnRequest(w.status, w.length)
	if w.retry {
		w.left = 0
		return
	}
	stateType(w.Fields(), first)
	part := w.request.SelectPart(w.Fields(), w.status, w.length)
	w.skip = part.Offset
	w.left = part.Length
	w.Writer.WriteHeader(part.Status)
}

// stateType guesses a missing Content-Type from the start of the body. The server
// would do so too, but will see only a part. A field with no lines asks for no guess.
func stateType(h header.Fields, first []byte) {
	if len(first) > 0 && !header.Has(h, "Content-Encoding") && !slices.Contains(h.Names(), "Content-Type") {
		h.Set("Content-Type", http.DetectContentType(first))
	}
}
