package proxy

import (
	"cmp"
	"context"
	"maps"
	"net"
	"net/http"
	"net/textproto"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/headgate-go/headgate/cmd/headgate/internal/node/http1"
	"github.com/headgate-go/headgate/cmd/headgate/internal/upstream"
	"github.com/headgate-go/headgate/internal/header"
	"github.com/headgate-go/headgate/internal/httprules"
	"github.com/headgate-go/headgate/internal/meter"
)

// proxyHeaders are deleted unless a trusted proxy sent them.
var proxyHeaders = [...]string{"Forwarded", "X-Real-Ip", "X-Forwarded-Port", "X-Forwarded-Prefix"}

// targetHeaders hold the parts of the target that only a trusted proxy can pass on.
var targetHeaders = []string{"forwarded", "x-forwarded-host", "x-forwarded-proto", "x-forwarded-port", "x-forwarded-prefix"}

func droppedHeaders(rules *httprules.Rules, peer string) []string {
	if rules.Trusts(peer) {
		return nil
	}
	return targetHeaders
}

// setForwarding extends what a trusted proxy says about the client, and
// replaces what anyone else says.
func (p *Proxy) setForwarding(out header.Fields, in *httprules.Request) {
	peer, _, _ := net.SplitHostPort(in.Peer)
	scheme := "http"
	if in.TLS {
		scheme = "https"
	}
	header.Set(out, "X-Forwarded-For", peer)
	header.Set(out, "X-Forwarded-Host", in.Host)
	header.Set(out, "X-Forwarded-Proto", scheme)
	header.Add(out, upstream.LoopHeader, p.config.Upstreams.Loop.ID())

	if !in.Rules.Trusts(in.Peer) {
		for _, name := range proxyHeaders {
			out.Del(name)
		}
		out.Del(in.Rules.ClientIPHeader())
		return
	}
	if hops := in.Header.Values("X-Forwarded-For"); len(hops) > 0 {
		header.Set(out, "X-Forwarded-For", strings.Join(hops, ", ")+", "+peer)
	}
	for _, name := range [...]string{"Forwarded", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		if lines := in.Header.Values(name); len(lines) > 0 {
			out.Set(name, lines...)
		}
	}
}

// sentPath returns the path of a request's target as the client spelled it.
func sentPath(target string, u *url.URL) string {
	if !strings.HasPrefix(target, "/") {
		return cmp.Or(u.EscapedPath(), "/") // The target was a whole URL.
	}
	path, _, _ := strings.Cut(target, "?")
	return path
}

// The rest of this file does for a relay what httputil.ReverseProxy and
// http.Transport do for other requests. The fuzz tests hold the two together.

// compose writes the request for the upstream into t.message. Its framing comes
// from the body alone, and never from the client's header.
func (t *relay) compose(u *upstream.Upstream, r *httprules.Request, body []byte) {
	out := &t.outgoing
	out.Reset()
	for name, lines := range header.All(r.Header) {
		out.Set(name, lines...)
	}
	dropHopByHop(out)
	out.Del("Host")
	out.Del("Content-Length")
	if httpguts.HeaderValuesContainsToken(r.Header.Values("Te"), "trailers") {
		out.Set("Te", "trailers")
	}
	if agents := out.Values("User-Agent"); len(agents) > 0 && agents[0] == "" {
		out.Del("User-Agent")
	} else if len(agents) > 1 {
		out.Set("User-Agent", agents[0])
	}
	t.proxy.setForwarding(out, r)

	b := append(append(t.message[:0], r.Method...), ' ')
	b = append(append(b, u.Prefix()...), sentPath(r.Target, r.URL)...)
	if r.URL.RawQuery != "" || r.URL.ForceQuery {
		b = append(append(b, '?'), r.URL.RawQuery...)
	}
	b = http1.AppendField(append(b, " HTTP/1.1\r\n"...), "Host", u.Host(r.Host))
	for name, lines := range header.All(out) {
		for _, line := range lines {
			b = http1.AppendField(b, name, line)
		}
	}
	if len(body) > 0 || r.Method == http.MethodPost || r.Method == http.MethodPut || r.Method == http.MethodPatch {
		b = append(strconv.AppendInt(append(b, "Content-Length: "...), int64(len(body)), 10), "\r\n"...)
	}
	t.message = append(append(b, "\r\n"...), body...)
}

// hopByHop are the fields that concern one connection (RFC 9110, 7.6.1).
var hopByHop = [...]string{
	"Connection", "Proxy-Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization",
	"Te", "Trailer", "Transfer-Encoding", "Upgrade",
}

func dropHopByHop(h header.Fields) {
	for _, line := range h.Values("Connection") {
		if line == "keep-alive" {
			continue // It is dropped below, without an allocation for its canonical name.
		}
		for name := range strings.SplitSeq(line, ",") {
			h.Del(http.CanonicalHeaderKey(textproto.TrimString(name)))
		}
	}
	for _, name := range hopByHop {
		h.Del(name)
	}
}

// announceTrailer lists in h the names of the trailer to come, and returns how many they are.
func announceTrailer(h header.Fields, trailer http.Header) int {
	if len(trailer) > 0 {
		h.Del("Content-Length")
		h.Set("Trailer", strings.Join(slices.Sorted(maps.Keys(trailer)), ", "))
	}
	return len(trailer)
}

// setTrailer adds the trailer to h, as a ResponseWriter expects it.
func setTrailer(h header.Fields, trailer http.Header, announced int) {
	prefix := ""
	if len(trailer) != announced {
		prefix = http.TrailerPrefix
	}
	for name, lines := range trailer {
		header.Add(h, prefix+name, lines...)
	}
}

// takeReports charges the request of ctx with what h reports, if it is metered.
func takeReports(ctx context.Context, h http.Header) {
	if m := meter.From(ctx, meter.HTTP); m != nil {
		httprules.TakeReports(header.Map(h), m)
	}
}
