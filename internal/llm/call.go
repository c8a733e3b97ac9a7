// Package llm reads how many tokens a call to a language model used, from its
// request and its answer. It knows OpenAI's Chat Completions, Completions, Responses
// and Embeddings, and Anthropic's Messages. It does no I/O: a front pushes bytes in.
//
//	call.go      one call, and what it is charged
//	api.go       which API a path belongs to
//	request.go   the estimate, and asking for usage in a stream
//	answer.go    an answer's body on its way to the client
//	encoding.go  compressed answers
//	events.go    event streams, and hiding the event that the client did not ask for
//	scan.go      finding usage in JSON of any size
//	usage.go     the APIs' usage objects
package llm

import (
	"io"
	"net/http"
	"sync"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/internal/header"
)

// Call is one request under a limit on tokens. Once the request has been read, it
// is safe for concurrent use: an answer may be read on after its handler has returned.
type Call struct {
	endpoint Endpoint
	// estimate is nil unless the endpoint is known.
	estimate *headgate.TokenEstimate
	// hidesUsage means that Headgate asked for the usage event, and the client did not.
	hidesUsage bool
	// mayLackUsage means that the request may have kept usage out of its answer.
	mayLackUsage bool
	// background means that the model works on after the answer.
	background bool

	mu     sync.Mutex
	answer *Answer
	// failed means that the answer was an error.
	failed bool
}

// NewCall returns a call whose body has the given length, negative if unknown.
// Unless ReadRequest follows, the estimate goes by that length.
func NewCall(endpoint Endpoint, length int64) *Call {
	c := &Call{endpoint: endpoint}
	if endpoint != Unknown {
		c.mayLackUsage = true
		c.estimate = &headgate.TokenEstimate{
			Input:    min(tokensIn(max(length, 1)), maxBlindEstimate),
			NoOutput: endpoint == Embeddings,
		}
	}
	return c
}

// Estimate returns what to reserve for the call, or nil if nothing is known. c may be nil.
func (c *Call) Estimate() *headgate.TokenEstimate {
	if c == nil {
		return nil
	}
	return c.estimate
}

// Answer begins to read an answer with the header h, which it may edit. It returns
// nil if the body is not needed, as it does for a nil Call.
func (c *Call) Answer(status int, h header.Fields) *Answer {
	if c == nil {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if status < http.StatusOK || status >= http.StatusMultipleChoices {
		// A timeout is no word from the model, nor is nginx's status for a client that left.
		c.failed = c.failed || status != http.StatusGatewayTimeout && status != 499
		return nil
	}
	if c.answer == nil {
		c.answer = newAnswer(h, c.hidesUsage)
	}
	return c.answer
}

// Rest returns where to write the rest of an answer whose client has gone. c may be nil.
func (c *Call) Rest() io.Writer {
	if c == nil {
		return io.Discard
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.answer == nil {
		return io.Discard
	}
	return discarder{c.answer}
}

type discarder struct{ answer *Answer }

func (d discarder) Write(p []byte) (int, error) {
	d.answer.Filter(p)
	return len(p), nil
}

// Finish returns what a call that ended so used, or nil if that is not known.
func (c *Call) Finish(status int, abandoned bool) *headgate.TokenUsage {
	c.mu.Lock()
	defer c.mu.Unlock()
	cutShort := abandoned || status == http.StatusGatewayTimeout
	switch {
	case c.answer == nil && !cutShort:
		return nil
	case c.answer == nil && c.failed:
		return &headgate.TokenUsage{Partial: true, NoOutput: true} // nothing, in place of the reservation
	case c.answer == nil:
		return c.partialUsage(tally{})
	}
	t := c.answer.finish()
	// A status of 500 after a successful start means that the upstream broke off.
	cutShort = cutShort || status >= http.StatusInternalServerError
	switch {
	case t.final || t.hasOutput && !cutShort:
		return &headgate.TokenUsage{Input: t.input(), Output: t.output}
	case cutShort || t.reported || t.seen > 0 || c.mayLackUsage:
		return c.partialUsage(t)
	}
	return nil // Nothing shows that a model ran. If that keeps happening, the gate reports it.
}

func (c *Call) partialUsage(t tally) *headgate.TokenUsage {
	if c.estimate == nil && !t.reported {
		return nil
	}
	usage := &headgate.TokenUsage{Input: t.input(), Output: max(t.output, t.seen), Partial: true}
	if c.estimate != nil {
		usage.MaxOutput = c.estimate.MaxOutput
		usage.NoOutput = c.estimate.NoOutput
		if usage.Input == 0 {
			usage.Input = c.estimate.Input
		}
		if c.background {
			usage.Output = max(usage.Output, c.estimate.MaxOutput)
		}
	}
	return usage
}
