package backend

import (
	"errors"
	"net"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/resp"
)

const (
	// A read buffer starts small, since most connections of one client carry little.
	minReadBuffer = 4 << 10
	maxReadBuffer = 64 << 10
)

var (
	errUnasked = errors.New("the store sent a reply that nobody asked for")
	// ErrTooLarge means that a reply which had to be held whole was above Config.MaxReply.
	ErrTooLarge = errors.New("the reply is larger than the gateway may hold")
)

// reader is the part of a Conn that belongs to the goroutine that reads it.
type reader struct {
	scanner resp.Scanner
	// current is the oldest exchange, or nil if that has to be looked up.
	current *Exchange
	result  Result
	// replied means that current has its reply, and awaits the TIME after it.
	replied bool
	// began is the store's clock before the current command, or zero.
	began time.Duration
	// collecting means that the reply in progress is gathered in whole, to be looked at.
	collecting bool
	whole      resp.Value
	failure    resp.Value
	toFlush    []Client
	streams    streams

	reads atomic.Uint64
}

func (c *Conn) read(socket net.Conn) error {
	buffer := make([]byte, minReadBuffer)
	for held := 0; ; {
		n, err := socket.Read(buffer[held:])
		if n == 0 && err != nil {
			return err
		}
		c.reads.Add(1)
		if askedAt := c.askedAt.Swap(0); askedAt != 0 {
			c.roundTrip.Store(min(c.roundTrip.Load(), int64(c.login.store.now())-askedAt))
		}
		rest, err := c.consume(buffer[:held+n])
		c.flush()
		if err != nil {
			return err
		}
		if held+n == len(buffer) && len(buffer) < maxReadBuffer {
			buffer = make([]byte, 2*len(buffer))
		}
		held = copy(buffer, rest)
	}
}

// consume hands on all replies and parts of replies in input, and returns what is left.
func (c *Conn) consume(input []byte) (rest []byte, err error) {
	for len(input) > 0 {
		if c.scanner.Idle() {
			if c.current == nil {
				c.current = c.oldest()
			}
			c.collecting = c.mustCollect(input[0])
		}
		n, done, err := c.scanner.Scan(input)
		if n == 0 || err != nil {
			return input, err
		}
		if c.collecting {
			err = c.collect(input[:n], done)
		} else {
			c.relay(input[:n], done)
		}
		if err != nil {
			return nil, err
		}
		input = input[n:]
	}
	return nil, nil
}

// mustCollect reports whether a reply that begins with a byte may be anything
// but the plain answer to the current command.
func (c *Conn) mustCollect(kind byte) bool {
	x := c.current
	return kind == '-' || kind == '>' || x == nil || x.before > 0 || c.replied || x.Stream != NoStream || c.streams.open()
}

func (c *Conn) relay(part []byte, done bool) {
	x := c.current
	c.result.Bytes += len(part)
	x.Receiver.Part(part)
	if done {
		c.result.Elements = c.scanner.Elements
		c.answered(x)
	} else {
		c.flushLater(x.Client)
	}
}

func (c *Conn) collect(part []byte, done bool) error {
	if len(c.whole)+len(part) > c.login.store.config.MaxReply {
		return ErrTooLarge
	}
	c.whole = append(c.whole, part...)
	if !done {
		return nil
	}
	reply := c.whole
	c.whole = c.whole[:0]
	if cap(c.whole) > keptBuffer {
		c.whole = nil
	}

	x := c.current
	message, last := c.streams.classify(reply, x)
	switch {
	case message:
		c.push(reply)
	case x == nil && reply.IsError():
		return errors.New(reply.Text())
	case x == nil:
		return errUnasked
	case x.before > 0:
		x.before--
		c.began = c.readClock(x, reply)
	case c.replied:
		c.replied = false
		if ended := c.readClock(x, reply); c.began > 0 && ended > 0 {
			c.result.Time = max(ended-c.began, 0)
		}
		c.finish(x)
	case reply.IsError():
		c.failure = append(c.failure[:0], reply...)
		c.result.Error = c.failure
		c.result.Bytes += len(reply)
		c.answered(x)
	default:
		c.relay(reply, last)
	}
	return nil
}

// answered ends an exchange, unless the store's clock is still to come.
func (c *Conn) answered(x *Exchange) {
	if x.Timed {
		c.result.Time = c.estimateTime(x)
	}
	if x.clocked {
		c.replied = true
	} else {
		c.finish(x)
	}
}

// readClock reads a reply to TIME. The store runs the commands of one read back
// to back, so two readings around a command time it alone, whoever else is waiting.
func (c *Conn) readClock(x *Exchange, reply resp.Value) time.Duration {
	if x.clocked && (reply.HasCode("NOPERM") || reply.HasCode("ERR")) {
		c.login.lacksClock.Store(true)
	}
	parts := reply.Elements()
	if len(parts) != 2 {
		return 0
	}
	return time.Duration(parts[0].Int())*time.Second + time.Duration(parts[1].Int())*time.Microsecond
}

// estimateTime stands in for the store's clock. A server runs one command at a
// time, so it began this one no sooner than it answered the timed one before.
func (c *Conn) estimateTime(x *Exchange) time.Duration {
	now := c.login.store.now()
	previous := time.Duration(c.server.answeredAt.Swap(int64(now)))
	return max(now-max(x.sentAt+time.Duration(c.roundTrip.Load()), previous), 0)
}

func (c *Conn) push(message resp.Value) {
	c.mu.Lock()
	listener := c.listener
	c.mu.Unlock()
	if listener != nil {
		listener.Push(message)
		c.flushLater(listener)
	}
}

func (c *Conn) flushLater(client Client) {
	if n := len(c.toFlush); client != nil && (n == 0 || c.toFlush[n-1] != client) {
		c.toFlush = append(c.toFlush, client)
	}
}

func (c *Conn) flush() {
	for _, client := range c.toFlush {
		client.Flush()
	}
	clear(c.toFlush)
	c.toFlush = c.toFlush[:0]
}
