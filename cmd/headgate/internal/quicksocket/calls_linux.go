//go:build amd64 || arm64

package quicksocket

import (
	"io"
	"net"
	"os"
	"syscall"
	"unsafe"
)

type calls struct {
	// raw is nil if the connection is no socket.
	raw         syscall.RawConn
	read, write call
	hasRead     bool
}

// call is the argument and the result of a read or a write in progress.
type call struct {
	// try is a method of the call, which would be allocated at each use.
	try   func(fd uintptr) (done bool)
	p     []byte
	n     int
	errno syscall.Errno
}

// New returns a Conn over conn. The first Read is passed on, and must take any bytes
// that conn holds in a buffer of its own.
func New(conn net.Conn) *Conn {
	c := &Conn{Conn: conn}
	if socket, ok := conn.(syscall.Conn); ok {
		c.raw, _ = socket.SyscallConn() // Without it, each call is passed on.
		c.read.try = c.read.receive
		c.write.try = c.write.send
	}
	return c
}

func (c *Conn) Read(p []byte) (int, error) {
	if c.raw == nil || len(p) == 0 || !c.hasRead {
		c.hasRead = c.hasRead || len(p) > 0
		return c.Conn.Read(p)
	}
	c.read.begin(p)
	n, err := c.read.end("read", c.raw.Read(c.read.try))
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return n, err
}

func (c *Conn) Write(p []byte) (int, error) {
	if c.raw == nil {
		return c.Conn.Write(p)
	}
	c.write.begin(p)
	return c.write.end("write", c.raw.Write(c.write.try))
}

func (c *call) begin(p []byte) {
	c.p = p
	c.n = 0
	c.errno = 0
}

func (c *call) end(op string, err error) (int, error) {
	c.p = nil
	if err == nil && c.errno != 0 {
		err = &net.OpError{Op: op, Net: "tcp", Err: os.NewSyscallError(op, c.errno)}
	}
	return c.n, err
}

func (c *call) receive(fd uintptr) (done bool) {
	c.transfer(syscall.SYS_RECVFROM, fd, 0)
	return c.errno != syscall.EAGAIN
}

func (c *call) send(fd uintptr) (done bool) {
	for c.n < len(c.p) {
		c.transfer(syscall.SYS_SENDTO, fd, syscall.MSG_NOSIGNAL)
		if c.errno != 0 {
			break
		}
	}
	return c.errno != syscall.EAGAIN
}

// transfer uses the calls for sockets, which skip the checks that read and write make for files.
func (c *call) transfer(number, fd, flags uintptr) {
	rest := c.p[c.n:]
	for {
		var n uintptr
		n, _, c.errno = syscall.RawSyscall6(number, fd, uintptr(unsafe.Pointer(&rest[0])), uintptr(len(rest)), flags|syscall.MSG_DONTWAIT, 0, 0)
		if c.errno == 0 {
			c.n += int(n)
		}
		if c.errno != syscall.EINTR {
			return
		}
	}
}

// Peek copies what has arrived on a socket into p, and neither takes it nor waits.
func Peek(fd uintptr, p []byte) (int, error) {
	c := call{p: p}
	c.transfer(syscall.SYS_RECVFROM, fd, syscall.MSG_PEEK)
	if c.errno != 0 {
		return 0, c.errno
	}
	return c.n, nil
}

// Send writes as much of p, which must not be empty, as a socket takes at once.
// It leaves a failure for the next Write to report.
func Send(fd uintptr, p []byte) (written int) {
	c := call{p: p}
	c.transfer(syscall.SYS_SENDTO, fd, syscall.MSG_NOSIGNAL)
	return c.n
}
