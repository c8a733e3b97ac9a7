package envoy

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"time"

	corepb "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoverypb "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/headgate-go/headgate/cmd/headgate/internal/node/build"
	"github.com/headgate-go/headgate/cmd/headgate/internal/node/certs"
)

const (
	rulesTypeURL = "type.googleapis.com/ratelimit.config.ratelimit.v3.RateLimitConfig"
	// rejectionPause comes before each further NACK of one snapshot.
	// go-control-plane answers a NACK with the same snapshot, at once and for ever.
	// It sends no better one in the meantime either, so the pause must be short.
	rejectionPause = 400 * time.Millisecond
	// pingInterval finds a control plane that has vanished. gRPC servers hang up on
	// a client that pings more often than every five minutes.
	pingInterval = 5*time.Minute + 30*time.Second
)

// xdsSettings are the CONFIG_GRPC_XDS_* and XDS_CLIENT_* variables.
type xdsSettings struct {
	on                        bool
	server, nodeID            string
	nodeMetadata              *structpb.Struct
	headers                   metadata.MD
	tls                       bool
	cert, key, ca, serverName string
	maxMessageBytes           int
	maxConnectWait            time.Duration
	firstBackoff, maxBackoff  time.Duration
	jitter                    bool
	jitterFraction            float64
}

// setNodeMetadata reads "name=value,name=value".
func (s *xdsSettings) setNodeMetadata(list string) {
	s.nodeMetadata = &structpb.Struct{Fields: fields{}}
	for entry := range strings.SplitSeq(list, ",") {
		if name, value, ok := strings.Cut(entry, "="); ok {
			s.nodeMetadata.Fields[name] = structpb.NewStringValue(value)
		}
	}
}

// setHeaders reads "name:value,name:value". Its error quotes nothing, as a value may be a token.
func (s *xdsSettings) setHeaders(list string) error {
	s.headers = metadata.MD{}
	for entry := range strings.FieldsFuncSeq(list, func(c rune) bool { return c == ',' }) {
		name, value, ok := strings.Cut(entry, ":")
		if !ok {
			return errors.New("CONFIG_GRPC_XDS_CLIENT_ADDITIONAL_HEADERS: expected name:value, with commas between several")
		}
		s.headers.Append(strings.TrimSpace(name), strings.TrimSpace(value))
	}
	return nil
}

func (s *xdsSettings) check() error {
	if s.firstBackoff <= 0 || s.maxBackoff <= 0 || s.maxConnectWait <= 0 {
		return errors.New("XDS_CLIENT_BACKOFF_INITIAL_INTERVAL, XDS_CLIENT_BACKOFF_MAX_INTERVAL and CONFIG_GRPC_XDS_SERVER_CONNECT_RETRY_INTERVAL must be above zero")
	}
	connection, err := s.newConnection()
	if err != nil {
		return err
	}
	return connection.Close()
}

// newConnection reads the certificates anew, so that renewed ones are used. It does not dial yet.
func (s *xdsSettings) newConnection() (*grpc.ClientConn, error) {
	transport := insecure.NewCredentials()
	if s.tls {
		config, err := certs.Client("CONFIG_GRPC_XDS_SERVER_TLS_CACERT", s.ca, "CONFIG_GRPC_XDS_CLIENT_TLS_CERT and CONFIG_GRPC_XDS_CLIENT_TLS_KEY", s.cert, s.key)
		if err != nil {
			return nil, err
		}
		config.ServerName = s.serverName
		transport = credentials.NewTLS(config)
	}
	maxBytes := maxConfigBytes
	if s.maxMessageBytes > 0 {
		maxBytes = s.maxMessageBytes
	}
	connection, err := grpc.NewClient(s.server,
		grpc.WithTransportCredentials(transport),
		grpc.WithDisableServiceConfig(), // or it would wait for a TXT record that no control plane has
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: pingInterval}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxBytes)))
	if err != nil {
		return nil, fmt.Errorf("CONFIG_GRPC_XDS_SERVER_URL: %w", err)
	}
	return connection, nil
}

// xdsClient follows a control plane's rules over the aggregated discovery service,
// in its state-of-the-world form: each snapshot holds all of them.
type xdsClient struct {
	*xdsSettings
	log *slog.Logger
	// apply puts a snapshot in force, or says why it cannot.
	apply func(resources []*anypb.Any) error
	// heard is called after each snapshot, and after each failure to get one.
	heard func()

	backoff time.Duration
	// failing is set from the first failure until the next snapshot.
	failing bool
}

// run follows the control plane, and reconnects to it, until ctx ends.
func (c *xdsClient) run(ctx context.Context) {
	c.backoff = c.firstBackoff
	for {
		connected, err := c.connectAndFollow(ctx)
		if ctx.Err() != nil {
			return
		}
		c.heard()
		wait := c.nextWait(connected)
		level := slog.LevelWarn
		if c.failing {
			level = slog.LevelInfo
		}
		c.failing = true
		c.log.Log(ctx, level, "no rules can come from the control plane; any that came before stay in force",
			"server", c.server, "error", err, "retry_in", wait.Round(time.Millisecond))
		if !sleep(ctx, wait) {
			return
		}
	}
}

// nextWait doubles with each failure. An attempt that reaches no server costs the
// control plane nothing, so those have a lower ceiling.
func (c *xdsClient) nextWait(connected bool) time.Duration {
	wait := min(c.backoff, c.maxBackoff)
	c.backoff = 2 * wait
	if !connected {
		wait = min(wait, c.maxConnectWait)
	}
	if c.jitter {
		wait -= time.Duration(rand.Float64() * min(max(c.jitterFraction, 0), 1) * float64(wait))
	}
	return wait
}

// sleep returns false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

func (c *xdsClient) connectAndFollow(ctx context.Context) (connected bool, _ error) {
	connection, err := c.newConnection()
	if err != nil {
		return false, err
	}
	defer connection.Close()
	ctx = metadata.NewOutgoingContext(ctx, c.headers)
	stream, err := discoverypb.NewAggregatedDiscoveryServiceClient(connection).StreamAggregatedResources(ctx)
	if err != nil {
		return false, err
	}
	return true, c.follow(stream)
}

// follow answers each snapshot with an ACK or a NACK, until the stream fails.
//
// Its first request names no version. A restarted Envoy Gateway numbers its
// snapshots from 1 again, and would keep back new rules that had our old number.
func (c *xdsClient) follow(stream discoverypb.AggregatedDiscoveryService_StreamAggregatedResourcesClient) error {
	node := &corepb.Node{
		Id: c.nodeID, Metadata: c.nodeMetadata,
		UserAgentName: "headgate", UserAgentVersionType: &corepb.Node_UserAgentVersion{UserAgentVersion: build.Version()},
	}
	var accepted, nonce string
	var rejected *discoverypb.DiscoveryResponse
	var fault *status.Status
	for {
		// If this fails, Recv says why.
		_ = stream.Send(&discoverypb.DiscoveryRequest{Node: node, TypeUrl: rulesTypeURL, VersionInfo: accepted, ResponseNonce: nonce, ErrorDetail: fault.Proto()})
		snapshot, err := stream.Recv()
		if err != nil {
			return err
		}
		c.backoff = c.firstBackoff
		c.failing = false
		nonce = snapshot.Nonce
		if rejected != nil && sameSnapshot(snapshot, rejected) {
			sleep(stream.Context(), rejectionPause)
			continue
		}
		rejected = nil
		fault = nil
		if err := c.apply(snapshot.Resources); err != nil {
			c.log.Error("rejected the control plane's rules; the last good ones stay in force", "version", snapshot.VersionInfo, "error", err)
			rejected = snapshot
			fault = status.New(codes.InvalidArgument, err.Error())
		} else {
			accepted = snapshot.VersionInfo
		}
		c.heard()
	}
}

// sameSnapshot does not trust the version alone, which a control plane may leave
// empty, nor the order of resources, which go-control-plane shuffles.
func sameSnapshot(a, b *discoverypb.DiscoveryResponse) bool {
	inA := map[string]bool{}
	for _, resource := range a.Resources {
		inA[string(resource.Value)] = true
	}
	for _, resource := range b.Resources {
		if !inA[string(resource.Value)] {
			return false
		}
	}
	return a.VersionInfo == b.VersionInfo && len(a.Resources) == len(b.Resources)
}
