package deploy

import (
	"fmt"
	"regexp"
	"testing"

	bootstrappb "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	clusterpb "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corepb "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	commonpb "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	filterpb "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ratelimit/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3"
	managerpb "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/upstreams/http/v3"
	rlspb "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"github.com/goccy/go-yaml"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/headgate-go/headgate/e2e/envoysim"
	"github.com/headgate-go/headgate/internal/testkit/nodetest"
)

// readAsEnvoy refuses unknown fields, and checks the constraints of Envoy's API
// on every message, those inside a typed_config too.
func readAsEnvoy(t *testing.T, text string, into proto.Message) {
	t.Helper()
	json, err := yaml.YAMLToJSON([]byte(text))
	check(t, err)
	check(t, protojson.Unmarshal(json, into))
	check(t, protorange.Range(into.ProtoReflect(), func(v protopath.Values) error {
		if m, ok := v.Index(-1).Value.Interface().(protoreflect.Message); ok {
			if constrained, ok := m.Interface().(interface{ ValidateAll() error }); ok {
				return constrained.ValidateAll()
			}
		}
		return nil
	}))
}

// expectAnswer compares the overall code, and the name and balance of the limit
// that the request's one descriptor met.
func expectAnswer(t *testing.T, node *nodetest.Node, r *rlspb.RateLimitRequest, want string) {
	t.Helper()
	conn, err := grpc.NewClient(node.GRPC, grpc.WithTransportCredentials(insecure.NewCredentials()))
	check(t, err)
	defer conn.Close()
	answer, err := rlspb.NewRateLimitServiceClient(conn).ShouldRateLimit(t.Context(), r)
	check(t, err)
	status := answer.Statuses[0]
	if got := fmt.Sprintf("%v: %s %d", answer.OverallCode, status.CurrentLimit.GetName(), status.LimitRemaining); got != want {
		t.Errorf("%v\n got %s\nwant %s", r, got, want)
	}
}

// isPreflight reports whether r has the entries by which Headgate knows a CORS preflight.
func isPreflight(r *rlspb.RateLimitRequest) bool {
	entries := map[string]string{}
	for _, e := range r.Descriptors[0].Entries {
		entries[e.Key] = e.Value
	}
	return entries["method"] == "OPTIONS" && entries["header.origin"] != "" && entries["header.access-control-request-method"] != ""
}

func TestTheShippedEnvoyConfigurationFitsItsPolicy(t *testing.T) {
	var (
		bootstrap bootstrappb.Bootstrap
		manager   managerpb.HttpConnectionManager
		filter    filterpb.RateLimit
	)
	readAsEnvoy(t, nodetest.ReadFile(t, "deploy/envoy/envoy.yaml"), &bootstrap)
	check(t, bootstrap.StaticResources.Listeners[0].FilterChains[0].Filters[0].GetTypedConfig().UnmarshalTo(&manager))
	check(t, manager.HttpFilters[0].GetTypedConfig().UnmarshalTo(&filter))
	if asked, defined := filter.RateLimitService.GrpcService.GetEnvoyGrpc().ClusterName, bootstrap.StaticResources.Clusters[1].Name; asked != defined {
		t.Errorf("the filter asks the cluster %q, not %q", asked, defined)
	}

	// descriptorOf does what the configured actions do.
	descriptorOf := func(headers map[string]string) *rlspb.RateLimitRequest {
		d := &commonpb.RateLimitDescriptor{}
		for _, action := range manager.GetRouteConfig().VirtualHosts[0].RateLimits[0].Actions {
			if action.GetRemoteAddress() != nil {
				d.Entries = append(d.Entries, &commonpb.RateLimitDescriptor_Entry{Key: "remote_address", Value: "192.0.2.1"})
			} else if h := action.GetRequestHeaders(); headers[h.GetHeaderName()] != "" {
				d.Entries = append(d.Entries, &commonpb.RateLimitDescriptor_Entry{Key: h.DescriptorKey, Value: headers[h.HeaderName]})
			} else if !h.GetSkipIfAbsent() {
				t.Fatalf("Envoy would send no descriptor, for want of %v", action)
			}
		}
		return &rlspb.RateLimitRequest{Domain: filter.Domain, Descriptors: []*commonpb.RateLimitDescriptor{d}}
	}
	node := nodetest.Start(t, nodetest.ReadFile(t, "deploy/envoy/policy.yaml"))
	expectAnswer(t, node, descriptorOf(map[string]string{":method": "GET", ":authority": "shop.example", ":path": "/"}), "OK: per-address 199")
	expectAnswer(t, node, descriptorOf(map[string]string{":method": "POST", ":authority": "shop.example", ":path": "/login?next=/"}), "OK: logins 4")

	preflight := descriptorOf(map[string]string{
		":method": "OPTIONS", ":authority": "shop.example", ":path": "/", "origin": "https://app.example", "access-control-request-method": "PUT",
	})
	if !isPreflight(preflight) || !filter.RateLimitedAsResourceExhausted {
		t.Error("want preflights to be described, and gRPC calls to be denied with RESOURCE_EXHAUSTED")
	}

	keyed := descriptorOf(map[string]string{":method": "GET", ":authority": "shop.example", ":path": "/", "x-api-key": "k"})
	keyed.Descriptors[0].Entries = keyed.Descriptors[0].Entries[1:] // without the address, whose limit has less left
	expectAnswer(t, node, keyed, "OK: per-key 499")
}

func TestTheShippedExtProcConfigurationFitsTheDefaultFlags(t *testing.T) {
	const path = "deploy/envoy/ext-proc.yaml"
	var bootstrap bootstrappb.Bootstrap
	readAsEnvoy(t, nodetest.ReadFile(t, path), &bootstrap)
	envoy, flags := envoysim.Shipped(t, nodetest.Path(t, path)), nodetest.ServeFlags(t)
	processor := bootstrap.StaticResources.Clusters[1]
	address := processor.LoadAssignment.Endpoints[0].LbEndpoints[0].GetEndpoint().Address.GetSocketAddress()
	for what, both := range map[string][2]string{
		"the cluster":         {envoy.Filter.GrpcService.GetEnvoyGrpc().ClusterName, processor.Name},
		"its address":         {fmt.Sprint(address.Address, ":", address.GetPortValue()), flags["grpc-listen"].Default},
		"max_message_timeout": {envoy.Filter.MaxMessageTimeout.AsDuration().String(), flags["ext-proc-timeout"].Default},
		"the buffer limit":    {fmt.Sprint(envoy.BufferLimit>>20, "MiB"), flags["max-body"].Default},
	} {
		if both[0] != both[1] {
			t.Errorf("%s is %q, want %q", what, both[0], both[1])
		}
	}
}

func TestTheEnvoySnippetsOfTheDocsAreValid(t *testing.T) {
	blocks := regexp.MustCompile("(?s)```yaml other\n(.*?)```").FindAllStringSubmatch(nodetest.ReadFile(t, "docs/gateways/envoy.md"), -1)
	messages := []proto.Message{new(corepb.GrpcService), new(clusterpb.Cluster)}
	if len(blocks) != len(messages) {
		t.Fatalf("the page has %d snippets, and this test knows %d", len(blocks), len(messages))
	}
	for i, block := range blocks {
		readAsEnvoy(t, block[1], messages[i])
	}
}
