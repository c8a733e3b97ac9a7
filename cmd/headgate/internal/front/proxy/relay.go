package proxy

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/headgate-go/headgate/cmd/headgate/internal/node/http1"
	"github.com/headgate-go/headgate/cmd/headgate/internal/upstream"
	"github.com/headgate-go/headgate/internal/exchange"
	"github.com/headgate-go/headgate/internal/header"
	"github.com/headgate-go/headgate/internal/httprules"
)

// watchAfter is how long the upstream works before anyone watches for the client's
// leaving. Most requests are over by then, and are spared the goroutine and the contexts.
const watchAfter = 50 * time.Millisecond

var errUnexpectedSwitch = errors.New("the upstream switched protocols unasked")

// relay sends a request that fits in one write, and copies its response, on the
// caller's goroutine. http.Transport hands each request to one goroutine and takes
// its response from another, so that both can flow at once. Most requests have no
// use for that, and it costs more than all of Headgate's layers.
type relay struct {
	// These keep their memory from one request to the next.
	outgoing header.List
	message  []byte
	response http1.Response

	relayState
}

// relayState is cleared for each request.
type relayState struct {
	proxy  *Proxy
	method string
	trip   upstream.Trip
	conn   *upstream.Conn
	// client is nil once nobody waits for the response.
	client exchange.Writer
	// ctx cancels the request: the client's, or that of its work.
	ctx context.Context

	// headBy is when the response must have begun, and zero once it has.
	headBy    time.Time
	idleLimit time.Duration
	// unflushed is set while the client's writer holds part of a stream.
	unflushed bool

	// These are set once the request is watched. work stays nil if no limit cares how it ends.
	watched bool
	unwatch func() bool
	work    *work
}

var relays = sync.Pool{New: func() any { return new(relay) }}

// canRelay reports whether a small request may go to u by a relay.
func canRelay(u *upstream.Upstream, r *httprules.Request) bool {
	return u.Raw() && http1.IsPlainHost(u.Host(r.Host))
}

// relay answers r, whose whole body is given, from u.
func (p *Proxy) relay(ctx context.Context, w exchange.Writer, u *upstream.Upstream, r *httprules.Request, body []byte) {
	t := relays.Get().(*relay)
	t.relayState = relayState{proxy: p, method: r.Method, client: w, ctx: ctx}
	t.compose(u, r, body)
	t.trip = u.Begin(upstream.Idempotent(r.Method, r.HasBody, header.Has(r.Header, "Idempotency-Key") || header.Has(r.Header, "X-Idempotency-Key")))
	defer t.end()
	if err := t.roundTrip(); err != nil {
		exchange.Refuse(w, noResponse(t.ctx, r, u, err))
		return
	}
	if !t.forward() {
		panic(http.ErrAbortHandler)
	}
}

// end closes a connection that was not released, unless the work goes on with it.
func (t *relay) end() {
	if t.work != nil {
		t.work.handlerReturned()
		if t.work.detached {
			return
		}
	}
	t.stopWatching()
	t.trip.Close()
	t.relayState = relayState{}
	relays.Put(t)
}

// roundTrip sends the request until the head of its final response has been read,
// into the client's header.
func (t *relay) roundTrip() error {
	for {
		err := t.ctx.Err()
		if err == nil {
			t.conn, err = t.trip.Connect(t.ctx)
		}
		if err != nil {
			return err
		}
		err = t.send()
		if err == nil {
			err = t.readHead(t.client.Fields())
		}
		if err == nil || t.ctx.Err() != nil {
			return err
		}
		if errors.Is(err, os.ErrDeadlineExceeded) && t.work != nil {
			t.trip.TimedOut()
			t.detach(t.awaitLateResponse)
			return err
		}
		t.stopWatching()
		if !t.trip.Retry(err) {
			return err
		}
	}
}

// send ignores the errors of deadlines, since they mean a closed connection,
// which the write or a read reports.
func (t *relay) send() error {
	now := time.Now()
	timeout := t.proxy.config.Timeout
	t.headBy = now.Add(timeout)
	t.response.Reset(t, t.method)
	_ = t.conn.SetWriteDeadline(t.headBy)
	if t.watched {
		t.watch()
	} else {
		_ = t.conn.SetReadDeadline(now.Add(min(watchAfter, timeout)))
	}
	err := t.conn.Send(t.message)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil // The next read meets that deadline too.
	}
	return err
}

// Read reads the upstream's connection, for t.response.
func (t *relay) Read(p []byte) (int, error) {
	if t.unflushed {
		// This is the last moment, since the read may wait. A stream that has arrived
		// whole never gets here, and goes out in one write.
		t.unflushed = false
		_ = t.client.FlushError() // The next write fails too.
	}
	n, err := t.conn.Read(p)
	if err != nil && n == 0 && !t.watched && errors.Is(err, os.ErrDeadlineExceeded) {
		t.watch()
		return t.conn.Read(p)
	}
	return n, err
}

// watch closes the connection when the request is cancelled: as its client leaves,
// or if it has work, when the grace runs out.
func (t *relay) watch() {
	if !t.watched {
		t.watched = true
		if t.work = t.proxy.watch(t.ctx); t.work != nil {
			t.ctx = t.work
			if t.headBy.IsZero() {
				t.work.follow()
			}
		}
	}
	conn := t.conn
	t.unwatch = context.AfterFunc(t.ctx, func() { conn.Close() })
	_ = conn.SetReadDeadline(t.headBy) // If that fails, so does the read.
}

// stopWatching reports false if the watch has closed the connection.
func (t *relay) stopWatching() bool {
	unwatch := t.unwatch
	t.unwatch = nil
	return unwatch == nil || unwatch()
}

// readHead reads the head of the final response into h, and passes on the likes of
// 103 Early Hints.
func (t *relay) readHead(h header.Fields) error {
	for {
		if err := t.response.ReadHead(h); err != nil {
			return err
		}
		status := t.response.Status
		if status >= http.StatusOK {
			t.trip.Responded(status)
			return nil
		}
		if status != http.StatusSwitchingProtocols && t.client != nil {
			t.client.WriteHeader(status)
		}
		header.Clear(h)
		if status == http.StatusSwitchingProtocols {
			return errUnexpectedSwitch
		}
	}
}

// forward copies the response to the client, and reports whether all of it got there.
func (t *relay) forward() bool {
	res, w, h := &t.response, t.client, t.client.Fields()
	t.headBy = time.Time{}
	if t.watched {
		_ = t.conn.SetReadDeadline(t.headBy) // If that fails, so does the read.
	}
	if t.work != nil {
		t.work.follow()
	}
	t.idleLimit = upstream.IdleLimit(h.Values("Keep-Alive"))
	dropHopByHop(h)
	contentType := h.Values("Content-Type")
	if len(contentType) == 0 {
		h.Set("Content-Type") // Otherwise net/http would guess a type.
	}
	announced := announceTrailer(h, res.Trailer)
	w.WriteHeader(res.Status)

	if body, ok := res.Whole(); ok {
		t.release()
		if len(body) == 0 {
			return true
		}
		_, err := w.Write(body)
		return err == nil
	}
	isStream := res.ContentLength < 0 || len(contentType) > 0 && strings.HasPrefix(contentType[0], "text/event-stream")
	if !t.copyBody(isStream) {
		return false
	}
	if len(res.Trailer) > 0 {
		_ = w.FlushError() // or the server could give the body a length, and drop the trailer
		setTrailer(h, res.Trailer, announced)
	}
	return true
}

func (t *relay) copyBody(isStream bool) bool {
	buffer := t.proxy.buffers.Get()
	defer t.proxy.buffers.Put(buffer)
	t.unflushed = isStream
	for {
		n, readErr := t.response.Read(buffer)
		ended := readErr == io.EOF //nolint:errorlint // Readers return it as it is.
		if ended {
			t.release()
		}
		if n > 0 {
			t.unflushed = isStream
			if _, err := t.client.Write(buffer[:n]); err != nil {
				t.abandon(readErr)
				return false
			}
		}
		if readErr != nil {
			return ended
		}
	}
}

// release keeps the connection only if it stands exactly between two responses.
// Anything left on it would become the answer to another caller's request.
func (t *relay) release() {
	if t.stopWatching() && !t.response.Close && !t.response.HasSurplus() {
		t.trip.Release(t.idleLimit)
	}
}

// abandon follows a response that the client has stopped taking, if a limit cares
// how it ends. readErr is that of its last read.
func (t *relay) abandon(readErr error) {
	if readErr != nil {
		takeReports(t.ctx, t.response.Trailer)
		return
	}
	if !t.watched {
		t.watch()
	}
	if t.work != nil {
		t.detach(t.discardBody)
	}
}

// detach gives t to a goroutine that calls finish. It is not used again.
func (t *relay) detach(finish func()) {
	t.client = nil
	t.unflushed = false
	t.work.detach(func() {
		defer t.trip.Close()
		finish()
	})
}

func (t *relay) awaitLateResponse() {
	_ = t.conn.SetReadDeadline(time.Time{}) // If that fails, so does the read.
	h := header.Map{}
	if t.readHead(h) == nil {
		t.work.respond()
		httprules.TakeReports(h, t.work.meter)
		t.work.meter.Model.Answer(t.response.Status, h)
		t.discardBody()
	}
}

func (t *relay) discardBody() { t.work.discard(&t.response, &t.response.Trailer) }
