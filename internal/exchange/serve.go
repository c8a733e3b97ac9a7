package exchange

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"sync"

	"github.com/headgate-go/headgate/hotkey"
	"github.com/headgate-go/headgate/internal/header"
	"github.com/headgate-go/headgate/internal/httprules"
)

// Writer takes a response, by the rules of an [http.ResponseWriter]: a status below
// 200 may precede the final one, and trailers are set in Fields after the body.
type Writer interface {
	Fields() header.Fields
	WriteHeader(status int)
	Write(p []byte) (int, error)
	FlushError() error
}

// Client is the Writer that a server gives.
type Client interface {
	Writer
	// Holds reports whether Write takes a body up to that total without waiting for the client.
	Holds(total int64) bool
}

// Backend is what answers an admitted request.
type Backend interface {
	// Serve answers on w, and gives up when ctx ends. If whole, it must take the
	// request for a GET, edited by [httprules.AskForWhole]. It aborts a response by
	// panicking with [http.ErrAbortHandler].
	Serve(ctx context.Context, w Writer, whole bool)
}

// Send writes a whole response.
func Send(w Writer, status int, body []byte) {
	w.WriteHeader(status)
	if len(body) > 0 {
		_, _ = w.Write(body) // It fails only if the client has gone.
	}
}

// refusalBuffer holds the body of an ordinary refusal.
type refusalBuffer [512]byte

var refusalBuffers = sync.Pool{New: func() any { return new(refusalBuffer) }}

// Refuse sends a refusal.
func Refuse(w Writer, refusal httprules.Refusal) {
	buffer := refusalBuffers.Get().(*refusalBuffer)
	defer refusalBuffers.Put(buffer)
	status, body := refusal.RenderIn(w.Fields(), buffer[:])
	Send(w, status, body)
}

// WriteProblem answers a failed call to one of Headgate's own APIs.
func WriteProblem(w Writer, status int, detail string) {
	Send(w, status, httprules.RenderProblem(w.Fields(), status, detail))
}

// Serve answers a started request, from the cache or the backend, and settles it,
// also after a panic. ctx is the Meter, or derived from it.
func (x *Exchange) Serve(ctx context.Context, client Client, backend Backend) {
	x.client = clientWriter{Client: client, x: x}
	w := &x.client
	returned := false
	defer func() { w.finish(returned) }()
	switch {
	case x.IsShared():
		x.serveShared(w)
	case x.Cached.Source == hotkey.Miss || x.Cached.Fill != nil:
		x.serveMiss(ctx, backend)
	default:
		backend.Serve(ctx, w, false)
	}
	returned = true
}

// Hijack lets the backend take the client's connection, by calling take. The request
// then keeps its slots until release is called.
func (x *Exchange) Hijack(take func() error) (release func(), err error) {
	x.invalidate()
	if x.recorder != nil {
		err = x.recorder.hijack(take)
	} else {
		err = take()
	}
	if err != nil {
		return nil, err
	}
	x.ResponseHeader(http.StatusSwitchingProtocols, x.client.Fields())
	x.Meter.Yield()
	x.Meter.Pause() // for good
	return x.Meter.Hold(), nil
}

// clientWriter meters a response, and edits its header at the last moment so
// that nothing the backend did can undo the edit.
type clientWriter struct {
	Client
	x *Exchange
	// sent is how much had been written when the client was last known to be there.
	sent int64
	// failed is set once a write to the client has failed.
	failed bool
}

func (w *clientWriter) WriteHeader(status int) {
	w.x.ResponseHeader(status, w.Fields())
	w.Client.WriteHeader(status)
}

// commit makes the header ready for a backend that gave no status.
func (w *clientWriter) commit() {
	if w.x.Status == 0 {
		w.x.ResponseHeader(http.StatusOK, w.Fields())
	}
}

func (w *clientWriter) Write(p []byte) (n int, err error) {
	x := w.x
	w.commit()
	x.Body(p)
	if !x.clientLeft() {
		w.sent = x.Written
	}
	if w.Holds(x.Written) {
		n, err = w.Client.Write(p)
		x.Meter.AddBytes(n)
		return n, err
	}
	x.Meter.Pause()
	n, err = w.Client.Write(p)
	x.Meter.Resume(n)
	if err != nil && !errors.Is(err, http.ErrBodyNotAllowed) && !errors.Is(err, http.ErrContentLength) {
		w.failed = true
	}
	return n, err
}

func (w *clientWriter) FlushError() error {
	w.commit()
	w.x.Flushed()
	w.x.Meter.Pause()
	defer w.x.Meter.Resume(0)
	return w.Client.FlushError()
}

// finish ends the exchange after the backend has returned, or else panicked.
func (w *clientWriter) finish(returned bool) {
	x, h := w.x, w.Fields()
	status := x.Outcome(h)
	abandoned := w.failed || x.clientLeft() && !w.sentAll()
	switch {
	case returned && status == 0:
		x.editHeader(http.StatusOK, h)
		if !abandoned {
			status = http.StatusOK
		}
	case !returned && !abandoned && status < http.StatusBadRequest:
		status = http.StatusInternalServerError
	}
	x.End(h, status, abandoned)
}

// sentAll reports whether the client stayed for a whole body of known length. Such
// a client may hang up before the backend returns, and has abandoned nothing.
func (w *clientWriter) sentAll() bool {
	return w.sent > 0 && header.Get(w.Fields(), "Content-Length") == strconv.FormatInt(w.sent, 10)
}
