package proxy

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"os"
	"sync"
	"time"

	"github.com/headgate-go/headgate/cmd/headgate/internal/upstream"
)

// maxDirectBody fits in a socket's buffer, so sending it never waits for an
// upstream that answers before it reads.
const maxDirectBody = 8 << 10

// maxResponseHeader is far above any set of cookies that a browser accepts.
const maxResponseHeader = 1 << 20

var (
	errHeaderTooLong    = errors.New("the response's header is too long")
	errUnexpectedSwitch = errors.New("the upstream switched protocols unasked")
)

// fitsOneWrite reports whether all of r can be sent now, before its response is read.
func fitsOneWrite(r *http.Request) (bool, error) {
	body, ok := r.Body.(*upload)
	if !ok || r.ContentLength <= 0 || r.ContentLength > maxDirectBody || len(r.Trailer) > 0 || len(r.Header["Expect"]) > 0 {
		return r.Body == nil, nil
	}
	return body.readAhead(r.ContentLength)
}

var (
	messages = sync.Pool{New: func() any { return new(bytes.Buffer) }}
	readers  = sync.Pool{New: func() any { return bufio.NewReader(nil) }}
)

// direct is a small HTTP/1.1 exchange, made on the caller's goroutine. http.Transport
// hands each request to one goroutine and takes its response from another, so
// that both can flow at once. Most requests have no use for that, and it costs
// about as much as all of Headgate's layers.
//
// It is also the response's body, for one goroutine. To end a Read, cancel the request's context.
type direct struct {
	trip    upstream.Trip
	conn    *upstream.Conn
	unwatch func() bool
	// limit bounds what reader takes until a header has ended.
	limit  io.LimitedReader
	reader *bufio.Reader

	body      io.Reader
	reusable  bool
	idleLimit time.Duration
	// err is set once conn is no longer ours.
	err error
}

func sendDirectly(u *upstream.Upstream, r *http.Request, timeout time.Duration) (*http.Response, error) {
	message := messages.Get().(*bytes.Buffer)
	defer messages.Put(message)
	message.Reset()
	if err := r.Write(message); err != nil {
		return nil, err
	}
	ctx := r.Context()
	d := &direct{trip: u.Begin(upstream.IsIdempotent(r))}
	for ctx.Err() == nil {
		conn, err := d.trip.Connect(ctx)
		if err != nil {
			return nil, err
		}
		res, err := d.exchange(conn, r, message.Bytes(), timeout)
		if err == nil {
			return d.attachBody(res), nil
		}
		if w := workOf(r); w != nil && errors.Is(err, os.ErrDeadlineExceeded) {
			d.trip.TimedOut()
			w.awaitLateResponse(func() (*http.Response, error) { return d.receiveLate(r) })
			return nil, err
		}
		d.unwatch()
		if ctx.Err() != nil || !d.trip.Retry(err) {
			d.end(err)
			return nil, err
		}
	}
	return nil, ctx.Err()
}

func (d *direct) exchange(conn *upstream.Conn, r *http.Request, message []byte, timeout time.Duration) (*http.Response, error) {
	d.conn = conn
	d.unwatch = context.AfterFunc(r.Context(), func() { conn.Close() })
	d.limit = io.LimitedReader{R: conn, N: maxResponseHeader}
	if d.reader == nil {
		d.reader = readers.Get().(*bufio.Reader)
	}
	d.reader.Reset(&d.limit)
	if err := conn.SetDeadline(time.Now().Add(timeout)); err != nil {
		return nil, err
	}
	if err := conn.Send(message); err != nil {
		return nil, err
	}
	return d.receive(r)
}

func (d *direct) receiveLate(r *http.Request) (*http.Response, error) {
	_ = d.conn.SetDeadline(time.Time{}) // If that fails, so does the read.
	res, err := d.receive(r)
	if err != nil {
		d.end(err)
		return nil, err
	}
	return d.attachBody(res), nil
}

// attachBody gives the connection to the response's body.
func (d *direct) attachBody(res *http.Response) *http.Response {
	d.trip.Responded(res.StatusCode)
	d.body = res.Body
	d.reusable = !res.Close
	d.idleLimit = upstream.IdleLimit(res.Header["Keep-Alive"])
	if res.Body == http.NoBody {
		d.end(io.EOF)
	} else {
		res.Body = d
	}
	return res
}

// receive reads the header of the final response to r.
func (d *direct) receive(r *http.Request) (*http.Response, error) {
	for {
		res, err := http.ReadResponse(d.reader, r)
		switch {
		case err != nil && d.limit.N <= 0:
			return nil, errHeaderTooLong
		case err != nil:
			return nil, err
		case res.StatusCode == http.StatusSwitchingProtocols:
			return nil, errUnexpectedSwitch
		case res.StatusCode/100 != 1:
			d.limit.N = math.MaxInt64
			return res, d.conn.SetDeadline(time.Time{})
		}
		// This is how ReverseProxy passes on the likes of 103 Early Hints.
		if trace := httptrace.ContextClientTrace(r.Context()); trace != nil && trace.Got1xxResponse != nil {
			if err := trace.Got1xxResponse(res.StatusCode, textproto.MIMEHeader(res.Header)); err != nil {
				return nil, err
			}
		}
	}
}

func (d *direct) Read(p []byte) (int, error) {
	if d.err != nil {
		return 0, d.err
	}
	n, err := d.body.Read(p)
	if err != nil {
		d.end(err)
	}
	return n, err
}

// Close does not close net/http's body, which would read a stream to its end.
func (d *direct) Close() error {
	if d.err == nil {
		d.end(http.ErrBodyReadAfterClose)
	}
	return nil
}

// end keeps the connection only if it stands exactly between two responses.
// Anything left on it would become the answer to another caller's request.
func (d *direct) end(err error) {
	d.err = err
	if d.unwatch() && errors.Is(err, io.EOF) && d.reusable && d.reader.Buffered() == 0 {
		d.trip.Release(d.idleLimit)
	}
	d.trip.Close()
	d.reader.Reset(nil)
	readers.Put(d.reader)
}
