//go:build unix

package kv

import (
	"errors"
	"net"
	"syscall"

	"github.com/headgate-go/headgate/cmd/headgate/internal/quicksocket"
)

// directSocket is a client's TCP connection, with operations that never wait.
type directSocket struct {
	net.Conn
	raw syscall.RawConn
	// These pass tryWrite's argument and result without allocating.
	pending []byte
	written int
	write   func(fd uintptr) bool
}

func newDirectSocket(conn net.Conn) *directSocket {
	d := &directSocket{Conn: conn}
	if socket, ok := conn.(syscall.Conn); ok {
		d.raw, _ = socket.SyscallConn() // without it, writes take the slower way
	}
	d.write = func(fd uintptr) bool {
		d.written = quicksocket.Send(fd, d.pending)
		return true
	}
	return d
}

// tryWrite writes as much as the kernel takes at once. It is for one goroutine at a time.
func (d *directSocket) tryWrite(p []byte) int {
	d.pending = p
	d.written = 0
	if d.raw != nil {
		_ = d.raw.Write(d.write)
	}
	d.pending = nil
	return d.written
}

// hungUp reports whether the client has closed the connection, and left nothing unread.
func (d *directSocket) hungUp() (gone bool) {
	if d.raw != nil {
		_ = d.raw.Control(func(fd uintptr) {
			n, err := quicksocket.Peek(fd, make([]byte, 1))
			gone = n == 0 && err == nil || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.ETIMEDOUT)
		})
	}
	return gone
}
