package fastpath

import (
	"net/http"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/headgate-go/headgate/cmd/headgate/internal/node/http1"
	"github.com/headgate-go/headgate/internal/header"
	"github.com/headgate-go/headgate/internal/httprules"
)

const (
	// maxHeld is how much of a body is held back, so that a response can go out in
	// one write.
	maxHeld = 32 << 10
	// maxHeldUnfinished replaces it while more of a stated length is to come. Nobody
	// flushes such a body, and its client should not wait for what has arrived.
	maxHeldUnfinished = 2 << 10
)

// response is the [exchange.Client] of the fast path. It frames a response as
// net/http's server does, but never guesses a Content-Type.
type response struct {
	header header.List
	// out is what has yet to be sent.
	out []byte
	// date is the Date of the second dateAt.
	date   []byte
	dateAt int64
	progress
}

// progress is cleared for each response.
type progress struct {
	conn   *conn
	isHead bool
	// status is zero until WriteHeader has put the fields in out. The head ends later,
	// when it is known whether there is a body.
	status    int
	headEnded bool
	// length is Content-Length, or -1.
	length, written int64
	chunked         bool
	// announced are the lines of the Trailer field.
	announced []string
	// close ends the connection after this response, and stream is for the Tracker.
	close, stream bool
	// err is that of the first write that failed.
	err error
}

func (w *response) reset(c *conn, head *http1.Request) {
	w.header.Reset()
	w.progress = progress{conn: c, isHead: head.Method == http.MethodHead, close: head.Close}
}

func (w *response) Fields() header.Fields { return &w.header }

func (w *response) WriteHeader(status int) {
	switch {
	case w.status != 0:
		return
	case status < http.StatusOK:
		w.appendHead(status)
		w.out = append(w.out, "\r\n"...)
		_ = w.send() // The next write fails too.
		return
	}
	h, server := &w.header, w.conn.server
	w.status = status
	w.stream = server.config.Tracker.Begin(h)
	w.close = w.close || header.Get(h, "Connection") == "close" || server.closing.Load()
	w.announced = h.Values("Trailer")
	if w.length = httprules.ContentLength(h); w.length < 0 {
		h.Del("Content-Length")
	}
	if w.close {
		h.Set("Connection", "close")
	}
	w.appendHead(status)
	if !header.Has(h, "Date") {
		w.appendDate()
	}
}

// appendHead appends the status line and the fields that such a response may have.
func (w *response) appendHead(status int) {
	out := strconv.AppendInt(append(w.out, "HTTP/1.1 "...), int64(status), 10)
	out = append(append(append(out, ' '), http.StatusText(status)...), "\r\n"...)
	allowsBody := http1.AllowsBody(status)
	for name, lines := range header.All(&w.header) {
		switch {
		case name == "Transfer-Encoding":
		case name == "Content-Length" && !allowsBody:
		case name == "Content-Type" && status == http.StatusNotModified:
		default:
			for _, line := range lines {
				out = http1.AppendField(out, name, line)
			}
		}
	}
	w.out = out
}

func (w *response) appendDate() {
	if now := time.Now(); now.Unix() != w.dateAt {
		w.dateAt = now.Unix()
		w.date = now.UTC().AppendFormat(w.date[:0], http.TimeFormat)
	}
	w.out = append(append(append(w.out, "Date: "...), w.date...), "\r\n"...)
}

// endHead says how a body of unknown length will end. If empty, there will be none.
func (w *response) endHead(empty bool) {
	if w.headEnded {
		return
	}
	w.WriteHeader(http.StatusOK)
	w.headEnded = true
	switch {
	case w.length >= 0 || !w.hasBody():
	case empty:
		w.out = append(w.out, "Content-Length: 0\r\n"...)
	default:
		w.chunked = true
		w.out = append(w.out, "Transfer-Encoding: chunked\r\n"...)
	}
	w.out = append(w.out, "\r\n"...)
}

func (w *response) hasBody() bool { return !w.isHead && http1.AllowsBody(w.status) }

// Holds implements exchange.Client.
func (w *response) Holds(total int64) bool {
	if total < w.length {
		return total <= maxHeldUnfinished
	}
	return total <= maxHeld
}

func (w *response) Write(p []byte) (int, error) {
	w.endHead(false)
	total := w.written + int64(len(p))
	switch {
	case len(p) == 0 || w.isHead:
		return len(p), nil
	case !w.hasBody():
		return 0, http.ErrBodyNotAllowed
	case w.length >= 0 && total > w.length:
		return 0, http.ErrContentLength
	case w.err != nil:
		return 0, w.err
	}
	w.written = total
	if w.chunked {
		w.out = append(strconv.AppendInt(w.out, int64(len(p)), 16), "\r\n"...)
	}
	if len(p) <= maxHeld {
		w.out = append(w.out, p...)
	} else if w.send() == nil {
		w.err = w.conn.write(p)
	}
	if w.chunked {
		w.out = append(w.out, "\r\n"...)
	}
	if !w.Holds(total) {
		_ = w.send() // It sets err.
	}
	if w.err != nil {
		return 0, w.err
	}
	return len(p), nil
}

func (w *response) FlushError() error {
	w.endHead(false)
	return w.send()
}

// send writes what is held.
func (w *response) send() error {
	if w.err == nil {
		w.err = w.conn.write(w.out)
	}
	w.out = w.out[:0]
	if cap(w.out) > 4*maxHeld {
		w.out = nil // A huge header would stay in the pool.
	}
	return w.err
}

// finish adds the end of the response to out, once the handler has returned.
func (w *response) finish() {
	w.endHead(len(w.announced) == 0)
	if w.chunked {
		w.out = append(w.out, "0\r\n"...)
		w.appendTrailer()
		w.out = append(w.out, "\r\n"...)
	}
	if w.hasBody() && w.written < w.length {
		w.close = true // Only that tells the client that the body was cut short.
	}
}

func (w *response) appendTrailer() {
	for key, lines := range header.All(&w.header) {
		name, isTrailer := strings.CutPrefix(key, http.TrailerPrefix)
		if isTrailer || httpguts.HeaderValuesContainsToken(w.announced, name) && httpguts.ValidTrailerHeader(name) {
			for _, line := range lines {
				w.out = http1.AppendField(w.out, name, line)
			}
		}
	}
}
