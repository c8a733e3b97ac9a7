package replicas

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headgate-go/headgate/internal/testkit/nodetest"
)

func TestReplicaTwentyTimesSlowerGetsUnderAQuarterOfTheFastOnesTraffic(t *testing.T) {
	t.Parallel()
	for callers, each := range map[int]int{1: 150, 2: 100, 32: 30} {
		t.Run(fmt.Sprint(callers, " at a time"), func(t *testing.T) {
			t.Parallel()
			fast, slow := startBackend(t, "fast", taking(10*time.Millisecond)), startBackend(t, "slow", taking(200*time.Millisecond))
			n, c := nodetest.Start(t, "limits: []", upstreamFlags(slow.URL, fast.URL)...), newCaller(t)
			together(callers, each, func(int) { c.get(n.Proxy) })
			t.Logf("slow %d, fast %d", slow.requests.Load(), fast.requests.Load())
			if 4*slow.requests.Load() >= fast.requests.Load() {
				t.Fail()
			}
		})
	}
}

func TestReplicaThatFailsFastAttractsNoTraffic(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(http.ResponseWriter, *http.Request) bool{
		"503": func(w http.ResponseWriter, _ *http.Request) bool {
			w.WriteHeader(http.StatusServiceUnavailable)
			return true
		},
		"hang-up": func(http.ResponseWriter, *http.Request) bool { panic(http.ErrAbortHandler) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			good, bad := startBackend(t, "good", taking(20*time.Millisecond)), startBackend(t, "bad", fail)
			n, c := nodetest.Start(t, "limits: []", upstreamFlags(bad.URL, good.URL)...), newCaller(t)
			together(16, 30, func(int) { c.get(n.Proxy) })
			t.Logf("failing %d, good %d", bad.requests.Load(), good.requests.Load())
			if 8*bad.requests.Load() >= good.requests.Load() {
				t.Fail()
			}
		})
	}
}

func TestOnlyAnIdempotentRequestGoesToASecondReplicaOnceItWasSent(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		method  string
		size    int
		arrives int64
	}{{"GET", 0, 2}, {"POST", 0, 1}, {"POST", 10, 1}, {"POST", 100_000, 1}, {"DELETE", 0, 1}} {
		var arrivals atomic.Int64
		crash := func(http.ResponseWriter, *http.Request) bool {
			arrivals.Add(1)
			panic(http.ErrAbortHandler)
		}
		n := nodetest.Start(t, "limits: []", upstreamFlags(startBackend(t, "a", crash).URL, startBackend(t, "b", crash).URL, startBackend(t, "c", crash).URL)...)
		got := newCaller(t).send(c.method, n.Proxy, strings.NewReader(strings.Repeat("x", c.size)))
		if got.status != http.StatusBadGateway || arrivals.Load() != c.arrives {
			t.Errorf("%+v: got %d after %d arrivals", c, got.status, arrivals.Load())
		}
		n.Kill()
	}
}

func TestReadThatTimesOutAtAHungReplicaGoesToAnother(t *testing.T) {
	t.Parallel()
	hung := startBackend(t, "hung", func(_ http.ResponseWriter, r *http.Request) bool {
		<-r.Context().Done()
		return true
	})
	n, c := nodetest.Start(t, "limits: []", append(upstreamFlags(hung.URL, startBackend(t, "good", nil).URL), "--upstream-timeout=1s")...), newCaller(t)
	for i := 0; i < 500 && hung.requests.Load() == 0; i++ {
		if got := c.get(n.Proxy); got.body != "good" {
			t.Fatalf("got %+v", got)
		}
	}
	if hung.requests.Load() == 0 {
		t.Error("the hung replica was never tried")
	}
}

func TestBusyConnectionIsReplacedAtItsGreatestAge(t *testing.T) {
	t.Parallel()
	b := startBackend(t, "", func(w http.ResponseWriter, r *http.Request) bool {
		fmt.Fprint(w, r.RemoteAddr)
		return true
	})
	for _, scheme := range []string{"http://", "h2c://"} {
		n, c := nodetest.Start(t, "limits: []", "--upstream", scheme+b.address(), "--upstream-max-age=500ms"), newCaller(t)
		first, began := c.get(n.Proxy).body, time.Now()
		if c.get(n.Proxy).body != first && time.Since(began) < 100*time.Millisecond {
			t.Errorf("%s: a young connection was not used again", scheme)
		}
		nodetest.Eventually(t, "a new connection is used", func() bool { return c.get(n.Proxy).body != first })
	}
}
