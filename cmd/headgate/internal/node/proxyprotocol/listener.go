// Package proxyprotocol takes a client's address from the PROXY header, version
// 1 or 2, with which a TCP load balancer starts each connection.
//
// Only a trusted peer's header is read. Such a peer may also send none, or one
// that names no client, as health checks do. What anyone else sends is left for
// the server, which refuses a header as a malformed request.
package proxyprotocol

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// Options configure a listener.
type Options struct {
	// Trusts says whether to believe the peer at an address.
	Trusts func(peer string) bool
	// Timeout is how long a trusted peer may take to send its header.
	Timeout time.Duration
	Logger  *slog.Logger
}

// listener reads each header on a goroutine of its own, so that a silent peer delays nobody else.
type listener struct {
	net.Listener
	options  Options
	accepted chan accepted
	open     context.Context
	close    context.CancelFunc
	// loggedAt is the second of the last line about a bad header.
	loggedAt        atomic.Int64
	warnOfUntrusted sync.Once
}

type accepted struct {
	conn net.Conn
	err  error
}

// Wrap returns a listener whose connections have had their header read, and give
// the client as their RemoteAddr. Closing it closes inner, which must be TCP.
func Wrap(inner net.Listener, o Options) net.Listener {
	l := &listener{Listener: inner, options: o, accepted: make(chan accepted)}
	l.open, l.close = context.WithCancel(context.Background())
	go l.acceptAll()
	return l
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case a := <-l.accepted:
		return a.conn, a.err
	case <-l.open.Done():
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	l.close()
	return l.Listener.Close()
}

// acceptAll passes errors on too, so it backs off when its server does.
func (l *listener) acceptAll() {
	for l.open.Err() == nil {
		conn, err := l.Listener.Accept()
		switch {
		case err != nil:
			l.deliver(nil, err)
		case l.options.Trusts(conn.RemoteAddr().String()):
			go l.admit(conn.(*net.TCPConn))
		default:
			l.warnOfUntrusted.Do(func() {
				l.options.Logger.Warn("reading no PROXY header from a peer that is not trusted", "fix", "if it is your load balancer, add it to trusted_proxies")
			})
			l.deliver(conn, nil)
		}
	}
}

func (l *listener) deliver(conn net.Conn, err error) {
	select {
	case l.accepted <- accepted{conn, err}:
	case <-l.open.Done():
		if conn != nil {
			conn.Close()
		}
	}
}

func (l *listener) admit(tcp *net.TCPConn) {
	unwatch := context.AfterFunc(l.open, func() { tcp.Close() })
	conn, err := readHeader(tcp, l.options.Timeout)
	unwatch()
	if err == nil {
		l.deliver(conn, nil)
		return
	}
	tcp.Close()
	// A health check may connect and hang up.
	if _, isNetwork := errors.AsType[net.Error](err); isNetwork || errors.Is(err, io.EOF) {
		return
	}
	if second := time.Now().Unix(); l.loggedAt.Swap(second) != second {
		l.options.Logger.Warn("closed a connection whose PROXY header is malformed", "peer", tcp.RemoteAddr(), "error", err)
	}
}
