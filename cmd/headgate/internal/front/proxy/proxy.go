// Package proxy forwards requests to their upstreams, changing as little as it can.
// Under net/http, httpgate's middleware stands in front of it. On the fast path it takes
// the middleware's steps itself, in fast.go.
//
// A request that fits in one write goes by relay.go, on either path, and any other
// through net/http's Transport in transport.go. message.go has what changes in a
// message on its way. upload.go carries a request's body, and grace.go follows work
// that goes on after its client has left.
package proxy

import (
	"context"
	"errors"
	"log"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/cmd/headgate/internal/node/fastpath"
	"github.com/headgate-go/headgate/cmd/headgate/internal/upstream"
	"github.com/headgate-go/headgate/internal/exchange"
	"github.com/headgate-go/headgate/internal/httprules"
	"github.com/headgate-go/headgate/internal/meter"
	"github.com/headgate-go/headgate/internal/nethttp"
)

// Config describes a Proxy.
type Config struct {
	Gate *headgate.Gate
	// Upstreams are not closed with the Proxy.
	Upstreams *upstream.Router
	// Timeout is that of Upstreams.
	Timeout time.Duration
	// Grace is how long a request may go on after its client has left or it has
	// timed out, if a limit depends on how it ends.
	Grace  time.Duration
	Logger *slog.Logger
}

// Proxy is an http.Handler and a fastpath.Handler. It aborts a response, by panicking with
// http.ErrAbortHandler, if the client has gone or the upstream fails midway.
type Proxy struct {
	config   Config
	front    *exchange.Front
	buffers  bufferPool
	errorLog *log.Logger

	// open is done once the Proxy is closed.
	open  context.Context
	close context.CancelFunc
	// detached counts the requests that go on although their handlers have returned.
	detached   atomic.Int64
	warnOfLoop sync.Once
}

// New returns a Proxy. It connects to nothing until a request comes.
func New(c Config) *Proxy {
	p := &Proxy{config: c, front: exchange.NewFront(c.Gate, c.Logger), errorLog: slog.NewLogLogger(c.Logger.Handler(), slog.LevelDebug)}
	p.open, p.close = context.WithCancel(context.Background())
	return p
}

// RefuseLoops answers 508 to a request that this Proxy has forwarded before. It
// must stand in front of the Gate, where that request could wait for itself.
func (p *Proxy) RefuseLoops(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !p.config.Upstreams.Loop.Seen(r.Header[upstream.LoopHeader]) {
			next.ServeHTTP(w, r)
			return
		}
		p.warnOfLoop.Do(func() { p.config.Logger.Warn("a request came back to this proxy; an upstream's URL leads here") })
		p.refuse(w, r, http.StatusLoopDetected, "the request has passed through this proxy before, so its upstream leads back here")
	})
}

// refuse answers a request whose body nothing has read.
func (p *Proxy) refuse(w http.ResponseWriter, r *http.Request, status int, detail string) {
	request := nethttp.Describe(p.front.Rules(), r)
	nethttp.RefuseAndDiscard(w, r, request.Problem(status, detail))
}

// route returns nil if the request has no upstream.
func (p *Proxy) route(ctx context.Context) *upstream.Upstream {
	var name string
	if m := meter.From(ctx, meter.HTTP); m != nil {
		name = m.Pass.Upstream()
	}
	return p.config.Upstreams.Route(name)
}

const noUpstream = "no upstream matches this request"

func (p *Proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodConnect {
		nethttp.Fail(w, r, p.front.Rules(), http.StatusNotImplemented, "a reverse proxy does not tunnel with CONNECT")
		return
	}
	u := p.route(r.Context())
	if u == nil {
		p.refuse(w, r, http.StatusNotFound, noUpstream)
		return
	}
	f := p.newForwarding(u, r)
	var err error
	whole := mayBeSmall(r) && canRelay(u, &f.request)
	if whole && r.ContentLength > 0 {
		whole, err = f.upload.readAhead(r.ContentLength)
	}
	switch {
	case err != nil:
		f.fail(w, r, err)
	case whole:
		p.relay(r.Context(), nethttp.Writer{ResponseWriter: w}, u, &f.request, f.upload.ahead)
	default:
		f.throughTransport(w, r)
	}
}

func (p *Proxy) newForwarding(u *upstream.Upstream, r *http.Request) *forwarding {
	return &forwarding{
		Proxy:    p,
		upstream: u,
		request:  nethttp.Describe(p.front.Rules(), r),
		upload:   upload{ReadCloser: r.Body, http1: r.ProtoMajor == 1 && r.ContentLength != 0, sent: r.Trailer},
	}
}

// mayBeSmall reports whether all of r can be sent before its response is read, if
// its body has arrived.
func mayBeSmall(r *http.Request) bool {
	needsMore := len(r.Trailer) > 0 || len(r.Header["Expect"]) > 0 || len(r.Header["Upgrade"]) > 0 || nethttp.IsNativeGRPC(r)
	return r.ContentLength >= 0 && r.ContentLength <= fastpath.MaxBody && !needsMore
}

// noResponse returns the answer to a request that got none from u because of err.
// If the request was cancelled, it aborts instead.
func noResponse(ctx context.Context, r *httprules.Request, u *upstream.Upstream, err error) httprules.Refusal {
	if errors.Is(ctx.Err(), context.Canceled) {
		panic(http.ErrAbortHandler)
	}
	status := u.Failed(err)
	if status == http.StatusGatewayTimeout {
		return r.Problem(status, "the upstream did not answer in time")
	}
	return r.Problem(status, "the upstream could not be reached or did not answer properly")
}

// Front implements nethttp.FrontOwner.
func (p *Proxy) Front() *exchange.Front { return p.front }

// Upstreams returns those of the Config.
func (p *Proxy) Upstreams() *upstream.Router { return p.config.Upstreams }

// Close cancels the requests that nobody waits for.
func (p *Proxy) Close() { p.close() }

// DroppedHeaders implements nethttp.Forwarder.
func (p *Proxy) DroppedHeaders(r *http.Request) []string {
	return droppedHeaders(p.front.Rules(), nethttp.Peer(r))
}

// copyBuffer has the size that io.Copy uses.
type copyBuffer [32 << 10]byte

// bufferPool holds pointers to arrays, as a pooled slice would cost an allocation.
type bufferPool struct{ pool sync.Pool }

func (b *bufferPool) Get() []byte {
	if buffer, ok := b.pool.Get().(*copyBuffer); ok {
		return buffer[:]
	}
	return new(copyBuffer)[:]
}

func (b *bufferPool) Put(buffer []byte) { b.pool.Put((*copyBuffer)(buffer)) }
