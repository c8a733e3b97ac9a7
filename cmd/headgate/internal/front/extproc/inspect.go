package extproc

import (
	"net/http"
	"strconv"
	"strings"

	"github.com/headgate-go/headgate/internal/header"
	"github.com/headgate-go/headgate/internal/httprules"
)

// minCollected is the least memory for all the bodies that are collected from
// chunks. There is also room for four of the largest.
const minCollected = 128 << 20

// inspection is the reading of a request's body before its decision.
//
// We ask for such a body buffered. It then comes in one message, and Envoy holds the
// request back until we answer. An Envoy that is configured to stream it has
// already sent the header to the backend, so there a denial cuts the request off.
type inspection struct {
	// Inspection is nil if no rule needs the request's body or its answer's.
	*httprules.Inspection
	// collected is the chunks so far, and reserved their part of the Processor's memory.
	collected []byte
	reserved  int64
	// rewrote means that the backend got a changed body, and so its answer may be changed back.
	rewrote bool
	// mustBeFramed is for a gRPC or Connect stream, which is not read. Otherwise its
	// content type would carry JSON past every rule.
	mustBeFramed bool
	// unawaited means that the body was asked for, but not waited for, as this Envoy has sent none lately.
	unawaited bool
}

// awaitBody reports whether admission must wait for the request's body, and if so asks for it.
func (c *call) awaitBody() bool {
	p, r, request := c.processor, &c.request, &c.x.Request
	if !request.Rules.InspectsBodies() || request.Validate() != nil {
		return false
	}
	in := &r.inspection
	if in.Inspection = request.Inspect(p.gate, r.length); in.Inspection == nil {
		return false
	}
	in.EditRequest(r.fields)
	switch {
	case !in.NeedsRequestBody():
	case r.length > p.options.MaxBody:
		c.reject(in.SetTooLarge(p.options.MaxBody))
	case r.length < 0 && isRPC(header.Get(r.fields, "Content-Type")):
		// It may end only after its answer has begun.
		if in.mustBeFramed = in.Required(); in.mustBeFramed {
			r.asked = streamed
		}
	case c.configured.GetRequestBodyMode() == noBody && p.filter.ignoresOverrides(c.stream.Context()):
		p.relay.SawBody(request, false)
		in.unawaited = true
		r.asked = buffered
	default:
		c.stage = awaitingBody
		r.asked = buffered
		httprules.DropReserved(r.fields)
		return true
	}
	return false
}

func isRPC(contentType string) bool {
	return httprules.IsGRPCType(contentType) || strings.HasPrefix(contentType, "application/connect+")
}

// beginsAsFrame checks what chunk has of a body's first two bytes: a frame's flags and
// the top of its length. JSON begins with more. The chunk ends at the offset end.
func beginsAsFrame(chunk []byte, end int64) bool {
	start := end - int64(len(chunk))
	for i := start; i < min(end, 2); i++ {
		if chunk[i-start] >= '\t' {
			return false
		}
	}
	return true
}

// reject has admission end in refusal, unless that is nil.
func (c *call) reject(refusal *httprules.Refusal) {
	if refusal != nil {
		c.x.Inspect = func() bool {
			c.x.Reject(refusal.Status, refusal.Detail())
			return false
		}
	}
}

// collect takes a chunk of a body that a rule reads, and decides once it has the last.
func (c *call) collect(chunk *message, isFirst, isLast bool) {
	r, maxBody := &c.request, c.processor.options.MaxBody
	in, mode := &r.inspection, c.configured.GetRequestBodyMode()
	// Before trailers, even a buffered body is not marked as the last.
	isLast = isLast || c.configured != nil && (mode == noBody || mode == buffered)
	// A chunk can be withheld only if a later message will let us send it.
	withholds := mode == fullDuplex || mode == streamed && r.length >= 0
	var rewritten []byte
	switch {
	case r.upload.seen > maxBody:
		c.reject(in.SetTooLarge(maxBody))
	case isFirst && isLast:
		rewritten = c.read(chunk.body, true)
	case mode == bufferedPartial: // Envoy sends no more.
		c.reject(in.SetTooLarge(r.upload.seen))
	case !c.keep(chunk.body):
		if in.Required() {
			c.reject(new(c.x.Request.Problem(http.StatusServiceUnavailable, "this node holds too many large bodies")))
		}
	case isLast:
		rewritten = c.read(in.collected, withholds)
	case withholds:
		r.upload.withheld = in.collected
		c.replaceChunk(c.towardsBackend(), []byte{}, false, nil)
		return
	default:
		c.passChunk(c.towardsBackend(), chunk, nil)
		return
	}
	switch {
	case !c.admitAfterBody(true):
	case rewritten != nil:
		r.upload.withheld = nil
		c.replaceChunk(c.towardsBackend(), rewritten, chunk.endOfStream, c.requestEdits())
	default:
		c.forwardChunk(chunk)
	}
}

// keep adds a chunk to those collected, and reports whether there was room. A small
// body always has room, so that large ones cannot lock everyone out.
func (c *call) keep(chunk []byte) bool {
	p, in := c.processor, &c.request.inspection
	if size := int64(len(in.collected) + len(chunk)); size > smallUpload {
		total := p.collected.Add(size - in.reserved)
		in.reserved = size
		if total > max(minCollected, 4*p.options.MaxBody) {
			return false
		}
	}
	in.collected = append(in.collected, chunk...)
	return true
}

func (c *call) releaseCollected() {
	in := &c.request.inspection
	if in.reserved > 0 {
		c.processor.collected.Add(-in.reserved)
	}
	in.reserved = 0
	in.collected = nil
}

// read gives the rules the whole body. It returns one to send in its place, or nil.
func (c *call) read(body []byte, replaceable bool) (rewritten []byte) {
	r := &c.request
	rewritten, refusal := r.inspection.SetBody(body)
	c.reject(refusal)
	if rewritten == nil || !replaceable || !c.expectsResponseBody() {
		return nil
	}
	r.inspection.rewrote = true
	if r.length >= 0 {
		r.fields.Set("Content-Length", strconv.Itoa(len(rewritten)))
	}
	return rewritten
}

// expectsResponseBody reports, once a request's body has come, whether the response's
// will too. If Envoy is configured to send neither, it has heeded our asking.
func (c *call) expectsResponseBody() bool {
	return c.configured.GetRequestBodyMode() == noBody || c.configured.GetResponseBodyMode() != noBody || c.processor.filter.sendsResponses.Load()
}

// admitAtTrailers decides about a body whose end only its trailers show.
func (c *call) admitAtTrailers() bool {
	r := &c.request
	if rewritten := c.read(r.inspection.collected, c.configured.GetRequestBodyMode() == fullDuplex); rewritten != nil {
		r.upload.withheld = rewritten
	}
	return c.admitAfterBody(true)
}

// admitLate decides about a request whose response has come before its body's end. The
// work is done, but it is charged, and a denial still keeps the response from the client.
func (c *call) admitLate(status int, response header.Map) bool {
	r := &c.request
	came := r.upload.seen > 0
	if came && r.upload.withheld == nil {
		c.read(r.inspection.collected, false) // The backend has acted on this much.
	}
	if !came && !mayBeEnvoys(status, response) {
		c.processor.filter.noteBodyMissing(c.stream.Context())
	}
	if !c.admitAfterBody(came) {
		return false
	}
	c.x.Meter.Yield() // The shedder would take the time from now for the backend's.
	return true
}

// mayBeEnvoys reports whether a response could be one with which Envoy gives up on a body
// that it is buffering. Any client can cause those. To a gRPC call, they have the status 200.
func mayBeEnvoys(status int, response header.Map) bool {
	if header.Has(response, "X-Envoy-Upstream-Service-Time") {
		return false
	}
	switch status {
	case http.StatusBadRequest, http.StatusRequestTimeout, http.StatusRequestEntityTooLarge, http.StatusRequestHeaderFieldsTooLarge:
		return true
	}
	return status >= http.StatusInternalServerError || header.Has(response, "Grpc-Status")
}

func (c *call) admitAfterBody(came bool) bool {
	c.processor.relay.SawBody(&c.x.Request, came)
	defer c.releaseCollected()
	return c.admit()
}
