// Package fastpath serves the common HTTP/1.1 request without net/http's server,
// which costs several times what all of Headgate's layers do.
//
// It stands between a listener and an [http.Server]. Each connection has one
// goroutine, which answers a request if it is [http1.Plain], has a small body that
// has arrived, and the Handler takes it. A quick request needs one read, one write,
// and no goroutine, timer or context of its own.
//
// For any other request the connection is lent to net/http, with the bytes that have
// been read, before the Handler has done anything. net/http sees that request alone,
// and the connection comes back after it. It stays only for HTTP/2, for an upgrade,
// and after a request whose end is in doubt, so the two never disagree on where a
// request starts.
//
// server.go accepts and closes connections, conn.go reads requests, response.go
// writes answers, departure.go notices a client that has left, and loan.go is a
// connection as net/http sees it.
package fastpath

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate/internal/exchange"
	"github.com/headgate-go/headgate/internal/header"
	"github.com/headgate-go/headgate/internal/httprules"
)

// Request is a request with its whole body. Its strings may be kept, but nothing
// else of it once the Handler has returned. The Handler sets its Rules.
type Request struct {
	httprules.Request
	Body []byte
}

// Handler is a front. It must answer a request as its http.Handler would.
type Handler interface {
	// Takes reports whether ServeFast can answer r. It must have no effect, and
	// must not look at the Body, which may be yet to come.
	Takes(r *Request) bool
	// ServeFast answers r, or aborts by panicking with [http.ErrAbortHandler].
	// ctx ends when the client has left.
	ServeFast(ctx context.Context, w exchange.Client, r *Request)
}

// Tracker counts a listener's requests in flight, on both paths.
type Tracker interface {
	// Enter counts a request, unless there are too many.
	Enter() bool
	// Begin may edit a response's header, just before it goes out. It reports whether
	// the response is a stream.
	Begin(h header.Fields) (stream bool)
	Leave(stream bool)
}

// Config describes a Server. Its bounds should be those of the http.Server.
type Config struct {
	Handler Handler
	Tracker Tracker
	// TLS is nil for plain text.
	TLS *tls.Config
	// HeaderTimeout bounds a TLS handshake and a request's head, IdleTimeout the wait
	// for the next request, and WriteTimeout each write.
	HeaderTimeout, IdleTimeout, WriteTimeout time.Duration
	Logger                                   *slog.Logger
}

// Server is the fast path of one listener.
type Server struct {
	config Config
	// base is the parent of each connection's context.
	base context.Context
	// arrivals carries connections, and the listener's errors, to net/http.
	arrivals chan arrival

	// closing is set, and closed is closed, when the listener is.
	closing atomic.Bool
	closed  chan struct{}

	mu    sync.Mutex
	conns map[*conn]struct{}
}

type arrival struct {
	conn net.Conn
	err  error
}

// New returns a Server whose requests are cancelled when ctx ends. The http.Server
// must use its Listen, and have been given to Join.
func New(ctx context.Context, c Config) *Server {
	return &Server{config: c, base: ctx, arrivals: make(chan arrival), closed: make(chan struct{}), conns: map[*conn]struct{}{}}
}

// Listen serves l in the background, and returns the listener for the http.Server.
// Closing that closes l, and lets each connection finish only its current request.
func (s *Server) Listen(l net.Listener) net.Listener {
	go s.accept(l)
	return &listener{Listener: l, server: s}
}

func (s *Server) accept(l net.Listener) {
	for {
		socket, err := l.Accept()
		if err == nil {
			go s.newConn(socket).start()
			continue
		}
		// net/http pauses after an error that may pass, and otherwise closes the listener.
		if !s.pass(arrival{err: err}) || errors.Is(err, net.ErrClosed) {
			return
		}
	}
}

// pass reports false if net/http accepts nothing any more.
func (s *Server) pass(a arrival) bool {
	select {
	case s.arrivals <- a:
		return true
	case <-s.closed:
		return false
	}
}

type listener struct {
	net.Listener
	server *Server
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case a := <-l.server.arrivals:
		return a.conn, a.err
	case <-l.server.closed:
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	s := l.server
	if s.closing.CompareAndSwap(false, true) {
		close(s.closed)
		s.CloseIdle()
	}
	return l.Listener.Close()
}

// CloseIdle closes the connections that wait for a request, and reports whether
// any is still answering one. Those that are lent are left to net/http.
func (s *Server) CloseIdle() (busy bool) {
	for _, c := range s.allConns() {
		if c.state.CompareAndSwap(waiting, dismissed) {
			c.socket.Close()
		}
		busy = busy || c.state.Load() == answering
	}
	return busy
}

// Close cuts off every connection.
func (s *Server) Close() {
	for _, c := range s.allConns() {
		c.raw.Close()
	}
}

func (s *Server) allConns() []*conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.conns))
}

func (s *Server) remember(c *conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.conns[c] = struct{}{}
}

func (s *Server) forget(c *conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.conns, c)
}
