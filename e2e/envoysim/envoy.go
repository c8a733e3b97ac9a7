// Package envoysim stands in for an Envoy with the ext_proc filter, which the tests
// cannot run. It is a reverse proxy that reads the filter's own configuration, and
// sends the messages of Envoy's filter in their order:
//
//   - Headers wait for their reply, which may override the modes if that is allowed.
//   - A buffered body is one message. A streamed one has a reply to each chunk, and in
//     full duplex only what the processor streams back goes on.
//   - A body that is followed by trailers has no end_of_stream.
//   - The stream is reset after the last reply that the modes call for, or when the request ends.
//   - An immediate response becomes a local reply, and the filter does not see Envoy's own.
//
// It differs in waiting for each chunk's reply before it sends the next. It has no
// BUFFERED_PARTIAL mode. envoy.go is the proxy, and filter.go the filter.
package envoysim

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strconv"
	"strings"
	"testing"

	filterpb "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_proc/v3"
	extprocpb "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

// Config describes an Envoy.
type Config struct {
	Filter *filterpb.ExternalProcessor
	// Processor is a host and port, and Upstream a URL.
	Processor, Upstream string
	// Old is an Envoy from before raw_value and protocol_config, whose filter sees its local
	// replies, and puts attributes beside the headers.
	Old bool
	// BufferLimit bounds a buffered body. It is 1 MiB if zero.
	BufferLimit int64
	// Sent, if set, is told of each message to the processor.
	Sent func(*extprocpb.ProcessingRequest)
}

type envoy struct {
	Config
	t         testing.TB
	client    extprocpb.ExternalProcessorClient
	upstream  *url.URL
	transport *http.Transport
}

// Start serves on a loopback port until the test ends, and returns the base URL. It
// fails the test if the processor sends what Envoy would refuse.
func Start(t testing.TB, c Config) string {
	t.Helper()
	conn, dialErr := grpc.NewClient(c.Processor, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(1<<30)))
	upstream, err := url.Parse(c.Upstream)
	if err = errors.Join(dialErr, err); err != nil {
		t.Fatal(err)
	}
	c.BufferLimit = cmp.Or(c.BufferLimit, 1<<20)
	e := &envoy{
		Config: c, t: t, client: extprocpb.NewExternalProcessorClient(conn), upstream: upstream,
		transport: &http.Transport{MaxIdleConnsPerHost: 4096, DisableCompression: true},
	}
	server := httptest.NewServer(e)
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
		e.transport.CloseIdleConnections()
		conn.Close()
	})
	return server.URL
}

// localReply is a response that Envoy makes itself.
type localReply struct {
	status int
	header http.Header
	body   []byte
}

func (r *localReply) Error() string { return "local reply " + strconv.Itoa(r.status) }

func (r *localReply) write(w http.ResponseWriter) {
	h := w.Header()
	maps.Copy(h, r.header)
	h.Del("Content-Length")
	if len(r.body) == 0 && h.Get("Grpc-Status") == "" {
		h.Del("Content-Type")
	}
	if len(r.body) > 0 {
		h.Set("Content-Length", strconv.Itoa(len(r.body)))
		h.Set("Content-Type", cmp.Or(h.Get("Content-Type"), "text/plain"))
	}
	w.WriteHeader(r.status)
	_, _ = w.Write(r.body)
}

func (e *envoy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithCancelCause(r.Context())
	defer cancel(nil)
	f := e.newFilter(ctx, r)
	defer f.destroy()

	response, err := e.forward(ctx, cancel, f, r)
	if err != nil {
		reply, ok := errors.AsType[*localReply](errors.Join(context.Cause(ctx), err))
		if !ok {
			reply = &localReply{status: http.StatusServiceUnavailable, body: []byte("upstream connect error")}
		}
		if reply.header == nil {
			reply.header = http.Header{}
		}
		if e.Old && r.Context().Err() == nil {
			_ = f.headers(&f.response, reply.header, true, ":status", strconv.Itoa(reply.status))
		}
		reply.write(w)
		return
	}
	defer response.Body.Close()
	e.respond(w, f, response)
}

// forward takes the request through the filter, and returns the upstream's response.
func (e *envoy) forward(ctx context.Context, cancel context.CancelCauseFunc, f *filter, r *http.Request) (*http.Response, error) {
	out := r.Clone(ctx)
	out.RequestURI = ""
	out.URL.Scheme = e.upstream.Scheme
	out.URL.Host = e.upstream.Host
	client, _, _ := net.SplitHostPort(r.RemoteAddr)
	out.Header.Set("X-Forwarded-For", strings.Join(append(r.Header.Values("X-Forwarded-For"), client), ","))
	out.Header.Set("X-Forwarded-Proto", "http")
	isWhole := r.ContentLength == 0 && r.Header.Get("Upgrade") == ""
	err := f.headers(&f.request, out.Header, isWhole, ":authority", r.Host, ":path", r.RequestURI, ":method", r.Method, ":scheme", "http")
	if err != nil {
		return nil, err
	}
	if r.ContentLength != 0 {
		if out.Body, err = f.body(&f.request, out.Header, r.Body, &r.Trailer, func(err error) { cancel(err) }); err != nil {
			return nil, err
		}
		out.ContentLength = contentLength(out.Header)
		out.Body = trailedBody{out.Body, r, out.Trailer}
	}
	return e.transport.RoundTrip(out)
}

// trailedBody passes on a request's trailer at its end. Until then the filter may write to it.
type trailedBody struct {
	io.ReadCloser
	from *http.Request
	to   http.Header
}

func (b trailedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if errors.Is(err, io.EOF) && b.to != nil {
		clear(b.to)
		maps.Copy(b.to, b.from.Trailer)
	}
	return n, err
}

func contentLength(h http.Header) int64 {
	if n, err := strconv.ParseInt(h.Get("Content-Length"), 10, 64); err == nil {
		return n
	}
	return -1
}

func (e *envoy) respond(w http.ResponseWriter, f *filter, response *http.Response) {
	h := response.Header
	h.Set("X-Envoy-Upstream-Service-Time", "1")
	for name := range response.Trailer {
		h.Add("Trailer", name)
	}
	isTunnel := response.StatusCode == http.StatusSwitchingProtocols
	isWhole := response.Body == http.NoBody
	body := response.Body
	err := f.headers(&f.response, h, isWhole, ":status", strconv.Itoa(response.StatusCode))
	if err == nil && !isWhole && !isTunnel {
		body, err = f.body(&f.response, h, body, &response.Trailer, func(error) {})
	}
	if reply, ok := errors.AsType[*localReply](err); ok {
		reply.write(w)
		return
	}
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	defer body.Close()
	maps.Copy(w.Header(), h)
	w.WriteHeader(response.StatusCode)
	if isTunnel {
		tunnel(w, body.(io.ReadWriter))
		return
	}
	if !isWhole {
		_ = http.NewResponseController(w).Flush()
	}
	if _, err := io.Copy(flushing{w}, body); err != nil {
		panic(http.ErrAbortHandler)
	}
	for name, lines := range response.Trailer {
		w.Header()[http.TrailerPrefix+name] = lines
	}
}

type flushing struct{ w http.ResponseWriter }

func (f flushing) Write(p []byte) (int, error) {
	n, err := f.w.Write(p)
	return n, errors.Join(err, http.NewResponseController(f.w).Flush())
}

// tunnel copies both ways until either side closes.
func tunnel(w http.ResponseWriter, upstream io.ReadWriter) {
	client, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer client.Close()
	go func() {
		_, _ = io.Copy(client, upstream)
		client.Close()
	}()
	_, _ = io.Copy(upstream, buffered)
}
