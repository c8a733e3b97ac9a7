package bench

import (
	"context"
	"errors"
	"os/exec"
	"slices"
	"testing"

	corepb "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	modepb "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_proc/v3"
	extprocpb "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/structpb"
)

// Both policies have three limits, shedding and hot keys. The second also needs
// the response's body, for its price and its slot.
const (
	headersPolicy = `
shedding: {}
hot_keys: [{name: listings, match: {path: /listings/*}, shared: true}]
limits:
  - {name: site, rate: 100000/s}
  - {name: per-key, key: header.x-api-key, rate: 100/s}
  - {name: hourly, key: header.x-api-key, rate: 1000/hour}`
	bodyPolicy = `
shedding: {}
hot_keys: [{name: listings, match: {path: /listings/*}, shared: true}]
costs: [{base: 1, per_kib: 0.25, per_ms: 0.02}]
limits:
  - {name: per-key, key: header.x-api-key, rate: 100/s}
  - {name: budget, key: header.x-api-key, rate: 5000/s, unit: request_units}
  - {name: slots, key: header.x-api-key, concurrent: 100}`
)

func BenchmarkExtProc(b *testing.B) {
	const ours, bare = "headgate serve", "a processor that does nothing"
	headgate := buildHeadgate(b)
	bareProgram := build(b, ".", "./bareprocessor")
	w := uniform(10_000)
	for _, row := range []struct{ name, policy string }{{"headers", headersPolicy}, {"body", bodyPolicy}} {
		b.Run(row.name, func(b *testing.B) {
			ask := func(conn *grpc.ClientConn, key string) (bool, error) {
				return processAsEnvoy(conn, key, row.policy == bodyPolicy)
			}
			full := service{address: freeAddress(b), ask: ask}
			full.server = start(b, full.address, exec.Command(headgate, "serve", "--policy", tempFile(b, "policy.yaml", row.policy),
				"--grpc-listen", full.address, "--api-listen", "off", "--admin-listen", "off"))
			empty := service{address: freeAddress(b), ask: ask}
			empty.server = start(b, empty.address, exec.Command(bareProgram, empty.address))

			r := run(b, []metric{perSecond, serverCPU, p99}, overGRPC(b, ours, grpcLoad{}, w, full), overGRPC(b, bare, grpcLoad{}, w, empty))
			r.atMost(1.3, serverCPU, ours, bare)
		})
	}
}

// envoyHeaders takes names and values in turn.
func envoyHeaders(pairs ...string) *corepb.HeaderMap {
	h := &corepb.HeaderMap{}
	for pair := range slices.Chunk(pairs, 2) {
		h.Headers = append(h.Headers, &corepb.HeaderValue{Key: pair[0], RawValue: []byte(pair[1])})
	}
	return h
}

var (
	sourceAddress = map[string]*structpb.Struct{"envoy.filters.http.ext_proc": {
		Fields: map[string]*structpb.Value{"source.address": structpb.NewStringValue("192.0.2.1:50000")},
	}}
	responseHeaders = &extprocpb.ProcessingRequest{Request: &extprocpb.ProcessingRequest_ResponseHeaders{ResponseHeaders: &extprocpb.HttpHeaders{
		Headers: envoyHeaders(":status", "200", "content-type", "application/json", "content-length", "512",
			"date", "Wed, 30 Dec 2026 12:00:00 GMT", "cache-control", "no-cache", "x-envoy-upstream-service-time", "2"),
	}}}
	responseBody = &extprocpb.ProcessingRequest{Request: &extprocpb.ProcessingRequest_ResponseBody{
		ResponseBody: &extprocpb.HttpBody{Body: make([]byte, 512), EndOfStream: true},
	}}
)

// processAsEnvoy takes a GET through a processor, and then resets the stream.
func processAsEnvoy(conn *grpc.ClientConn, key string, withBody bool) (allowed bool, _ error) {
	ctx, reset := context.WithCancel(context.Background())
	defer reset()
	stream, err := extprocpb.NewExternalProcessorClient(conn).Process(ctx)
	if err != nil {
		return false, err
	}
	headers := envoyHeaders(":authority", "shop.example", ":path", "/orders/"+key+"?page=2", ":method", "GET", ":scheme", "https",
		"user-agent", "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0", "accept", "application/json",
		"accept-encoding", "gzip, deflate, br", "accept-language", "en-GB,en;q=0.9", "x-api-key", key, "x-forwarded-for", "192.0.2.1",
		"x-forwarded-proto", "https", "x-envoy-external-address", "192.0.2.1", "x-request-id", "8d3f6a52-7c1e-4b09-9f57-2e6c0a41d7b3")
	messages := []*extprocpb.ProcessingRequest{{
		Request:    &extprocpb.ProcessingRequest_RequestHeaders{RequestHeaders: &extprocpb.HttpHeaders{Headers: headers, EndOfStream: true}},
		Attributes: sourceAddress, ProtocolConfig: &extprocpb.ProtocolConfiguration{},
	}, responseHeaders}
	if withBody {
		messages = append(messages, responseBody)
	}
	for _, m := range messages {
		if err := stream.Send(m); err != nil {
			return false, err
		}
		reply, err := stream.Recv()
		if reply.GetOverrideMessageTimeout() != nil {
			reply, err = stream.Recv()
		}
		if err != nil || reply.GetImmediateResponse() != nil {
			return false, err
		}
		if !withBody && reply.GetModeOverride().GetResponseBodyMode() != modepb.ProcessingMode_NONE {
			return false, errors.New("the processor asked for a body, which this row does not send")
		}
	}
	return true, nil
}
