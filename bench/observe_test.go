package bench

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
)

// BenchmarkObservers measures what the access log and traces add to a proxied request.
func BenchmarkObservers(b *testing.B) {
	const neither, logged, traced = "neither", "access log", "1% traced"
	program, backend := buildHeadgate(b), "http://"+startBackend(b)
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
	b.Cleanup(collector.Close)
	enter := func(name string, flags ...string) contender {
		return coldReads.underWrk(b, name, connections, serving(b, program, everyLayer, "--listen", append(flags, "--upstream", backend)...))
	}

	file := filepath.Join(b.TempDir(), "access.log")
	plain, logging := enter(neither), enter(logged, "--access-log", file)
	emptied := contender{logged, func() figures {
		must(b, os.Truncate(file, 0))
		return logging.turn()
	}}
	b.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.URL)
	b.Setenv("OTEL_TRACES_SAMPLER", "parentbased_traceidratio")
	b.Setenv("OTEL_TRACES_SAMPLER_ARG", "0.01")
	r := run(b, []metric{perSecond, serverCPU, p99}, plain, emptied, enter(traced))
	r.atMost(1.15, serverCPU, logged, neither)
	r.report(serverCPU, traced, neither)
}
