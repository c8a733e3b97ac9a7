package httpgate

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/headgate-go/headgate/internal/httprules"
	"github.com/headgate-go/headgate/internal/nethttp"
)

const (
	// A body of up to smallUpload is read ahead whole if it has arrived, so that a
	// proxy can send it with its header. Of others, firstBytes is enough.
	smallUpload = 8 << 10
	firstBytes  = 512
)

// silentStreams says when one kind of request with a body of unknown
// length is admitted before that body begins.
type silentStreams struct {
	// after is how long it must be silent to be taken for a stream whose client
	// expects the server to speak first.
	after time.Duration
	// admitted bounds how many of them each client has in progress.
	admitted clientSemaphore
}

// bodyWait keeps a request from holding a slot, or a place in the shedder, until
// its body begins. Otherwise a few connections could fill them all for free.
//
// A full-duplex stream whose server speaks first looks the same as a stalled
// upload of unknown length. So such a request is admitted after all, but only
// a few of a client's at a time: the next may follow when either side has sent data.
type bodyWait struct {
	request   *http.Request
	described *httprules.Request
	silent    *silentStreams

	// body is nil unless the gate had to wait.
	body *peekedBody
	// err is why the body never began.
	err error
	// endSilence is set if the request was admitted before its body began.
	endSilence context.CancelFunc
}

func newBodyWait(x *request) *bodyWait {
	b := &bodyWait{request: x.incoming, described: &x.Request, silent: &x.middleware.silentUploads}
	if isRPC(x.incoming) {
		b.silent = &x.middleware.silentRPCs
	}
	return b
}

// isRPC reports whether r is a call that may be a two-way stream.
func isRPC(r *http.Request) bool {
	return r.ProtoMajor > 1 && (nethttp.IsGRPC(r) || strings.HasPrefix(r.Header.Get("Content-Type"), "application/connect+"))
}

// ready is a [headgate.Request].Ready. Call finish when the request has ended.
func (b *bodyWait) ready() bool {
	r := b.request
	b.body = &peekedBody{ReadCloser: r.Body, arrived: make(chan struct{})}
	r.Body = b.body
	// The first read answers 100 Continue, and an upstream need not do so again.
	delete(r.Header, "Expect")
	switch {
	case r.ContentLength < 0:
		b.err = b.awaitStream()
	case r.ContentLength <= smallUpload:
		b.err = b.body.peek(r.ContentLength)
	default:
		b.err = b.body.peek(firstBytes)
	}
	return b.err == nil
}

// awaitStream waits until a body of unknown length begins, or may go ahead in silence.
func (b *bodyWait) awaitStream() error {
	silence, end := context.WithCancel(b.request.Context())
	failure := make(chan error, 1)
	go func() { // The server ends this read when the request ends.
		failure <- b.body.peek(firstBytes)
		end()
	}()
	select {
	case <-silence.Done():
	case <-time.After(b.silent.after):
		client, _ := b.described.Attribute("ip")
		if b.silent.admitted.holdDuring(silence, client) {
			b.endSilence = end
			return nil
		}
	}
	select {
	case err := <-failure:
		return err
	default:
		return silence.Err()
	}
}

// refuse answers a request whose body never began.
func (b *bodyWait) refuse(w http.ResponseWriter) {
	r := b.request
	if r.ProtoMajor == 1 {
		w.Header().Set("Connection", "close")
	}
	if errors.Is(b.err, os.ErrDeadlineExceeded) || r.Context().Err() != nil {
		nethttp.Refuse(w, b.described.Problem(http.StatusRequestTimeout, "the request's body never began"))
		return
	}
	nethttp.Refuse(w, b.described.Problem(http.StatusBadRequest, "the request's body is malformed"))
}

// serverSent lets the client's next silent stream follow. b is nil if there is no body.
func (b *bodyWait) serverSent() {
	if b != nil && b.endSilence != nil {
		b.endSilence()
	}
}

func (b *bodyWait) finish() {
	b.serverSent()
	if b.body != nil {
		// The server looks at its own body to see if the connection can be reused.
		b.request.Body = b.body.ReadCloser
	}
}

// peekedBody is a body whose first read was made ahead.
type peekedBody struct {
	io.ReadCloser
	// arrived is closed when first and err hold the result of that read.
	arrived chan struct{}
	first   []byte
	err     error
}

// peek waits for the first bytes, or for the end of an empty body.
func (p *peekedBody) peek(size int64) error {
	defer close(p.arrived)
	buffer := make([]byte, size)
	n, err := p.ReadCloser.Read(buffer)
	p.first = buffer[:n]
	p.err = err
	if n > 0 || errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func (p *peekedBody) Read(to []byte) (int, error) {
	<-p.arrived
	if len(p.first) == 0 && p.err == nil {
		return p.ReadCloser.Read(to)
	}
	n := copy(to, p.first)
	p.first = p.first[n:]
	if len(p.first) > 0 {
		return n, nil
	}
	return n, p.err
}
