package node

import (
	"context"
	"crypto/tls"
	"errors"
	"log"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/headgate-go/headgate/cmd/headgate/internal/node/fastpath"
)

const (
	// maxHeaderBytes is above what nginx (32 KiB) and Envoy (60 KiB) let through.
	maxHeaderBytes = 64 << 10
	// headerTimeout bounds a TLS handshake, and then a request's header.
	headerTimeout = 10 * time.Second
	// idleTimeout is above the 60 to 90 s after which load balancers and clients
	// drop a connection, so that they close it first and lose no request.
	idleTimeout = 2 * time.Minute
	// cutOffTimeout is how long requests that were cut off get to return their slots.
	cutOffTimeout = time.Second
	// drainPoll is how often a drain looks for requests in flight.
	drainPoll = 10 * time.Millisecond
)

// HTTPOptions configure an HTTP server.
type HTTPOptions struct {
	// TLS is nil for plain text.
	TLS *tls.Config
	// ClientTimeout is how long a client may stall in one read or write.
	ClientTimeout time.Duration
	// MaxRequests, unless it is zero, bounds the requests in flight. Refuse writes
	// the 503 for the others.
	MaxRequests int
	Refuse      http.HandlerFunc
	// Fast, if set, answers the plain HTTP/1.1 requests that it takes, in the handler's place.
	Fast fastpath.Handler
}

type httpServer struct {
	http http.Server
	// fast is nil if net/http serves every request.
	fast     *fastpath.Server
	requests requestTracker
	// cancel ends the contexts of all requests, which hijacked connections need.
	cancel context.CancelFunc
}

// NewHTTPServer returns a Server for HTTP/1.1 and HTTP/2, with or without TLS.
func (n *Node) NewHTTPServer(handler http.Handler, o HTTPOptions) Server {
	base, cancel := context.WithCancel(context.Background())
	h := &httpServer{
		requests: requestTracker{next: handler, limit: int64(o.MaxRequests), writeRefusal: o.Refuse, log: n.Log},
		cancel:   cancel,
	}
	h.http = http.Server{
		Handler:           dropStalled(&h.requests, o.ClientTimeout),
		BaseContext:       func(net.Listener) context.Context { return base },
		TLSConfig:         o.TLS,
		Protocols:         new(http.Protocols),
		HTTP2:             &http.HTTP2Config{WriteByteTimeout: o.ClientTimeout},
		MaxHeaderBytes:    maxHeaderBytes,
		ReadHeaderTimeout: min(headerTimeout, o.ClientTimeout),
		IdleTimeout:       idleTimeout,
		ErrorLog:          log.New(serverLog{n.Log}, "", 0),
	}
	h.http.Protocols.SetHTTP1(true)
	h.http.Protocols.SetHTTP2(true)
	h.http.Protocols.SetUnencryptedHTTP2(true)
	if o.Fast != nil {
		h.addFastPath(base, o, n.Log)
	}
	return h
}

func (h *httpServer) addFastPath(base context.Context, o HTTPOptions, log *slog.Logger) {
	config := fastpath.Config{
		Handler:       o.Fast,
		Tracker:       &h.requests,
		HeaderTimeout: h.http.ReadHeaderTimeout,
		IdleTimeout:   idleTimeout,
		WriteTimeout:  o.ClientTimeout,
		Logger:        log,
	}
	if o.TLS != nil {
		config.TLS = o.TLS.Clone()
		config.TLS.NextProtos = []string{"h2", "http/1.1"}
	}
	h.fast = fastpath.New(base, config)
	fastpath.Join(&h.http)
}

func (h *httpServer) Serve(l net.Listener) (err error) {
	switch {
	case h.fast != nil:
		err = h.http.Serve(h.fast.Listen(l))
	case h.http.TLSConfig != nil:
		err = h.http.ServeTLS(l, "", "")
	default:
		err = h.http.Serve(l)
	}
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}

func (h *httpServer) Drain() { h.requests.draining.Store(true) }

func (h *httpServer) Shutdown(ctx context.Context) error {
	defer h.close()
	if err := h.http.Shutdown(ctx); err != nil {
		return err
	}
	return h.awaitIdle(ctx)
}

func (h *httpServer) close() {
	h.cancel()
	h.http.Close()
	if h.fast != nil {
		h.fast.Close()
	}
	ctx, cancel := context.WithTimeout(context.Background(), cutOffTimeout)
	defer cancel()
	_ = h.awaitIdle(ctx) // A slot that is not returned frees itself.
}

func (h *httpServer) awaitIdle(ctx context.Context) error {
	for h.requests.inFlight.Load() > 0 || h.fast != nil && h.fast.CloseIdle() {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(drainPoll):
		}
	}
	return nil
}

// serverLog takes net/http's messages. Those that any client can cause, such as
// a failed handshake, are for debugging only.
type serverLog struct{ log *slog.Logger }

func (l serverLog) Write(p []byte) (int, error) {
	text := strings.TrimSpace(string(p))
	level := slog.LevelDebug
	if strings.Contains(text, "panic serving") || strings.Contains(text, "Accept error") {
		level = slog.LevelError
	}
	l.log.Log(context.Background(), level, text)
	return len(p), nil
}
