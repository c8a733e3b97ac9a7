// Package tracing sends a span for each request to an OTLP collector. It is set
// up by OpenTelemetry's standard OTEL_* variables, most of which the SDK reads.
//
// Spans wait in the SDK's bounded queue, and are dropped when that is full, so a
// collector that is down never slows a request.
package tracing

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"go.opentelemetry.io/contrib/propagators/autoprop"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/headgate-go/headgate/cmd/headgate/internal/node/build"
)

// flushTimeout is how long a stopping node waits for the collector.
const flushTimeout = 3 * time.Second

// Settings are what the SDK does not read from the environment itself.
type Settings struct {
	// Protocol is "grpc", or "http/protobuf" if empty.
	Protocol string
	// Resource describes the process, where the environment does not.
	Resource []attribute.KeyValue
	// Sampler, if set, replaces that of the environment.
	Sampler sdktrace.Sampler
}

// FromEnvironment returns the settings, and whether the variables ask for traces.
func FromEnvironment() (_ Settings, on bool) {
	get := func(name string) string { return strings.ToLower(strings.TrimSpace(os.Getenv(name))) }
	s := Settings{Protocol: cmp.Or(get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"), get("OTEL_EXPORTER_OTLP_PROTOCOL"))}
	switch exporters := get("OTEL_TRACES_EXPORTER"); {
	case get("OTEL_SDK_DISABLED") == "true":
		return s, false
	case exporters != "":
		return s, strings.Contains(exporters, "otlp")
	}
	return s, cmp.Or(get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"), get("OTEL_EXPORTER_OTLP_ENDPOINT")) != ""
}

// Tracer starts spans, and exports them in the background until Close.
type Tracer struct {
	provider   *sdktrace.TracerProvider
	tracer     trace.Tracer
	propagator propagation.TextMapPropagator
}

// New returns a Tracer. It does not wait for the collector.
func New(s Settings, log *slog.Logger) (*Tracer, error) {
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { log.Warn("tracing failed", "error", err) }))
	var client otlptrace.Client
	switch s.Protocol {
	case "", "http", "http/protobuf":
		client = otlptracehttp.NewClient()
	case "grpc":
		client = otlptracegrpc.NewClient()
	default:
		return nil, fmt.Errorf("the OTLP protocol is grpc or http/protobuf, not %q", s.Protocol)
	}
	ctx := context.Background()
	exporter, err := otlptrace.New(ctx, client)
	if err != nil {
		return nil, err
	}
	process, err := resource.New(ctx,
		resource.WithAttributes(attribute.String("service.name", "headgate"), attribute.String("service.version", build.Version())),
		resource.WithAttributes(s.Resource...),
		resource.WithHost(), resource.WithTelemetrySDK(), resource.WithFromEnv())
	if err != nil {
		otel.Handle(err) // What could be read is still used.
	}
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter), sdktrace.WithResource(process), sdktrace.WithSampler(s.Sampler))
	return &Tracer{provider: provider, tracer: provider.Tracer("headgate"), propagator: autoprop.NewTextMapPropagator()}, nil
}

// Start begins a server's span, as a child of the context that carrier holds. It
// returns the context of the new span.
func (t *Tracer) Start(carrier propagation.TextMapCarrier, name string) (context.Context, trace.Span) {
	parent := t.propagator.Extract(context.Background(), carrier)
	// Only the span is passed on: baggage is none of our business.
	parent = trace.ContextWithSpanContext(context.Background(), trace.SpanContextFromContext(parent))
	return t.tracer.Start(parent, name, trace.WithSpanKind(trace.SpanKindServer))
}

// Close sends the spans that are still queued.
func (t *Tracer) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
	defer cancel()
	if err := t.provider.Shutdown(ctx); err != nil {
		otel.Handle(err)
	}
}
