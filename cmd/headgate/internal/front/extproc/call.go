package extproc

import (
	"cmp"
	"strconv"

	modepb "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_proc/v3"
	extprocpb "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	typepb "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/headgate-go/headgate/internal/exchange"
	"github.com/headgate-go/headgate/internal/header"
)

type (
	reply    = extprocpb.ProcessingResponse
	bodyMode = modepb.ProcessingMode_BodySendMode
)

const (
	noBody          = modepb.ProcessingMode_NONE
	streamed        = modepb.ProcessingMode_STREAMED
	buffered        = modepb.ProcessingMode_BUFFERED
	bufferedPartial = modepb.ProcessingMode_BUFFERED_PARTIAL
	fullDuplex      = modepb.ProcessingMode_FULL_DUPLEX_STREAMED
)

// maxDuplexChunk is the size that the protocol recommends for what a server streams back.
const maxDuplexChunk = 64 << 10

// stage is how far a call has come.
type stage uint8

const (
	awaitingRequest stage = iota
	// awaitingBody is before admission, for a request whose body a rule reads.
	awaitingBody
	admitted
	// ended calls are settled or refused. What still comes is passed on as it is.
	ended
)

// call is one stream. It belongs to the stream's goroutine.
type call struct {
	processor *Processor
	stream    extprocpb.ExternalProcessor_ProcessServer
	// configured is nil from an Envoy that is too old to say.
	configured *extprocpb.ProtocolConfiguration
	// observing means that Envoy neither waits for replies nor reads them.
	observing bool
	// plainValues means that Envoy has header values in value, as it did before raw_value.
	plainValues bool
	// counted means that the call is in the Processor's inFlight, and overBound that it had no room there.
	counted, overBound bool

	received message
	stage    stage
	x        exchange.Exchange
	request  requestState
	response responseState
}

// run answers messages until Envoy closes the stream, as it does after the last that it
// means to send. If it goes on with a body that nothing needs any more, we close it.
func (c *call) run() error {
	m := &c.received
	for {
		if c.stream.RecvMsg(m) != nil {
			return nil // Envoy resets most streams, and gRPC has answered a bad message itself.
		}
		c.configured = cmp.Or(m.configured, c.configured)
		c.observing = m.observing
		c.plainValues = c.plainValues || m.plainValues
		switch m.part {
		case requestHeaders:
			if c.stage != awaitingRequest {
				return status.Error(codes.InvalidArgument, "a stream has the headers of one request, as its first message")
			}
			c.onRequestHeaders(m)
		case requestBody:
			c.onRequestBody(m)
		case requestTrailers:
			c.onRequestTrailers(m.fields)
		case responseHeaders:
			c.onResponseHeaders(m)
		case responseBody:
			c.onResponseBody(m)
		case responseTrailers:
			c.onResponseTrailers(m.fields)
		}
		if c.stage == ended {
			c.leaveBound()
		}
		if m.part == responseBody && !m.endOfStream && c.mayHangUp() {
			return nil
		}
	}
}

// mayHangUp reports whether the call has ended, and Envoy can go on without the
// stream. In full duplex it cannot: it keeps no copy of a body that it has sent us.
func (c *call) mayHangUp() bool {
	isDuplex := c.configured.GetRequestBodyMode() == fullDuplex || c.configured.GetResponseBodyMode() == fullDuplex
	return c.stage == ended && !isDuplex && !c.observing && c.request.upload.withheld == nil
}

// close settles a call whose stream ended first, however it did, and frees it.
func (c *call) close() {
	switch {
	case c.stage == admitted:
		c.settleUnfinished()
	case c.stage == awaitingBody && c.request.upload.seen == 0:
		c.processor.relay.SawBody(&c.x.Request, false)
	}
	c.releaseCollected()
	c.leaveBound()
	if c.x.Reusable() && c.x.Cached.Fill == nil {
		*c = call{}
		calls.Put(c)
	}
}

func (c *call) leaveBound() {
	if c.counted {
		c.counted = false
		c.processor.inFlight.Add(-1)
	}
}

func (c *call) send(r *reply) {
	if !c.observing {
		_ = c.stream.Send(r) // If this fails, so does the next Recv.
	}
}

// fixedReply is a reply that many calls send, encoded once.
type fixedReply struct{ wire []byte }

func fix(r *reply) *fixedReply {
	wire, _ := proto.Marshal(r) // These hold no text, and so always encode.
	return &fixedReply{wire}
}

// Wire is for the server's codec.
func (r *fixedReply) Wire() []byte { return r.wire }

func (c *call) sendFixed(r *fixedReply) {
	if !c.observing {
		_ = c.stream.SendMsg(r)
	}
}

// answer has Envoy send this response in place of the backend's, and ends the call.
// detail is for Envoy's access log.
func (c *call) answer(httpStatus int, h header.Map, body []byte, detail string) {
	c.stage = ended
	h.Del("Content-Length") // Envoy states its own.
	immediate := &extprocpb.ImmediateResponse{
		Status:  &typepb.HttpStatus{Code: typepb.StatusCode(httpStatus)},
		Headers: c.mutation(nil, h),
		Body:    body,
		Details: "headgate_" + detail,
	}
	if code, err := strconv.ParseUint(header.Get(h, "Grpc-Status"), 10, 32); err == nil {
		immediate.GrpcStatus = &extprocpb.GrpcStatus{Status: uint32(code)}
	}
	c.send(&reply{Response: &extprocpb.ProcessingResponse_ImmediateResponse{ImmediateResponse: immediate}})
}

// modeOverride asks for the response's headers, and for these bodies with their trailers.
// It leaves no field to its default, which Envoy's versions read differently.
func modeOverride(request, response bodyMode, responseTrailers bool) *modepb.ProcessingMode {
	sendIf := func(wanted bool) modepb.ProcessingMode_HeaderSendMode {
		if wanted {
			return modepb.ProcessingMode_SEND
		}
		return modepb.ProcessingMode_SKIP
	}
	return &modepb.ProcessingMode{
		RequestHeaderMode:   modepb.ProcessingMode_SEND,
		RequestBodyMode:     request,
		RequestTrailerMode:  sendIf(request != noBody),
		ResponseHeaderMode:  modepb.ProcessingMode_SEND,
		ResponseBodyMode:    response,
		ResponseTrailerMode: sendIf(responseTrailers),
	}
}

// direction is the request's side of a call, or the response's.
type direction struct {
	// mode is how Envoy is configured to send this body.
	mode      bodyMode
	wrap      func(*extprocpb.BodyResponse) *reply
	unchanged *fixedReply
}

func requestBodyReply(b *extprocpb.BodyResponse) *reply {
	return &reply{Response: &extprocpb.ProcessingResponse_RequestBody{RequestBody: b}}
}

func responseBodyReply(b *extprocpb.BodyResponse) *reply {
	return &reply{Response: &extprocpb.ProcessingResponse_ResponseBody{ResponseBody: b}}
}

var (
	requestChunkUnchanged  = fix(requestBodyReply(&extprocpb.BodyResponse{}))
	responseChunkUnchanged = fix(responseBodyReply(&extprocpb.BodyResponse{}))
)

func (c *call) towardsBackend() direction {
	return direction{c.configured.GetRequestBodyMode(), requestBodyReply, requestChunkUnchanged}
}

func (c *call) towardsClient() direction {
	return direction{c.configured.GetResponseBodyMode(), responseBodyReply, responseChunkUnchanged}
}

// passChunk answers a message of a body, which goes on unchanged.
func (c *call) passChunk(d direction, chunk *message, headers *extprocpb.HeaderMutation) {
	if d.mode == fullDuplex {
		c.streamBack(d, chunk.body, chunk.endOfStream)
		return
	}
	if headers == nil {
		c.sendFixed(d.unchanged)
		return
	}
	c.send(d.wrap(&extprocpb.BodyResponse{Response: withHeaders(headers)}))
}

// replaceChunk answers a message of a body, and has data go on in its place.
func (c *call) replaceChunk(d direction, data []byte, last bool, headers *extprocpb.HeaderMutation) {
	if d.mode == fullDuplex {
		c.streamBack(d, data, last)
		return
	}
	mutation := &extprocpb.BodyMutation{Mutation: &extprocpb.BodyMutation_Body{Body: data}}
	c.send(d.wrap(&extprocpb.BodyResponse{Response: &extprocpb.CommonResponse{HeaderMutation: headers, BodyMutation: mutation}}))
}

// streamBack sends data in full duplex, where only what we send goes on.
func (c *call) streamBack(d direction, data []byte, last bool) {
	for more := len(data) > 0 || last; more; more = len(data) > 0 {
		size := min(len(data), maxDuplexChunk)
		chunk := &extprocpb.StreamedBodyResponse{Body: data[:size], EndOfStream: last && size == len(data)}
		mutation := &extprocpb.BodyMutation{Mutation: &extprocpb.BodyMutation_StreamedResponse{StreamedResponse: chunk}}
		c.send(d.wrap(&extprocpb.BodyResponse{Response: &extprocpb.CommonResponse{BodyMutation: mutation}}))
		data = data[size:]
	}
}

func withHeaders(m *extprocpb.HeaderMutation) *extprocpb.CommonResponse {
	if m == nil {
		return nil
	}
	return &extprocpb.CommonResponse{HeaderMutation: m}
}
