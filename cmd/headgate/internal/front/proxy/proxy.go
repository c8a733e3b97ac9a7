// Package proxy forwards requests to their upstreams, changing as little as it can.
// It knows nothing of limits: httpgate's middleware stands in front of it.
//
// proxy.go rewrites a request and its response, and transport.go picks how to send
// it: a small HTTP/1.1 request through direct.go, and any other through package
// upstream's Transport. upload.go carries a request's body, and grace.go follows
// work that goes on after its client has left.
package proxy

import (
	"cmp"
	"context"
	"errors"
	"log"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/headgate-go/headgate/cmd/headgate/internal/upstream"
	"github.com/headgate-go/headgate/internal/header"
	"github.com/headgate-go/headgate/internal/httprules"
	"github.com/headgate-go/headgate/internal/meter"
	"github.com/headgate-go/headgate/internal/nethttp"
	"github.com/headgate-go/headgate/policy"
)

// Config describes a Proxy.
type Config struct {
	// Upstreams are not closed with the Proxy.
	Upstreams *upstream.Router
	// Timeout is that of Upstreams.
	Timeout time.Duration
	// Grace is how long a request may go on after its client has left or it has
	// timed out, if a limit depends on how it ends.
	Grace time.Duration
	// Policy returns the current policy, which names the trusted proxies.
	Policy func() *policy.Policy
	Logger *slog.Logger
}

// Proxy is an http.Handler. It aborts a response, by panicking with
// http.ErrAbortHandler, if the client has gone or the upstream fails midway.
type Proxy struct {
	config   Config
	provider *httprules.Provider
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
	p := &Proxy{config: c, provider: httprules.NewProvider(c.Logger), errorLog: slog.NewLogLogger(c.Logger.Handler(), slog.LevelDebug)}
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
	request := nethttp.Describe(p.rules(), r)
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

func (p *Proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodConnect {
		nethttp.Fail(w, r, p.rules(), http.StatusNotImplemented, "a reverse proxy does not tunnel with CONNECT")
		return
	}
	f := &forwarding{Proxy: p, upstream: p.route(r.Context())}
	if f.upstream == nil {
		p.refuse(w, r, http.StatusNotFound, "no upstream matches this request")
		return
	}
	f.reverse = httputil.ReverseProxy{
		Rewrite:        f.rewrite,
		Transport:      f,
		ModifyResponse: adjustResponse,
		ErrorHandler:   f.fail,
		BufferPool:     &p.buffers,
		ErrorLog:       p.errorLog,
	}
	// Otherwise net/http would guess a type where the upstream gave none.
	w.Header()["Content-Type"] = nil
	if work := p.watch(r.Context()); work != nil {
		defer work.handlerReturned()
		r = r.WithContext(work)
	}
	f.reverse.ServeHTTP(w, r)
}

func (p *Proxy) rules() *httprules.Rules { return p.provider.For(p.config.Policy()) }

// Upstreams returns those of the Config.
func (p *Proxy) Upstreams() *upstream.Router { return p.config.Upstreams }

// Close cancels the requests that nobody waits for.
func (p *Proxy) Close() { p.close() }

// proxyHeaders are deleted unless a trusted proxy sent them.
var proxyHeaders = [...]string{"X-Real-Ip", "X-Forwarded-Port", "X-Forwarded-Prefix"}

// targetHeaders hold the parts of the target that only a trusted proxy can pass on.
var targetHeaders = []string{"forwarded", "x-forwarded-host", "x-forwarded-proto", "x-forwarded-port", "x-forwarded-prefix"}

// DroppedHeaders implements nethttp.Forwarder.
func (p *Proxy) DroppedHeaders(r *http.Request) []string {
	if p.trusts(r) {
		return nil
	}
	return targetHeaders
}

func (p *Proxy) trusts(r *http.Request) bool { return p.rules().Trusts(nethttp.Peer(r)) }

func (f *forwarding) rewrite(r *httputil.ProxyRequest) {
	in, out := r.In, r.Out
	out.Host = f.upstream.Host(in.Host)
	setTarget(out.URL, in, out.Host, f.upstream.Prefix())
	f.setForwarding(out.Header, in)
	out.Header[upstream.LoopHeader] = append(out.Header[upstream.LoopHeader], f.config.Upstreams.Loop.ID())

	// After an upgrade to HTTP/2 the tunnel would carry requests that no limit sees.
	if httpguts.HeaderValuesContainsToken(out.Header["Upgrade"], "h2c") {
		delete(out.Header, "Upgrade")
		delete(out.Header, "Connection")
	}
	if out.Body != nil {
		httprules.DropReserved(header.Map(out.Trailer))
		out.Body = &upload{ReadCloser: out.Body, http1: in.ProtoMajor == 1, sent: in.Trailer, forwarded: out.Trailer}
	}
}

// setTarget makes u print as the client's request target, byte for byte. Left
// to itself, net/http would escape the path afresh and tidy the query.
func setTarget(u *url.URL, in *http.Request, host, prefix string) {
	path, _, _ := strings.Cut(in.RequestURI, "?")
	if !strings.HasPrefix(path, "/") {
		path = cmp.Or(in.URL.EscapedPath(), "/") // The target was a whole URL.
	}
	path = prefix + path
	*u = url.URL{
		Scheme:     "http", // The replica's scheme and host replace these.
		Host:       host,
		Opaque:     path,
		RawQuery:   in.URL.RawQuery,
		ForceQuery: in.URL.ForceQuery,
	}
	if !strings.HasPrefix(path, "//") {
		return
	}
	// Opaque would print this as a host. RawPath can hold it if it is properly
	// escaped; otherwise only a whole URL keeps its bytes.
	u.Opaque = ""
	u.RawPath = path
	u.Path, _ = url.PathUnescape(path)
	if u.EscapedPath() != path {
		u.Opaque = "//" + host + path
	}
}

// setForwarding extends what a trusted proxy says about the client, and
// replaces what anyone else says.
func (p *Proxy) setForwarding(out http.Header, in *http.Request) {
	peer, _, _ := net.SplitHostPort(in.RemoteAddr)
	values := []string{peer, in.Host, "http"} // one allocation for the three headers
	if in.TLS != nil {
		values[2] = "https"
	}
	out["X-Forwarded-For"] = values[:1:1]
	out["X-Forwarded-Host"] = values[1:2:2]
	out["X-Forwarded-Proto"] = values[2:]

	if !p.trusts(in) {
		for _, name := range proxyHeaders {
			delete(out, name)
		}
		delete(out, p.rules().ClientIPHeader())
		return
	}
	if hops := in.Header["X-Forwarded-For"]; len(hops) > 0 {
		values[0] = strings.Join(hops, ", ") + ", " + peer
	}
	for _, name := range [...]string{"Forwarded", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		if lines := in.Header[name]; len(lines) > 0 {
			out[name] = lines
		}
	}
}

func adjustResponse(res *http.Response) error {
	if w := workOf(res.Request); w != nil {
		w.forward(res)
	}
	if res.StatusCode == http.StatusSwitchingProtocols {
		// This header is written to the hijacked connection, past the middleware.
		if m := meter.From(res.Request.Context(), meter.HTTP); m != nil {
			httprules.TakeReports(header.Map(res.Header), m)
		}
		maps.DeleteFunc(res.Header, func(name string, _ []string) bool {
			return httprules.IsReserved(name) || httprules.IsRateLimitHeader(name)
		})
	}
	// HTTP/2 can have both a length and trailers, and HTTP/1 cannot.
	if len(res.Trailer) > 0 {
		res.Header.Del("Content-Length")
	}
	// Before it answers on a connection that it will use again, the HTTP/1
	// server discards the rest of the request, which the upstream still wants.
	if body, ok := res.Request.Body.(*upload); ok && body.http1 && !body.complete.Load() {
		res.Header.Set("Connection", "close")
	}
	return nil
}

// fail answers a request that got no response, blaming the right side.
func (f *forwarding) fail(w http.ResponseWriter, r *http.Request, err error) {
	if body, ok := r.Body.(*upload); ok {
		if body.http1 && !body.complete.Load() {
			w.Header().Set("Connection", "close")
		}
		if cause := body.failure.Load(); cause != nil {
			if errors.Is(*cause, os.ErrDeadlineExceeded) {
				nethttp.Fail(w, r, f.rules(), http.StatusRequestTimeout, "the request's body stopped arriving")
				return
			}
			if r.Context().Err() == nil {
				nethttp.Fail(w, r, f.rules(), http.StatusBadRequest, "the request's body is malformed")
				return
			}
		}
	}
	if errors.Is(r.Context().Err(), context.Canceled) {
		panic(http.ErrAbortHandler)
	}

	detail := "the upstream could not be reached or did not answer properly"
	status := f.upstream.Failed(err)
	if status == http.StatusGatewayTimeout {
		detail = "the upstream did not answer in time"
	}
	nethttp.Fail(w, r, f.rules(), status, detail)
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
