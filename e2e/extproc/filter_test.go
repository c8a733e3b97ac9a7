package extproc

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	filterpb "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_proc/v3"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/headgate-go/headgate/e2e/envoysim"
	"github.com/headgate-go/headgate/internal/testkit/nodetest"
)

func sayHello(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "hello") }

func TestBodiesAreAskedForOnlyWhenARuleNeedsThem(t *testing.T) {
	t.Parallel()
	s := startSite(t, shipped, `
shedding: {}
limits:
  - {name: rate, key: ip, rate: 100/s}
  - {name: failures, key: ip, rate: 100/s, count_status: [401]}
  - {name: slots, match: {path: /report}, concurrent: 1}`, sayHello)
	s.post("/", "text")
	if s.sent("request_body")+s.sent("response_body") != 0 {
		t.Errorf("under rate limits and shedding: %v", s.messages)
	}
	if got := s.post("/report", "text"); got.header.Get("Content-Length") != "5" || s.sent("request_body") != 0 || s.sent("response_body") == 0 {
		t.Errorf("under a concurrency limit: %v and %+v", s.messages, got)
	}
	if log := s.Log(); strings.Contains(log, "WARN") {
		t.Errorf("the shipped configuration causes a warning:\n%s", log)
	}
}

func TestBufferedResponsesAreChargedAndShared(t *testing.T) {
	t.Parallel()
	both := withBodies(filterpb.ProcessingMode_BUFFERED, filterpb.ProcessingMode_BUFFERED)
	table := behaviourTable{"reports": reports, "bytes": bytesCharged, "cache": cachedAnswers, "body": bodyKey, "tokens": modelTokens, "stream": modelStream}
	table.run(t, map[string]front{"buffered": both})
}

func TestAnEndThatNeverComesIsAGap(t *testing.T) {
	t.Parallel()
	s := startSite(t, withoutOverrides, hotPages+"\nlimits: [{name: slots, concurrent: 50}, {name: rate, rate: 100/s}]", sayHello)
	for range 12 {
		if got := s.get("/"); got.body != "hello" {
			t.Fatalf("got %+v", got)
		}
	}
	s.awaitMetric(`headgate_limit_not_enforced{cause="body_not_sent",limit="slots"}`, 1)
	s.WaitLog("set allow_mode_override")
	if _, named := s.Metrics()[`headgate_limit_not_enforced{cause="body_not_sent",limit="rate"}`]; named {
		t.Error("a limit that needs no body has the gap too")
	}
}

func TestWithoutEnvoysAttributeOnlyATrustedEnvoyNamesTheClient(t *testing.T) {
	t.Parallel()
	withoutAttribute := func(c *envoysim.Config) { c.Filter.RequestAttributes = nil }
	const limit = "limits: {name: address, key: ip, rate: 1/hour}"

	s := startSite(t, withoutAttribute, limit, nil)
	for range 10 {
		s.expect("/", 200) // All clients are not taken for one.
	}
	s.awaitMetric(`headgate_limit_not_enforced{cause="key_missing",limit="address"}`, 1)
	s.WaitLog("add source.address")

	s = startSite(t, withoutAttribute, "trusted_proxies: 127.0.0.1\n"+limit, nil)
	client := dial(t, s.Node)
	for range 2 { // Without use_remote_address, Envoy adds no X-Forwarded-For.
		if _, got, err := play(t.Context(), client, requestHeaders("GET", "/")); got != 0 || err != nil {
			t.Errorf("a client that Envoy does not name: %d, %v", got, err)
		}
	}
	s.expect("/", 200, 429)
}

func TestAWaitGetsMoreTimeAndEndsBeforeEnvoyGivesUp(t *testing.T) {
	t.Parallel()
	s := startSite(t, func(c *envoysim.Config) {
		c.Filter.FailureModeAllow = false
		c.Filter.MessageTimeout = durationpb.New(1500 * time.Millisecond)
		c.Filter.MaxMessageTimeout = durationpb.New(4 * time.Second)
	}, "limits: {name: paced, rate: 30/min, burst: 1, max_delay: 1m}", nil, "--ext-proc-timeout=4s")
	// The second waits two seconds. The third would wait four, and so is denied.
	if got := countStatuses(s.getAtOnce("/", 3)); got[200] != 2 || got[429] != 1 {
		t.Errorf("got %v", got)
	}
}

func TestAnEnvoyThatWillNotWaitIsNamed(t *testing.T) {
	t.Parallel()
	s := startSite(t, func(c *envoysim.Config) {
		c.Filter.MessageTimeout = durationpb.New(time.Second)
		c.Filter.MaxMessageTimeout = nil
	}, "limits: {name: paced, key: path, rate: 3/min, burst: 1, max_delay: 1m}", nil)
	for path := range strings.SplitSeq("abcdefghijkl", "") {
		s.expect("/"+path, 200)
		s.hold("/" + path)
	}
	s.WaitLog("set the filter's max_message_timeout")
}

func TestEnvoysOwnRepliesFreeTheSlot(t *testing.T) {
	t.Parallel()
	for _, old := range []bool{false, true} {
		s := startSite(t, func(c *envoysim.Config) { c.Old = old }, "{shedding: {}, limits: {name: one, concurrent: 1}}", nil)
		s.backend.Close()
		for range 3 {
			s.expect("/", 503)
			s.awaitMetric("headgate_shed_in_flight", 0)
		}
	}
}

func TestObservabilityModeCountsButEnforcesNothing(t *testing.T) {
	t.Parallel()
	s := startSite(t, func(c *envoysim.Config) { c.Filter.ObservabilityMode = true }, "{shedding: {}, limits: {name: hourly, rate: 2/hour}}", sayHello)
	s.expect("/", 200, 200, 200)
	s.awaitMetric(`headgate_decisions_total{limit="hourly",result="denied"}`, 1)
	s.awaitMetric("headgate_shed_in_flight", 0)
	s.WaitLog("observability mode")
}

func TestRequestsBeyondTheBoundGet503AndStreamsDoNotCount(t *testing.T) {
	t.Parallel()
	arrived := make(chan struct{}, 1)
	accessLog := filepath.Join(t.TempDir(), "access.log")
	s := startSite(t, shipped, "limits: {name: slots, concurrent: 9}", func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/events":
			flush(w, "data: 1\n\n")
			stay(r, nil)
		case "/poll":
			arrived <- struct{}{}
			stay(r, nil)
		}
	}, "--max-requests=1", "--access-log="+accessLog)
	s.open("/events")
	s.open("/events")
	s.hold("/poll")
	<-arrived
	if got := s.get("/"); got.status != 503 || got.header.Get("Retry-After") != "1" || !strings.Contains(got.body, "too many requests in flight") {
		t.Errorf("got %+v", got)
	}
	nodetest.Eventually(t, "the refusal is logged", func() bool {
		lines, _ := os.ReadFile(accessLog)
		return strings.Contains(string(lines), `"decision":"refused"`)
	})
}

func TestADrainLetsResponsesEnd(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	s := startSite(t, func(c *envoysim.Config) { c.Filter.FailureModeAllow = false }, "limits: {name: slots, concurrent: 9}", func(w http.ResponseWriter, r *http.Request) {
		flush(w, "begun, ")
		stay(r, release)
		flush(w, "ended")
	})
	body, _ := s.open("/")
	s.Signal(syscall.SIGTERM)
	s.WaitLog("draining")
	time.Sleep(200 * time.Millisecond) // for the listener to close
	close(release)
	if text, err := io.ReadAll(body); string(text) != "begun, ended" {
		t.Errorf("got %q, %v", text, err)
	}
	if ended := s.Wait(); !ended.Success() || strings.Contains(s.Log(), "cut off") {
		t.Errorf("%v\n%s", ended, s.Log())
	}
}

func TestTheShippedPolicyWorksBehindTheShippedEnvoy(t *testing.T) {
	t.Parallel()
	s := startSite(t, shipped, nodetest.ReadFile(t, "deploy/envoy/ext-proc-policy.yaml"), func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusUnauthorized)
	})
	for i, want := range []int{401, 401, 401, 401, 401, 429} {
		if got := s.post("/login", "guess", "X-Api-Key", "k"); got.status != want {
			t.Errorf("guess %d: %+v", i+1, got)
		}
	}
}
