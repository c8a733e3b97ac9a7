package kv

import (
	"errors"
	"net"
	"os"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/resp"
)

const (
	// minInput holds a few dozen ordinary commands. The buffer doubles when a read fills it.
	minInput = 2 << 10
	// maxUnverified is as much as a client may send in one command before it has logged in.
	maxUnverified = 32 << 10
	// transactionGrace is how long a node that is stopping waits for a transaction's next command.
	transactionGrace = time.Second

	errNoMemory = resp.ProtocolError("the gateway has no room for a command this large now")
)

// input is a client's unread bytes. Only interrupt may be called from other goroutines.
type input struct {
	socket  net.Conn
	timeout time.Duration
	account account
	parser  resp.Parser

	buffer     []byte
	start, end int
	// timed means that the socket has a deadline.
	timed       bool
	interrupted atomic.Bool
}

// next parses a command that has arrived, and reports whether there was one.
func (in *input) next(c *resp.Command) (bool, error) {
	for {
		n, err := in.parser.Parse(in.buffer[in.start:in.end], c)
		in.start += n
		if n == 0 || c.Len() > 0 {
			return n > 0, err
		}
	}
}

// unread is the length of an incomplete command, once next has found none.
func (in *input) unread() int { return in.end - in.start }

// read waits for more bytes. After interrupt it fails, unless inTransaction.
func (in *input) read(inTransaction bool) error {
	if !in.makeRoom() {
		return errNoMemory
	}
	if in.unread() > 0 {
		in.setDeadline(time.Now().Add(in.timeout))
	} else if in.timed {
		in.setDeadline(time.Time{})
	}
	if !in.interrupted.Load() {
		err := in.fill()
		if !errors.Is(err, os.ErrDeadlineExceeded) || !in.interrupted.Load() {
			return err
		}
	}
	if !inTransaction {
		return os.ErrDeadlineExceeded
	}
	in.setDeadline(time.Now().Add(transactionGrace))
	return in.fill()
}

func (in *input) fill() error {
	n, err := in.socket.Read(in.buffer[in.end:])
	in.end += n
	if n > 0 {
		return nil
	}
	return err
}

func (in *input) setDeadline(t time.Time) {
	in.timed = !t.IsZero()
	_ = in.socket.SetReadDeadline(t) // if the socket is closed, the read says so
}

// makeRoom moves the unread bytes to the front of a buffer that suits the client.
func (in *input) makeRoom() bool {
	size := len(in.buffer)
	unread := in.buffer[in.start:in.end]
	switch {
	case in.end == size && (size < allowance || len(unread) == size):
		size = max(2*size, minInput)
	case size > allowance && len(unread) == 0:
		size = allowance
	case in.start == 0:
		return true
	}
	if size != len(in.buffer) {
		if !in.account.resize(size) {
			return false
		}
		in.buffer = make([]byte, size)
	}
	in.start = 0
	in.end = copy(in.buffer, unread)
	return true
}

// interrupt makes the session end once it has dealt with what it has read.
func (in *input) interrupt() {
	in.interrupted.Store(true)
	_ = in.socket.SetReadDeadline(time.Unix(1, 0)) // if the socket is closed, so is the read
}
