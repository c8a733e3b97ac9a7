package fastpath

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate/cmd/headgate/internal/node/http1"
	"github.com/headgate-go/headgate/cmd/headgate/internal/quicksocket"
	"github.com/headgate-go/headgate/internal/httprules"
)

const (
	// MaxBody fits in a socket's buffer, so a proxy can send it whole to an upstream
	// that answers before it reads.
	MaxBody = 16 << 10
	// maxHead is as much as net/http is set to accept.
	maxHead = 64 << 10
	// bodyPatience is how long a small body may lag behind its head, as it does when a
	// client writes the two apart. A slower one goes to net/http, where it counts as a
	// request in flight and can be refused before it has arrived.
	bodyPatience = 20 * time.Millisecond
	// deadlineSlack is the fraction by which a timeout may run over, so that a busy
	// connection seldom has to move its deadlines.
	deadlineSlack = 64
)

// The states of a connection.
const (
	waiting int32 = iota
	answering
	lent
	// dismissed means that the server has closed it while it was waiting.
	dismissed
)

// conn is a client's connection. It belongs to one goroutine at a time: its own,
// or while it is lent, whichever reads for net/http.
type conn struct {
	server *Server
	// socket is raw, or TLS over it.
	raw, socket net.Conn
	peer        string
	state       atomic.Int32
	departure   departure

	// readBy and writeBy are the socket's deadlines, or zero if they are not known.
	readBy, writeBy time.Time
	// headBy is when the head that is being read must have ended, or zero if that is not set yet.
	headBy time.Time
	// used is set after the first request, and afterPost after a POST.
	used, afterPost bool

	// in is what has been read and not yet served. It lies in small or, if that is set, in large.
	in    []byte
	large *largeBuffer
	small *smallBuffer
}

type (
	smallBuffer [4 << 10]byte
	largeBuffer [maxHead + MaxBody]byte
)

// turn is the memory for one request and its answer. An idle connection has none.
type turn struct {
	head     http1.Request
	request  Request
	response response
}

var (
	turns        = sync.Pool{New: func() any { return new(turn) }}
	smallBuffers = sync.Pool{New: func() any { return new(smallBuffer) }}
	largeBuffers = sync.Pool{New: func() any { return new(largeBuffer) }}
)

func (s *Server) newConn(accepted net.Conn) *conn {
	socket := quicksocket.New(accepted)
	c := &conn{server: s, raw: socket, socket: socket, small: smallBuffers.Get().(*smallBuffer)}
	if s.config.TLS != nil {
		c.socket = tls.Server(socket, s.config.TLS)
	}
	c.departure.conn = c
	c.departure.Context, c.departure.cancel = context.WithCancel(s.base)
	s.remember(c)
	return c
}

func (c *conn) start() {
	c.peer = c.raw.RemoteAddr().String()
	if c.server.config.TLS == nil || c.handshake() {
		c.headBy = time.Now().Add(c.server.config.HeaderTimeout)
		c.serve()
	}
}

// handshake reports whether the client speaks HTTP/1. If not, net/http gets the
// connection for good: to speak HTTP/2, or to report the failure.
func (c *conn) handshake() bool {
	secure := c.socket.(*tls.Conn)
	_ = secure.SetDeadline(time.Now().Add(c.server.config.HeaderTimeout)) // If that fails, so does the handshake.
	if secure.Handshake() == nil && secure.ConnectionState().NegotiatedProtocol != "h2" {
		return true
	}
	c.release()
	if !c.server.pass(arrival{conn: secure}) {
		secure.Close()
	}
	return false
}

// release ends the server's interest in c.
func (c *conn) release() {
	c.server.forget(c)
	c.departure.cancel()
}

// serve answers requests until the connection ends or is lent.
func (c *conn) serve() {
	for !c.server.closing.Load() && c.awaitRequest(c.server.config.IdleTimeout) == nil {
		t := turns.Get().(*turn)
		isOurs, framing, err := c.readRequest(t)
		if err == nil && (!isOurs || !c.server.config.Tracker.Enter()) {
			turns.Put(t)
			if c.lend(framing) {
				return
			}
			break
		}
		goesOn := err == nil && c.answer(t)
		turns.Put(t)
		if !goesOn {
			break
		}
	}
	c.socket.Close()
	c.release()
	smallBuffers.Put(c.small)
}

// awaitRequest waits for the first bytes of the next request.
func (c *conn) awaitRequest(timeout time.Duration) error {
	if len(c.in) > 0 {
		return nil
	}
	if !c.used {
		c.setReadDeadline(c.headBy)
	} else if time.Until(c.readBy) < timeout {
		c.setReadDeadline(time.Now().Add(timeout + timeout/deadlineSlack))
	}
	return c.fill()
}

// setReadDeadline ignores an error, which the next read reports.
func (c *conn) setReadDeadline(t time.Time) {
	c.readBy = t
	_ = c.socket.SetReadDeadline(t)
}

// fill reads once, and adds to in.
func (c *conn) fill() error {
	c.makeRoom()
	n, err := c.socket.Read(c.in[len(c.in):cap(c.in)])
	c.in = c.in[:len(c.in)+n]
	if n > 0 {
		return nil
	}
	return err
}

// makeRoom lets in grow by at least a byte. It must be shorter than a largeBuffer.
func (c *conn) makeRoom() {
	switch {
	case len(c.in) == 0:
		c.in = c.small[:0]
		if c.large != nil {
			largeBuffers.Put(c.large)
			c.large = nil
		}
	case len(c.in) < cap(c.in):
	case len(c.in) < len(c.small):
		c.in = append(c.small[:0], c.in...)
	default:
		if c.large == nil {
			c.large = largeBuffers.Get().(*largeBuffer)
		}
		c.in = append(c.large[:0], c.in...)
	}
}

var errLatePreface = errors.New("HTTP/2 can start only at the start of a connection")

// readRequest reads the request that has begun, as far as it takes to tell whether
// it is for the fast path, and if so to its end. It leaves all of it in c.in.
func (c *conn) readRequest(t *turn) (isOurs bool, framing http1.Framing, err error) {
	kind, err := c.readHead(&t.head)
	switch {
	case err != nil:
		return false, framing, err
	case kind == http1.Irregular && c.used && bytes.HasPrefix(c.in, []byte("PRI * HTTP/2")):
		return false, framing, errLatePreface // To net/http, each loan is a new connection.
	case kind == http1.Irregular:
		return false, framing, nil
	}
	head := &t.head
	if kind == http1.Framed || head.ContentLength > MaxBody {
		return false, head.Framing(), nil
	}
	t.request = Request{Request: httprules.Request{
		Method:  head.Method,
		Host:    head.Host,
		Target:  head.Target,
		URL:     &head.URL,
		Header:  &head.Header,
		Peer:    c.peer,
		TLS:     c.server.config.TLS != nil,
		HasBody: head.ContentLength > 0,
	}}
	isOurs = c.server.config.Handler.Takes(&t.request) && c.awaitBody(head.HeadSize+int(head.ContentLength))
	return isOurs, head.Framing(), nil
}

// readHead takes a head that is too long, or that the client has cut short, for Irregular.
func (c *conn) readHead(head *http1.Request) (http1.Kind, error) {
	// Old clients end a POST with a spare line, and net/http skips up to four such bytes.
	spare := 0
	if c.afterPost {
		spare = 4
	}
	c.afterPost = false
	for parsed := 0; ; {
		for ; spare > 0 && len(c.in) > 0 && (c.in[0] == '\r' || c.in[0] == '\n'); spare-- {
			c.in = c.in[1:]
		}
		// Parsing again only for a new line keeps a trickle of bytes cheap.
		if bytes.IndexByte(c.in[parsed:], '\n') >= 0 {
			if kind := head.Parse(c.in[:min(len(c.in), maxHead)]); kind != http1.Incomplete {
				c.afterPost = bytes.HasPrefix(c.in, []byte("POST "))
				return kind, nil
			}
		}
		parsed = len(c.in)
		if parsed >= maxHead {
			return http1.Irregular, nil
		}
		switch {
		case !c.headBy.IsZero():
		case parsed == 0: // A spare line is no request, so the connection is still idle.
			c.setReadDeadline(time.Now().Add(c.server.config.IdleTimeout))
		default:
			c.headBy = time.Now().Add(c.server.config.HeaderTimeout)
			c.setReadDeadline(c.headBy)
		}
		if err := c.fill(); errors.Is(err, os.ErrDeadlineExceeded) || err != nil && parsed == 0 {
			return 0, err
		} else if err != nil {
			return http1.Irregular, nil
		}
	}
}

// awaitBody reports whether in reaches that size soon enough.
func (c *conn) awaitBody(size int) bool {
	if len(c.in) < size {
		c.setReadDeadline(time.Now().Add(bodyPatience))
	}
	for len(c.in) < size {
		if c.fill() != nil {
			return false
		}
	}
	return true
}

// answer serves a request that the Tracker has counted, and reports whether the
// connection can carry another.
func (c *conn) answer(t *turn) bool {
	if !c.state.CompareAndSwap(waiting, answering) {
		c.server.config.Tracker.Leave(false)
		return false
	}
	size := t.head.HeadSize + int(t.head.ContentLength)
	t.request.Body = c.in[t.head.HeadSize:size:size]
	c.in = c.in[size:]
	c.used = true
	c.headBy = time.Time{}

	w := &t.response
	w.reset(c, &t.head)
	returned := c.runHandler(w, &t.request)
	if returned {
		w.finish()
	}
	// Before the last bytes go out, or the client's next request could find no room.
	c.server.config.Tracker.Leave(w.stream)
	if w.send() != nil || !returned || w.close || c.departure.Err() != nil {
		return false
	}
	c.state.Store(waiting)
	return true
}

func (c *conn) runHandler(w *response, r *Request) (returned bool) {
	c.departure.begin()
	defer func() {
		c.departure.end()
		if returned {
			return
		}
		if p := recover(); p != http.ErrAbortHandler { //nolint:errorlint // It is a panic's value.
			c.server.config.Logger.Error(fmt.Sprintf("panic serving a request: %v\n%s", p, debug.Stack()))
		}
	}()
	c.server.config.Handler.ServeFast(&c.departure, w, r)
	return true
}

// maxWrite is how much a client must take within one WriteTimeout.
const maxWrite = 64 << 10

func (c *conn) write(p []byte) error {
	timeout := c.server.config.WriteTimeout
	for len(p) > 0 {
		if time.Until(c.writeBy) < timeout {
			c.writeBy = time.Now().Add(timeout + timeout/deadlineSlack)
			_ = c.socket.SetWriteDeadline(c.writeBy) // If that fails, so does the write.
		}
		n, err := c.socket.Write(p[:min(len(p), maxWrite)])
		if err != nil {
			c.departure.cancel()
			return err
		}
		p = p[n:]
	}
	return nil
}
