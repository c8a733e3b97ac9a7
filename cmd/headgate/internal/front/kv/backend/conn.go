package backend

import (
	"context"
	"errors"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/resp"
	"github.com/headgate-go/headgate/cmd/headgate/internal/quicksocket"
)

const (
	// keptBuffer is the largest buffer that a connection keeps for its next use.
	keptBuffer = 256 << 10
	// While a server that is at most nearby away owes busyBatch replies, further
	// commands wait for those. They would wait at the server too, and fewer,
	// larger writes spare both sides most of their system calls.
	busyBatch = 4
	nearby    = 250 * time.Microsecond
)

var (
	errClosed = errors.New("the connection was closed")
	// ErrSilent means that a connection was closed because a reply was overdue.
	ErrSilent     = errors.New("no answer in time")
	errIdle       = errors.New("the connection was idle")
	errNotPrimary = errors.New("the server is no longer a primary")

	askingCommand = resp.Encode("ASKING")
	timeCommand   = resp.Encode("TIME")
)

// Exchange is one command on its way to the store and back. It belongs to the
// connection from Send until its receiver's End.
type Exchange struct {
	// Request is the encoded command. Send copies it.
	Request  []byte
	Receiver Receiver
	// Client, if set, is flushed after the replies that arrived together with this one.
	Client Client
	// Asking follows an ASK redirection.
	Asking bool
	// Timed asks for Result.Time. With NoClock it is only estimated, since no other
	// command may come just before this one.
	Timed, NoClock bool
	// Blocks exempts the command from the store's timeout.
	Blocks bool
	// Stream says that the command changes what the store sends unasked, and
	// Channels is how many it names.
	Stream   Stream
	Channels int

	next   *Exchange
	serial uint64
	// before counts the replies to the gateway's own commands that precede the
	// command's, and clocked says that it stands between two TIME commands.
	before  int
	clocked bool
	sentAt  time.Duration
}

// Receiver takes a reply. Its methods run on the connection's reader, so on a
// shared connection they must not wait.
type Receiver interface {
	// Part takes the next bytes of a reply that is no error, and must copy them.
	Part(p []byte)
	// End is called exactly once.
	End(*Result)
}

// Client is where replies go.
type Client interface{ Flush() }

// Listener is the only user of a connection.
type Listener interface {
	Client
	// Push takes a message that answers no command, and must copy it.
	Push(resp.Value)
	// Lost says that the connection has closed.
	Lost(*Conn)
}

// Result is how an exchange ended. It is valid until End returns.
type Result struct {
	// Error is the store's reply, if that is an error.
	Error resp.Value
	// Err is set if there was no whole reply. Unless Unsent, the command may have run.
	Err    error
	Unsent bool
	// Elements and Bytes measure the reply.
	Elements, Bytes int
	// Time is how long the store worked on a Timed command.
	Time time.Duration
}

// Conn is a pipelined connection to one server, logged in once and for all. It
// connects in the background, never reconnects and never sends anything twice.
type Conn struct {
	// Addr is the server's address.
	Addr string

	login  *Login
	server *server
	life   context.Context
	end    context.CancelCauseFunc
	wake   chan struct{}
	// roundTrip is the least time in which the server has answered. askedAt is when
	// the writer last wrote with no reply owed, until the next read.
	roundTrip, askedAt atomic.Int64
	// retired is changed under mu.
	retired atomic.Bool
	reader

	mu sync.Mutex
	// first and last are the exchanges that await a reply, oldest first.
	first, last *Exchange
	unwritten   []byte
	// queued is the serial of the newest exchange, and written that of the newest
	// that may have reached the server.
	queued, written uint64
	listener        Listener
	// writing is set while the writer is awake.
	writing bool
	closed  bool
	// lastSeen is the progress at the latest sweep, and stillSince when that changed.
	lastSeen   uint64
	stillSince time.Duration
}

// Send queues a command, and never waits. It reports false, and leaves the
// exchange alone, if the connection is closed or retired.
func (c *Conn) Send(x *Exchange) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed || c.retired.Load() && !x.Blocks {
		return false
	}
	x.clocked = x.Timed && !x.NoClock && !x.Asking && !c.login.lacksClock.Load()
	x.before = 0
	switch {
	case x.Asking:
		x.before = 1
		c.unwritten = append(c.unwritten, askingCommand...)
	case x.clocked:
		x.before = 1
		c.unwritten = append(c.unwritten, timeCommand...)
	}
	c.unwritten = append(c.unwritten, x.Request...)
	if x.clocked {
		c.unwritten = append(c.unwritten, timeCommand...)
	}
	if x.Timed {
		x.sentAt = c.login.store.now()
	}
	c.queued++
	x.serial = c.queued
	x.next = nil
	if c.last == nil {
		c.first = x
	} else {
		c.last.next = x
	}
	c.last = x
	c.wakeWriterLocked()
	return true
}

func (c *Conn) wakeWriterLocked() {
	if !c.writing && c.shouldWriteLocked() {
		c.writing = true
		c.wake <- struct{}{}
	}
}

func (c *Conn) shouldWriteLocked() bool {
	if len(c.unwritten) == 0 || c.first == nil {
		return false
	}
	owed := c.written + 1 - c.first.serial
	return owed < busyBatch || time.Duration(c.roundTrip.Load()) > nearby
}

// Listen gives l the connection's pushes and tells it of its end. With nil, nobody hears of them.
func (c *Conn) Listen(l Listener) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.listener = l
}

// Close fails the exchanges in flight, in the background.
func (c *Conn) Close() { c.end(errClosed) }

// Closed reports whether the connection has ended.
func (c *Conn) Closed() bool { return c.life.Err() != nil }

// Retire makes a shared connection refuse new commands, except blocking ones.
// Its users move to a new one, and it closes once it has been idle for a while.
func (c *Conn) Retire() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.retired.Store(true)
}

// Monopolize retires a shared connection if x is all that it waits for, and
// reports whether x's receiver may now keep the reader waiting.
func (c *Conn) Monopolize(x *Exchange, shared bool) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	alone := c.first == x && c.last == x
	if alone && shared {
		c.retired.Store(true)
	}
	return alone
}

// Usable reports whether the connection is neither closed nor retired.
func (c *Conn) Usable() bool { return !c.retired.Load() && !c.Closed() }

// Expired reports whether the connection was closed for having been idle.
func (c *Conn) Expired() bool { return errors.Is(context.Cause(c.life), errIdle) }

// run is the connection's life, and its reader.
func (c *Conn) run() {
	socket, err := c.connect()
	if err == nil {
		socket = quicksocket.New(socket)
		go c.write(socket)
		err = c.read(socket)
	}
	c.end(err)
	c.login.store.forget(c)
	c.fail(context.Cause(c.life))
}

// write sends all that clients have queued in one system call, again and again.
func (c *Conn) write(socket net.Conn) {
	var batch []byte
	for {
		select {
		case <-c.wake:
		case <-c.life.Done():
			return
		}
		for {
			runtime.Gosched() // clients that are ready to run add their commands first
			if batch = c.takeBatch(batch); len(batch) == 0 {
				break
			}
			if _, err := socket.Write(batch); err != nil {
				c.end(err)
				return
			}
		}
	}
}

// takeBatch exchanges a spent buffer for the unwritten commands. If there are
// none, the writer is taken to be asleep.
func (c *Conn) takeBatch(spent []byte) []byte {
	if cap(spent) > keptBuffer {
		spent = nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.shouldWriteLocked() {
		c.writing = false
		return spent[:0]
	}
	if c.first.serial > c.written {
		c.askedAt.Store(int64(c.login.store.now()))
	}
	batch := c.unwritten
	c.unwritten = spent[:0]
	c.written = c.queued
	return batch
}

// oldest returns the exchange that the next reply belongs to, or nil.
func (c *Conn) oldest() *Exchange {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.first
}

// finish ends the oldest exchange.
func (c *Conn) finish(x *Exchange) {
	c.mu.Lock()
	c.first = x.next
	if c.first == nil {
		c.last = nil
	}
	c.current = c.first
	c.wakeWriterLocked()
	c.mu.Unlock()
	c.flushLater(x.Client)
	x.Receiver.End(&c.result)
	c.result = Result{}
}

// fail ends every exchange that is left.
func (c *Conn) fail(err error) {
	c.mu.Lock()
	c.closed = true
	c.unwritten = nil
	written := c.written
	listener := c.listener
	c.mu.Unlock()
	for x := c.oldest(); x != nil; x = c.current {
		if !c.replied { // otherwise only the TIME after the reply is missing
			c.result = Result{Err: err, Unsent: x.serial > written}
		}
		c.replied = false
		c.finish(x)
	}
	c.flush()
	if listener != nil {
		listener.Lost(c)
	}
}

// sweep closes the connection if the server is silent or nobody uses it.
func (c *Conn) sweep(now, timeout time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	progress := c.reads.Load()
	if c.first != nil {
		progress += c.first.serial
	}
	if progress != c.lastSeen {
		c.lastSeen = progress
		c.stillSince = now
	}
	still := now - c.stillSince
	switch {
	case c.first != nil && !c.first.Blocks && still > timeout:
		c.end(ErrSilent)
	case c.first == nil && c.listener == nil && (still > idleTimeout || still > retiredTimeout && c.retired.Load()):
		c.closed = true
		c.end(errIdle)
	}
}
