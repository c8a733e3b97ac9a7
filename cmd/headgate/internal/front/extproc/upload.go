package extproc

import (
	"maps"
	"net/http"
	"slices"

	extprocpb "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"

	"github.com/headgate-go/headgate/internal/header"
	"github.com/headgate-go/headgate/internal/httprules"
)

const (
	// smallUpload is a body that is taken to come with its header.
	smallUpload = 64 << 10
	// maxStatedLength keeps a Content-Length within the amounts that can be charged.
	maxStatedLength = 1 << 40
)

// upload is a request's body on its way through Envoy.
type upload struct {
	seen int64
	// watched means that the time until the body ends is the client's, and paused that the meter knows.
	watched, paused bool
	// withheld is what Envoy was told not to forward yet.
	withheld []byte
}

// watchUpload asks to see the body of an admitted request pass, if a price needs
// its size, or if the time that the client takes could pass for the backend's.
func (c *call) watchUpload() {
	r, relay, pass := &c.request, c.processor.relay, c.x.Pass
	isLong := r.length < 0 || r.length > smallUpload
	if !c.x.Request.HasBody || !isLong || !relay.HoldsPlace(pass) && !relay.PricesTransfer(pass) {
		return
	}
	r.asked = streamed
	r.upload.watched = true
	// If the body were never to come, a pause would hide the backend's time for good.
	if c.processor.filter.sendsUploads.Load() {
		c.pauseForUpload()
	}
}

func (c *call) pauseForUpload() {
	if u := &c.request.upload; u.watched && !u.paused {
		u.paused = true
		c.x.Meter.Pause()
	}
}

func (c *call) endUpload() {
	u := &c.request.upload
	if u.paused {
		c.x.Meter.Resume(0)
	}
	u.watched = false
	u.paused = false
}

func (c *call) onRequestBody(chunk *message) {
	setOnce(&c.processor.filter.sendsUploads)
	r := &c.request
	isFirst := r.upload.seen == 0
	r.upload.seen += int64(len(chunk.body))
	isLast := chunk.endOfStream || r.upload.seen == r.length
	if isFirst && r.inspection.unawaited {
		c.processor.filter.noteBodySent(c.stream.Context())
	}
	switch {
	case c.stage == awaitingBody:
		c.collect(chunk, isFirst, isLast)
		return
	case c.stage == admitted && r.inspection.mustBeFramed && !beginsAsFrame(chunk.body, r.upload.seen):
		c.x.Reject(http.StatusBadRequest, "the body of this call is not a stream of messages")
		c.settle(nil, true)
		c.refuse(c.x.Refusal())
		return
	case isLast:
		c.endUpload()
	case c.stage == admitted:
		c.pauseForUpload()
	}
	c.forwardChunk(chunk)
}

// forwardChunk lets a chunk go to the backend, after any that were withheld.
func (c *call) forwardChunk(chunk *message) {
	u := &c.request.upload
	if u.withheld == nil {
		c.passChunk(c.towardsBackend(), chunk, c.requestEdits())
		return
	}
	c.replaceChunk(c.towardsBackend(), slices.Concat(u.withheld, chunk.body), chunk.endOfStream, c.requestEdits())
	u.withheld = nil
}

func (c *call) onRequestTrailers(trailers header.Map) {
	if c.stage == awaitingBody && !c.admitAtTrailers() {
		return
	}
	c.endUpload()
	if u := &c.request.upload; u.withheld != nil && c.configured.GetRequestBodyMode() == fullDuplex {
		c.streamBack(c.towardsBackend(), u.withheld, false)
		u.withheld = nil
	}
	before := maps.Clone(trailers)
	httprules.DropReserved(trailers)
	edits := &extprocpb.TrailersResponse{HeaderMutation: c.mutation(before, trailers)}
	c.send(&reply{Response: &extprocpb.ProcessingResponse_RequestTrailers{RequestTrailers: edits}})
}

// requestBytes returns the size of the body: as it was seen, or else as it was stated.
func (c *call) requestBytes() int64 {
	if r := &c.request; r.upload.seen == 0 && c.x.Request.HasBody {
		return min(max(r.length, 0), maxStatedLength)
	}
	return c.request.upload.seen
}
