package httpgate

import (
	"errors"
	"io"
	"net/http"
	"os"
	"strconv"
	"time"

	"github.com/headgate-go/headgate/internal/body"
	"github.com/headgate-go/headgate/internal/header"
	"github.com/headgate-go/headgate/internal/httprules"
	"github.com/headgate-go/headgate/internal/nethttp"
)

// inspection reads a request's body before its decision, and its answer's usage after.
// It is the handler of the admitted request, in front of next.
type inspection struct {
	// Inspection is nil if no rule needs the request's body or its answer's.
	*httprules.Inspection
	x    *request
	next http.Handler

	// original is the server's own body, and held is nil unless that was read ahead.
	original io.ReadCloser
	held     *body.Held
	// readErr is why the body was not read whole.
	readErr error
	// rewrittenLength is zero unless the body was rewritten.
	rewrittenLength int
}

// inspect is an [exchange.Exchange].Inspect. Call release when the request has ended.
func (in *inspection) inspect() bool {
	x, r := in.x, in.x.incoming
	in.Inspection = x.Request.Inspect(x.middleware.gate, r.ContentLength)
	switch {
	case in.Inspection == nil || !in.NeedsRequestBody():
		return true
	case r.ContentLength < 0 && isRPC(r):
		// It may be a stream that ends only after its answer has begun.
		r.Body = &framedBody{ReadCloser: r.Body}
		return true
	}
	in.held, in.readErr = x.middleware.bodies.Hold(r.Context(), r.Body, r.ContentLength)
	r.Body = readCloser{in.held, in.original}
	if len(in.held.Bytes()) > 0 {
		x.Ready = nil
		// The first read has answered 100 Continue, and an upstream need not do so again.
		delete(r.Header, "Expect")
	}
	refusal := in.judge(in.readErr)
	if refusal != nil {
		x.Reject(refusal.Status, refusal.Detail())
	}
	return refusal == nil
}

// refuse answers a request that was not admitted, after its body was read ahead.
func (in *inspection) refuse(w http.ResponseWriter) {
	r, refusal := in.x.incoming, in.x.Refusal()
	in.held.Release()
	r.Body = in.original
	switch {
	case in.readErr == nil:
		nethttp.Refuse(w, refusal)
	case errors.Is(in.readErr, body.ErrTooLarge):
		nethttp.RefuseAndDiscard(w, r, refusal)
	case errors.Is(in.readErr, body.ErrNoRoom):
		w.Header().Set("Retry-After", "1")
		nethttp.RefuseAndDiscard(w, r, refusal)
	default:
		if r.ProtoMajor == 1 {
			w.Header().Set("Connection", "close")
		}
		// This ends a read in progress. Without it, the server's timeouts apply.
		_ = http.NewResponseController(w).SetReadDeadline(time.Now())
		nethttp.Refuse(w, refusal)
	}
}

// judge takes the error of reading the body, and returns nil if the request may go on.
func (in *inspection) judge(err error) *httprules.Refusal {
	request := &in.x.Request
	crowdedOut := errors.Is(err, body.ErrNoRoom) || errors.Is(err, body.ErrTooSlow)
	switch {
	case err == nil:
		rewritten, refusal := in.SetBody(in.held.Bytes())
		if rewritten != nil {
			in.held.Replace(rewritten)
			in.rewrittenLength = len(rewritten)
		}
		return refusal
	case errors.Is(err, body.ErrTooLarge):
		return in.SetTooLarge(in.x.middleware.bodies.MaxBody())
	case crowdedOut && !in.Required():
		return nil
	case errors.Is(err, body.ErrNoRoom):
		return new(request.Problem(http.StatusServiceUnavailable, "this node holds too many large bodies"))
	case crowdedOut || errors.Is(err, os.ErrDeadlineExceeded) || in.x.incoming.Context().Err() != nil:
		return new(request.Problem(http.StatusRequestTimeout, "the request's body arrived too slowly"))
	}
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok { // from an earlier middleware
		return new(request.Problem(http.StatusRequestEntityTooLarge, "the request's body must be at most "+strconv.FormatInt(tooLarge.Limit, 10)+" bytes"))
	}
	return new(request.Problem(http.StatusBadRequest, "the request's body is malformed"))
}

// release frees the body's memory.
func (in *inspection) release() {
	// The server looks at its own body to see if the connection can be reused.
	in.x.incoming.Body = in.original
	if in.held != nil {
		in.held.Release()
	}
}

// ServeHTTP takes the middleware's own copy of the request.
func (in *inspection) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if in.Inspection == nil || in.Model == nil {
		in.next.ServeHTTP(w, r)
		return
	}
	r.Header = r.Header.Clone()
	in.EditRequest(header.Map(r.Header))
	if in.rewrittenLength > 0 && r.ContentLength > 0 {
		r.ContentLength = int64(in.rewrittenLength)
		r.Header.Set("Content-Length", strconv.Itoa(in.rewrittenLength))
	}
	in.x.Meter.Model = in.Model
	answer := &answerWriter{ResponseWriter: w, call: in.Model, client: in.x.incoming.Context()}
	in.next.ServeHTTP(answer, r)
	answer.close()
}

type readCloser struct {
	io.Reader
	io.Closer
}

// framedBody is the body of a gRPC or Connect stream, which has no fields. It fails if it
// does not begin as a frame does, or that content type would carry JSON past every rule.
type framedBody struct {
	io.ReadCloser
	checked int
	err     error
}

var errNotFramed = errors.New("the body of this call is not a stream of messages")

// maxFrameStart is the most that a frame's flags and the top byte of its length can be.
// JSON begins with more, also in UTF-16.
const maxFrameStart = '\t' - 1

func (b *framedBody) Read(p []byte) (int, error) {
	if b.err != nil {
		return 0, b.err
	}
	n, err := b.ReadCloser.Read(p)
	for i := 0; i < n && b.checked < 2; i++ {
		b.checked++
		if p[i] > maxFrameStart {
			b.err = errNotFramed
			return 0, b.err
		}
	}
	return n, err
}
