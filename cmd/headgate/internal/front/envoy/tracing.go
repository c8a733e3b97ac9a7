package envoy

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"google.golang.org/grpc/metadata"

	"github.com/headgate-go/headgate/cmd/headgate/internal/node/rlsgrpc"
	"github.com/headgate-go/headgate/cmd/headgate/internal/node/tracing"
)

// tracingSettings are the TRACING_* variables.
type tracingSettings struct {
	// stated means that TRACING_ENABLED is set. Otherwise the OTEL_* variables decide.
	stated, on                   bool
	service, namespace, instance string
	protocol                     string
	samplingRate                 float64
}

// open returns nil if tracing is off.
func (s tracingSettings) open(log *slog.Logger) (*tracing.Tracer, error) {
	settings, on := tracing.FromEnvironment()
	if s.stated {
		on = s.on
		settings.Sampler = sdktrace.ParentBased(sdktrace.TraceIDRatioBased(s.samplingRate))
		for key, value := range map[string]string{"service.name": s.service, "service.namespace": s.namespace, "service.instance.id": s.instance} {
			if value != "" {
				settings.Resource = append(settings.Resource, attribute.String(key, value))
			}
		}
	}
	if !on {
		return nil, nil
	}
	if s.protocol != "" {
		settings.Protocol = strings.ToLower(s.protocol)
	}
	return tracing.New(settings, log)
}

// decideInSpan is decide, as a child of the span that parent names. The span has
// no value of a descriptor, which may be a secret.
func (s *service) decideInSpan(ctx context.Context, parent propagation.TextMapCarrier, r *rlsgrpc.Request) (*rlsgrpc.Response, error) {
	if s.tracer == nil {
		return s.decide(ctx, r)
	}
	_, span := s.tracer.Start(parent, "envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit")
	defer span.End()
	response, err := s.decide(ctx, r)
	if err != nil {
		span.SetStatus(codes.Error, err.Error())
		return nil, err
	}
	decision := "allowed"
	if response.OverallCode == rlsgrpc.OverLimit {
		decision = "denied"
	}
	span.SetAttributes(attribute.String("headgate.decision", decision), attribute.String("headgate.domain", r.Domain))
	for _, status := range response.Statuses {
		if name := status.CurrentLimit.GetName(); status.Code == rlsgrpc.OverLimit && name != "" {
			span.SetAttributes(attribute.String("headgate.limit", name))
			break
		}
	}
	return response, nil
}

// metadataCarrier lets propagators read a gRPC call's metadata.
type metadataCarrier struct{ call context.Context }

func (c metadataCarrier) Get(name string) string {
	return strings.Join(metadata.ValueFromIncomingContext(c.call, name), ",")
}

func (c metadataCarrier) Keys() []string {
	all, _ := metadata.FromIncomingContext(c.call)
	return slices.Collect(maps.Keys(all))
}

// Set does nothing, as no context is passed on.
func (metadataCarrier) Set(string, string) {}
