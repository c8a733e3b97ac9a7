//go:build clients

// Package httpclients drives the reverse proxy with curl, Node, Python, Chromium,
// nginx and HAProxy. It has only tests.
package httpclients

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"testing"
	"time"

	"golang.org/x/net/websocket"

	"github.com/headgate-go/headgate/internal/testkit/certtest"
	"github.com/headgate-go/headgate/internal/testkit/nodetest"
)

// everyLayer has each layer on, and room enough that only /denied is refused.
const everyLayer = `
trusted_proxies: 127.0.0.1
costs: [{base: 1, per_kib: 0.001}]
limits:
  - {name: budget, key: ip, rate: 1M/s, unit: request_units}
  - {name: slots, concurrent: 100}
  - {name: closed, match: {path: /denied}, rate: 0/s}
shedding: {}
hot_keys: [{match: {path: /say/hot}, shared: true, threshold: 1/min}]`

// content returns n bytes in which a slip of any likely size shows.
func content(n int) []byte { return bytes.Repeat([]byte("0123456789abcdefghijklm"), n/23+1)[:n] }

func digest(b []byte) string { return fmt.Sprintf("%x", sha256.Sum256(b)) }

// site is the upstream.
type site struct {
	*httptest.Server
	// results has what a page posts to /result.
	results chan string

	mu           sync.Mutex
	acknowledged map[string]chan struct{}
}

func startSite(t *testing.T) *site {
	s := &site{results: make(chan string, 1), acknowledged: map[string]chan struct{}{}}
	mux := http.NewServeMux()
	mux.Handle("/", http.FileServer(http.Dir("testdata")))
	mux.HandleFunc("/say/{word}", func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.PathValue("word")) })
	mux.HandleFunc("/client", func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, r.Header.Get("X-Forwarded-For"))
	})
	mux.HandleFunc("/digest", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprint(w, digest(body))
	})
	mux.HandleFunc("/download/{framing}/{size}", func(w http.ResponseWriter, r *http.Request) {
		size, _ := strconv.Atoi(r.PathValue("size"))
		body := content(size)
		w.Header().Set("Sha256", digest(body))
		if r.PathValue("framing") == "sized" {
			w.Header().Set("Content-Length", r.PathValue("size"))
		}
		_, _ = w.Write(body)
	})
	mux.HandleFunc("/events/{id}", s.streamEvents)
	mux.HandleFunc("/acknowledge/{id}", func(_ http.ResponseWriter, r *http.Request) { s.signal(r) <- struct{}{} })
	mux.Handle("/socket", websocket.Server{Handler: func(conn *websocket.Conn) {
		var message string
		for websocket.Message.Receive(conn, &message) == nil {
			_ = websocket.Message.Send(conn, message)
		}
	}})
	mux.HandleFunc("/result", func(_ http.ResponseWriter, r *http.Request) {
		text, _ := io.ReadAll(r.Body)
		s.results <- string(text)
	})
	s.Server = httptest.NewServer(mux)
	t.Cleanup(s.Close)
	return s
}

// streamEvents sends its second event only once the client has acknowledged the
// first, so a proxy that holds events back makes the client hang.
func (s *site) streamEvents(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("X-Accel-Buffering", "no")
	fmt.Fprint(w, "data: first\n\n")
	_ = http.NewResponseController(w).Flush()
	select {
	case <-s.signal(r):
		fmt.Fprint(w, "data: second\n\n")
	case <-r.Context().Done():
	}
}

func (s *site) signal(r *http.Request) chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	id := r.PathValue("id")
	if s.acknowledged[id] == nil {
		s.acknowledged[id] = make(chan struct{}, 1)
	}
	return s.acknowledged[id]
}

// stack is a node in front of a site. url is where clients go, and caFile whom they trust.
type stack struct {
	site        *site
	node        *nodetest.Node
	url, caFile string
}

// withAndWithoutTLS runs a test against each kind of node.
func withAndWithoutTLS(t *testing.T, flags []string, test func(*testing.T, stack)) {
	for _, name := range []string{"plain", "TLS"} {
		t.Run(name, func(t *testing.T) {
			authority, s := certtest.NewAuthority(t), startSite(t)
			flags := append([]string{"--upstream", s.URL}, flags...)
			if name == "TLS" {
				pair := authority.Issue(t, "localhost")
				flags = append(flags, "--tls-cert", pair.CertFile, "--tls-key", pair.KeyFile, "--tls-listeners=proxy")
			}
			n := nodetest.Start(t, everyLayer, flags...)
			test(t, stack{site: s, node: n, url: n.Proxy, caFile: authority.CertFile})
			if failed := n.Metrics()[`headgate_upstream_errors_total{status="502"}`]; failed > 0 {
				t.Errorf("%v requests got 502", failed)
			}
		})
	}
}

// command returns a client that trusts the stack, and is killed after two minutes at the latest.
func (s stack) command(t *testing.T, program string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = append(os.Environ(), "CURL_CA_BUNDLE="+s.caFile, "NODE_EXTRA_CA_CERTS="+s.caFile, "SSL_CERT_FILE="+s.caFile, "no_proxy=*")
	cmd.WaitDelay = time.Second
	return cmd
}

// run returns what a client printed, and fails the test unless it ends well.
func (s stack) run(t *testing.T, program string, args ...string) string {
	t.Helper()
	cmd := s.command(t, program, args...)
	var complaints bytes.Buffer
	cmd.Stderr = &complaints
	out, err := cmd.Output()
	if err != nil {
		t.Errorf("%s %q: %v\n%s", program, args, err, &complaints)
	}
	return string(out)
}

// background starts a program that runs until the test ends.
func (s stack) background(t *testing.T, program string, args ...string) {
	t.Helper()
	cmd := s.command(t, program, args...)
	var log bytes.Buffer
	cmd.Stderr = &log
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Wait() // The end of the test has killed it.
		if t.Failed() {
			t.Logf("%s said:\n%s", program, &log)
		}
	})
}
