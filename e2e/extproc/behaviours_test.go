package extproc

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	filterpb "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_proc/v3"

	"github.com/headgate-go/headgate/e2e/envoysim"
	"github.com/headgate-go/headgate/internal/testkit/callertest"
	"github.com/headgate-go/headgate/internal/testkit/nodetest"
)

// otherEnvoys are configured unlike the shipped one.
var otherEnvoys = map[string]front{
	"old Envoy":   func(c *envoysim.Config) { c.Old = true },
	"streamed":    withBodies(filterpb.ProcessingMode_STREAMED, filterpb.ProcessingMode_STREAMED),
	"full duplex": withBodies(filterpb.ProcessingMode_FULL_DUPLEX_STREAMED, filterpb.ProcessingMode_FULL_DUPLEX_STREAMED),
}

type behaviourTable map[string]func(*testing.T, front)

func (table behaviourTable) run(t *testing.T, fronts map[string]front) {
	for name, behaviour := range table {
		for frontName, f := range fronts {
			t.Run(name+"/"+frontName, func(t *testing.T) {
				t.Parallel()
				behaviour(t, f)
			})
		}
	}
}

// behaviours hold for every front.
var behaviours = behaviourTable{
	"a denial names its limit and its wait":           denialNamesItsLimit,
	"a gRPC call is denied in gRPC's terms":           grpcDenial,
	"a page may read a denial":                        pageReadsDenial,
	"attributes are read as they are sent":            attributes,
	"only trusted proxies name a client":              clientAddress,
	"tokens and lookups name a caller":                callers,
	"malformed requests are refused":                  malformed,
	"max_delay paces a caller":                        pacing,
	"only failed logins count":                        failedLogins,
	"reports are charged and hidden":                  reports,
	"bytes are charged in both directions":            bytesCharged,
	"a client that leaves pays the estimate":          abandonedCost,
	"tokens and lookups name the caller":              tokensAndLookups,
	"a field of the body is a key":                    bodyKey,
	"a model's tokens are read from its answer":       modelTokens,
	"a model's stream is charged and looks unchanged": modelStream,
	"padding does not dodge a limit on a body":        bodyPadding,
	"a slot is held until the response ends":          slotUntilEnd,
	"a client that leaves frees its slot":             slotOfLeaver,
	"a tunnel holds its slot but no place":            tunnel,
	"a full shedder refuses":                          shedding,
	"a stream has a place until its first event":      firstEvent,
	"a slow upload gives up its place":                slowUpload,
	"a flood of one page is coalesced":                coalescing,
	"cached answers serve every kind of read":         cachedAnswers,
	"nobody gets another's page":                      privateAnswers,
	"a write drops the cached answer":                 invalidation,
	"waiters are served when their leader has left":   leaderLeaves,
}

func TestTheProcessorBehavesAsTheProxyDoes(t *testing.T) {
	t.Parallel()
	behaviours.run(t, map[string]front{"proxy": nil, "ext_proc": shipped})
}

// Under the chaos tag, other Envoys meet every behaviour.
func TestOtherEnvoysBehaveAlikeWhereTheirMessagesDiffer(t *testing.T) {
	t.Parallel()
	behaviourTable{"address": clientAddress, "reports": reports, "body": bodyKey, "stream": modelStream}.run(t, otherEnvoys)
}

func denialNamesItsLimit(t *testing.T, f front) {
	var served atomic.Int64
	s := startSite(t, f, "limits: {name: hourly, key: query.user, rate: 2/hour}", func(http.ResponseWriter, *http.Request) { served.Add(1) })
	contains(t, s.get("/?user=ann").header.Get("Ratelimit"), `"hourly"`, "r=1")
	s.expect("/?user=ann", 200)
	denied := s.get("/?user=ann")
	if denied.status != 429 || denied.header.Get("Retry-After") == "" || denied.header.Get("Content-Type") != "application/problem+json" || served.Load() != 2 {
		t.Errorf("after %d were served: %+v", served.Load(), denied)
	}
	contains(t, denied.body, `"limit":"hourly"`)
	s.expect("/?user=bob", 200)
}

func grpcDenial(t *testing.T, f front) {
	s := startSite(t, f, "limits: {name: none, match: {grpc.method: Scan}, rate: 0/s}", nil)
	if got := s.post("/shop.Store/Scan", "\x00\x00\x00\x00\x00", "Content-Type", "application/grpc"); got.status != 200 || got.header.Get("Grpc-Status") != "8" {
		t.Errorf("got %+v", got)
	}
}

func pageReadsDenial(t *testing.T, f front) {
	s := startSite(t, f, "limits: {name: none, rate: 0/s}", nil)
	got := s.get("/", "Origin", "https://app.example")
	if got.status != 429 || got.header.Get("Access-Control-Allow-Origin") == "" {
		t.Errorf("got %+v", got)
	}
}

func attributes(t *testing.T, f front) {
	s := startSite(t, f, `
limits:
  - {name: logins, match: {method: POST, path: "/{account}/login", host: 127.0.0.1}, key: path.account, rate: 1/hour}
  - {name: sessions, key: cookie.sid, rate: 1/hour}
  - {name: keys, key: header.x-api-key, rate: 1/hour}`, nil)
	for i, step := range []struct{ got, want int }{
		{s.post("/ann/login", "x").status, 200},
		{s.post("/%61nn//login?a=b", "x").status, 429},
		{s.get("/ann/login").status, 200},
		{s.get("/", "Cookie", "a=b; sid=1").status, 200},
		{s.get("/", "Cookie", "sid=1").status, 429},
		{s.get("/", "X-Api-Key", "k").status, 200},
		{s.get("/", "x-api-key", "k").status, 429},
		{s.get("/", "X-Api-Key", "a", "X-Api-Key", "b").status, 400},
	} {
		if step.got != step.want {
			t.Errorf("step %d: got %d, want %d", i+1, step.got, step.want)
		}
	}
}

func clientAddress(t *testing.T, f front) {
	for trusted, second := range map[string]int{"[]": 429, "[127.0.0.1]": 200} {
		s := startSite(t, f, "{trusted_proxies: "+trusted+", limits: {name: address, key: ip, rate: 1/hour}}", nil)
		from := func(address string) int {
			return s.get("/", "X-Forwarded-For", address, "X-Envoy-External-Address", address).status
		}
		if a, b, again := from("192.0.2.1"), from("192.0.2.2"), from("198.51.100.9, 192.0.2.1"); a != 200 || b != second || again != 429 {
			t.Errorf("trusting %s: got %d, %d and %d", trusted, a, b, again)
		}
	}
}

func callers(t *testing.T, f front) {
	issuer, billing := callertest.NewIssuer(t), callertest.NewBilling(t)
	billing.Set("first", `{"id": 7}`)
	billing.Set("second", `{"id": 7}`)
	s := startSite(t, f, issuer.Section()+"\n"+billing.Section("timeout: 10s")+`
limits:
  - {name: users, key: jwt.sub, rate: 1/hour}
  - {name: customers, key: customer.id, rate: 1/hour}`, nil)
	for i, step := range []struct{ got, want int }{
		{s.get("/", "Authorization", "Bearer "+issuer.Token("ann", nil)).status, 200},
		{s.get("/", "Authorization", "Bearer "+issuer.Token("bob", nil)).status, 200},
		{s.get("/", "Authorization", "Bearer "+issuer.Token("ann", nil)).status, 429},
		{s.get("/", "X-Api-Key", "first").status, 200},
		{s.get("/", "X-Api-Key", "second").status, 429},
	} {
		if step.got != step.want {
			t.Errorf("step %d: got %d, want %d", i+1, step.got, step.want)
		}
	}
}

func malformed(t *testing.T, f front) {
	startSite(t, f, "limits: {name: all, rate: 9/hour}", nil).expect("/public/%2e%2e/admin", 400)
}

func pacing(t *testing.T, f front) {
	s := startSite(t, f, "limits: {name: paced, rate: 3/s, burst: 1, max_delay: 10s}", nil)
	began := time.Now()
	if got := countStatuses(s.getAtOnce("/", 3)); got[200] != 3 || time.Since(began) < 600*time.Millisecond {
		t.Errorf("got %v in %v", got, time.Since(began))
	}
}

func failedLogins(t *testing.T, f front) {
	s := startSite(t, f, "limits: {name: logins, rate: 5/15m, count_status: [401]}", func(w http.ResponseWriter, r *http.Request) {
		time.Sleep(20 * time.Millisecond)
		if r.URL.Path == "/wrong" {
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
	if got := countStatuses(s.getAtOnce("/right", 12)); got[200] != 12 {
		t.Errorf("good logins: %v", got)
	}
	if got := countStatuses(s.getAtOnce("/wrong", 20)); got[401] != 5 || got[429] != 15 {
		t.Errorf("guesses: %v", got)
	}
}

func reports(t *testing.T, f front) {
	s := startSite(t, f, "limits: {name: tokens, key: path, rate: 100/hour, unit: tokens}", func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Headgate-Units") != "" {
			t.Error("a client's report reached the backend")
		}
		if r.URL.Path == "/header" {
			w.Header().Set("Headgate-Units", "tokens=150")
			return
		}
		flush(w, "working")
		w.Header().Set(http.TrailerPrefix+"Headgate-Units", "tokens=150")
		w.Header().Set(http.TrailerPrefix+"Checksum", "7")
	})
	for _, path := range []string{"/header", "/trailer"} {
		got := s.get(path, "Headgate-Units", "tokens=0")
		if got.status != 200 || strings.Contains(fmt.Sprint(got), "Headgate-") || path == "/trailer" && got.trailer.Get("Checksum") != "7" {
			t.Errorf("%s: %+v", path, got)
		}
		s.expect(path, 429)
	}
}

func bytesCharged(t *testing.T, f front) {
	s := startSite(t, f, "{costs: {per_kib: 1}, limits: {name: kib, key: path, rate: 250/day, unit: request_units}}", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = w.Write(body)
	})
	text := strings.Repeat("0123456789abcdef", 100<<10/16)
	for path, body := range map[string]io.Reader{"/stated": strings.NewReader(text), "/chunked": io.MultiReader(strings.NewReader(text))} {
		if got := s.do(s.request(t.Context(), http.MethodPost, path, body)); got.body != text {
			t.Fatalf("%s: %d with %d bytes", path, got.status, len(got.body))
		}
		// With nothing more to charge, the balance of 50 shows once the estimate has fallen.
		nodetest.Eventually(t, "200 KiB are charged", func() bool {
			left := s.get(path).header.Get("Ratelimit")
			return strings.Contains(left, "r=49;") || strings.Contains(left, "r=50;")
		})
	}
}

func abandonedCost(t *testing.T, f front) {
	s := startSite(t, f, `
limits:
  - {name: tokens, rate: 100/day, unit: tokens, estimate: 100}
  - {name: slot, concurrent: 1}`, func(w http.ResponseWriter, r *http.Request) {
		flush(w, "working\n")
		stay(r, nil)
	}, "--upstream-grace=0s")
	body, leave := s.open("/")
	_, err := body.ReadString('\n')
	must(t, err)
	leave()
	nodetest.Eventually(t, "the slot is free and the tokens are spent", func() bool {
		return strings.Contains(s.get("/").body, `"violated-policies":["tokens"]`)
	})
}

func slotUntilEnd(t *testing.T, f front) {
	release := make(chan struct{})
	s := startSite(t, f, "limits: {name: one, concurrent: 1}", func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/long" {
			flush(w, "begun\n")
			stay(r, release)
		}
	})
	body, _ := s.open("/long")
	_, err := body.ReadString('\n')
	must(t, err)
	s.expect("/", 429)
	close(release)
	_, err = io.ReadAll(body)
	must(t, err)
	s.expect("/", 200, 200)
}

func slotOfLeaver(t *testing.T, f front) {
	arrived := make(chan struct{}, 1)
	s := startSite(t, f, "limits: {name: one, concurrent: 1}", func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/poll" {
			arrived <- struct{}{}
			stay(r, nil)
		}
	}, "--upstream-grace=0s")
	leave := s.hold("/poll")
	<-arrived
	s.expect("/", 429)
	leave()
	s.eventually("/", 200)
}

func tunnel(t *testing.T, f front) {
	s := startSite(t, f, "{shedding: {max_in_flight: 1}, limits: {name: one, key: path, concurrent: 1}}", func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Upgrade") == "" {
			return
		}
		if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			defer conn.Close()
			_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
			_, _ = io.Copy(io.Discard, conn)
		}
	})
	_, leave := s.open("/socket", "Connection", "Upgrade", "Upgrade", "websocket")
	s.expect("/other", 200)
	s.expect("/socket", 429)
	leave()
	s.eventually("/socket", 200)
}

func shedding(t *testing.T, f front) {
	s := startSite(t, f, "shedding: {groups: {name: polls, match: {path: /poll}, max_in_flight: 1}}", func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/poll" {
			stay(r, nil)
		}
	})
	leave := s.hold("/poll")
	s.awaitMetric(`headgate_shed_in_flight{group="polls"}`, 1)
	if got := s.get("/poll"); got.status != 503 || got.header.Get("Retry-After") == "" {
		t.Errorf("got %+v", got)
	}
	s.expect("/", 200)
	leave()
	s.awaitMetric(`headgate_shed_in_flight{group="polls"}`, 0)
}

func firstEvent(t *testing.T, f front) {
	next := make(chan struct{})
	s := startSite(t, f, "shedding: {max_in_flight: 1}", func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/events" {
			w.Header().Set("Content-Type", "text/event-stream")
			flush(w, ": keep-alive\n\n")
			stay(r, next)
			flush(w, "data: first\n\n")
			stay(r, nil)
		}
	})
	body, _ := s.open("/events")
	_, err := body.ReadString('\n')
	must(t, err)
	if held := s.Metrics()["headgate_shed_in_flight"]; held != 1 {
		t.Errorf("after a keep-alive, %v are in flight", held)
	}
	close(next)
	s.awaitMetric("headgate_shed_in_flight", 0)
	s.expect("/", 200)
}

func slowUpload(t *testing.T, f front) {
	arrived := make(chan struct{}, 1)
	s := startSite(t, f, "shedding: {max_in_flight: 1}", func(w http.ResponseWriter, r *http.Request) {
		arrived <- struct{}{}
		body, _ := io.ReadAll(r.Body)
		flush(w, string(body))
	})
	body, upload := io.Pipe()
	answered := make(chan answer)
	go func() { answered <- s.do(s.request(t.Context(), http.MethodPost, "/", body)) }()
	_, _ = io.WriteString(upload, "slow")
	<-arrived
	s.awaitMetric("headgate_shed_in_flight", 0)
	upload.Close()
	if got := <-answered; got.body != "slow" {
		t.Errorf("got %+v", got)
	}
}

const hotPages = "hot_keys: {name: pages, shared: true, threshold: 0.5/h, ttl: 1h}"

func coalescing(t *testing.T, f front) {
	var reads atomic.Int64
	page := strings.Repeat("page", 5<<10) // Two chunks: on a busy machine, many would outlast the waiters' patience.
	s := startSite(t, f, hotPages, func(w http.ResponseWriter, _ *http.Request) {
		reads.Add(1)
		time.Sleep(300 * time.Millisecond)
		w.Header().Set("Content-Length", fmt.Sprint(len(page)))
		_, _ = io.WriteString(w, page)
	})
	s.expect("/", 200) // The read that finds the key hot is not shared.
	collapsed := 0
	for _, got := range s.getAtOnce("/", 30) {
		if got.body != page {
			t.Fatalf("got %d with %d bytes", got.status, len(got.body))
		}
		collapsed += strings.Count(got.header.Get("Cache-Status"), "collapsed")
	}
	if reads.Load() > 2 || collapsed == 0 {
		t.Errorf("%d reads of the backend, and %d answers were coalesced", reads.Load(), collapsed)
	}
}

// warm reads a path until it comes from the cache.
func (s *site) warm(path string, header ...string) (hit answer) {
	s.t.Helper()
	nodetest.Eventually(s.t, path+" is cached", func() bool {
		hit = s.get(path, header...)
		return strings.Contains(hit.header.Get("Cache-Status"), "hit")
	})
	return hit
}

func cachedAnswers(t *testing.T, f front) {
	const page = "\x89PNG\xff\x00 and so on"
	var reads atomic.Int64
	s := startSite(t, f, hotPages+"\nlimits: {name: all, rate: 1000/hour}", func(w http.ResponseWriter, r *http.Request) {
		reads.Add(1)
		w.Header()["Link"] = []string{"</a>", "</b>"}
		w.Header().Set("Content-Type", "image/png")
		w.Header().Set("ETag", `"v1"`)
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(page))
	})
	hit := s.warm("/")
	before := reads.Load()
	if hit.body != page || hit.header.Get("Content-Type") != "image/png" || len(hit.header["Link"]) != 2 || hit.header.Get("Ratelimit") == "" {
		t.Errorf("a hit: %+v", hit)
	}
	if got := s.get("/", "If-None-Match", `"v1"`); got.status != 304 {
		t.Errorf("a conditional read: %+v", got)
	}
	if got := s.get("/", "Range", "bytes=1-3"); got.status != 206 || got.body != "PNG" {
		t.Errorf("a range: %+v", got)
	}
	if got := s.do(s.request(t.Context(), http.MethodHead, "/", nil)); got.header.Get("Content-Length") != fmt.Sprint(len(page)) {
		t.Errorf("HEAD: %+v", got)
	}
	if reads.Load() != before {
		t.Error("one of them reached the backend")
	}
}

func privateAnswers(t *testing.T, f front) {
	var reads atomic.Int64
	s := startSite(t, f, hotPages, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/private" {
			w.Header().Set("Cache-Control", "private")
			fmt.Fprint(w, reads.Add(1))
		}
		fmt.Fprint(w, r.Header.Get("Authorization"))
	})
	for _, user := range []string{"ann", "", "bob", "ann"} {
		var header []string
		if user != "" {
			header = []string{"Authorization", user}
		}
		if got := s.warm("/", header...); got.body != user {
			t.Errorf("%q got the page of %q", user, got.body)
		}
	}
	if s.getAtOnce("/private", 10); reads.Load() != 10 {
		t.Errorf("10 reads of a private page were answered by %d", reads.Load())
	}
}

func invalidation(t *testing.T, f front) {
	var version atomic.Int64
	s := startSite(t, f, hotPages, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			version.Add(1)
		}
		fmt.Fprint(w, version.Load())
	})
	s.warm("/item")
	s.post("/item", "new")
	if got := s.get("/item"); got.body != "1" {
		t.Errorf("after the write: %+v", got)
	}
}

func leaderLeaves(t *testing.T, f front) {
	var slow atomic.Bool
	leading := make(chan struct{}, 10)
	s := startSite(t, f, hotPages, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet && slow.Load() {
			leading <- struct{}{}
			time.Sleep(300 * time.Millisecond)
		}
		fmt.Fprint(w, "page")
	})
	s.warm("/")
	s.post("/", "new")
	slow.Store(true)
	leave := s.hold("/")
	<-leading
	time.AfterFunc(100*time.Millisecond, leave)
	for _, got := range s.getAtOnce("/", 5) {
		if got.body != "page" {
			t.Errorf("a waiter got %+v", got)
		}
	}
}
