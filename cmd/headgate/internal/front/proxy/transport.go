package proxy

import (
	"net/http"
	"net/http/httputil"

	"github.com/headgate-go/headgate/cmd/headgate/internal/upstream"
	"github.com/headgate-go/headgate/internal/nethttp"
)

// forwarding is one request on its way to its upstream.
type forwarding struct {
	*Proxy
	upstream *upstream.Upstream
	reverse  httputil.ReverseProxy
}

// RoundTrip sends a small HTTP/1.1 request directly, and any other through net/http's Transport.
func (f *forwarding) RoundTrip(r *http.Request) (*http.Response, error) {
	if f.upstream.Raw() && len(r.Header["Upgrade"]) == 0 && !nethttp.IsNativeGRPC(r) {
		fits, err := fitsOneWrite(r)
		if err != nil {
			return nil, err
		}
		if fits {
			return sendDirectly(f.upstream, r, f.config.Timeout)
		}
	}
	if w := workOf(r); w != nil {
		return f.upstream.Send(r, w.awaitLateResponse)
	}
	return f.upstream.RoundTrip(r)
}
