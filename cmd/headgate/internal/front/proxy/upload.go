package proxy

import (
	"errors"
	"io"
	"net/http"
	"sync/atomic"
)

// upload is a request's body on its way to the upstream.
type upload struct {
	io.ReadCloser
	// http1 means that the body is still coming over the client's HTTP/1 connection.
	http1 bool
	// The client's trailers arrive in sent, after the request has been copied.
	sent, forwarded http.Header

	// ahead is what readAhead took and Read has yet to return.
	ahead []byte

	complete, closed atomic.Bool
	// failure is the client's fault, if there was one.
	failure atomic.Pointer[error]
}

func (u *upload) Close() error {
	u.closed.Store(true)
	return u.ReadCloser.Close()
}

// blocksConnection reports whether the client's connection has yet to carry some of the body.
func (u *upload) blocksConnection() bool { return u.http1 && !u.complete.Load() }

// readAhead waits for the first bytes of a body of that length, and reports
// whether they are all of it. It must come before any Read.
func (u *upload) readAhead(length int64) (whole bool, err error) {
	ahead := make([]byte, length)
	n, err := u.Read(ahead)
	u.ahead = ahead[:n]
	if err != nil && !errors.Is(err, io.EOF) {
		return false, err
	}
	return n == len(ahead), nil
}

func (u *upload) Read(p []byte) (int, error) {
	if len(u.ahead) > 0 {
		n := copy(p, u.ahead)
		u.ahead = u.ahead[n:]
		return n, nil
	}
	if u.complete.Load() {
		return 0, io.EOF
	}
	n, err := u.ReadCloser.Read(p)
	if errors.Is(err, io.EOF) {
		for name := range u.forwarded {
			u.forwarded[name] = u.sent[name]
		}
		u.complete.Store(true)
	} else if err != nil && !u.closed.Load() {
		u.failure.Store(new(err))
	}
	return n, err
}
