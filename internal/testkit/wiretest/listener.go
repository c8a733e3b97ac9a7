package wiretest

import (
	"bytes"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"
)

// Listener is a net.Listener in memory, whose clients follow a script.
type Listener struct {
	conns  chan net.Conn
	closed chan struct{}
}

// Listen returns an open Listener.
func Listen() *Listener { return &Listener{conns: make(chan net.Conn), closed: make(chan struct{})} }

// Accept implements net.Listener.
func (l *Listener) Accept() (net.Conn, error) {
	select {
	case c := <-l.conns:
		return c, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

// Close may be called once.
func (l *Listener) Close() error {
	close(l.closed)
	return nil
}

// Addr implements net.Listener.
func (*Listener) Addr() net.Addr { return &net.TCPAddr{} }

// Exchange connects from peer, sends text, and returns all that the server wrote
// until it closed the connection. Each read gets at most piece bytes, unless that is zero.
//
// The client hangs up only when the server waits for more of a request, so nobody
// has to wait for a timeout. A read of one byte is taken for a server's watch for a
// departing client, and to that the client stays for five seconds. (net/http also reads
// one byte when it looks for HTTP/2's preface in a scrap that is one byte too short.)
func (l *Listener) Exchange(peer string, text []byte, piece int) []byte {
	client, server := net.Pipe()
	defer client.Close()
	defer time.AfterFunc(5*time.Second, func() { client.Close() }).Stop()
	c := &scriptedConn{Conn: server, peer: netip.MustParseAddrPort(peer), unread: text, piece: piece, closed: make(chan struct{})}
	l.conns <- c
	<-c.closed
	c.mu.Lock()
	defer c.mu.Unlock()
	return bytes.Clone(c.written)
}

// scriptedConn uses its pipe only to wait for a deadline.
type scriptedConn struct {
	net.Conn
	peer   netip.AddrPort
	piece  int
	closed chan struct{}
	once   sync.Once

	mu              sync.Mutex
	unread, written []byte
}

func (c *scriptedConn) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(c.peer) }

func (c *scriptedConn) Read(p []byte) (int, error) {
	c.mu.Lock()
	size := len(c.unread)
	if c.piece > 0 {
		size = min(size, c.piece)
	}
	n := copy(p, c.unread[:size])
	c.unread = c.unread[n:]
	c.mu.Unlock()
	switch {
	case n > 0 || len(p) == 0:
		return n, nil
	case len(p) == 1:
		return c.Conn.Read(p)
	}
	return 0, io.EOF
}

func (c *scriptedConn) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.written = append(c.written, p...)
	return len(p), nil
}

func (*scriptedConn) SetWriteDeadline(time.Time) error { return nil }

func (c *scriptedConn) Close() error {
	c.once.Do(func() { close(c.closed) })
	return c.Conn.Close()
}
