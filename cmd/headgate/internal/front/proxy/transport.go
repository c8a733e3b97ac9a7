package proxy

import (
	"errors"
	"maps"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/headgate-go/headgate/cmd/headgate/internal/upstream"
	"github.com/headgate-go/headgate/internal/header"
	"github.com/headgate-go/headgate/internal/httprules"
	"github.com/headgate-go/headgate/internal/nethttp"
)

// forwarding is one request on its way through httputil.ReverseProxy and a Transport,
// which can carry anything: large bodies, upgrades, HTTP/2 and both directions at once.
type forwarding struct {
	*Proxy
	upstream *upstream.Upstream
	request  httprules.Request
	// upload is that of a request with a body.
	upload upload

	client  http.ResponseWriter
	reverse httputil.ReverseProxy
}

func (f *forwarding) throughTransport(w http.ResponseWriter, r *http.Request) {
	f.client = w
	f.reverse = httputil.ReverseProxy{
		Rewrite:        f.rewrite,
		Transport:      f,
		ModifyResponse: f.adjustResponse,
		ErrorHandler:   f.fail,
		BufferPool:     &f.buffers,
		ErrorLog:       f.errorLog,
	}
	if work := f.watch(r.Context()); work != nil {
		defer work.handlerReturned()
		r = r.WithContext(work)
	}
	f.reverse.ServeHTTP(w, r)
}

func (f *forwarding) RoundTrip(r *http.Request) (*http.Response, error) {
	if w := workOf(r); w != nil {
		return f.upstream.Send(r, w.awaitLateResponse)
	}
	return f.upstream.RoundTrip(r)
}

func (f *forwarding) rewrite(r *httputil.ProxyRequest) {
	in, out := r.In, r.Out
	out.Host = f.upstream.Host(in.Host)
	setTarget(out.URL, in, out.Host, f.upstream.Prefix())
	f.setForwarding(header.Map(out.Header), &f.request)

	// After an upgrade to HTTP/2 the tunnel would carry requests that no limit sees.
	if httpguts.HeaderValuesContainsToken(out.Header["Upgrade"], "h2c") {
		delete(out.Header, "Upgrade")
		delete(out.Header, "Connection")
	}
	if out.Body != nil {
		httprules.DropReserved(header.Map(out.Trailer))
		f.upload.ReadCloser = out.Body
		f.upload.forwarded = out.Trailer
		out.Body = &f.upload
	}
}

// setTarget makes u print as the client's request target, byte for byte. Left
// to itself, net/http would escape the path afresh and tidy the query.
func setTarget(u *url.URL, in *http.Request, host, prefix string) {
	path := prefix + sentPath(in.RequestURI, in.URL)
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

func (f *forwarding) adjustResponse(res *http.Response) error {
	// Otherwise net/http would guess a type where the upstream gave none.
	f.client.Header()["Content-Type"] = nil
	if w := workOf(res.Request); w != nil {
		w.forward(res)
	}
	if res.StatusCode == http.StatusSwitchingProtocols {
		// This header is written to the hijacked connection, past the middleware.
		takeReports(res.Request.Context(), res.Header)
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
	if f.upload.blocksConnection() {
		res.Header.Set("Connection", "close")
	}
	return nil
}

// fail answers a request that got no response, blaming the right side.
func (f *forwarding) fail(w http.ResponseWriter, r *http.Request, err error) {
	if f.upload.blocksConnection() {
		w.Header().Set("Connection", "close")
	}
	switch cause := f.upload.failure.Load(); {
	case cause != nil && errors.Is(*cause, os.ErrDeadlineExceeded):
		nethttp.Refuse(w, f.request.Problem(http.StatusRequestTimeout, "the request's body stopped arriving"))
	case cause != nil && r.Context().Err() == nil:
		nethttp.Refuse(w, f.request.Problem(http.StatusBadRequest, "the request's body is malformed"))
	default:
		nethttp.Refuse(w, noResponse(r.Context(), &f.request, f.upstream, err))
	}
}
