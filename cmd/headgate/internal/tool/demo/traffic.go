package demo

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	// maxInFlight bounds the demo's sockets on a machine that cannot keep up.
	maxInFlight = 1000
	// clientTimeout is far longer than the shedder lets anything wait.
	clientTimeout = 10 * time.Second
)

// A stream is requests of one kind, which arrive at random and do not wait for
// each other's answers.
type stream struct {
	perSecond    int
	method, path string
	// command, if set, goes to the key-value gateway instead.
	command []string
	// The API key or the store's user is caller, with a number if there are several callers.
	caller  string
	callers int
}

// An outcome is what became of one request.
type outcome int

const (
	served outcome = iota
	limited
	shed
	failed
	outcomes
)

// These describe each outcome but served, as clients see it.
var (
	httpLabels  = [outcomes]string{limited: "limited with 429", shed: "shed with 503", failed: "failed"}
	storeLabels = [outcomes]string{limited: "limited with THROTTLED", shed: "shed with OVERLOADED", failed: "failed"}
)

// results are what a stream's clients saw.
type results struct {
	labels [outcomes]string

	mu        sync.Mutex
	sent      int
	counts    [outcomes]int
	latencies []time.Duration // of those served
}

func (t *results) add(o outcome, latency time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sent++
	t.counts[o]++
	if o == served {
		t.latencies = append(t.latencies, latency)
	}
}

// String accounts for every request sent.
func (t *results) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%5d sent, %5d served", t.sent, t.counts[served])
	if len(t.latencies) > 0 {
		slices.Sort(t.latencies)
		fmt.Fprintf(&text, " (p95 %d ms)", t.latencies[len(t.latencies)*95/100].Milliseconds())
	}
	for o := limited; o < outcomes; o++ {
		if t.counts[o] > 0 {
			fmt.Fprintf(&text, ", %d %s", t.counts[o], t.labels[o])
		}
	}
	return text.String()
}

// clients send streams to the proxy and to the key-value gateway.
type clients struct {
	proxy    string
	http     *http.Client
	store    *storeClients
	inFlight chan struct{}
}

func newClients(proxy, gateway string) *clients {
	return &clients{
		proxy:    proxy,
		http:     &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: maxInFlight}, Timeout: clientTimeout},
		store:    &storeClients{gateway: gateway, idle: map[string][]net.Conn{}},
		inFlight: make(chan struct{}, maxInFlight),
	}
}

func (c *clients) close() {
	c.http.CloseIdleConnections()
	c.store.close()
}

// play sends the streams together for d, and waits for the last answer.
func (c *clients) play(ctx context.Context, d time.Duration, streams ...stream) []*results {
	perStream := make([]*results, len(streams))
	end := time.Now().Add(d)
	var all sync.WaitGroup
	for i, s := range streams {
		send := c.send
		perStream[i] = &results{labels: httpLabels}
		if s.command != nil {
			send = c.store.send
			perStream[i].labels = storeLabels
		}
		all.Go(func() {
			for next := time.Now(); next.Before(end) && time.Now().Before(end) && ctx.Err() == nil; {
				c.inFlight <- struct{}{}
				all.Go(func() {
					start := time.Now()
					o := send(ctx, s)
					perStream[i].add(o, time.Since(start))
					<-c.inFlight
				})
				next = next.Add(time.Duration(rand.ExpFloat64() * float64(time.Second) / float64(s.perSecond)))
				time.Sleep(time.Until(next))
			}
		})
	}
	all.Wait()
	return perStream
}

// send makes one of a stream's HTTP requests.
func (c *clients) send(ctx context.Context, s stream) outcome {
	request, err := http.NewRequestWithContext(ctx, s.method, c.proxy+s.path, nil)
	if err != nil {
		return failed
	}
	key := s.caller
	if s.callers > 1 {
		key = fmt.Sprintf("%s-%d", s.caller, 1+rand.IntN(s.callers))
	}
	request.Header.Set("X-Api-Key", key)
	response, err := c.http.Do(request)
	if err != nil {
		return failed
	}
	defer response.Body.Close()
	if _, err := io.Copy(io.Discard, response.Body); err != nil {
		return failed
	}
	switch response.StatusCode {
	case http.StatusOK:
		return served
	case http.StatusTooManyRequests:
		return limited
	case http.StatusServiceUnavailable:
		return shed
	}
	return failed
}
