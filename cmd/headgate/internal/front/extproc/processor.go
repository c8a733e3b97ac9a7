// Package extproc is Envoy's external processor (ext_proc). One stream is one
// request, which package exchange takes through the Gate as it does the proxy's.
//
// Envoy sends the request's headers, and later the response's. It sends bodies and
// trailers if it is configured to, or if we ask and it has allow_mode_override. It
// never says whether it heard, and it may close the stream at any point. So each
// part here takes whatever comes next, and the stream's end settles what is left.
//
//   - processor.go: the service, and its bound on requests in flight
//   - call.go: one stream, and what is sent on it
//   - request.go: admission
//   - inspect.go, upload.go: a body that a rule reads first, and one that is only watched
//   - response.go, fill.go: settlement, and collecting an answer for the hot-key cache
//   - message.go, mutation.go: reading Envoy's messages, and wording our changes to headers
//   - wait.go: keeping waits within Envoy's message timeout
//   - filter.go: what is learned of the filter's configuration, and the warnings about it
package extproc

import (
	"log/slog"
	"math"
	"sync"
	"sync/atomic"
	"time"

	extprocpb "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/internal/exchange"
	"github.com/headgate-go/headgate/internal/relay"
)

// Options configure a Processor.
type Options struct {
	// Timeout is how long Envoy can be made to wait for a decision.
	Timeout time.Duration
	// MaxBody bounds a request's body that a rule reads.
	MaxBody int64
	// MaxRequests, if set, bounds the requests that await their response. More get 503.
	MaxRequests int
	Logger      *slog.Logger
}

// Processor is the ExternalProcessor service.
type Processor struct {
	options Options
	gate    *headgate.Gate
	relay   relay.Gate[headgate.Pass]
	// front has a cache of its own, as Envoy's backends need not be the proxy's.
	front    *exchange.Front
	filter   filterEvidence
	inFlight atomic.Int64
	// collected is the bytes of large bodies that are being put together from chunks.
	collected atomic.Int64
}

// New returns a Processor that asks g.
func New(g *headgate.Gate, o Options) *Processor {
	return &Processor{
		options: o,
		gate:    g,
		relay:   relay.Of[headgate.Pass](g),
		front:   exchange.NewFront(g, o.Logger),
		filter:  filterEvidence{log: o.Logger},
	}
}

// MaxMessageBytes returns the largest message to accept. It is well above MaxBody,
// because a body that is merely too large must get its 413: a message that is
// refused fails the stream, and with failure_mode_allow lets the request pass.
func (p *Processor) MaxMessageBytes() int { return int(min(2*p.options.MaxBody+32<<20, math.MaxInt32)) }

var calls = sync.Pool{New: func() any { return new(call) }}

// Process serves one request.
func (p *Processor) Process(stream extprocpb.ExternalProcessor_ProcessServer) error {
	c := calls.Get().(*call)
	c.processor = p
	c.stream = stream
	c.counted = true
	defer c.close()
	// With failure_mode_allow an error lets a request pass, so the first answer to too
	// many is a 503. That waits for a message, and so it needs a bound too.
	inFlight, bound := p.inFlight.Add(1), int64(p.options.MaxRequests)
	if bound > 0 && inFlight > 2*bound {
		return status.Error(codes.Unavailable, tooManyRequests)
	}
	c.overBound = bound > 0 && inFlight > bound
	return c.run()
}

const tooManyRequests = "this node has too many requests in flight"
