package extproc

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/headgate-go/headgate/e2e/envoysim"
	"github.com/headgate-go/headgate/internal/testkit/nodetest"
)

func TestTheBackendGetsTheLoggedRequestIDAndTheSpan(t *testing.T) {
	t.Parallel()
	const trace, parent = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
	collector := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	t.Cleanup(collector.Close)
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		flush(w, r.Header.Get("X-Request-Id")+" "+strings.Join(r.Header["Traceparent"], ","))
	}))
	t.Cleanup(backend.Close)
	log := filepath.Join(t.TempDir(), "access.log")
	config := envoysim.Shipped(t, nodetest.Path(t, "deploy/envoy/ext-proc.yaml"))
	config.Filter.MessageTimeout = config.Filter.MaxMessageTimeout // A busy machine is no hung processor.
	config.Processor = nodetest.StartEnv(t, loginsByEmail, []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + collector.URL}, "--access-log="+log).GRPC
	config.Upstream = backend.URL
	s := &site{t: t, url: envoysim.Start(t, config), client: backend.Client()}

	for _, path := range []string{"/", "/login"} { // The second is admitted after its body.
		id, traceparent, _ := strings.Cut(s.post(path, `{"email": "ann"}`, "Traceparent", "00-"+trace+"-"+parent+"-01").body, " ")
		if id == "" || !strings.Contains(traceparent, trace) || strings.Contains(traceparent, parent) {
			t.Fatalf("for %s the backend got the id %q and the parent %q", path, id, traceparent)
		}
		nodetest.Eventually(t, "the id is logged", func() bool {
			text, _ := os.ReadFile(log)
			return strings.Contains(string(text), id)
		})
	}
}
