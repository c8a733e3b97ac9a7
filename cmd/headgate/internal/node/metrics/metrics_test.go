package metrics

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/cmd/headgate/internal/front/proxy"
	"github.com/headgate-go/headgate/cmd/headgate/internal/upstream"
	"github.com/headgate-go/headgate/internal/store"
	"github.com/headgate-go/headgate/internal/testkit/redistest"
	"github.com/headgate-go/headgate/policy"
	"github.com/headgate-go/headgate/redisstore"
)

func newGate(t *testing.T) *headgate.Gate {
	t.Helper()
	p, err := policy.Parse("policy.yaml", []byte(`
limits:
  - name: per-address
    key: ip
    rate: 0/s
    overrides: [{match: {ip: 10.1.0.0/16}, rate: 5/s}]
shedding: {caller: ip}
hot_keys: [{name: all, shared: true}]`))
	if err != nil {
		t.Fatal(err)
	}
	g, err := headgate.New(p, headgate.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { g.Close() })
	return g
}

func scrape(s Sources) string {
	w := httptest.NewRecorder()
	Handler(s).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	return w.Body.String()
}

func TestDistinctAddressesAddNoSeries(t *testing.T) {
	s := Sources{Gate: newGate(t), Reloads: new(Reloads)}
	before := strings.Count(scrape(s), "\nheadgate_")
	for i := range 100_000 {
		pass, _ := s.Gate.Enter(t.Context(), headgate.Request{Attributes: policy.Map{"ip": fmt.Sprintf("10.%d.%d.%d", i>>16, i>>8&255, i&255)}})
		pass.Done(headgate.Usage{})
	}
	text := scrape(s)
	if after := strings.Count(text, "\nheadgate_"); after != before {
		t.Errorf("%d series became %d", before, after)
	}
	if !strings.Contains(text, `headgate_decisions_total{limit="per-address",result="denied"} 65536`) {
		t.Errorf("the denials were not counted:\n%s", text)
	}
}

func TestEveryMetricIsWellFormedAndDocumented(t *testing.T) {
	redis, err := redisstore.Open(redistest.Start(t).URL(), redisstore.Options{Zone: "east"})
	if err != nil {
		t.Fatal(err)
	}
	defer redis.Close()
	router, err := upstream.NewRouter(upstream.Options{URLs: []string{"http://127.0.0.1:3000"}, Logger: slog.Default()})
	if err != nil {
		t.Fatal(err)
	}
	defer router.Close()
	gate := newGate(t)
	s := Sources{Gate: gate, Reloads: new(Reloads), Proxy: proxy.New(proxy.Config{Gate: gate, Upstreams: router, Logger: slog.Default()}), Fleet: store.Unwrap(redis).(store.Fleet)}
	var text string
	redistest.Await(t, "the node counts itself", func() bool {
		text = scrape(s)
		return strings.Contains(text, `headgate_zone_nodes{zone="east"} 1`) && strings.Contains(text, "headgate_store_latency_seconds_count{")
	})
	if problems, err := promlint.New(strings.NewReader(text)).Lint(); err != nil || len(problems) > 0 {
		t.Error(problems, err)
	}
	manual, err := os.ReadFile("../../../../../docs/serve.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range regexp.MustCompile(`# TYPE (headgate_\w+)`).FindAllStringSubmatch(text, -1) {
		if !strings.Contains(string(manual), "`"+name[1]+"`") {
			t.Errorf("docs/serve.md lacks %s", name[1])
		}
	}
}
