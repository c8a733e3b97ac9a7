package bench

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	commonpb "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rlspb "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/headgate-go/headgate/internal/testkit/redistest"
)

// install builds a peer with the dependencies that its own go.mod names.
func install(b *testing.B, pkg, version string) string {
	dir := b.TempDir()
	cmd := exec.Command("go", "install", pkg+"@"+version)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOBIN="+dir)
	if out, err := cmd.CombinedOutput(); err != nil {
		b.Fatalf("building %s: %v\n%s", pkg, err, out)
	}
	return filepath.Join(dir, filepath.Base(pkg))
}

// oneNodeCluster is the only kind of Redis to which envoyproxy/ratelimit pipelines.
func oneNodeCluster(b *testing.B) *redistest.Server {
	return redistest.StartCluster(b, 1, 0).Primaries[0]
}

// patience keeps a stall of the machine from turning into quick local answers.
const patience = "HEADGATE_STORE_TIMEOUT=2s"

// unit is the load's period, as both a policy and envoyproxy/ratelimit spell it.
func (l grpcLoad) unit() string {
	return map[time.Duration]string{time.Second: "second", time.Hour: "hour"}[l.per]
}

func startServe(b *testing.B, program string, load grpcLoad) service {
	s := service{address: freeAddress(b), redis: oneNodeCluster(b), ask: askAsEnvoy}
	policy := tempFile(b, "policy.yaml", fmt.Sprintf("limits: [{name: per-user, key: user, rate: %d/%s}]", load.count, load.unit()))
	cmd := exec.Command(program, "serve", "--policy", policy, "--redis", s.redis.URL(),
		"--grpc-listen", s.address, "--api-listen", "off", "--admin-listen", "off")
	cmd.Env = []string{patience}
	s.server = start(b, s.address, cmd)
	return s
}

func startDropIn(b *testing.B, program string, load grpcLoad, consistency string) service {
	cmd := exec.Command(program, "envoy", "--consistency", consistency, "--drain-delay", "0s")
	cmd.Env = []string{patience}
	return startWithRules(b, cmd, load)
}

// startRatelimit runs envoyproxy/ratelimit at its fastest: it pipelines, keeps no
// statistics (with only StatsD off, it logs them), and seldom collects garbage.
func startRatelimit(b *testing.B, program string, load grpcLoad) service {
	cmd := exec.Command(program)
	cmd.Env = []string{"REDIS_PIPELINE_WINDOW=150us", "DISABLE_STATS=true", "GOGC=800"}
	if load.denies { // Without denials, its cache of them would only cost.
		cmd.Env = append(cmd.Env, "LOCAL_CACHE_SIZE_IN_BYTES=67108864")
	}
	return startWithRules(b, cmd, load)
}

// startWithRules gives envoyproxy/ratelimit or its stand-in a Redis and a file of rules.
func startWithRules(b *testing.B, cmd *exec.Cmd, load grpcLoad) service {
	s := service{address: freeAddress(b), redis: oneNodeCluster(b), ask: askAsEnvoy}
	root := b.TempDir()
	config := filepath.Join(root, "limits", "config")
	must(b, os.MkdirAll(config, 0o700))
	rules := fmt.Appendf(nil, "domain: bench\ndescriptors: [{key: user, rate_limit: {unit: %s, requests_per_unit: %d}}]", load.unit(), load.count)
	must(b, os.WriteFile(filepath.Join(config, "rules.yaml"), rules, 0o600))
	_, port, _ := net.SplitHostPort(s.address)
	cmd.Env = append(cmd.Env,
		"HOST=127.0.0.1", "PORT=0", "DEBUG_HOST=127.0.0.1", "DEBUG_PORT=0", "GRPC_HOST=127.0.0.1", "GRPC_PORT="+port,
		"RUNTIME_ROOT="+root, "RUNTIME_SUBDIRECTORY=limits", "RUNTIME_WATCH_ROOT=false", "USE_STATSD=false",
		"REDIS_SOCKET_TYPE=tcp", "REDIS_TYPE=cluster", "REDIS_URL="+s.redis.Addr())
	s.server = start(b, s.address, cmd)
	return s
}

func askAsEnvoy(conn *grpc.ClientConn, key string) (bool, error) {
	request := &rlspb.RateLimitRequest{Domain: "bench", Descriptors: []*commonpb.RateLimitDescriptor{
		{Entries: []*commonpb.RateLimitDescriptor_Entry{{Key: "user", Value: key}}},
	}}
	var response rlspb.RateLimitResponse
	err := invoke(conn, rlspb.RateLimitService_ShouldRateLimit_FullMethodName, request, &response)
	if err == nil && (len(response.Statuses) != 1 || response.Statuses[0].CurrentLimit == nil) {
		err = fmt.Errorf("no limit applied: %v", &response)
	}
	return response.OverallCode == rlspb.RateLimitResponse_OK, err
}

// startGubernator runs one node, which owns every key and so forwards nothing.
// It has room for all keys, its tracing is off, and it seldom collects garbage.
func startGubernator(b *testing.B, program string, load grpcLoad) service {
	s := service{address: freeAddress(b)}
	s.ask = func(conn *grpc.ClientConn, key string) (bool, error) { return askGubernator(conn, key, load) }
	// Gossip needs UDP too. Port keeps that side for itself, but not on the bus port above.
	gossip := fmt.Sprint("127.0.0.1:", redistest.Port(b)+10_000)

	cmd := exec.Command(program)
	cmd.Env = []string{
		"GUBER_GRPC_ADDRESS=" + s.address, "GUBER_HTTP_ADDRESS=" + freeAddress(b),
		"GUBER_MEMBERLIST_ADDRESS=" + gossip, "GUBER_MEMBERLIST_BIND_ADDRESS=" + gossip, "GUBER_MEMBERLIST_KNOWN_NODES=" + gossip,
		fmt.Sprint("GUBER_CACHE_SIZE=", 10*grpcKeys), "GUBER_TRACING_LEVEL=ERROR", "OTEL_TRACES_EXPORTER=none", "OTEL_TRACES_SAMPLER=always_off",
		"GOGC=800",
	}
	s.server = start(b, s.address, cmd)
	return s
}

// askGubernator writes its messages by field number, because its generated
// types would bring etcd and Kubernetes into this module.
func askGubernator(conn *grpc.ClientConn, key string, load grpcLoad) (bool, error) {
	const (
		requests, responses                             = 1, 1
		name, uniqueKey, hits, limitField, durationInMS = 1, 2, 3, 4, 5
		status, failure                                 = 1, 5
	)
	one := protowire.AppendString(protowire.AppendTag(make([]byte, 0, 64), name, protowire.BytesType), "bench")
	one = protowire.AppendString(protowire.AppendTag(one, uniqueKey, protowire.BytesType), key)
	one = protowire.AppendVarint(protowire.AppendTag(one, hits, protowire.VarintType), 1)
	one = protowire.AppendVarint(protowire.AppendTag(one, limitField, protowire.VarintType), uint64(load.count))
	one = protowire.AppendVarint(protowire.AppendTag(one, durationInMS, protowire.VarintType), uint64(load.per.Milliseconds()))

	var request, response emptypb.Empty
	request.ProtoReflect().SetUnknown(protowire.AppendBytes(protowire.AppendTag(make([]byte, 0, 64), requests, protowire.BytesType), one))
	if err := invoke(conn, "/pb.gubernator.V1/GetRateLimits", &request, &response); err != nil {
		return false, err
	}
	answer, _ := protowire.ConsumeBytes(field(response.ProtoReflect().GetUnknown(), responses))
	if text := field(answer, failure); text != nil || answer == nil {
		return false, fmt.Errorf("gubernator answered %q", text)
	}
	return field(answer, status) == nil, nil // UNDER_LIMIT is zero, and so left out
}

// field returns the encoded value of a message's field, or nil if it is absent.
func field(message []byte, want protowire.Number) []byte {
	for {
		number, _, length := protowire.ConsumeField(message)
		if length < 0 {
			return nil
		}
		if number == want {
			return message[protowire.SizeTag(number):length]
		}
		message = message[length:]
	}
}
