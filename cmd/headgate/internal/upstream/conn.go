package upstream

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"math/rand/v2"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/headgate-go/headgate/cmd/headgate/internal/quicksocket"
)

// ErrStale means that a replica closed or wrote to an idle connection. Nothing has been sent on it.
var ErrStale = errors.New("the idle connection is no longer usable")

// Conn is an HTTP/1.1 connection, with or without TLS. It carries one exchange at a time.
type Conn struct {
	// Conn is socket, or TLS over it.
	net.Conn
	socket socket
	raw    syscall.RawConn
	hasTLS bool
	owner  *replica

	reused bool
	// repeatable means that the current request may be sent again, and answered
	// that some of its response has been read.
	repeatable, answered atomic.Bool
	// wroteAt is the end of the last Write.
	wroteAt atomic.Int64
	// retiresAt is its greatest age. While it is idle, expiresAt is that or the end of its idle limit.
	retiresAt, idleSince, expiresAt time.Duration

	// onReadable is sendStep, which would be allocated at each use. unsent and
	// sendErr are its argument and its result.
	onReadable func(fd uintptr) bool
	unsent     []byte
	sendErr    error
	scratch    [1]byte
}

// socket can pretend that a read has timed out, to learn what TLS has buffered.
type socket struct {
	*quicksocket.Conn
	paused bool
}

func (s *socket) Read(p []byte) (int, error) {
	if s.paused {
		return 0, os.ErrDeadlineExceeded
	}
	return s.Conn.Read(p)
}

func (r *replica) dial(ctx context.Context, timeout time.Duration) (*Conn, error) {
	tcp, err := r.dialTCP(ctx, timeout)
	if err != nil {
		return nil, err
	}
	c := &Conn{socket: socket{Conn: quicksocket.New(tcp)}, owner: r, retiresAt: r.retirement()}
	c.Conn = c.socket.Conn
	c.onReadable = c.sendStep
	c.raw, err = tcp.SyscallConn()
	if err == nil && r.tls != nil {
		err = c.handshake(ctx, r.tls, min(handshakeFactor*timeout, r.options.Timeout, maxConnect))
	}
	if err != nil {
		tcp.Close()
		return nil, err
	}
	r.open.add(c)
	return c, nil
}

// retirement returns when a connection made now is too old. The jitter keeps
// connections that were made together from being replaced together.
func (r *replica) retirement() time.Duration {
	age := r.options.MaxAge
	return now() + age - rand.N(age/4+1)
}

func (c *Conn) handshake(ctx context.Context, config *tls.Config, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	client := tls.Client(&c.socket, config)
	c.Conn = client
	c.hasTLS = true
	return client.HandshakeContext(ctx)
}

// Send writes a request and, on a connection that was idle, waits until the
// response begins. It returns ErrStale if such a connection has not stayed
// silent. After a timeout of the read deadline the request has been written.
//
// Nobody reads an idle connection, so it must be checked before it is used again.
// That costs no system call: Go always tries a read before it waits for one, and
// here the request is written between the two.
func (c *Conn) Send(request []byte) error {
	if !c.reused {
		_, err := c.Conn.Write(request)
		return err
	}
	c.unsent = request
	c.sendErr = nil
	err := c.raw.Read(c.onReadable)
	if c.unsent != nil && isTimeout(err) {
		// The read deadline had passed already, so sendStep never ran.
		c.sendErr = c.Check()
		if c.sendErr == nil {
			_, c.sendErr = c.Conn.Write(request)
		}
	}
	c.unsent = nil
	return cmp.Or(c.sendErr, err)
}

func (c *Conn) sendStep(fd uintptr) (done bool) {
	if c.unsent == nil {
		return true
	}
	c.sendErr = ErrStale
	if peek(fd, c.scratch[:]) == silent {
		_, c.sendErr = c.Conn.Write(c.unsent)
	}
	c.unsent = nil
	return c.sendErr != nil
}

// Check returns ErrStale if the connection was idle and has not stayed silent.
// Call it before a request that is sent with Write.
func (c *Conn) Check() error {
	if c.reused && stateOf(c.raw) != silent {
		return ErrStale
	}
	return nil
}

func (c *Conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.answered.Store(true)
	}
	return n, err
}

func (c *Conn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	c.wroteAt.Store(int64(now()))
	return n, err
}

// Close sends no TLS alert, which could wait for a replica that has stopped reading.
func (c *Conn) Close() error {
	c.owner.open.remove(c)
	return c.socket.Close()
}

// isDrained reports whether TLS holds nothing more: neither bytes nor the end of the connection.
func (c *Conn) isDrained() bool {
	if !c.hasTLS {
		return true
	}
	c.socket.paused = true
	n, err := c.Conn.Read(c.scratch[:])
	c.socket.paused = false
	return n == 0 && errors.Is(err, os.ErrDeadlineExceeded)
}

// socketState is what a read would find.
type socketState uint8

const (
	silent socketState = iota
	readable
	closed
)

// stateOf neither waits nor takes anything from the connection.
func stateOf(raw syscall.RawConn) socketState {
	state := closed
	_ = raw.Control(func(fd uintptr) { state = peek(fd, make([]byte, 1)) }) // It fails only if closed.
	return state
}
