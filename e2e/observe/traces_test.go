//go:build tools

package observe

import (
	"context"
	"net"
	"net/http"
	"strings"
	"testing"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/consumer/consumertest"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.opentelemetry.io/collector/receiver/otlpreceiver"
	"go.opentelemetry.io/collector/receiver/receivertest"

	"github.com/headgate-go/headgate/internal/testkit/nodetest"
)

func freeAddress(t *testing.T) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer l.Close()
	return l.Addr().String()
}

// receive starts the OpenTelemetry Collector's own receiver, for "grpc" or "http",
// and returns the variable that sends spans to it.
func receive(t *testing.T, protocol string) (sink *consumertest.TracesSink, endpoint string) {
	address := freeAddress(t)
	factory := otlpreceiver.NewFactory()
	config := factory.CreateDefaultConfig()
	check(t, confmap.NewFromStringMap(map[string]any{"protocols::" + protocol + "::endpoint": address}).Unmarshal(config))
	sink = new(consumertest.TracesSink)
	receiver, err := factory.CreateTraces(t.Context(), receivertest.NewNopSettings(component.MustNewType("otlp")), config, sink)
	check(t, err)
	check(t, receiver.Start(t.Context(), componenttest.NewNopHost()))
	t.Cleanup(func() { check(t, receiver.Shutdown(context.WithoutCancel(t.Context()))) })
	return sink, "OTEL_EXPORTER_OTLP_ENDPOINT=http://" + address
}

// spansByID maps requests' ids to their spans.
func spansByID(sink *consumertest.TracesSink) map[string]ptrace.Span {
	spans := map[string]ptrace.Span{}
	for _, batch := range sink.AllTraces() {
		for _, span := range batch.ResourceSpans().At(0).ScopeSpans().At(0).Spans().All() {
			spans[attribute(span, "headgate.request_id")] = span
		}
	}
	return spans
}

func attribute(span ptrace.Span, name string) string {
	if value, ok := span.Attributes().Get(name); ok {
		return value.AsString()
	}
	return ""
}

func TestACollectorGetsASpanForEachRequest(t *testing.T) {
	for receiver, protocol := range map[string]string{"http": "", "grpc": "grpc"} {
		t.Run(receiver, func(t *testing.T) {
			t.Parallel()
			sink, endpoint := receive(t, receiver)
			n := startLogging(t, `limits: [{name: hourly, key: ip, rate: 1/hour}]`, endpoint, "OTEL_EXPORTER_OTLP_PROTOCOL="+protocol, "OTEL_SERVICE_NAME=edge")
			_, answer := send(t, n.Proxy, "", "X-Request-Id", "allowed", "Traceparent", traceparent)
			send(t, n.Proxy, "", "X-Request-Id", "denied")
			send(t, n.Proxy, "", "X-Request-Id", "unsampled", "Traceparent", strings.TrimSuffix(traceparent, "1")+"0")
			lines, _ := n.lines()

			spans := spansByID(sink)
			if sink.SpanCount() != 2 {
				t.Fatalf("got %d spans", sink.SpanCount())
			}
			allowed, denied := spans["allowed"], spans["denied"]
			if got, want := answer.Get("Seen-Parent"), "00-"+traceID+"-"+allowed.SpanID().String()+"-01"; got != want || allowed.ParentSpanID().String() != "b7ad6b7169203331" {
				t.Errorf("the upstream's parent is %s, not %s, and ours is %s", got, want, allowed.ParentSpanID())
			}
			if attribute(denied, "headgate.decision") != "denied" || attribute(denied, "headgate.limit") != "hourly" ||
				attribute(denied, "http.response.status_code") != "429" || attribute(denied, "headgate.wait.queue_ms") != "0" {
				t.Errorf("got %v", denied.Attributes().AsRaw())
			}
			if logged := byID(t, lines, "denied").TraceID; logged != denied.TraceID().String() {
				t.Errorf("the log has the trace %s, and the collector %s", logged, denied.TraceID())
			}
			if name, _ := sink.AllTraces()[0].ResourceSpans().At(0).Resource().Attributes().Get("service.name"); name.Str() != "edge" {
				t.Errorf("the service is %s", name.Str())
			}
		})
	}
}

func TestSpansHoldNoKeyValueAndNoQuery(t *testing.T) {
	t.Parallel()
	sink, endpoint := receive(t, "http")
	n := nodetest.StartEnv(t, secretivePolicy, []string{endpoint}, echo(t))
	sendSecrets(t, n.Proxy)
	n.Stop()
	if sink.SpanCount() != len(secretivePaths) {
		t.Errorf("got %d spans", sink.SpanCount())
	}
	for _, batch := range sink.AllTraces() {
		text, err := new(ptrace.JSONMarshaler).MarshalTraces(batch)
		check(t, err)
		if strings.Contains(string(text), "ECRET") || strings.Contains(string(text), "127.0.0.1") {
			t.Errorf("got %s", text)
		}
	}
}

func TestRequestsAreServedWhileTheCollectorIsDownOrTracingIsOff(t *testing.T) {
	t.Parallel()
	endpoint := "OTEL_EXPORTER_OTLP_ENDPOINT=http://" + freeAddress(t)
	for setting, traced := range map[string]bool{"OTEL_SDK_DISABLED=false": true, "OTEL_SDK_DISABLED=TRUE": false, "OTEL_TRACES_EXPORTER=none": false} {
		n := nodetest.StartEnv(t, `limits: []`, []string{endpoint, setting}, echo(t))
		status, answer := send(t, n.Proxy, "", "Traceparent", traceparent)
		if status != http.StatusOK || (answer.Get("Seen-Parent") != traceparent) != traced {
			t.Errorf("%s: %d, and the upstream's parent is %s", setting, status, answer.Get("Seen-Parent"))
		}
		n.Stop()
	}
}
