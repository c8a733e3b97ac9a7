package envoysim

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	corepb "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	filterpb "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_proc/v3"
	extprocpb "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"google.golang.org/protobuf/types/known/structpb"
)

type (
	message = extprocpb.ProcessingRequest
	reply   = extprocpb.ProcessingResponse
)

const (
	none       = filterpb.ProcessingMode_NONE
	buffered   = filterpb.ProcessingMode_BUFFERED
	fullDuplex = filterpb.ProcessingMode_FULL_DUPLEX_STREAMED
)

// filter is the ext_proc filter of one request.
type filter struct {
	*envoy
	ctx               context.Context
	source            string
	request, response side
	// reset ends the stream, and done is closed once the filter wants no more of it.
	reset context.CancelFunc
	done  <-chan struct{}
	// closed is closed when the processor has ended the stream, with failure if not well.
	closed  chan struct{}
	failure error

	mu     sync.Mutex
	stream extprocpb.ExternalProcessor_ProcessClient
	mode   *filterpb.ProcessingMode
}

// side is the request's direction, or the response's.
type side struct {
	isResponse bool
	replies    chan *reply
}

func (e *envoy) newFilter(ctx context.Context, r *http.Request) *filter {
	f := &filter{envoy: e, ctx: ctx, source: r.RemoteAddr, mode: e.Filter.ProcessingMode, closed: make(chan struct{})}
	// A side has one message out at a time, except in full duplex. Large queues would
	// keep the collector busy under load, which a shedder takes for a slow backend.
	queue := 4
	if f.mode.GetRequestBodyMode() == fullDuplex || f.mode.GetResponseBodyMode() == fullDuplex {
		queue = 1024
	}
	f.request.replies = make(chan *reply, queue)
	f.response = side{isResponse: true, replies: make(chan *reply, queue)}
	streamCtx, reset := context.WithCancel(context.WithoutCancel(ctx))
	f.reset = reset
	f.done = streamCtx.Done()
	if f.stream, f.failure = e.client.Process(streamCtx); f.failure != nil {
		close(f.closed)
	} else {
		go f.receive()
	}
	return f
}

func (f *filter) destroy() {
	if f.Filter.ObservabilityMode {
		time.AfterFunc(5*time.Second, f.reset)
		return
	}
	f.reset()
}

func (f *filter) receive() {
	defer close(f.closed)
	for {
		r, err := f.stream.Recv()
		switch {
		case errors.Is(err, io.EOF):
			return
		case err != nil:
			f.failure = err
			return
		case f.Filter.ObservabilityMode:
			f.t.Errorf("a reply in observability mode: %v", r)
		case r.GetRequestHeaders() != nil || r.GetRequestBody() != nil || r.GetRequestTrailers() != nil:
			f.request.replies <- r
		case r.GetResponseHeaders() != nil || r.GetResponseBody() != nil || r.GetResponseTrailers() != nil:
			f.response.replies <- r
		default: // An immediate response or more time, for whichever side waits.
			f.request.replies <- r
			if r.GetImmediateResponse() != nil {
				f.response.replies <- r
			}
		}
	}
}

// modes returns whether a side's headers and trailers are sent, and how its body is.
func (f *filter) modes(s *side) (headers bool, body filterpb.ProcessingMode_BodySendMode, trailers bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	const send, skip = filterpb.ProcessingMode_SEND, filterpb.ProcessingMode_SKIP
	if s.isResponse {
		return f.mode.GetResponseHeaderMode() != skip, f.mode.GetResponseBodyMode(), f.mode.GetResponseTrailerMode() == send
	}
	return f.mode.GetRequestHeaderMode() != skip, f.mode.GetRequestBodyMode(), f.mode.GetRequestTrailerMode() == send
}

func (f *filter) isDone() bool {
	select {
	case <-f.done:
		return true
	default:
		return false
	}
}

func (f *filter) send(m *message) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.stream == nil || f.isDone() {
		return
	}
	m.ObservabilityMode = f.Filter.ObservabilityMode
	if f.Sent != nil {
		f.Sent(m)
	}
	_ = f.stream.Send(m) // receive learns why it failed
}

// ask sends m and waits for its reply, which is nil if the request goes on without one.
func (f *filter) ask(s *side, m *message) (*reply, error) {
	f.send(m)
	if f.isDone() || f.Filter.ObservabilityMode {
		return nil, nil
	}
	timer := time.NewTimer(cmp.Or(f.Filter.MessageTimeout.AsDuration(), 200*time.Millisecond))
	defer timer.Stop()
	for extended := false; ; extended = true {
		r, err := f.await(s, timer.C)
		more := r.GetOverrideMessageTimeout()
		if more == nil {
			return r, err
		}
		if !extended && more.AsDuration() <= f.Filter.MaxMessageTimeout.AsDuration() {
			timer.Reset(more.AsDuration())
		}
	}
}

func (f *filter) await(s *side, timeout <-chan time.Time) (*reply, error) {
	var r *reply
	select {
	case r = <-s.replies:
	case <-f.ctx.Done():
		return nil, f.ctx.Err()
	case <-timeout:
		return nil, f.fail(http.StatusGatewayTimeout)
	case <-f.closed:
		switch {
		case len(s.replies) > 0:
			r = <-s.replies
		case f.failure != nil && !f.isDone():
			return nil, f.fail(http.StatusInternalServerError)
		default:
			f.reset()
			return nil, nil
		}
	}
	if immediate := r.GetImmediateResponse(); immediate != nil {
		f.reset()
		local := &localReply{status: int(immediate.Status.Code), header: http.Header{}, body: immediate.Body}
		f.mutate(local.header, immediate.Headers)
		return nil, local
	}
	return r, nil
}

func (f *filter) fail(status int) error {
	f.reset()
	if f.Filter.FailureModeAllow {
		return nil
	}
	return &localReply{status: status}
}

// headers takes h through the processor. pseudo is names and values in turn.
func (f *filter) headers(s *side, h http.Header, isWhole bool, pseudo ...string) error {
	wanted, body, _ := f.modes(s)
	if !wanted {
		return nil
	}
	part := &extprocpb.HttpHeaders{Headers: f.encode(h, pseudo...), EndOfStream: isWhole}
	m := &message{Request: &extprocpb.ProcessingRequest_ResponseHeaders{ResponseHeaders: part}}
	if !s.isResponse {
		m.Request = &extprocpb.ProcessingRequest_RequestHeaders{RequestHeaders: part}
		f.introduce(m)
	}
	if body != none && body != buffered {
		h.Del("Content-Length")
	}
	r, err := f.ask(s, m)
	if r == nil {
		return err
	}
	answer := cmp.Or(r.GetRequestHeaders(), r.GetResponseHeaders())
	if answer == nil {
		f.t.Errorf("a spurious reply to headers: %v", r)
	}
	f.mutate(h, answer.GetResponse().GetHeaderMutation())
	configured := f.Filter.ProcessingMode
	isDuplex := configured.GetRequestBodyMode() == fullDuplex || configured.GetResponseBodyMode() == fullDuplex
	if r.ModeOverride != nil && f.Filter.AllowModeOverride && !isDuplex {
		f.mu.Lock()
		f.mode = r.ModeOverride
		f.mu.Unlock()
	}
	if _, body, trailers := f.modes(s); s.isResponse && (isWhole || body == none && !trailers) {
		f.reset()
	}
	return nil
}

// introduce adds what only a stream's first message has.
func (f *filter) introduce(m *message) {
	if slices.Contains(f.Filter.RequestAttributes, "source.address") {
		source := &structpb.Struct{Fields: map[string]*structpb.Value{"source.address": structpb.NewStringValue(f.source)}}
		attributes := map[string]*structpb.Struct{"envoy.filters.http.ext_proc": source}
		if f.Old {
			m.GetRequestHeaders().Attributes = attributes //nolint:staticcheck // That is where it had them.
		} else {
			m.Attributes = attributes
		}
	}
	if configured := f.Filter.ProcessingMode; !f.Old && !f.Filter.ObservabilityMode {
		m.ProtocolConfig = &extprocpb.ProtocolConfiguration{RequestBodyMode: configured.GetRequestBodyMode(), ResponseBodyMode: configured.GetResponseBodyMode()}
	}
}

// body returns what from becomes on its way through the processor. trailers are known
// once from has ended. failed hears of an error that comes after body has returned.
func (f *filter) body(s *side, h http.Header, from io.Reader, trailers *http.Header, failed func(error)) (io.ReadCloser, error) {
	_, mode, _ := f.modes(s)
	if mode == buffered && !f.isDone() {
		whole, err := f.bufferBody(s, h, from, trailers)
		return io.NopCloser(bytes.NewReader(whole)), err
	}
	out, in := io.Pipe()
	go func() {
		err := f.streamBody(s, mode, from, trailers, in)
		if _, ok := errors.AsType[*localReply](err); ok {
			failed(err)
		}
		in.CloseWithError(err)
	}()
	return out, nil
}

func (f *filter) bufferBody(s *side, h http.Header, from io.Reader, trailers *http.Header) ([]byte, error) {
	whole, err := io.ReadAll(io.LimitReader(from, f.BufferLimit+1))
	if err != nil {
		return nil, err
	}
	if int64(len(whole)) > f.BufferLimit {
		return nil, &localReply{status: http.StatusRequestEntityTooLarge}
	}
	r, err := f.ask(s, bodyMessage(s, whole, len(*trailers) == 0))
	if err != nil {
		return nil, err
	}
	f.mutate(h, bodyReply(r).GetHeaderMutation())
	whole = mutated(whole, r)
	if length := contentLength(h); length >= 0 && length != int64(len(whole)) {
		f.t.Errorf("a body of %d bytes has a Content-Length of %d", len(whole), length)
	}
	return whole, f.trailers(s, *trailers)
}

func (f *filter) streamBody(s *side, mode filterpb.ProcessingMode_BodySendMode, from io.Reader, trailers *http.Header, to io.Writer) error {
	echoed := make(chan error, 1)
	if mode == fullDuplex {
		go func() { echoed <- f.takeEchoes(s, trailers, to) }()
	}
	for last := false; !last; {
		chunk := make([]byte, 16<<10)
		n, err := from.Read(chunk)
		if last = errors.Is(err, io.EOF); err != nil && !last {
			return err
		}
		chunk = chunk[:n]
		isEnd := last && len(*trailers) == 0
		switch {
		case mode == none || n == 0 && !isEnd:
		case mode == fullDuplex:
			f.send(bodyMessage(s, chunk, isEnd))
			chunk = nil
		default:
			r, err := f.ask(s, bodyMessage(s, chunk, isEnd))
			if err != nil {
				return err
			}
			chunk = mutated(chunk, r)
		}
		if len(chunk) > 0 {
			if _, err := to.Write(chunk); err != nil {
				return err
			}
		}
	}
	if mode != fullDuplex {
		return f.trailers(s, *trailers)
	}
	if len(*trailers) > 0 {
		f.send(f.trailersMessage(s, *trailers))
	}
	return <-echoed
}

// takeEchoes passes on what the processor streams back in full duplex, which has no timeout.
func (f *filter) takeEchoes(s *side, trailers *http.Header, to io.Writer) error {
	for {
		r, err := f.await(s, nil)
		if r == nil {
			return cmp.Or(err, io.ErrUnexpectedEOF)
		}
		if r.OverrideMessageTimeout != nil {
			continue
		}
		if end := cmp.Or(r.GetRequestTrailers(), r.GetResponseTrailers()); end != nil {
			f.mutate(*trailers, end.HeaderMutation)
			return nil
		}
		chunk := bodyReply(r).GetBodyMutation().GetStreamedResponse()
		if chunk == nil {
			f.t.Errorf("a reply in full duplex has no streamed_response: %v", r)
		}
		if _, err := to.Write(chunk.GetBody()); err != nil || chunk.GetEndOfStream() {
			return err
		}
	}
}

func (f *filter) trailers(s *side, trailers http.Header) error {
	if _, _, wanted := f.modes(s); !wanted || len(trailers) == 0 {
		return nil
	}
	r, err := f.ask(s, f.trailersMessage(s, trailers))
	f.mutate(trailers, cmp.Or(r.GetRequestTrailers(), r.GetResponseTrailers()).GetHeaderMutation())
	return err
}

func (f *filter) trailersMessage(s *side, trailers http.Header) *message {
	part := &extprocpb.HttpTrailers{Trailers: f.encode(trailers)}
	if s.isResponse {
		return &message{Request: &extprocpb.ProcessingRequest_ResponseTrailers{ResponseTrailers: part}}
	}
	return &message{Request: &extprocpb.ProcessingRequest_RequestTrailers{RequestTrailers: part}}
}

func bodyMessage(s *side, data []byte, isEnd bool) *message {
	part := &extprocpb.HttpBody{Body: data, EndOfStream: isEnd}
	if s.isResponse {
		return &message{Request: &extprocpb.ProcessingRequest_ResponseBody{ResponseBody: part}}
	}
	return &message{Request: &extprocpb.ProcessingRequest_RequestBody{RequestBody: part}}
}

func bodyReply(r *reply) *extprocpb.CommonResponse {
	return cmp.Or(r.GetRequestBody(), r.GetResponseBody()).GetResponse()
}

func mutated(data []byte, r *reply) []byte {
	if mutation := bodyReply(r).GetBodyMutation(); mutation != nil {
		return mutation.GetBody() // which is nil for clear_body
	}
	return data
}

func (f *filter) encode(h http.Header, pseudo ...string) *corepb.HeaderMap {
	encoded := &corepb.HeaderMap{}
	add := func(name, value string) {
		field := &corepb.HeaderValue{Key: strings.ToLower(name), RawValue: []byte(value)}
		if f.Old {
			field = &corepb.HeaderValue{Key: field.Key, Value: value}
		}
		encoded.Headers = append(encoded.Headers, field)
	}
	for pair := range slices.Chunk(pseudo, 2) {
		add(pair[0], pair[1])
	}
	for name, lines := range h {
		for _, line := range lines {
			add(name, line)
		}
	}
	return encoded
}

func (f *filter) mutate(h http.Header, m *extprocpb.HeaderMutation) {
	for _, name := range m.GetRemoveHeaders() {
		h.Del(name)
	}
	for _, option := range m.GetSetHeaders() {
		field := option.Header
		value, unread := string(field.RawValue), field.Value
		if f.Old {
			value, unread = unread, value
		}
		switch {
		case unread != "" || strings.HasPrefix(field.Key, "x-envoy"):
			f.t.Errorf("Envoy would refuse or lose the header %v", field)
		case option.Append.GetValue(): //nolint:staticcheck // The filter reads no other.
			h.Add(field.Key, value)
		default:
			h.Set(field.Key, value)
		}
	}
}
