// Package httpgate puts a [headgate.Gate] in front of an [http.Handler].
//
// The middleware gives the policy the attributes ip, method, host, path,
// header.NAME, query.NAME, cookie.NAME and body.PATH. It answers a denied request itself,
// with Retry-After and an application/problem+json body that names the limit,
// and adds rate limit headers to every response under a limit. A malformed
// request, such as one with a dot segment or a space in its target, gets 400; so
// does one whose key is ambiguous under an enforced limit. On a Unix socket the
// peer is a trusted proxy.
//
// A page on another origin may read those answers, as far as the policy's cors
// allows, and a gRPC call gets them as a gRPC status. A request takes no
// concurrency slot until its body begins.
//
// One gate's middleware may wrap both a router and its routes. Each limit then
// applies once, at the first middleware that can read its key.
//
// # What a request costs
//
// The middleware counts the bytes of both bodies, and times the handler without
// the time that it waits for the client. A handler adds what only it knows with
// [ReportRows] and [ReportUnits], or in the headers or trailers Headgate-Rows
// and Headgate-Units, which never reach the client. Each request is settled
// once, also if it is cancelled or panics.
//
// Under a limit on input_tokens, output_tokens or total_tokens, it reads those from
// the usage in an answer of OpenAI's or Anthropic's form.
//
// # Long requests
//
// A stream holds its place in the shedder until its first event, and is timed to
// it; keep-alives are not events. A hijacked connection or a request with a slow
// client gives up its place, since its duration says nothing about load. Each
// keeps its concurrency slots until the handler returns and, if the connection
// was hijacked, until that is closed or its client has gone.
//
// # Parts
//
// httpgate.go joins net/http to the steps in package exchange, and writer.go is what
// the handler writes to. body_wait.go waits for a body to begin, and hijack.go
// follows a hijacked connection. inspect.go reads a body that a rule needs, and
// answer_writer.go a model's answer.
package httpgate

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/internal/body"
	"github.com/headgate-go/headgate/internal/exchange"
	"github.com/headgate-go/headgate/internal/header"
	"github.com/headgate-go/headgate/internal/httprules"
	"github.com/headgate-go/headgate/internal/meter"
	"github.com/headgate-go/headgate/internal/nethttp"
)

// Options configure the middleware. The zero value works.
type Options struct {
	// Attributes, if set, is asked first for each attribute that the policy
	// reads. It supplies those that only the program knows, such as the user
	// whom an earlier middleware has authenticated.
	Attributes func(r *http.Request, name string) (value string, ok bool)
	// Logger receives one warning about ignored forwarding headers, and one
	// about invalid reports. The default is slog.Default().
	Logger *slog.Logger
	// MaxBody is the size of the largest request body that is read, for body.PATH or
	// to estimate tokens. The default is 16 MiB.
	MaxBody int64
}

// New returns middleware that passes requests through g. It follows g's policy
// through updates.
func New(g *headgate.Gate, o Options) func(http.Handler) http.Handler {
	if o.MaxBody <= 0 {
		o.MaxBody = body.DefaultMax
	}
	m := &middleware{
		gate:          g,
		bodies:        body.NewBudget(o.MaxBody),
		attributes:    o.Attributes,
		silentUploads: silentStreams{after: 750 * time.Millisecond, admitted: clientSemaphore{size: 1}},
		silentRPCs:    silentStreams{after: 10 * time.Millisecond, admitted: clientSemaphore{size: 32}},
	}
	common := exchange.NewFront(g, cmp.Or(o.Logger, slog.Default()))
	return func(next http.Handler) http.Handler {
		front := common
		if owner, ok := next.(nethttp.FrontOwner); ok {
			front = owner.Front()
		}
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { m.serve(front, w, r, next) })
	}
}

type middleware struct {
	gate       *headgate.Gate
	bodies     *body.Budget
	attributes func(r *http.Request, name string) (string, bool)

	// Uploads are rarely streams, whereas gRPC and Connect calls often are.
	silentUploads, silentRPCs silentStreams
}

// request is what the middleware knows of a request. It is not pooled, because
// a handler may keep the request's context for ever.
type request struct {
	exchange.Exchange
	middleware *middleware
	// incoming is the request as it reached the middleware.
	incoming *http.Request
	// bodyWait is nil if the request has no body.
	bodyWait *bodyWait
}

// Attribute asks Options.Attributes.
func (x *request) Attribute(name string) (string, bool) {
	return x.middleware.attributes(x.incoming, name)
}

func (m *middleware) serve(front *exchange.Front, w http.ResponseWriter, r *http.Request, next http.Handler) {
	x := &request{middleware: m, incoming: r}
	x.Front = front
	x.Request = nethttp.Describe(front.Rules(), r)
	if m.attributes != nil {
		x.Request.Custom = x
	}
	if forwarder, ok := next.(nethttp.Forwarder); ok {
		x.Dropped = forwarder.DroppedHeaders(r)
	}
	var in *inspection
	if x.Request.HasBody && r.Body != nil && r.Method != http.MethodConnect { // A tunnel's bytes are no body.
		if x.Request.Rules.InspectsBodies() {
			in = &inspection{x: x, next: next, original: r.Body}
			x.Inspect = in.inspect
			next = in
			defer in.release()
		}
		x.bodyWait = newBodyWait(x)
		x.Ready = x.bodyWait.ready
		defer x.bodyWait.finish()
	}
	switch {
	case x.Admit(r.Context()):
		x.run(w, next)
	case in != nil && in.held != nil:
		in.refuse(w)
	case x.bodyWait != nil && x.bodyWait.err != nil:
		x.bodyWait.refuse(w)
	default:
		nethttp.RefuseAndDiscard(w, r, x.Refusal())
	}
}

// admitted is what the handler of an admitted request gets, in one allocation.
type admitted struct {
	x       *request
	next    http.Handler
	client  client
	writer  responseWriter
	request http.Request
	body    requestBody

	// cancel ends the handler's context. Only some requests for an upgrade have it.
	cancel context.CancelFunc
	// releaseConn ends the hold of a hijacked connection on the request's slots.
	releaseConn func()
}

// run answers an admitted request, from the cache or the handler, and settles it.
func (x *request) run(w http.ResponseWriter, next http.Handler) {
	a := &admitted{x: x, next: next, client: client{Writer: nethttp.Writer{ResponseWriter: w}, x: x}}
	x.Start(x.incoming.Context())
	var ctx context.Context = &x.Meter
	// The server does not notice when the client of a hijacked connection has gone.
	// In protocols other than WebSocket, such as Docker's attach, a client may stop
	// sending and go on listening, so those are cancelled only to free a slot.
	if upgrade := x.incoming.Header["Upgrade"]; len(upgrade) > 0 && (strings.EqualFold(upgrade[0], "websocket") || x.Pass.Holds()) {
		ctx, a.cancel = context.WithCancel(ctx)
		defer a.cancel()
	}
	returned := false
	defer func() {
		// The server removes the temporary files of the request that it knows.
		if form := a.request.MultipartForm; form != nil {
			x.incoming.MultipartForm = form
		}
		if !returned && a.releaseConn != nil {
			a.releaseConn() // After a panic nobody can be relied on to close it.
		}
	}()
	x.Serve(ctx, &a.client, a)
	returned = true
}

// Serve implements exchange.Backend, with the handler.
func (a *admitted) Serve(ctx context.Context, to exchange.Writer, whole bool) {
	w, r := &a.writer, &a.request
	if whole {
		// The handler may be called again, and this call's goroutines may outlive it.
		w = new(responseWriter)
		r = a.x.incoming.Clone(ctx)
		r.Method = http.MethodGet
		httprules.AskForWhole(header.Map(r.Header))
	} else {
		*r = *a.x.incoming.WithContext(ctx)
	}
	*w = responseWriter{Writer: to, admitted: a, ctx: ctx}
	if r.Body != nil && r.Body != http.NoBody {
		a.body = requestBody{ReadCloser: r.Body, meter: &a.x.Meter}
		r.Body = &a.body
	}
	a.next.ServeHTTP(w, r)
}

// ReportRows adds to the rows that the request of ctx has read or written,
// which a cost model prices with per_row. It is safe for concurrent use. It
// does nothing outside the middleware, after the request is settled, or with
// an amount that is negative, NaN or above 1e15.
func ReportRows(ctx context.Context, rows float64) { meter.From(ctx, meter.HTTP).AddRows(rows) }

// ReportUnits adds to the request's amount of a unit, such as "output_tokens". An
// amount of "request_units" takes the place of the cost model. In all else it is
// like [ReportRows].
func ReportUnits(ctx context.Context, unit string, amount float64) {
	meter.From(ctx, meter.HTTP).AddUnits(unit, amount)
}
