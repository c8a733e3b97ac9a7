// Package rlsgrpc is version 3 of Envoy's rate limit protocol, for the two
// fronts that speak it: rls, which asks a Gate, and envoy, which reads
// envoyproxy/ratelimit's rules.
//
// call.go has the messages and their bounds. server.go has the gRPC server, with
// health checks, reflection, the bearer token and a bound on calls in flight. It
// also carries the external processor, which shares the listener.
// The package decides nothing, and does not speak the protocol's version 2.
package rlsgrpc

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"time"

	extprocpb "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	rlspb "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"
	"google.golang.org/protobuf/proto"

	"github.com/headgate-go/headgate/internal/httprules"
)

const (
	// streamWorkers are goroutines that keep their grown stacks between calls.
	// Calls wait on Redis, so there are more of them than cores. When all are
	// busy, a call gets a new goroutine.
	streamWorkers = 256
	// maxStreams bounds the calls in flight on one connection. It is Envoy's
	// default circuit breaker for a whole cluster.
	maxStreams = 1024
	// maxProcessorStreams takes its place with a processor, whose streams last as long as
	// their requests. At a lower bound, critical requests would queue in the client
	// behind a flood that waits in the shedder.
	maxProcessorStreams = 100_000
	// window is the HTTP/2 flow-control window. A fixed one spares the pings
	// that would otherwise measure the link.
	window = 1 << 20
	// maxHeaderBytes is above the 60 KiB that Envoy accepts by default.
	maxHeaderBytes = 64 << 10
	// handshakeTimeout drops connections that never speak.
	handshakeTimeout = 10 * time.Second
	// minPingInterval admits any sensible keepalive. gRPC's default of five
	// minutes would hang up on an Envoy that has one.
	minPingInterval = 500 * time.Millisecond
	// pingAfter is how long a processor's connection may be quiet before it is pinged, and
	// then how long the answer may take. The streams of an Envoy that has hung hold slots.
	pingAfter = 10 * time.Second
)

// Service decides calls. It checks them with Validate.
type Service = rlspb.RateLimitServiceServer

// Options configure a Server. The zero value serves plain text to anyone.
type Options struct {
	TLS *tls.Config
	// Token, if set, is the bearer token that every call but a health check needs.
	Token string
	// MaxCalls, if set, bounds the calls in flight. More get UNAVAILABLE.
	MaxCalls int
	// MaxConnectionAge asks clients to reconnect, so that they find new nodes.
	// MaxConnectionAgeGrace is how long their calls may then take to finish.
	MaxConnectionAge, MaxConnectionAgeGrace time.Duration
	Logger                                  *slog.Logger

	// Processor, if set, is served too. It bounds its own streams, which last as long
	// as the requests that they describe. MaxProcessorBytes bounds one of their messages.
	Processor         extprocpb.ExternalProcessorServer
	MaxProcessorBytes int
}

// Server is a gRPC server with the rate limit service, health and reflection.
type Server struct {
	grpc   *grpc.Server
	health *health.Server
	log    *slog.Logger
	token  string
	// healthNames are the services that health checks may ask for.
	healthNames []string

	maxCalls int64
	calls    atomic.Int64
}

// NewServer returns a Server whose calls service decides. Shutdown must be
// called even if Serve never is.
func NewServer(service Service, o Options) *Server {
	s := &Server{health: health.NewServer(), log: cmp.Or(o.Logger, slog.Default()), token: o.Token, maxCalls: int64(o.MaxCalls)}
	s.healthNames = []string{"", "ratelimit", rlspb.RateLimitService_ServiceDesc.ServiceName} // The second is envoyproxy/ratelimit's.
	streams := uint32(maxStreams)
	liveness := keepalive.ServerParameters{MaxConnectionAge: o.MaxConnectionAge, MaxConnectionAgeGrace: o.MaxConnectionAgeGrace}
	if o.Processor != nil {
		streams = maxProcessorStreams
		liveness.Time = pingAfter
		liveness.Timeout = pingAfter
	}
	options := []grpc.ServerOption{
		grpc.NumStreamWorkers(streamWorkers),
		grpc.MaxConcurrentStreams(streams),
		grpc.StaticStreamWindowSize(window),
		grpc.StaticConnWindowSize(window),
		grpc.MaxRecvMsgSize(max(MaxCallBytes, o.MaxProcessorBytes)),
		grpc.MaxHeaderListSize(maxHeaderBytes),
		grpc.ConnectionTimeout(handshakeTimeout),
		grpc.KeepaliveParams(liveness),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: minPingInterval, PermitWithoutStream: true}),
		grpc.UnaryInterceptor(s.interceptCall),
		grpc.StreamInterceptor(s.interceptStream),
		grpc.ForceServerCodecV2(newCodec()),
		grpc.InTapHandle(s.screen),
	}
	if o.TLS != nil {
		options = append(options, grpc.Creds(credentials.NewTLS(o.TLS)))
	}
	s.grpc = grpc.NewServer(options...)
	rlspb.RegisterRateLimitServiceServer(s.grpc, service)
	if o.Processor != nil {
		extprocpb.RegisterExternalProcessorServer(s.grpc, o.Processor)
		s.healthNames = append(s.healthNames, extprocpb.ExternalProcessor_ServiceDesc.ServiceName)
	}
	healthpb.RegisterHealthServer(s.grpc, s.health)
	reflection.Register(s.grpc)
	s.SetHealthy(true)
	return s
}

// SetHealthy sets what health checks answer. Calls are decided either way.
func (s *Server) SetHealthy(healthy bool) {
	state := healthpb.HealthCheckResponse_NOT_SERVING
	if healthy {
		state = healthpb.HealthCheckResponse_SERVING
	}
	for _, name := range s.healthNames {
		s.health.SetServingStatus(name, state)
	}
}

// Drain fails health checks from now on, whatever SetHealthy says.
func (s *Server) Drain() { s.health.Shutdown() }

// Serve accepts connections until Shutdown, after which it returns nil.
func (s *Server) Serve(l net.Listener) error {
	if err := s.grpc.Serve(l); !errors.Is(err, grpc.ErrServerStopped) {
		return err
	}
	return nil
}

// Shutdown lets calls in flight finish. If ctx ends first, it cuts them off and
// returns ctx's error.
func (s *Server) Shutdown(ctx context.Context) error {
	s.Drain()
	stop := context.AfterFunc(ctx, s.grpc.Stop)
	s.grpc.GracefulStop()
	if stop() {
		return nil
	}
	return ctx.Err()
}

// screen runs before gRPC spends a goroutine on a call, or waits for its message.
func (s *Server) screen(ctx context.Context, info *tap.Info) (context.Context, error) {
	if !s.isAuthorized(info) {
		return ctx, status.Error(codes.Unauthenticated, `the call needs the metadata "authorization: Bearer TOKEN" with this server's token`)
	}
	if s.maxCalls == 0 || info.FullMethodName == extprocpb.ExternalProcessor_Process_FullMethodName {
		return ctx, nil
	}
	if s.calls.Add(1) > s.maxCalls {
		s.calls.Add(-1)
		return ctx, status.Error(codes.Unavailable, "this node has too many calls in flight")
	}
	context.AfterFunc(ctx, func() { s.calls.Add(-1) })
	return ctx, nil
}

func (s *Server) isAuthorized(info *tap.Info) bool {
	if s.token == "" || strings.HasPrefix(info.FullMethodName, "/grpc.health.v1.Health/") {
		return true
	}
	values := info.Header["authorization"]
	return len(values) == 1 && httprules.HasBearer(values[0], s.token)
}

func (s *Server) interceptCall(ctx context.Context, call any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (_ any, err error) {
	// gRPC has one bound for all services, and the processor's is higher.
	if r, ok := call.(*Request); ok && proto.Size(r) > MaxCallBytes {
		return nil, status.Errorf(codes.ResourceExhausted, "the call is larger than %d bytes", MaxCallBytes)
	}
	defer s.recoverCall(&err)
	return next(ctx, call)
}

func (s *Server) interceptStream(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) (err error) {
	defer s.recoverCall(&err)
	return next(service, stream)
}

// recoverCall is needed because gRPC, unlike net/http, lets one call's panic end the process.
func (s *Server) recoverCall(err *error) {
	if p := recover(); p != nil {
		s.log.Error("a gRPC call panicked", "panic", p, "stack", string(debug.Stack()))
		*err = status.Error(codes.Internal, "internal error; see the server's log")
	}
}
