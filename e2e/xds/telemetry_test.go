package xds

import (
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	collectorpb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/headgate-go/headgate/internal/testkit/logtest"
)

// mapping has a rule of each kind that Envoy Gateway's file has, and some that a user might add.
const mapping = `
mappings:
  - match: 'ratelimit\.service\.rate_limit\.([^.]*)\.([^.]*)\.([^.]*)(\..*)?\.(total_hits|over_limit)'
    match_type: regex
    name: ratelimit_service_rate_limit_${5}
    labels: {domain: $1, key1: $2, key2: $3}
  - {match: "ratelimit_server.*.response_time", name: answer_seconds, timer_type: histogram, buckets: [60], labels: {grpc_method: $1}}
  - {match: "ratelimit.service.call.should_rate_limit.*", name: failures, match_metric_type: counter}
  - {match: '.*\.near_limit', match_type: regex, name: dropped, action: drop}
`

func TestMetricsFollowTheMappingFile(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "conf.yaml")
	must(t, os.WriteFile(path, []byte(mapping), 0o600))
	_, p := startBoth(t, 1, "PROMETHEUS_MAPPER_YAML="+path)
	p.expect("ann", "OK 0 of 1", "OVER_LIMIT 0 of 1")
	labels := fmt.Sprintf(`{domain=%q,key1=%q,key2="rule-0-match-0"}`, domain, route+"_"+route)
	metrics := p.scrape()
	contains(t, metrics,
		"ratelimit_service_rate_limit_total_hits"+labels+" 2\n",
		"ratelimit_service_rate_limit_over_limit"+labels+" 1\n",
		`answer_seconds_bucket{grpc_method="ShouldRateLimit",le="60"} 2`,
		"\nfailures 0\n",
		"ratelimit_service_config_load_success 1\n", // No rule matches it.
		"process_resident_memory_bytes")
	if strings.Contains(metrics, "near_limit") || strings.Contains(metrics, "dropped") {
		t.Errorf("a dropped metric is there:\n%s", metrics)
	}
}

func TestVariablesWithoutEffectAreNamed(t *testing.T) {
	t.Parallel()
	_, p := startBoth(t, 1, "PROMETHEUS_MAPPER_YAML="+filepath.Join(t.TempDir(), "absent.yaml"))
	p.expect("ann", "OK 0 of 1")
	contains(t, p.scrape(), fmt.Sprintf(`ratelimit_service_rate_limit_total_hits{domain=%q,key1=%q,key2="rule-0-match-0"} 1`, domain, route+"_"+route))
	p.stop()
	contains(t, p.log.String(), "ignoring RUNTIME_IGNOREDOTFILES, RUNTIME_ROOT, RUNTIME_SUBDIRECTORY, RUNTIME_WATCH_ROOT",
		"ignoring GRPC_SERVER_TLS_CA_CERT", "ignoring PROMETHEUS_MAPPER_YAML")
}

func TestCallsAreTracedAsTheTracingVariablesSay(t *testing.T) {
	t.Parallel()
	var spans logtest.Buffer
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var export collectorpb.ExportTraceServiceRequest
		body, _ := io.ReadAll(r.Body)
		if err := proto.Unmarshal(body, &export); err != nil {
			t.Error(err)
		}
		for _, process := range export.ResourceSpans {
			for _, span := range process.ScopeSpans[0].Spans {
				fmt.Fprintln(&spans, "span", hex.EncodeToString(span.TraceId), span.Attributes, process.Resource)
			}
		}
	}))
	defer collector.Close()
	_, p := startBoth(t, 1, "TRACING_ENABLED=true", "TRACING_SERVICE_NAME=envoy-ratelimit", "TRACING_SERVICE_NAMESPACE=envoy-gateway-system",
		"TRACING_SERVICE_INSTANCE_ID=pod-7", "TRACING_SAMPLING_RATE=0.0", "OTEL_EXPORTER_OTLP_ENDPOINT="+collector.URL)

	const trace = "0123456789abcdef0123456789abcdef"
	p.ask("hunter2") // is not sampled
	p.ask("hunter2", "traceparent", "00-"+trace+"-0123456789abcdef-01")
	p.stop()
	contains(t, spans.String(), "span "+trace, `"denied"`, `"envoy-ratelimit"`, `"envoy-gateway-system"`, `"pod-7"`)
	if strings.Count(spans.String(), "\n") != 1 || strings.Contains(spans.String(), "hunter2") {
		t.Errorf("want one span, without a descriptor's value:\n%s", &spans)
	}
}
