package upstream

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httptrace"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate/internal/nethttp"
)

// maxStale bounds the dead connections that one request is given by a Transport.
const maxStale = 16

// IsIdempotent is [Idempotent] for a request that is about to be sent.
func IsIdempotent(r *http.Request) bool {
	hasKey := len(r.Header["Idempotency-Key"]) > 0 || len(r.Header["X-Idempotency-Key"]) > 0
	return Idempotent(r.Method, r.Body != nil, hasKey)
}

// AwaitLate takes over a request that has timed out. It must call receive, which
// returns the response if one ever comes, and close that.
type AwaitLate func(receive func() (*http.Response, error))

// RoundTrip sends r to some replica, whose scheme and host replace those of r.URL.
// It may leave r.Body open if it has not read it.
//
// TLS negotiates the protocol. Without TLS, gRPC calls go as HTTP/2, as does
// everything for an h2c replica but upgrades, which exist only in HTTP/1.
func (u *Upstream) RoundTrip(r *http.Request) (*http.Response, error) { return u.Send(r, nil) }

// Send is RoundTrip. If late is set, a request that times out is left running and given to it.
func (u *Upstream) Send(r *http.Request, late AwaitLate) (*http.Response, error) {
	trip := new(u.Begin(IsIdempotent(r)))
	for stale := 0; ; {
		a := newAttempt(trip, r)
		res, err := a.send(late)
		if err == nil || errors.Is(err, errLate) {
			return res, err
		}
		unread := a.body.withdraw()
		var again bool
		switch {
		case r.Context().Err() != nil || a.body.failed.Load():
		case unread && a.dead.Load() && a.reused.Load() && stale < maxStale:
			stale++
			again = true
		case unread && (a.dead.Load() || !a.connected.Load()):
			again = trip.unreachable(err)
		default:
			again = trip.sendAgain(err, false, a.answered.Load()) // The Transport has tried a new connection itself.
		}
		trip.Close()
		if !again {
			return nil, err
		}
	}
}

// errLate is the timeout of a request that is still running.
var errLate = fmt.Errorf("no response yet: %w", os.ErrDeadlineExceeded)

// attempt is one try of a request through a Transport, and is its context.
type attempt struct {
	context.Context
	trip           *Trip
	original       *http.Request
	pool           *pool
	connectTimeout time.Duration
	body           attemptBody
	// timer is set if the attempt times its response itself.
	timer *time.Timer

	// The Transport's goroutines set these. dead means that the connection was
	// found closed before any of the request was written.
	connected, reused, dead, answered atomic.Bool
	wroteAt                           atomic.Int64
}

type attemptKey struct{}

func attemptOf(ctx context.Context) *attempt { return ctx.Value(attemptKey{}).(*attempt) }

func (a *attempt) Value(key any) any {
	if key == (attemptKey{}) {
		return a
	}
	return a.Context.Value(key)
}

func newAttempt(trip *Trip, r *http.Request) *attempt {
	replica := trip.pick()
	a := &attempt{Context: r.Context(), trip: trip, original: r, pool: &replica.http1, connectTimeout: trip.connectTimeout()}
	if len(r.Header["Upgrade"]) == 0 && (replica.url.Scheme != "http" || nethttp.IsNativeGRPC(r)) {
		a.pool = &replica.http2
	}
	a.body.source = r.Body
	return a
}

// request returns a copy of the original that is addressed to the replica.
func (a *attempt) request() *http.Request {
	r := a.original.WithContext(httptrace.WithClientTrace(a, &httptrace.ClientTrace{
		GetConn:              func(string) { a.connected.Store(false) },
		GotConn:              a.gotConn,
		WroteRequest:         a.wroteRequest,
		GotFirstResponseByte: func() { a.answered.Store(true) },
	}))
	r.URL = new(*r.URL)
	r.URL.Host = a.pool.replica.url.Authority
	r.URL.Scheme = "http"
	if a.pool.replica.tls != nil {
		r.URL.Scheme = "https"
	}
	if r.Body != nil {
		r.Body = &a.body
	}
	return r
}

// gotConn keeps a request that cannot be repeated off a connection whose end the
// Transport has yet to notice.
func (a *attempt) gotConn(info httptrace.GotConnInfo) {
	a.connected.Store(true)
	a.reused.Store(info.Reused)
	if a.trip.idempotent {
		return
	}
	conn := info.Conn
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	a.dead.Store(conn.(*transportConn).closeIfDead())
}

func (a *attempt) wroteRequest(httptrace.WroteRequestInfo) {
	a.wroteAt.Store(int64(now()))
	if a.timer != nil {
		a.timer.Reset(a.pool.replica.options.Timeout)
	}
}

func (a *attempt) send(late AwaitLate) (*http.Response, error) {
	transports := a.pool.get(idleTimeout)
	if late == nil {
		return a.receive(transports.timed.RoundTrip(a.request()))
	}
	// This times out as ResponseHeaderTimeout does, but leaves the request running.
	a.timer = time.NewTimer(math.MaxInt64)
	defer a.timer.Stop()
	var res *http.Response
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		res, err = transports.untimed.RoundTrip(a.request()) //nolint:bodyclose // Whoever receives it closes it.
	}()
	select {
	case <-done:
		return a.receive(res, err)
	case <-a.timer.C:
	}
	a.trip.TimedOut()
	late(func() (*http.Response, error) {
		<-done
		if err != nil {
			a.trip.Close()
		}
		return a.receive(res, err)
	})
	return nil, errLate
}

// receive gives the trip to the response's body, if there is a response.
func (a *attempt) receive(res *http.Response, err error) (*http.Response, error) {
	if err != nil {
		return nil, err
	}
	a.trip.respondedSince(res.StatusCode, max(a.trip.began, time.Duration(a.wroteAt.Load())))
	a.pool.get(IdleLimit(res.Header["Keep-Alive"]))
	if r := a.pool.replica; r.tls != nil && a.pool == &r.http2 {
		r.upstream.declinesHTTP2.Store(res.ProtoMajor == 1)
	}
	res.Request = a.original
	if res.Body == http.NoBody {
		a.trip.Close()
	} else if conn, ok := res.Body.(io.ReadWriteCloser); ok {
		res.Body = &tunnel{responseBody{ReadCloser: conn, trip: a.trip}, conn}
	} else {
		res.Body = &responseBody{ReadCloser: res.Body, trip: a.trip}
	}
	return res, nil
}

// attemptBody keeps a request's body from an attempt that fails before it reads
// any, so that the next attempt can have it whole.
type attemptBody struct {
	source io.ReadCloser
	state  atomic.Int32
	// failed means that the client is at fault.
	failed atomic.Bool
}

const (
	bodyUnread = iota
	bodyRead
	bodyWithdrawn
	bodyClosed
)

func (b *attemptBody) Read(p []byte) (int, error) {
	b.state.CompareAndSwap(bodyUnread, bodyRead)
	if b.state.Load() != bodyRead {
		return 0, http.ErrBodyReadAfterClose
	}
	n, err := b.source.Read(p)
	if err != nil && !errors.Is(err, io.EOF) && b.state.Load() == bodyRead {
		b.failed.Store(true)
	}
	return n, err
}

// withdraw reports whether the body is unread, and if so keeps it that way.
func (b *attemptBody) withdraw() bool {
	b.state.CompareAndSwap(bodyUnread, bodyWithdrawn)
	return b.state.Load() == bodyWithdrawn
}

func (b *attemptBody) Close() error {
	if b.withdraw() {
		return nil
	}
	b.state.Store(bodyClosed)
	return b.source.Close()
}

// responseBody counts as a request in flight until it is closed.
type responseBody struct {
	io.ReadCloser
	trip  *Trip
	ended sync.Once
}

func (b *responseBody) Close() error {
	b.ended.Do(b.trip.Close)
	return b.ReadCloser.Close()
}

// tunnel is the body of a 101 response.
type tunnel struct {
	responseBody
	io.Writer
}

// CloseWrite passes on the end of the client's direction.
func (t *tunnel) CloseWrite() error {
	if conn, ok := t.Writer.(interface{ CloseWrite() error }); ok {
		return conn.CloseWrite()
	}
	return errors.ErrUnsupported
}
