package replicas

import (
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/headgate-go/headgate/internal/testkit/nodetest"
)

func TestFirstMatchingUpstreamGetsEverySpellingOfItsPaths(t *testing.T) {
	t.Parallel()
	n := nodetest.Start(t, fmt.Sprintf(`
upstreams:
  - {name: search, match: {path: /search/*}, unless: {path: /search/admin/*}, urls: %s}
  - {name: beta, match: {header.x-beta: "1"}, urls: [%s]}`, startBackend(t, "search", nil).URL, startBackend(t, "beta", nil).URL),
		"--upstream", startBackend(t, "default", nil).URL)
	c := newCaller(t)
	for path, want := range map[string]string{
		"/search/x": "search", "/SEARCH/x": "search", "//search//x": "search", "/%73earch/x": "search", "/search%2Fx": "search", "/search;v=1/x": "search",
		"/search/admin/x": "default", "/search/Admin/x": "default", "/search/admin;v/x": "default", "/searching": "default", "/": "default",
	} {
		if got := c.get(n.Proxy + path); got.body != want {
			t.Errorf("%s: got %+v, want %s", path, got, want)
		}
	}
	if first, second := c.get(n.Proxy+"/search/x", "X-Beta", "1"), c.get(n.Proxy, "X-Beta", "1"); first.body != "search" || second.body != "beta" {
		t.Errorf("got %s and %s", first.body, second.body)
	}
	if got := n.Metrics()[`headgate_upstream_responses_total{class="2xx",upstream="search"}`]; got != 7 {
		t.Errorf("counted %v responses", got)
	}
}

func TestUpstreamsAloneTurnTheProxyOnWithTheirOwnHostAndPrefix(t *testing.T) {
	t.Parallel()
	b := startBackend(t, "", func(w http.ResponseWriter, r *http.Request) bool {
		fmt.Fprint(w, r.Host, r.RequestURI)
		return true
	})
	n, c := nodetest.Start(t, "upstreams: [{name: a, match: {path: /a}, host: inner, urls: "+b.URL+"/v2/}]"), newCaller(t)
	if got := c.get(n.Proxy + "/a?q"); got.body != "inner/v2/a?q" {
		t.Errorf("got %+v", got)
	}
	if got := c.get(n.Proxy + "/b"); got.status != http.StatusNotFound || !strings.Contains(got.body, "no upstream") {
		t.Errorf("got %+v", got)
	}
	n.WritePolicy("limits: []")
	n.WaitLog("nowhere to send requests")
	if got := c.get(n.Proxy + "/a"); got.status != http.StatusOK {
		t.Errorf("the last good policy did not stay: %+v", got)
	}
}

func TestNodeWithoutAProxySaysThatItDoesNotRoute(t *testing.T) {
	t.Parallel()
	const routes = "upstreams: [{name: a, urls: http://127.0.0.1:3000}]"
	nodetest.Start(t, routes, "--listen=off").WaitLog("no request is routed")
	n := nodetest.Start(t, "limits: []")
	n.WritePolicy(routes)
	n.WaitLog("no request is routed")
}

func TestHotKeysKeepUpstreamsApart(t *testing.T) {
	t.Parallel()
	blue, green := startBackend(t, "blue", nil), startBackend(t, "green", nil)
	// A user agent is no credential, so only the route tells these requests apart.
	const policy = `
hot_keys: [{shared: true, threshold: 1/min, ttl: 1m}]
upstreams: [{name: phones, match: {header.user-agent: phone}, urls: %s}]`
	n, c := nodetest.Start(t, fmt.Sprintf(policy, blue.URL), "--upstream", green.URL), newCaller(t)
	for range 20 {
		if phone, desk := c.get(n.Proxy, "User-Agent", "phone"), c.get(n.Proxy); phone.body != "blue" || desk.body != "green" {
			t.Fatalf("got %s and %s", phone.body, desk.body)
		}
	}
	if blue.requests.Load() > 5 || green.requests.Load() > 5 {
		t.Errorf("too little was cached: %d and %d requests arrived", blue.requests.Load(), green.requests.Load())
	}
	n.WritePolicy(fmt.Sprintf(policy, startBackend(t, "red", nil).URL))
	n.WaitLog("policy reloaded")
	if got := c.get(n.Proxy, "User-Agent", "phone"); got.body != "red" {
		t.Errorf("after the upstream moved: %+v", got)
	}
}

func TestEachUpstreamHasItsOwnShedderWhichOutlastsAReload(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	free := sync.OnceFunc(func() { close(release) })
	defer free()
	stuck := startBackend(t, "stuck", func(http.ResponseWriter, *http.Request) bool { <-release; return false })
	const policy = "shedding: {max_in_flight: 2}\nupstreams: [%s{name: stuck, match: {path: /stuck}, urls: %s}]"
	other := startBackend(t, "other", nil)
	n, c := nodetest.Start(t, fmt.Sprintf(policy, "", stuck.URL), "--upstream", other.URL), newCaller(t)
	var held sync.WaitGroup
	for range 2 {
		held.Go(func() {
			if got := c.get(n.Proxy + "/stuck"); got.body != "stuck" {
				t.Errorf("a request in flight got %+v", got)
			}
		})
	}
	nodetest.Eventually(t, "the upstream is full", func() bool { return stuck.requests.Load() == 2 })
	n.WritePolicy(fmt.Sprintf(policy, "{name: new, match: {path: /new}, urls: "+other.URL+"}, ", stuck.URL))
	n.WaitLog("policy reloaded")
	for path, want := range map[string]int{"/stuck": 503, "/new": 200, "/": 200} {
		if got := c.get(n.Proxy + path); got.status != want {
			t.Errorf("%s: got %+v", path, got)
		}
	}
	free()
	held.Wait()
}

func TestReloadsOfUpstreamsDropNoRequest(t *testing.T) {
	t.Parallel()
	a, b := startBackend(t, "a", taking(5*time.Millisecond)), startBackend(t, "b", taking(5*time.Millisecond))
	policies := []string{
		"upstreams: [{name: one, urls: " + a.URL + "}]",
		"upstreams: [{name: one, urls: [" + b.URL + ", " + a.URL + "]}]",
		"upstreams: [{name: two, urls: " + b.URL + "}]",
	}
	n := nodetest.Start(t, policies[0])
	var done atomic.Bool
	var traffic sync.WaitGroup
	traffic.Go(func() {
		for c := newCaller(t); !done.Load(); {
			c.sendEveryKind(n.Proxy, 8, 5)
		}
	})
	defer traffic.Wait()
	defer done.Store(true)
	for i := 1; i <= 9; i++ {
		n.WritePolicy(policies[i%3])
		n.Signal(syscall.SIGHUP)
		nodetest.Eventually(t, "the policy is reloaded", func() bool { return strings.Count(n.Log(), "policy reloaded") >= i })
		seen := a.requests.Load() + b.requests.Load()
		nodetest.Eventually(t, "requests go on", func() bool { return a.requests.Load()+b.requests.Load() > seen+16 })
	}
}

func TestLoopIsRefusedButAChainOfNodesIsNot(t *testing.T) {
	t.Parallel()
	b := startBackend(t, "", func(w http.ResponseWriter, r *http.Request) bool {
		fmt.Fprint(w, strings.Join(r.Header.Values("CDN-Loop"), ", "), r.Header.Get("Via"))
		return true
	})
	const policy = "hot_keys: [{shared: true, threshold: 1/min}]\nupstreams: [{name: next, urls: %s}]"
	inner := nodetest.Start(t, fmt.Sprintf(policy, b.URL))
	outer, c := nodetest.Start(t, fmt.Sprintf(policy, inner.Proxy)), newCaller(t)
	if ids := strings.Split(c.get(outer.Proxy+"/chain", "CDN-Loop", "cloudflare").body, ", "); len(ids) != 3 || ids[0] != "cloudflare" || ids[1] == ids[2] {
		t.Errorf("the upstream got %q", ids)
	}
	inner.WritePolicy(fmt.Sprintf(policy, outer.Proxy))
	inner.WaitLog("policy reloaded")
	for range 3 {
		if got := c.get(outer.Proxy); got.status != http.StatusLoopDetected {
			t.Errorf("got %+v", got)
		}
	}
}

func TestNameOfOneMachineIsOneReplica(t *testing.T) {
	t.Parallel()
	_, port, _ := net.SplitHostPort(startBackend(t, "a", nil).address())
	n := nodetest.Start(t, "limits: []", "--upstream", "http://localhost:"+port)
	newCaller(t).sendEveryKind(n.Proxy, 2, 10)
	if strings.Contains(n.Log(), "set aside") {
		t.Error("an address on which nothing listens was taken for a replica")
	}
}

func TestExplainNamesTheUpstream(t *testing.T) {
	t.Parallel()
	n := nodetest.Start(t, "upstreams: [{name: search, match: {path: /search/*}, urls: "+startBackend(t, "", nil).URL+"}]")
	for path, want := range map[string]string{"/search/x": "to the upstream search", "/": "matches none of the policy's upstreams"} {
		if out, err := nodetest.Command(t, "ctl", "--admin", n.Admin, "explain", "path="+path).CombinedOutput(); !strings.Contains(string(out), want) {
			t.Errorf("%s: %v: %s", path, err, out)
		}
	}
}
