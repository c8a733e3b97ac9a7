// Package xds runs the binary as Envoy Gateway runs its rate limit service,
// against go-control-plane's server.
package xds

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	commonpb "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	discoverypb "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	rlspb "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/types"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	"github.com/envoyproxy/go-control-plane/pkg/resource/v3"
	"github.com/envoyproxy/go-control-plane/pkg/server/v3"
	rulespb "github.com/envoyproxy/go-control-plane/ratelimit/config/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"

	"github.com/headgate-go/headgate/internal/testkit/certtest"
	"github.com/headgate-go/headgate/internal/testkit/logtest"
	"github.com/headgate-go/headgate/internal/testkit/nodetest"
	"github.com/headgate-go/headgate/internal/testkit/redistest"
)

const (
	nodeID = "envoy-ratelimit"
	// These are named as Envoy Gateway names them.
	domain = "default/eg/http"
	route  = "httproute/default/shop/rule/0/match/0/shop_example"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func contains(t *testing.T, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("missing %q in:\n%s", want, text)
		}
	}
}

// perUser is the resource for a rule that counts each value of a header.
func perUser(perYear uint32) *rulespb.RateLimitConfig {
	return &rulespb.RateLimitConfig{Name: domain, Domain: domain, Descriptors: []*rulespb.RateLimitDescriptor{{
		Key: route, Value: route,
		Descriptors: []*rulespb.RateLimitDescriptor{{
			Key:       "rule-0-match-0",
			RateLimit: &rulespb.RateLimitPolicy{Unit: rulespb.RateLimitUnit_YEAR, RequestsPerUnit: perYear},
		}},
	}}}
}

// controlPlane is go-control-plane's server, set up as in Envoy Gateway.
type controlPlane struct {
	t         *testing.T
	address   string
	snapshots cache.SnapshotCache
	stop      func()

	mu       sync.Mutex
	requests []*discoverypb.DiscoveryRequest
	headers  metadata.MD
}

func freeAddress(t *testing.T) string { return fmt.Sprint("127.0.0.1:", redistest.Port(t)) }

// startControlPlane accepts only clients of ca.
func startControlPlane(t *testing.T, address string, ca certtest.Authority) *controlPlane {
	t.Helper()
	c := &controlPlane{t: t, address: address, snapshots: cache.NewSnapshotCache(false, cache.IDHash{}, nil)}
	s := grpc.NewServer(grpc.Creds(credentials.NewTLS(&tls.Config{
		Certificates: []tls.Certificate{ca.Issue(t, "envoy-gateway").Certificate},
		ClientAuth:   tls.RequireAndVerifyClientCert, ClientCAs: ca.Client().RootCAs, MinVersion: tls.VersionTLS13,
	})))
	discoverypb.RegisterAggregatedDiscoveryServiceServer(s, server.NewServer(t.Context(), c.snapshots, server.CallbackFuncs{
		StreamOpenFunc: func(ctx context.Context, _ int64, _ string) error {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.headers, _ = metadata.FromIncomingContext(ctx)
			return nil
		},
		StreamRequestFunc: func(_ context.Context, _ int64, r *discoverypb.DiscoveryRequest) error {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.requests = append(c.requests, r)
			return nil
		},
	}))
	l, err := net.Listen("tcp", address)
	must(t, err)
	go func() { _ = s.Serve(l) }()
	c.stop = s.Stop
	t.Cleanup(s.Stop)
	return c
}

func (c *controlPlane) publish(version string, rules ...types.Resource) {
	c.t.Helper()
	snapshot, err := cache.NewSnapshot(version, map[resource.Type][]types.Resource{resource.RateLimitConfigType: rules})
	must(c.t, err)
	must(c.t, c.snapshots.SetSnapshot(c.t.Context(), nodeID, snapshot))
}

// last returns the client's latest request, and how many it has sent.
func (c *controlPlane) last() (*discoverypb.DiscoveryRequest, int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.requests) == 0 {
		return nil, 0
	}
	return c.requests[len(c.requests)-1], len(c.requests)
}

func (c *controlPlane) awaitACK(version string) {
	c.t.Helper()
	nodetest.Eventually(c.t, "version "+version+" is acknowledged", func() bool {
		r, _ := c.last()
		return r.GetVersionInfo() == version && r.GetErrorDetail() == nil
	})
}

// pod is the binary with the command, variables and files of Envoy Gateway's Deployment.
type pod struct {
	t                          *testing.T
	certs                      string
	http, grpc, debug, metrics string
	log                        logtest.Buffer
	ca                         certtest.Authority
	stop                       func()
}

func startPod(t *testing.T, controlPlane string, ca certtest.Authority, env ...string) *pod {
	t.Helper()
	p := &pod{t: t, certs: t.TempDir(), http: freeAddress(t), grpc: freeAddress(t), debug: freeAddress(t), metrics: freeAddress(t)}
	p.mountSecret(ca)
	cmd := nodetest.Command(t)
	link := filepath.Join(t.TempDir(), "ratelimit")
	must(t, os.Symlink(cmd.Path, link))
	cmd.Path = link
	cmd.Args = []string{link}
	cmd.Env = append(cmd.Env, strings.Fields(strings.ReplaceAll(`
		RUNTIME_ROOT=/data RUNTIME_SUBDIRECTORY=ratelimit RUNTIME_IGNOREDOTFILES=true RUNTIME_WATCH_ROOT=false
		LOG_LEVEL=info USE_STATSD=false USE_PROMETHEUS=true FORCE_START_WITHOUT_INITIAL_CONFIG=true
		CONFIG_TYPE=GRPC_XDS_SOTW CONFIG_GRPC_XDS_NODE_ID=`+nodeID+` CONFIG_GRPC_XDS_SERVER_USE_TLS=true
		CONFIG_GRPC_XDS_CLIENT_TLS_CERT=/certs/tls.crt CONFIG_GRPC_XDS_CLIENT_TLS_KEY=/certs/tls.key
		CONFIG_GRPC_XDS_SERVER_TLS_CACERT=/certs/ca.crt
		GRPC_SERVER_USE_TLS=true GRPC_SERVER_TLS_CERT=/certs/tls.crt GRPC_SERVER_TLS_KEY=/certs/tls.key
		GRPC_SERVER_TLS_CA_CERT=/certs/ca.crt REDIS_SOCKET_TYPE=tcp`, "/certs", p.certs))...)
	_, port, _ := net.SplitHostPort(p.http)
	_, grpcPort, _ := net.SplitHostPort(p.grpc)
	_, debugPort, _ := net.SplitHostPort(p.debug)
	cmd.Env = append(cmd.Env, "HOST=127.0.0.1", "PORT="+port, "GRPC_HOST=127.0.0.1", "GRPC_PORT="+grpcPort, "DEBUG_HOST=127.0.0.1", "DEBUG_PORT="+debugPort,
		"PROMETHEUS_ADDR="+p.metrics, "CONFIG_GRPC_XDS_SERVER_URL="+controlPlane, "REDIS_URL="+redistest.Start(t).URL(),
		"HEADGATE_STORE_TIMEOUT=20s", "HEADGATE_DRAIN_DELAY=0s")
	cmd.Env = append(cmd.Env, env...)
	cmd.Stderr = &p.log
	must(t, cmd.Start())
	p.stop = sync.OnceFunc(func() {
		must(t, cmd.Process.Signal(os.Interrupt))
		if err := cmd.Wait(); err != nil {
			t.Errorf("%v\n%s", err, &p.log)
		}
	})
	t.Cleanup(p.stop)
	nodetest.Eventually(t, "the pod listens", func() bool { return p.health() != 0 })
	return p
}

// mountSecret writes or renews the certificates.
func (p *pod) mountSecret(ca certtest.Authority) {
	p.t.Helper()
	p.ca = ca
	own := ca.Issue(p.t, nodeID)
	for name, from := range map[string]string{"tls.crt": own.CertFile, "tls.key": own.KeyFile, "ca.crt": ca.CertFile} {
		text, err := os.ReadFile(from)
		must(p.t, err)
		must(p.t, os.WriteFile(filepath.Join(p.certs, name), text, 0o600))
	}
}

func get(url string) (status int, body string) {
	response, err := http.Get(url)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(text)
}

func (p *pod) health() int {
	status, _ := get("http://" + p.http + "/healthcheck")
	return status
}

func (p *pod) scrape() string {
	_, text := get("http://" + p.metrics + "/metrics")
	return text
}

// ask calls as Envoy does, and returns the answer as "OK 2 of 3", or the error.
func (p *pod) ask(user string, header ...string) string {
	p.t.Helper()
	conn, err := grpc.NewClient(p.grpc, grpc.WithTransportCredentials(credentials.NewTLS(p.ca.Client())))
	must(p.t, err)
	defer conn.Close()
	entries := []*commonpb.RateLimitDescriptor_Entry{{Key: route, Value: route}, {Key: "rule-0-match-0", Value: user}}
	answer, err := rlspb.NewRateLimitServiceClient(conn).ShouldRateLimit(metadata.AppendToOutgoingContext(p.t.Context(), header...),
		&rlspb.RateLimitRequest{Domain: domain, Descriptors: []*commonpb.RateLimitDescriptor{{Entries: entries}}})
	if err != nil {
		return err.Error()
	}
	s := answer.Statuses[0]
	return fmt.Sprintf("%v %d of %d", answer.OverallCode, s.LimitRemaining, s.CurrentLimit.GetRequestsPerUnit())
}

func (p *pod) expect(user string, answers ...string) {
	p.t.Helper()
	for _, want := range answers {
		if got := p.ask(user); got != want {
			p.t.Fatalf("%s got %s, want %s\n%s", user, got, want, &p.log)
		}
	}
}

// startBoth returns a pod that has the rules perUser(perYear), as version 1.
func startBoth(t *testing.T, perYear uint32, env ...string) (*controlPlane, *pod) {
	t.Helper()
	ca := certtest.NewAuthority(t)
	c := startControlPlane(t, freeAddress(t), ca)
	c.publish("1", perUser(perYear))
	p := startPod(t, c.address, ca, env...)
	c.awaitACK("1")
	return c, p
}
