package fastpath

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate/cmd/headgate/internal/node/http1"
)

const (
	// loanPatience is how long net/http keeps an idle connection, in case the next
	// request is for it too. After that its buffers are not worth holding.
	loanPatience = time.Second
	// maxStranded is how many requests a connection that cannot come back may carry.
	// Its client is then asked to open another, which starts on the fast path.
	maxStranded = 100
)

// loan is a connection as net/http sees it: one that ends after the request for
// which it was lent, unless the next is for net/http too.
//
// net/http reads from one goroutine at a time, and never while it reports a state.
type loan struct {
	net.Conn
	conn    *conn
	framing http1.Framing
	// headBy is set while net/http reads the rest of a head, which gets no more time for that.
	headBy atomic.Pointer[time.Time]
	// answered is set from the end of a response until the next request has begun.
	answered bool
	// stranded counts the responses since the framing was lost.
	stranded atomic.Int32
	// over is set when the connection has come back, or has been closed.
	over atomic.Bool
}

// secureLoan tells net/http of the TLS that it cannot see.
type secureLoan struct{ *loan }

func (l secureLoan) ConnectionState() tls.ConnectionState {
	return l.Conn.(*tls.Conn).ConnectionState()
}

func loanOf(c net.Conn) *loan {
	if secure, ok := c.(secureLoan); ok {
		return secure.loan
	}
	l, _ := c.(*loan)
	return l
}

// Join sets the hooks through which h tells the fast path of its connections. h must
// have its Handler.
func Join(h *http.Server) {
	type loanKey struct{}
	h.ConnContext = func(ctx context.Context, c net.Conn) context.Context {
		return context.WithValue(ctx, loanKey{}, loanOf(c))
	}
	h.ConnState = func(c net.Conn, state http.ConnState) {
		if l := loanOf(c); l != nil {
			l.observe(state)
		}
	}
	next := h.Handler
	h.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if l, _ := r.Context().Value(loanKey{}).(*loan); l != nil && r.ProtoMajor == 1 && l.stranded.Load() >= maxStranded {
			w.Header().Set("Connection", "close")
		}
		next.ServeHTTP(w, r)
	})
}

// lend gives the connection to net/http, unless the server is closing.
func (c *conn) lend(framing http1.Framing) bool {
	if !c.state.CompareAndSwap(waiting, lent) {
		return false
	}
	l := &loan{Conn: c.socket, conn: c}
	l.begin(framing)
	if c.server.config.TLS != nil {
		return c.server.pass(arrival{conn: secureLoan{l}})
	}
	return c.server.pass(arrival{conn: l})
}

// begin lets net/http read a request.
func (l *loan) begin(framing http1.Framing) {
	c := l.conn
	l.framing = framing
	l.answered = false
	if framing.Lost() && !c.headBy.IsZero() {
		l.headBy.Store(new(c.headBy))
	}
	c.used = true
	c.headBy = time.Time{}
	c.readBy = time.Time{}
	c.writeBy = time.Time{}
	_ = c.socket.SetWriteDeadline(time.Time{}) // If that fails, so does a write.
}

// observe may be called from any goroutine once HTTP/2 has begun, which does not
// report a hijack.
func (l *loan) observe(state http.ConnState) {
	switch {
	case state == http.StateHijacked:
		l.framing = http1.Framing{}
	case state != http.StateIdle:
	case l.framing.Lost():
		l.stranded.Add(1)
	default:
		l.answered = true
	}
}

func (l *loan) Read(p []byte) (int, error) {
	if l.answered && !l.awaitNext() {
		return 0, io.EOF
	}
	c := l.conn
	// A read past the request's end is net/http's watch for a departing client. It gets
	// no bytes, since they are the next request's, and it ends at any read that does not fail.
	if len(c.in) > 0 {
		n := l.framing.Take(c.in[:min(len(c.in), len(p))])
		copy(p, c.in[:n])
		c.in = c.in[n:]
		return n, nil
	}
	// An upload is read straight into p, and what follows it is put back.
	c.makeRoom()
	read, err := c.socket.Read(p)
	n := l.framing.Take(p[:read])
	c.in = append(c.in, p[n:read]...)
	return n, err
}

// awaitNext reports whether the next request is for net/http too. If not, net/http
// closes the loan, and unless it has failed the connection goes on by itself.
func (l *loan) awaitNext() bool {
	c := l.conn
	if !l.framing.Ended() || l.over.Load() {
		return false
	}
	c.readBy = time.Time{}
	err := c.awaitRequest(loanPatience)
	if err == nil {
		t := turns.Get().(*turn)
		defer turns.Put(t)
		isOurs, framing, err := c.readRequest(t)
		if err != nil {
			return false
		}
		if !isOurs && !framing.Lost() {
			l.begin(framing)
			return true
		}
	}
	if (err == nil || errors.Is(err, os.ErrDeadlineExceeded)) && l.over.CompareAndSwap(false, true) {
		c.state.Store(waiting)
		go c.serve()
	}
	return false
}

// SetReadDeadline relies on net/http to clear the deadline at the end of a head.
func (l *loan) SetReadDeadline(t time.Time) error {
	if t.IsZero() {
		l.headBy.Store(nil)
	} else if headBy := l.headBy.Load(); headBy != nil && headBy.Before(t) {
		t = *headBy
	}
	return l.Conn.SetReadDeadline(t)
}

// CloseWrite lets net/http linger after an early answer, and a tunnel pass on the
// end of one direction.
func (l *loan) CloseWrite() error {
	if half, ok := l.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

// Close does nothing to a connection that has come back.
func (l *loan) Close() error {
	if !l.over.CompareAndSwap(false, true) {
		return nil
	}
	defer l.conn.release()
	return l.Conn.Close()
}
