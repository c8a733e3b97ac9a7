package httprules

import (
	"cmp"
	"errors"
	"log/slog"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/net/http/httpguts"

	"github.com/headgate-go/headgate/internal/header"
	"github.com/headgate-go/headgate/policy"
)

// Provider keeps the Rules of the current policy. It is safe for concurrent use.
type Provider struct {
	log                    *slog.Logger
	current                atomic.Pointer[Rules]
	warned, warnedUnstated sync.Once
}

// NewProvider returns a Provider that warns on log, or on the default logger if log is nil.
func NewProvider(log *slog.Logger) *Provider {
	return &Provider{log: cmp.Or(log, slog.Default())}
}

// Rules is what one policy says about HTTP. It is immutable.
type Rules struct {
	provider       *Provider
	policy         *policy.Policy
	trusted        []netip.Prefix
	style          policy.HeaderStyle
	cors           *policy.CORS
	hasHotKeys     bool
	units          []string
	clientIPHeader string
	// countsTokens means that some limit is on a language model's tokens.
	countsTokens bool
}

// For returns the rules of p. It costs one atomic load unless p has changed.
func (pr *Provider) For(p *policy.Policy) *Rules {
	if rules := pr.current.Load(); rules != nil && rules.policy == p {
		return rules
	}
	spec := p.Spec()
	rules := &Rules{
		provider:   pr,
		policy:     p,
		trusted:    spec.TrustedProxies,
		style:      spec.Headers,
		cors:       spec.CORS,
		hasHotKeys: len(spec.HotKeys) > 0,
	}
	if spec.ClientIPHeader != "X-Forwarded-For" {
		rules.clientIPHeader = spec.ClientIPHeader
	}
	for _, l := range spec.Limits {
		rules.countsTokens = rules.countsTokens || policy.IsTokenUnit(l.Unit)
		if !slices.Contains(rules.units, l.Unit) {
			rules.units = append(rules.units, l.Unit)
		}
	}
	pr.current.Store(rules)
	return rules
}

// HasHotKeys reports whether the policy has a hot_keys rule. If not, a front need
// not work out what a request reads.
func (r *Rules) HasHotKeys() bool { return r.hasHotKeys }

// Units returns the units that the policy's limits count, each once.
func (r *Rules) Units() []string { return r.units }

// Request describes an HTTP request. It is for one goroutine at a time.
//
// It is also the request's attributes. Each is read when a rule asks for it, and
// without allocating unless it must be percent-decoded. Give it to a Gate
// unwrapped, so that the Gate sees every value of a repeated name.
type Request struct {
	Rules  *Rules
	Method string
	Host   string
	// Target is the request target as it was sent. URL is its parsed form, which
	// an earlier middleware may have rewritten.
	Target string
	URL    *url.URL
	Header header.Fields
	// Peer is the address of the connection's other end, or UnixPeer.
	Peer string
	// Custom, if set, is asked first for each attribute.
	Custom policy.Attributes
	TLS    bool
	// HasBody means a Content-Length above zero, or a body of unknown length.
	HasBody bool

	// inspection is set by Inspect, if a rule needs a body.
	inspection *Inspection
	// ID, if set, is the request's name in the access log. A refusal tells it to the client.
	ID string

	// One pass over the header's names spares most look-ups. nameLengths has a
	// bit for the length of each.
	scanned       bool
	hasUnderscore bool
	nameLengths   uint64
	// target spares Lookup an allocation.
	target [7]string
}

// Validate refuses what no ordinary client sends but some servers accept, whatever
// the policy. For example, HTTP/2 lets a space into the method or target, which
// becomes a separator in HTTP/1. The error is fit for a 400, and quotes no value.
func (r *Request) Validate() error {
	switch {
	case r.Method != "" && !httpguts.ValidHeaderFieldName(r.Method):
		return errors.New("the method is not a valid token")
	case hasSpace(r.Target) || hasSpace(r.Host):
		return errors.New("the request target has a space; write it as %20")
	case r.URL.Opaque != "":
		return errors.New("the request target is not a path")
	case strings.Contains(r.Target, "#"):
		return errors.New("the request target has a fragment")
	case hasDotSegment(r.URL.Path):
		return errors.New(`the path has a dot segment ("." or "..")`)
	}
	return nil
}

func hasSpace(s string) bool { return strings.Contains(s, " ") || strings.Contains(s, "\t") }

// hasDotSegment takes a decoded path, so %2e and %2f hide nothing. Windows
// servers also split at a backslash, and servlet containers read "..;x" as "..".
func hasDotSegment(path string) bool {
	for i := range len(path) {
		if path[i] != '.' || i > 0 && path[i-1] != '/' && path[i-1] != '\\' {
			continue
		}
		rest := strings.TrimPrefix(path[i+1:], ".")
		if rest == "" || rest[0] == '/' || rest[0] == '\\' || rest[0] == ';' {
			return true
		}
	}
	return false
}

// IsPreflight reports whether a browser sent r to ask if a page may send the
// real request. A preflight has no body, so one cannot be smuggled in under its name.
func (r *Request) IsPreflight() bool {
	return r.Method == http.MethodOptions && !r.HasBody &&
		header.Get(r.Header, "Origin") != "" && header.Get(r.Header, "Access-Control-Request-Method") != ""
}

// IsReserved reports whether a field is named Headgate-*. Such fields pass
// between the upstream and Headgate, and a client neither sets nor sees them.
func IsReserved(name string) bool {
	const prefix = "headgate-"
	return len(name) >= len(prefix) && header.SameName(name[:len(prefix)], prefix)
}

// DropReserved deletes the Headgate-* fields of h.
func DropReserved(h header.Fields) {
	for name := range header.All(h) {
		if IsReserved(name) {
			h.Del(name)
		}
	}
}

// Attribute implements policy.Attributes.
func (r *Request) Attribute(name string) (string, bool) {
	var sent policy.Sent
	r.Detail(name, &sent)
	return sent.First()
}

// Detail implements policy.Detailed.
func (r *Request) Detail(name string, into *policy.Sent) {
	if r.Custom != nil {
		if value, ok := r.Custom.Attribute(name); ok {
			into.Add(value)
			return
		}
	}
	switch name {
	case "ip":
		addUnlessEmpty(into, r.clientIP())
	case "method":
		into.Add(r.Method)
	case "host", "header.host":
		addUnlessEmpty(into, r.Host)
	case "path":
		into.Add(cmp.Or(r.URL.Path, "/"))
		into.Escaped = r.URL.RawPath
	case "grpc.service", "grpc.method":
		if slices.ContainsFunc(r.Header.Values("Content-Type"), IsGRPCType) {
			ReadRPC(r.URL.Path, name, into)
		}
	default:
		r.readNamed(name, into)
	}
}

func addUnlessEmpty(into *policy.Sent, value string) {
	if value != "" {
		into.Add(value)
	}
}

// readNamed reads header.NAME, query.NAME, cookie.NAME or body.PATH.
func (r *Request) readNamed(attribute string, into *policy.Sent) {
	kind, name, _ := strings.Cut(attribute, ".")
	switch kind {
	case "header":
		r.readHeader(name, into)
	case "query":
		ReadParameter(r.URL.RawQuery, name, into)
	case "body":
		r.readBodyField(attribute, into)
	case "cookie":
		ReadCookie(r.Header.Values("Cookie"), name, into)
		r.checkHopByHop("cookie", into)
	}
}

func (r *Request) readHeader(name string, into *policy.Sent) {
	if !r.mayHaveHeader(name) || IsReserved(name) {
		return
	}
	for _, value := range r.Header.Values(name) {
		into.Add(value)
	}
	if r.hasUnderscore || strings.Contains(name, "_") {
		r.readOtherSpellings(name, into)
	}
	if len(into.Values) > 1 {
		into.Ambiguous = Repeated
	}
	r.checkHopByHop(name, into)
}

// readOtherSpellings adds the headers that differ from name only in "_" and "-".
func (r *Request) readOtherSpellings(name string, into *policy.Sent) {
	hasUsualSpelling := len(into.Values) > 0
	for sent, values := range header.All(r.Header) {
		if header.SameName(sent, name) {
			for _, value := range values {
				into.Add(value)
			}
		}
	}
	if !hasUsualSpelling && len(into.Values) > 0 {
		into.Optional = true
		into.Ambiguous = "must be spelled " + name
	}
}

// checkHopByHop notes a header that a proxy would drop, because the Connection
// header names it.
func (r *Request) checkHopByHop(name string, into *policy.Sent) {
	if len(into.Values) == 0 || name == "upgrade" || name == "te" || !r.mayHaveHeader("connection") {
		return
	}
	if httpguts.HeaderValuesContainsToken(r.Header.Values("Connection"), name) {
		into.Optional = true
		into.Ambiguous = "would be dropped, because the Connection header names " + name
	}
}

// mayHaveHeader is false only if the request has no such header, in any spelling.
func (r *Request) mayHaveHeader(name string) bool {
	if !r.scanned {
		r.scanned = true
		for sent := range header.All(r.Header) {
			r.nameLengths |= 1 << (len(sent) % 64)
			r.hasUnderscore = r.hasUnderscore || strings.IndexByte(sent, '_') >= 0
		}
	}
	return r.nameLengths&(1<<(len(name)%64)) != 0
}
