// Package nethttp joins package httprules to net/http's server. It describes a
// request, sends a refusal, and discards the body of a refused request (discard.go).
// It holds no rule of its own.
package nethttp

import (
	"net"
	"net/http"
	"strings"

	"github.com/headgate-go/headgate/internal/exchange"
	"github.com/headgate-go/headgate/internal/header"
	"github.com/headgate-go/headgate/internal/httprules"
)

// ServerBuffer is how much of a response net/http takes without writing to the
// client. Up to there a Write cannot wait, and needs no clock or timer.
const ServerBuffer = 2048

// Forwarder is a handler that keeps some of a request's headers from its backend,
// so that they cannot change the answer.
type Forwarder interface {
	// DroppedHeaders returns their names in lower case.
	DroppedHeaders(r *http.Request) []string
}

// FrontOwner is a handler that also gets requests which have not passed through
// the middleware. The middleware uses its Front, so that all share one cache.
type FrontOwner interface{ Front() *exchange.Front }

// Writer is the [exchange.Client] of a ResponseWriter.
type Writer struct{ http.ResponseWriter }

// Fields implements exchange.Writer.
func (w Writer) Fields() header.Fields { return header.Map(w.Header()) }

// FlushError implements exchange.Writer.
func (w Writer) FlushError() error { return http.NewResponseController(w.ResponseWriter).Flush() }

// Holds implements exchange.Client.
func (Writer) Holds(total int64) bool { return total <= ServerBuffer }

// Describe returns the description of r, which shares its URL and header.
func Describe(rules *httprules.Rules, r *http.Request) httprules.Request {
	return httprules.Request{
		Rules:   rules,
		Method:  r.Method,
		Host:    r.Host,
		Target:  r.RequestURI,
		URL:     r.URL,
		Header:  header.Map(r.Header),
		Peer:    Peer(r),
		TLS:     r.TLS != nil,
		HasBody: r.ContentLength != 0,
	}
}

// Peer returns the address of the connection that r came on, or httprules.UnixPeer.
func Peer(r *http.Request) string {
	if !strings.Contains(r.RemoteAddr, ":") {
		local, ok := r.Context().Value(http.LocalAddrContextKey).(net.Addr)
		if ok && httprules.IsUnix(local) {
			return httprules.UnixPeer
		}
	}
	return r.RemoteAddr
}

// IsGRPC reports whether r is a gRPC or gRPC-Web call.
func IsGRPC(r *http.Request) bool { return httprules.IsGRPCType(r.Header.Get("Content-Type")) }

// IsNativeGRPC reports whether r is a gRPC call, which unlike one of gRPC-Web
// needs HTTP/2 from end to end.
func IsNativeGRPC(r *http.Request) bool {
	if r.ProtoMajor != 2 {
		return false
	}
	kind := r.Header.Get("Content-Type")
	return kind == "application/grpc" || strings.HasPrefix(kind, "application/grpc+")
}

// Refuse sends a refusal.
func Refuse(w http.ResponseWriter, refusal httprules.Refusal) { exchange.Refuse(Writer{w}, refusal) }

// RefuseAndDiscard is Refuse for a request whose body nothing else is reading. It
// discards a large body, which would keep the client from reading the refusal.
func RefuseAndDiscard(w http.ResponseWriter, r *http.Request, refusal httprules.Refusal) {
	if !hasLargeBody(r) {
		Refuse(w, refusal)
		return
	}
	if r.ProtoMajor == 1 {
		w.Header().Set("Connection", "close")
		w.Header().Set("Content-Length", "0") // A problem body replaces this.
	}
	Refuse(w, refusal)
	DiscardBody(w, r)
}

// Fail answers, in the backend's place, a request that failed for the cause in detail.
func Fail(w http.ResponseWriter, r *http.Request, rules *httprules.Rules, status int, detail string) {
	request := Describe(rules, r)
	Refuse(w, request.Problem(status, detail))
}

// WriteProblem answers a failed call to one of Headgate's own APIs.
func WriteProblem(w http.ResponseWriter, status int, detail string) {
	exchange.WriteProblem(Writer{w}, status, detail)
}
