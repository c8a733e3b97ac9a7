// Package extproc tests the external processor behind a stand-in for Envoy, and
// runs one table of behaviours through both it and the proxy.
package extproc

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	filterpb "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_proc/v3"
	extprocpb "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/headgate-go/headgate/e2e/envoysim"
	"github.com/headgate-go/headgate/internal/testkit/nodetest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A front changes the Envoy of deploy/envoy/ext-proc.yaml. The nil front is Headgate's own proxy.
type front func(*envoysim.Config)

func shipped(*envoysim.Config) {}

// withBodies is an Envoy that always sends bodies, and takes no overrides.
func withBodies(request, response filterpb.ProcessingMode_BodySendMode) front {
	return func(c *envoysim.Config) {
		c.Filter.AllowModeOverride = false
		c.Filter.ProcessingMode = &filterpb.ProcessingMode{
			RequestBodyMode: request, RequestTrailerMode: filterpb.ProcessingMode_SEND,
			ResponseBodyMode: response, ResponseTrailerMode: filterpb.ProcessingMode_SEND,
		}
	}
}

func withoutOverrides(c *envoysim.Config) { c.Filter.AllowModeOverride = false }

// site is a backend behind a front.
type site struct {
	*nodetest.Node
	t       *testing.T
	url     string
	client  *http.Client
	backend *httptest.Server

	mu sync.Mutex
	// messages counts what Envoy has sent, by kind, such as "request_body".
	messages map[string]int
}

func startSite(t *testing.T, f front, policy string, backend http.HandlerFunc, flags ...string) *site {
	t.Helper()
	if backend == nil {
		backend = func(http.ResponseWriter, *http.Request) {}
	}
	transport := &http.Transport{MaxIdleConnsPerHost: 1000, DisableCompression: true}
	s := &site{t: t, client: &http.Client{Transport: transport}, backend: httptest.NewServer(backend), messages: map[string]int{}}
	t.Cleanup(func() {
		transport.CloseIdleConnections()
		s.backend.CloseClientConnections()
		s.backend.Close()
	})
	if f == nil {
		s.Node = nodetest.Start(t, policy, append(flags, "--upstream="+s.backend.URL)...)
		s.url = s.Proxy
		return s
	}
	s.Node = nodetest.Start(t, policy, flags...)
	config := envoysim.Shipped(t, nodetest.Path(t, "deploy/envoy/ext-proc.yaml"))
	config.Processor = s.GRPC
	config.Upstream = s.backend.URL
	config.Filter.MessageTimeout = durationpb.New(20 * time.Second) // A busy machine is no hung processor.
	config.Sent = func(m *extprocpb.ProcessingRequest) {
		s.mu.Lock()
		defer s.mu.Unlock()
		sent := m.ProtoReflect()
		s.messages[string(sent.WhichOneof(sent.Descriptor().Oneofs().ByName("request")).Name())]++
	}
	f(&config)
	s.url = envoysim.Start(t, config)
	return s
}

func (s *site) sent(kind string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.messages[kind]
}

type answer struct {
	status          int
	header, trailer http.Header
	body            string
}

// request takes header names and values in turn.
func (s *site) request(ctx context.Context, method, path string, body io.Reader, header ...string) *http.Request {
	r, err := http.NewRequestWithContext(ctx, method, s.url+path, body)
	if err != nil {
		panic(err)
	}
	for pair := range slices.Chunk(header, 2) {
		r.Header.Add(pair[0], pair[1])
	}
	return r
}

func (s *site) do(r *http.Request) answer {
	response, err := s.client.Do(r)
	if err != nil {
		s.t.Error(err)
		return answer{}
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		s.t.Error(err)
	}
	return answer{response.StatusCode, response.Header, response.Trailer, string(body)}
}

func (s *site) get(path string, header ...string) answer {
	return s.do(s.request(s.t.Context(), http.MethodGet, path, nil, header...))
}

func (s *site) post(path, body string, header ...string) answer {
	return s.do(s.request(s.t.Context(), http.MethodPost, path, strings.NewReader(body), header...))
}

// expect gets the path once for each status.
func (s *site) expect(path string, statuses ...int) {
	s.t.Helper()
	for i, want := range statuses {
		if got := s.get(path); got.status != want {
			s.t.Fatalf("request %d for %s: got %d %s, want %d", i+1, path, got.status, got.body, want)
		}
	}
}

func (s *site) eventually(path string, status int) {
	s.t.Helper()
	nodetest.Eventually(s.t, path+" gets "+http.StatusText(status), func() bool { return s.get(path).status == status })
}

func (s *site) awaitMetric(series string, want float64) {
	s.t.Helper()
	nodetest.Eventually(s.t, series+" settles", func() bool {
		got, ok := s.Metrics()[series]
		return ok && got == want
	})
}

// getAtOnce returns the answers to many requests that are sent together.
func (s *site) getAtOnce(path string, requests int) []answer {
	answers := make([]answer, requests)
	var all sync.WaitGroup
	for i := range answers {
		all.Go(func() { answers[i] = s.get(path) })
	}
	all.Wait()
	return answers
}

func countStatuses(answers []answer) map[int]int {
	counts := map[int]int{}
	for _, a := range answers {
		counts[a.status]++
	}
	return counts
}

// open returns a response whose header has come, and what hangs up on it.
func (s *site) open(path string, header ...string) (body *bufio.Reader, leave func()) {
	s.t.Helper()
	response, err := s.client.Do(s.request(s.t.Context(), http.MethodGet, path, nil, header...))
	must(s.t, err)
	s.t.Cleanup(func() { response.Body.Close() })
	if response.StatusCode >= http.StatusMultipleChoices {
		s.t.Fatalf("%s got %s", path, response.Status)
	}
	return bufio.NewReader(response.Body), func() { response.Body.Close() }
}

// hold sends a request, and returns what hangs up on it.
func (s *site) hold(path string) (leave func()) {
	ctx, cancel := context.WithCancel(s.t.Context())
	go func() {
		if response, err := s.client.Do(s.request(ctx, http.MethodGet, path, nil)); err == nil {
			<-ctx.Done()
			response.Body.Close()
		}
	}()
	return cancel
}

func flush(w http.ResponseWriter, text string) {
	_, _ = io.WriteString(w, text)
	_ = http.NewResponseController(w).Flush()
}

// stay keeps a response open until release is closed or sent to, or its request ends.
func stay(r *http.Request, release <-chan struct{}) {
	select {
	case <-release:
	case <-r.Context().Done():
	}
}

func contains(t *testing.T, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("missing %q in:\n%s", want, text)
		}
	}
}
