package extproc

import (
	"maps"

	extprocpb "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"

	"github.com/headgate-go/headgate/internal/httprules"
)

const (
	// smallUpload is a body that is taken to come with its header.
	smallUpload = 64 << 10
	// maxStatedLength keeps a Content-Length within the amounts that can be charged.
	maxStatedLength = 1 << 40
)

// requestBody is what has been seen of a request's body.
type requestBody struct {
	seen int64
	// uploading means that the meter is paused until the body ends.
	uploading bool
}

// watchUpload asks to see the body of an admitted request pass, if a price needs
// its size, or if the time that the client takes could pass for the backend's.
func (c *call) watchUpload() {
	r, pass := &c.request, c.x.Pass
	isLong := r.length < 0 || r.length > smallUpload
	if !c.x.Request.HasBody || !isLong || !pass.HoldsPlace() && !pass.PricesTransfer() {
		return
	}
	r.asked = streamed
	// If the body were never to come, the pause would hide the backend's time for good.
	if c.processor.filter.sendsBodies.Load() {
		r.body.uploading = true
		c.x.Meter.Pause()
	}
}

func (c *call) onRequestBody(chunk *extprocpb.HttpBody) {
	c.processor.filter.noteBody()
	r := &c.request
	r.body.seen += int64(len(chunk.GetBody()))
	if chunk.GetEndOfStream() || r.body.seen == r.length {
		c.endUpload()
	}
	c.passChunk(c.towardsBackend(), chunk, nil)
}

func (c *call) onRequestTrailers(m *extprocpb.HttpTrailers) {
	c.endUpload()
	trailers, _ := c.readFields(m.GetTrailers())
	before := maps.Clone(trailers)
	httprules.DropReserved(trailers)
	edits := &extprocpb.TrailersResponse{HeaderMutation: c.mutation(before, trailers)}
	c.send(&reply{Response: &extprocpb.ProcessingResponse_RequestTrailers{RequestTrailers: edits}})
}

func (c *call) endUpload() {
	if body := &c.request.body; body.uploading {
		body.uploading = false
		c.x.Meter.Resume(0)
	}
}

// requestBytes returns the size of the body: as it was seen, or else as it was stated.
func (c *call) requestBytes() int64 {
	if r := &c.request; r.body.seen == 0 && c.x.Request.HasBody {
		return min(max(r.length, 0), maxStatedLength)
	}
	return c.request.body.seen
}
