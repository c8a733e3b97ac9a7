package proxy

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"sync"

	"github.com/headgate-go/headgate/cmd/headgate/internal/node/fastpath"
	"github.com/headgate-go/headgate/cmd/headgate/internal/upstream"
	"github.com/headgate-go/headgate/internal/exchange"
	"github.com/headgate-go/headgate/internal/header"
	"github.com/headgate-go/headgate/internal/httprules"
)

// Takes implements fastpath.Handler. It leaves out a request that has looped, and
// one whose body or answer a rule must read.
func (p *Proxy) Takes(r *fastpath.Request) bool {
	r.Rules = p.front.Rules()
	if r.Rules.InspectsBodies() && r.NeedsInspection(p.config.Gate) {
		return false
	}
	return !p.config.Upstreams.Loop.Seen(r.Header.Values(upstream.LoopHeader))
}

// fastExchange is a request on the fast path, and its own backend.
type fastExchange struct {
	exchange.Exchange
	proxy *Proxy
	body  []byte
}

var fastExchanges = sync.Pool{New: func() any { return new(fastExchange) }}

// ServeFast implements fastpath.Handler. It is the middleware and the Proxy in one.
func (p *Proxy) ServeFast(ctx context.Context, w exchange.Client, r *fastpath.Request) {
	x := fastExchanges.Get().(*fastExchange)
	x.proxy = p
	x.body = r.Body
	x.Front = p.front
	x.Request = r.Request
	x.Dropped = droppedHeaders(r.Rules, r.Peer)
	if x.Admit(ctx) {
		x.Start(ctx)
		x.Exchange.Serve(&x.Meter, w, x)
	} else {
		exchange.Refuse(w, x.Refusal())
	}
	if x.Reusable() {
		*x = fastExchange{}
		fastExchanges.Put(x)
	}
}

// Serve implements exchange.Backend.
func (x *fastExchange) Serve(ctx context.Context, w exchange.Writer, whole bool) {
	p, r := x.proxy, &x.Request
	if whole {
		r = new(*r)
		r.Method = http.MethodGet
		r.Header = header.Clone(r.Header)
		httprules.AskForWhole(r.Header)
	}
	if len(x.body) > 0 {
		x.Meter.AddBytes(len(x.body))
	}
	switch u := p.config.Upstreams.Route(x.Pass.Upstream()); {
	case u == nil:
		exchange.Refuse(w, r.Problem(http.StatusNotFound, noUpstream))
	case canRelay(u, r):
		p.relay(ctx, w, u, r, x.body)
	default:
		adapted := &adaptedWriter{Writer: w, header: http.Header{}}
		f := &forwarding{Proxy: p, upstream: u, request: *r}
		f.throughTransport(adapted, asHTTPRequest(ctx, r, x.body))
		adapted.passFields()
	}
}

// asHTTPRequest returns a copy of r, which a Transport may keep for as long as it likes.
func asHTTPRequest(ctx context.Context, r *httprules.Request, body []byte) *http.Request {
	// Only under a server does ReverseProxy abort a response that is cut short.
	ctx = context.WithValue(ctx, http.ServerContextKey, new(http.Server))
	return (&http.Request{
		Method:        r.Method,
		Host:          r.Host,
		RequestURI:    r.Target,
		URL:           new(*r.URL),
		Header:        http.Header(header.Clone(r.Header)),
		ContentLength: int64(len(body)),
		Body:          io.NopCloser(bytes.NewReader(bytes.Clone(body))),
	}).WithContext(ctx)
}

// adaptedWriter is an http.ResponseWriter for ReverseProxy, which always calls WriteHeader.
type adaptedWriter struct {
	exchange.Writer
	header http.Header
}

func (w *adaptedWriter) Header() http.Header { return w.header }

func (w *adaptedWriter) WriteHeader(status int) {
	w.passFields()
	w.Writer.WriteHeader(status)
	if exchange.IsInterim(status) {
		header.Clear(w.Fields())
	}
}

// passFields passes on what has been set since the last time: a header, or the trailer.
func (w *adaptedWriter) passFields() {
	for name, lines := range w.header {
		w.Fields().Set(name, lines...)
	}
	clear(w.header)
}
