// Package replicas tests the binary's routing, its replicas, and the ways in which
// it learns a client's address. It has only tests.
package replicas

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// backend is a replica that answers with its name and the length of the request's body.
type backend struct {
	*httptest.Server
	name     string
	requests atomic.Int64
	// behave, if set, runs first, and reports whether it has answered.
	behave func(http.ResponseWriter, *http.Request) bool
}

func startBackend(t *testing.T, name string, behave func(http.ResponseWriter, *http.Request) bool) *backend {
	b := &backend{name: name, behave: behave}
	b.listen(t, "127.0.0.1:0")
	return b
}

func (b *backend) listen(t *testing.T, address string) {
	t.Helper()
	listener, err := net.Listen("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	protocols := new(http.Protocols)
	protocols.SetHTTP1(true)
	protocols.SetUnencryptedHTTP2(true)
	b.Server = &httptest.Server{Listener: listener, Config: &http.Server{Handler: b, Protocols: protocols}}
	b.Start()
	t.Cleanup(b.Close)
}

func (b *backend) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	b.requests.Add(1)
	size, _ := io.Copy(io.Discard, r.Body)
	if b.behave == nil || !b.behave(w, r) {
		w.Header().Set("Body-Size", fmt.Sprint(size))
		_, _ = io.WriteString(w, b.name)
	}
}

func (b *backend) address() string { return b.Listener.Addr().String() }

// kill closes the listener and every connection, as the end of a process does.
func (b *backend) kill() {
	b.Config.Close()
}

func taking(d time.Duration) func(http.ResponseWriter, *http.Request) bool {
	return func(http.ResponseWriter, *http.Request) bool {
		time.Sleep(d)
		return false
	}
}

func upstreamFlags(urls ...string) (flags []string) {
	for _, url := range urls {
		flags = append(flags, "--upstream", url)
	}
	return flags
}

type answer struct {
	status int
	header http.Header
	body   string
}

// caller is safe for concurrent use.
type caller struct {
	t      *testing.T
	client *http.Client
}

func newCaller(t *testing.T) caller {
	transport := &http.Transport{MaxIdleConnsPerHost: 100}
	t.Cleanup(transport.CloseIdleConnections)
	return caller{t, &http.Client{Transport: transport, Timeout: 30 * time.Second}}
}

// send takes header names and values in turn.
func (c caller) send(method, url string, body io.Reader, header ...string) answer {
	r, err := http.NewRequestWithContext(c.t.Context(), method, url, body)
	if err != nil {
		c.t.Error(err)
		return answer{}
	}
	for pair := range slices.Chunk(header, 2) {
		r.Header.Add(pair[0], pair[1])
	}
	res, err := c.client.Do(r)
	if err != nil {
		c.t.Error(err)
		return answer{}
	}
	defer res.Body.Close()
	text, err := io.ReadAll(res.Body)
	if err != nil {
		c.t.Error(err)
	}
	return answer{res.StatusCode, res.Header, string(text)}
}

func (c caller) get(url string, header ...string) answer {
	return c.send(http.MethodGet, url, nil, header...)
}

// sendEveryKind sends GETs and POSTs, small, large and chunked, and expects each to arrive whole.
func (c caller) sendEveryKind(url string, callers, each int) {
	together(callers, each, func(i int) {
		method, size := http.MethodPost, []int{0, 0, 100, 200_000, 300}[i%5]
		var body io.Reader = strings.NewReader(strings.Repeat("x", size))
		switch i % 5 {
		case 0:
			method = http.MethodGet
		case 4:
			body = io.MultiReader(body) // Of unknown length, so it is chunked.
		}
		if got := c.send(method, url, body); got.status != http.StatusOK || got.header.Get("Body-Size") != fmt.Sprint(size) {
			c.t.Errorf("%s of %d bytes: got %+v", method, size, got)
		}
	})
}

// together has each of so many goroutines do something so many times.
func together(goroutines, each int, do func(i int)) {
	var running sync.WaitGroup
	for g := range goroutines {
		running.Go(func() {
			for i := range each {
				do(g + i)
			}
		})
	}
	running.Wait()
}
