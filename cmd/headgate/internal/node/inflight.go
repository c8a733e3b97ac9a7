package node

import (
	"bufio"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate/internal/header"
)

// fullWarningEvery is how often the log says that a listener is full.
const fullWarningEvery = 10 * time.Second

// requestTracker counts one listener's requests in flight, the fast path's too. It refuses
// those beyond --max-requests, and during a drain asks each client to close its connection.
type requestTracker struct {
	next         http.Handler
	writeRefusal http.HandlerFunc
	log          *slog.Logger
	// limit is zero for none.
	limit int64

	// inFlight includes hijacked connections, which http.Server forgets.
	inFlight atomic.Int64
	// streams are the WebSockets and event streams among them. They do not count
	// against limit, because a healthy service may hold any number of idle ones.
	streams  atomic.Int64
	draining atomic.Bool
	// warnedAt is in Unix nanoseconds.
	warnedAt atomic.Int64
}

func (q *requestTracker) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !q.Enter() {
		q.refuse(w, r)
		return
	}
	tracked := &trackedWriter{ResponseWriter: w, requests: q}
	defer func() { q.Leave(tracked.stream) }()
	q.next.ServeHTTP(tracked, r)
	tracked.begin()
}

// Enter counts a request, unless there are too many. Leave must follow.
func (q *requestTracker) Enter() bool {
	counted := q.inFlight.Add(1) - q.streams.Load()
	if q.limit > 0 && counted > q.limit {
		q.inFlight.Add(-1)
		return false
	}
	return true
}

// Begin takes a response's header just before it goes out, and reports whether it counts as a stream.
func (q *requestTracker) Begin(h header.Fields) (stream bool) {
	// Disabling keep-alives would also close idle connections, and lose the
	// requests that are on their way. Over HTTP/2 this header becomes a GOAWAY.
	if q.draining.Load() {
		h.Set("Connection", "close")
	}
	stream = strings.HasPrefix(header.Get(h, "Content-Type"), "text/event-stream")
	if stream {
		q.streams.Add(1)
	}
	return stream
}

// Leave ends a request.
func (q *requestTracker) Leave(stream bool) {
	q.inFlight.Add(-1)
	if stream {
		q.streams.Add(-1)
	}
}

func (q *requestTracker) refuse(w http.ResponseWriter, r *http.Request) {
	now := time.Now().UnixNano()
	last := q.warnedAt.Load()
	if now-last > int64(fullWarningEvery) && q.warnedAt.CompareAndSwap(last, now) {
		q.log.Warn("answering 503, because a listener has --max-requests in flight", "max_requests", q.limit)
	}
	if r.ProtoMajor == 1 && r.ContentLength != 0 {
		w.Header().Set("Connection", "close") // Otherwise the answer waits for the body.
	}
	w.Header().Set("Retry-After", "1")
	q.writeRefusal(w, r)
}

// trackedWriter sees the start of a response.
type trackedWriter struct {
	http.ResponseWriter
	requests      *requestTracker
	begun, stream bool
}

func (w *trackedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *trackedWriter) WriteHeader(status int) {
	if status >= http.StatusOK {
		w.begin()
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *trackedWriter) Write(p []byte) (int, error) {
	w.begin()
	return w.ResponseWriter.Write(p)
}

func (w *trackedWriter) Flush() { _ = w.FlushError() }

func (w *trackedWriter) FlushError() error {
	w.begin()
	return http.NewResponseController(w.ResponseWriter).Flush()
}

func (w *trackedWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err == nil && !w.stream {
		w.begun = true
		w.stream = true
		w.requests.streams.Add(1)
	}
	return conn, buffered, err
}

// begin runs just before the header goes out.
func (w *trackedWriter) begin() {
	if !w.begun {
		w.begun = true
		w.stream = w.requests.Begin(header.Map(w.Header()))
	}
}
