package extproc

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	corepb "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	extprocpb "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/headgate-go/headgate/internal/testkit/nodetest"
)

type message = extprocpb.ProcessingRequest

// fields takes names and values in turn.
func fields(pairs ...string) *corepb.HeaderMap {
	h := &corepb.HeaderMap{}
	for pair := range slices.Chunk(pairs, 2) {
		h.Headers = append(h.Headers, &corepb.HeaderValue{Key: pair[0], RawValue: []byte(pair[1])})
	}
	return h
}

func requestHeaders(method, path string, more ...string) *message {
	h := fields(append([]string{":method", method, ":path", path, ":authority", "shop.example", ":scheme", "http"}, more...)...)
	return &message{Request: &extprocpb.ProcessingRequest_RequestHeaders{RequestHeaders: &extprocpb.HttpHeaders{Headers: h, EndOfStream: method == "GET"}}}
}

func requestBody(text string, last bool) *message {
	return &message{Request: &extprocpb.ProcessingRequest_RequestBody{RequestBody: &extprocpb.HttpBody{Body: []byte(text), EndOfStream: last}}}
}

func responseHeaders(status string, more ...string) *message {
	h := fields(append([]string{":status", status}, more...)...)
	return &message{Request: &extprocpb.ProcessingRequest_ResponseHeaders{ResponseHeaders: &extprocpb.HttpHeaders{Headers: h}}}
}

func responseBody(text string, last bool) *message {
	return &message{Request: &extprocpb.ProcessingRequest_ResponseBody{ResponseBody: &extprocpb.HttpBody{Body: []byte(text), EndOfStream: last}}}
}

func responseTrailers(pairs ...string) *message {
	return &message{Request: &extprocpb.ProcessingRequest_ResponseTrailers{ResponseTrailers: &extprocpb.HttpTrailers{Trailers: fields(pairs...)}}}
}

func dial(t *testing.T, n *nodetest.Node) extprocpb.ExternalProcessorClient {
	conn, err := grpc.NewClient(n.GRPC, grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	return extprocpb.NewExternalProcessorClient(conn)
}

// play sends each message after the reply to the last, and returns the status of an
// immediate response, or 0. The stream stays open until ctx ends.
func play(ctx context.Context, client extprocpb.ExternalProcessorClient, messages ...*message) (stream extprocpb.ExternalProcessor_ProcessClient, immediate int, err error) {
	if stream, err = client.Process(ctx); err != nil {
		return nil, 0, err
	}
	for _, m := range messages {
		_ = stream.Send(m) // Recv says why it failed.
		reply, err := stream.Recv()
		if reply.GetOverrideMessageTimeout() != nil {
			reply, err = stream.Recv()
		}
		if err != nil || reply.GetImmediateResponse() != nil {
			return stream, int(reply.GetImmediateResponse().GetStatus().GetCode()), err
		}
	}
	return stream, 0, nil
}

// endStreamsAtEveryPoint cuts off that many streams, and then checks that each slot and
// place is free exactly once, and that no goroutine or memory stayed behind.
func endStreamsAtEveryPoint(t *testing.T, streams int) {
	const callers, slots = 16, 200
	n := nodetest.Start(t, fmt.Sprintf(`
costs: {base: 1, per_kib: 1, per_ms: 1}
limits:
  - {name: slots, concurrent: %d}
  - {name: budget, rate: 1000000000/s, unit: request_units}
shedding: {mode: shadow}
hot_keys: {name: pages, match: {path: /hot}, shared: true, threshold: 0.5/h, ttl: 1ms}`, slots))
	s := &site{Node: n, t: t}
	client := dial(t, n)
	conversations := [][]*message{
		{requestHeaders("GET", "/"), responseHeaders("200"), responseBody("a", false), responseBody("b", true)},
		{requestHeaders("GET", "/hot"), responseHeaders("200"), responseBody("a", false), responseBody("b", true)},
		{requestHeaders("GET", "/"), responseHeaders("200", "content-type", "text/event-stream"), responseBody("data: 1\n\n", false), responseBody("", true)},
		{requestHeaders("POST", "/", "content-type", "application/grpc"), requestBody("a", false), responseHeaders("200", "content-type", "application/grpc"),
			requestBody("b", true), responseBody("c", false), responseTrailers("grpc-status", "0")},
	}
	cutOff := func(streams int) {
		var all sync.WaitGroup
		for caller := range callers {
			all.Go(func() {
				random := rand.New(rand.NewPCG(uint64(caller), uint64(streams)))
				for range streams / callers {
					conversation := conversations[random.IntN(len(conversations))]
					answered := random.IntN(len(conversation) + 1)
					ctx, reset := context.WithCancel(t.Context())
					stream, immediate, err := play(ctx, client, conversation[:answered]...)
					switch ending := random.IntN(3); {
					case err != nil:
						t.Errorf("after %d messages: %v", answered, err)
					case immediate != 0:
					case ending == 0 && answered < len(conversation):
						_ = stream.Send(conversation[answered]) // and no wait for its reply
					case ending == 1:
						_ = stream.CloseSend()
						_, _ = stream.Recv()
					}
					reset()
				}
			})
		}
		all.Wait()
		s.awaitMetric("headgate_shed_in_flight", 0)
	}
	cutOff(streams / 10)
	before := n.Metrics()
	cutOff(streams)
	nodetest.Eventually(t, "the goroutines have ended", func() bool { return n.Metrics()["go_goroutines"] <= before["go_goroutines"]+5 })
	// The collector's goal follows the live heap.
	after := n.Metrics()
	grown := (after["go_memstats_next_gc_bytes"] - max(before["go_memstats_next_gc_bytes"], 64<<20)) / 2
	t.Logf("%d streams: %v goroutines before and %v after, and the live heap grew by %.0f KiB", streams, before["go_goroutines"], after["go_goroutines"], grown/1024)
	if grown > 8<<20 {
		t.Error("that is a leak")
	}

	for i := range slots + 1 {
		want := map[bool]int{true: 429}[i == slots]
		if _, got, err := play(t.Context(), client, requestHeaders("GET", "/")); got != want || err != nil {
			t.Fatalf("with %d slots taken: %d, %v", i, got, err)
		}
	}
	s.awaitMetric("headgate_shed_in_flight", slots)
}

func TestStreamsThatEndAtAnyPointLeaveNothingBehind(t *testing.T) {
	t.Parallel()
	endStreamsAtEveryPoint(t, 800)
}

func TestAGRPCCallIsJudgedByItsTrailers(t *testing.T) {
	t.Parallel()
	client := dial(t, nodetest.Start(t, "limits: {name: logins, rate: 2/hour, count_status: [401]}"))
	for i, step := range []struct {
		code string
		want int
	}{{"0", 0}, {"0", 0}, {"0", 0}, {"16", 0}, {"16", 0}, {"0", 200}} {
		_, got, err := play(t.Context(), client, requestHeaders("POST", "/shop.Users/Login", "content-type", "application/grpc"),
			responseHeaders("200", "content-type", "application/grpc"), responseTrailers("grpc-status", step.code))
		if got != step.want || err != nil {
			t.Errorf("call %d: %d, %v", i+1, got, err)
		}
	}
}

func TestStreamsOutOfTheUsualOrderChargeNothingAndHarmNobody(t *testing.T) {
	t.Parallel()
	n := nodetest.Start(t, "limits: [{name: once, rate: 2/hour}, {name: slot, concurrent: 1}]")
	client := dial(t, n)
	// A reply that Envoy made before the request reached the filter begins with the response.
	for _, first := range []*message{responseHeaders("403"), responseBody("a", true), requestBody("a", true), responseTrailers()} {
		if _, got, err := play(t.Context(), client, first); got != 0 || err != nil {
			t.Errorf("%v: %d, %v", first, got, err)
		}
	}
	for _, path := range []string{"/%zz", "no-slash", "/a b"} {
		if _, got, err := play(t.Context(), client, requestHeaders("GET", path)); got != 400 {
			t.Errorf("%s: %d, %v", path, got, err)
		}
	}
	if _, _, err := play(t.Context(), client, requestHeaders("GET", "/"), requestHeaders("GET", "/")); status.Code(err) != codes.InvalidArgument {
		t.Errorf("two requests on a stream: %v", err)
	}
	if _, got, err := play(t.Context(), client, requestHeaders("GET", "/")); got != 0 || err != nil || strings.Contains(n.Log(), "panicked") {
		t.Errorf("afterwards: %d, %v\n%s", got, err, n.Log())
	}
}

func TestTheProcessorNeedsTheToken(t *testing.T) {
	t.Parallel()
	client := dial(t, nodetest.Start(t, "limits: {name: all, rate: 9/hour}", "--api-token=s3cret"))
	if _, _, err := play(t.Context(), client, requestHeaders("GET", "/")); status.Code(err) != codes.Unauthenticated {
		t.Errorf("got %v", err)
	}
}

func TestAnEnvoyThatKeepsHeadersBackIsNamed(t *testing.T) {
	t.Parallel()
	n := nodetest.Start(t, "limits: {name: logins, match: {path: /login}, key: header.x-api-key, rate: 1/hour}")
	m := requestHeaders("GET", "/login")
	m.GetRequestHeaders().Headers = fields("x-api-key", "k")
	_, _, err := play(t.Context(), dial(t, n), m)
	must(t, err)
	n.WaitLog("forward_rules")
}
