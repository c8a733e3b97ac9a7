package extproc

import (
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	extprocpb "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"

	"github.com/headgate-go/headgate/hotkey"
	"github.com/headgate-go/headgate/internal/exchange"
	"github.com/headgate-go/headgate/internal/header"
	"github.com/headgate-go/headgate/internal/httprules"
	"github.com/headgate-go/headgate/internal/llm"
)

// responseState is what a call knows of its response.
type responseState struct {
	// fields is nil until the header has come.
	fields header.Map
	// length is the backend's Content-Length, or -1.
	length int64
	// awaitsBody means that the body was asked for, and began that some of it came.
	awaitsBody, began bool
	// seen counts the bytes that the backend sent.
	seen int64
	fill fill
	// answer is nil unless a language model's usage is read from the body.
	answer *llm.Answer
}

func (c *call) onResponseHeaders(m *message) {
	h := m.fields
	status, _ := strconv.Atoi(m.pseudo.status)
	if c.stage == awaitingBody && !exchange.IsInterim(status) && !c.admitLate(status, h) {
		return
	}
	before := maps.Clone(h)
	next := &reply{}
	switch {
	case c.stage == awaitingRequest:
		// Envoy answered by itself before the request reached the filter, so nothing is charged.
		c.processor.filter.noteRequest(false)
		c.stage = ended
	case c.stage == admitted && exchange.IsInterim(status):
		c.x.ResponseHeader(status, h)
	case c.stage == admitted && c.response.fields == nil:
		body, trailers := c.beginResponse(status, h, m.endOfStream)
		if c.stage != ended {
			next.ModeOverride = modeOverride(c.request.asked, body, trailers)
		}
	}
	httprules.DropReserved(h)
	edits := &extprocpb.HeadersResponse{Response: withHeaders(c.mutation(before, h))}
	next.Response = &extprocpb.ProcessingResponse_ResponseHeaders{ResponseHeaders: edits}
	c.send(next)
}

// beginResponse edits h, and settles the request unless more of the response is
// needed. It returns what to ask Envoy for.
//
// That is asked only now, when the header says what kind of response it is. Asking
// with the request would also make Envoy drop every Content-Length.
func (c *call) beginResponse(status int, h header.Map, isWhole bool) (body bodyMode, trailers bool) {
	x, r := &c.x, &c.response
	c.leaveBound()
	c.endUpload()
	r.fields = h
	r.length = httprules.ContentLength(h)
	hidesTrailers := announcesReports(h)
	r.fill.begin(status, h)
	if x.Cached.Source == hotkey.Miss {
		httprules.MarkSource(h, hotkey.Miss, 0)
	}
	if c.request.inspection.rewrote {
		r.answer = x.Meter.Model.Answer(status, h)
	} else if x.Meter.Model != nil {
		r.answer = x.Meter.Model.Answer(status, header.Clone(h)) // It must pass unchanged.
	}
	x.ResponseHeader(status, h)

	opensTunnel := status == http.StatusSwitchingProtocols || x.Request.Method == http.MethodConnect && status < http.StatusMultipleChoices
	switch {
	case isWhole:
		c.finish(nil)
	case opensTunnel && x.Pass.Holds():
		// No trailers will come, but Envoy keeps the stream open for them until the tunnel closes.
		x.Meter.Yield()
		x.Meter.Pause()
		return noBody, true
	case opensTunnel:
		x.Meter.Yield()
		c.settle(nil, false)
	case c.observing && !c.processor.filter.sendsResponses.Load():
		c.settle(nil, false) // Envoy closes such a stream seconds after the response.
	case hidesTrailers || c.needsEnd():
		r.awaitsBody = true
		return streamed, true
	default:
		c.settle(nil, false)
	}
	return noBody, false
}

// announcesReports reports whether h promises a Headgate-* trailer.
func announcesReports(h header.Map) bool {
	return slices.ContainsFunc(h["Trailer"], func(line string) bool { return strings.Contains(strings.ToLower(line), "headgate-") })
}

// needsEnd reports whether anything depends on the response's body, or on how and when it ends.
func (c *call) needsEnd() bool {
	x, r := &c.x, &c.response
	switch {
	case x.Pass.Holds() || x.Pass.Metered() || r.answer != nil || r.fill.recording != nil:
		return true
	case x.IsWrite() && x.Request.Rules.HasHotKeys():
		return true // The write may take effect at any time until then.
	case x.Pass.CountsStatus() && httprules.IsGRPCType(header.Get(r.fields, "Content-Type")):
		return true // Its status is in the trailers.
	}
	// A backend that does not know the length yet is still at work.
	return r.length < 0 && c.processor.relay.HoldsPlace(x.Pass)
}

func (c *call) onResponseBody(chunk *message) {
	setOnce(&c.processor.filter.sendsResponses)
	if c.stage != admitted {
		c.passChunk(c.towardsClient(), chunk, nil)
		return
	}
	x, r := &c.x, &c.response
	c.assumeResponseHeaders()
	r.began = true
	r.seen += int64(len(chunk.body))
	r.fill.append(chunk.body, chunk.endOfStream)
	data, rewritten := c.readAnswer(chunk)
	x.Body(data)
	if chunk.endOfStream {
		c.finish(nil)
	} else {
		x.Flushed()
	}
	if rewritten {
		c.replaceChunk(c.towardsClient(), data, chunk.endOfStream, nil)
	} else {
		c.passChunk(c.towardsClient(), chunk, nil)
	}
}

// readAnswer looks for a model's usage in a chunk, and returns what the client is to get of it.
func (c *call) readAnswer(chunk *message) (data []byte, rewritten bool) {
	answer := c.response.answer
	if answer == nil {
		return chunk.body, false
	}
	rewritten = c.request.inspection.rewrote && answer.Rewrites()
	data = chunk.body
	if filtered := answer.Filter(data); rewritten {
		data = slices.Clone(filtered) // gRPC may read a message after Send has returned.
	}
	if chunk.endOfStream {
		if rest := answer.Close(); rewritten {
			data = append(data, rest...)
		}
	}
	return data, rewritten
}

func (c *call) onResponseTrailers(trailers header.Map) {
	before := maps.Clone(trailers)
	if c.stage == admitted {
		c.assumeResponseHeaders()
		c.finish(trailers)
	}
	httprules.DropReserved(trailers)
	edits := &extprocpb.TrailersResponse{HeaderMutation: c.mutation(before, trailers)}
	c.send(&reply{Response: &extprocpb.ProcessingResponse_ResponseTrailers{ResponseTrailers: edits}})
}

// assumeResponseHeaders stands in for a header that Envoy is configured to skip.
func (c *call) assumeResponseHeaders() {
	if r := &c.response; r.fields == nil {
		c.leaveBound()
		r.fill.giveUp()
		r.fields = header.Map{}
		r.length = -1
	}
}

// finish settles a request whose response has come to its end. trailers may be nil.
func (c *call) finish(trailers header.Map) {
	r := &c.response
	for name, lines := range trailers {
		r.fields[http.TrailerPrefix+name] = lines
	}
	if r.awaitsBody && !r.began {
		r.fill.giveUp() // Envoy may be configured to send trailers, but no body.
	}
	r.fill.share(r.fields)
	if r.awaitsBody {
		c.processor.relay.SawEnd(c.x.Pass, true)
	}
	c.settle(trailers, false)
}

// settleUnfinished settles a request whose stream closed before the response's end came.
func (c *call) settleUnfinished() {
	r, filter := &c.response, &c.processor.filter
	switch {
	case r.fields == nil:
		// The client left, or Envoy answered by itself, which it no longer shows a processor.
		c.settle(nil, true)
	case !r.awaitsBody:
		c.settle(nil, false) // A tunnel has closed.
	case r.began:
		c.processor.relay.SawEnd(c.x.Pass, true)
		c.settle(nil, r.seen != r.length)
	default:
		// A client that left at once looks the same as an Envoy that ignores what we ask for.
		clientLeft := filter.sendsResponses.Load()
		if !clientLeft {
			r.fill.giveUp()
		}
		filter.noteEndMissing()
		c.processor.relay.SawEnd(c.x.Pass, false)
		c.settle(nil, clientLeft)
	}
}

// settle ends an admitted request. It comes before the reply that lets the response
// end, so that the client's next request finds the slot free.
func (c *call) settle(trailers header.Map, abandoned bool) {
	x, r := &c.x, &c.response
	c.stage = ended
	r.fill.abandon()
	if !r.began && !abandoned && x.Request.Method != http.MethodHead && x.Status != http.StatusNotModified {
		r.seen = min(max(r.length, 0), maxStatedLength)
		x.Written = r.seen
	}
	x.Meter.AddBytes(int(c.requestBytes() + r.seen))
	x.End(trailers, x.Outcome(r.fields), abandoned)
}
