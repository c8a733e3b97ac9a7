package httprules

import (
	"context"
	"net"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/hotkey"
	"github.com/headgate-go/headgate/internal/header"
	"github.com/headgate-go/headgate/internal/sharing"
	"github.com/headgate-go/headgate/policy"
)

// partHeaders are those with which a request asks for less than the whole response.
var partHeaders = []string{"Range", "If-Range", "If-Match", "If-None-Match", "If-Modified-Since", "If-Unmodified-Since"}

// Item returns what r reads or writes, for hot keys. It is one name for all
// spellings of the path, so that a write to one of them invalidates the rest.
func (r *Request) Item() string { return path.Clean(r.URL.Path) }

// IsWrite reports whether r may change its Item.
func (r *Request) IsWrite() bool {
	switch r.Method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace:
		return r.Rules.hasHotKeys && r.overridesMethod()
	}
	return true
}

// overridesMethod reports whether r asks to be taken for another method.
func (r *Request) overridesMethod() bool {
	var sent policy.Sent
	for _, name := range policy.MethodOverrides() {
		r.readNamed(name, &sent)
	}
	return len(sent.Values) > 0
}

// IsCacheable reports whether a stored response could answer r, if r is no write.
// The client's Cache-Control has no say, or a flood would only have to ask to get through.
func (r *Request) IsCacheable() bool {
	isRead := r.Method == http.MethodGet || r.Method == http.MethodHead
	return r.Rules.hasHotKeys && isRead && !r.HasBody && !header.Has(r.Header, "Upgrade")
}

// Lookup is [sharing.Lookup] for a request that is cacheable. dropped names, in
// lower case, the headers that the backend will not see.
func Lookup[V any](ctx context.Context, call headgate.Call, cache *hotkey.Cache[V], r *Request, dropped []string) (hotkey.Result[V], error) {
	scheme := "http"
	if r.TLS {
		scheme = "https"
	}
	// The target's query counts only if it was rewritten, since it may hold parameters that the rule ignores.
	sentPath, sentQuery, _ := strings.Cut(r.Target, "?")
	if sentQuery == r.URL.RawQuery {
		sentQuery = ""
	}
	r.target = [...]string{scheme, r.Host, sentPath, r.URL.Path, r.URL.RawPath, sentQuery, customRange(r.Header)}
	return sharing.Lookup(ctx, call, cache, &sharing.Request{
		Target:  r.target[:],
		Query:   r.URL.RawQuery,
		Header:  r.Header,
		Dropped: dropped,
		Varying: r,
		Partial: r.AsksForPart(),
	})
}

// AsksForPart reports whether r is a HEAD, a conditional request or one for a range.
func (r *Request) AsksForPart() bool {
	return r.Method == http.MethodHead ||
		slices.ContainsFunc(partHeaders, func(name string) bool { return header.Has(r.Header, name) })
}

// AskForWhole removes the conditions and the range of bytes from a request's header.
func AskForWhole(h header.Fields) {
	for _, name := range partHeaders {
		if name != "Range" || customRange(h) == "" {
			h.Del(name)
		}
	}
}

// customRange returns a Range that is not in bytes, as some APIs use for paging.
// Only the backend understands it, so it is part of what identifies the read.
func customRange(h header.Fields) string {
	lines := h.Values("Range")
	if len(lines) == 1 && strings.HasPrefix(lines[0], "bytes=") {
		return ""
	}
	return strings.Join(lines, "\n")
}

// Variant encodes r's values for the headers in vary, which comes from [Vary]. Two
// requests have the same variant only if the backend would see the same lines from both.
func (r *Request) Variant(vary string) string {
	var b []byte
	for name := range strings.SplitSeq(vary, ",") {
		for _, line := range r.Header.Values(name) {
			b = strconv.AppendQuote(b, line)
		}
		switch name {
		case "X-Forwarded-For", "Forwarded", "X-Real-Ip", r.Rules.clientIPHeader: // What a proxy makes of these depends on the peer.
			peer, _, _ := net.SplitHostPort(r.Peer)
			b = append(b, peer...)
		}
		for hop := range tokens(r.Header.Values("Connection")) {
			if strings.EqualFold(hop, name) {
				b = append(b, '!') // A proxy drops this one.
			}
		}
		b = append(b, '\n')
	}
	return string(b)
}
