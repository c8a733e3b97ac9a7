package proxy

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/headgate-go/headgate/internal/testkit/wiretest"
)

// fuzzPolicy makes a difference in any attribute show as a denial.
const fuzzPolicy = `
trusted_proxies: 192.0.2.0/24
limits:
  - {name: by-path, match: {path: /deny}, rate: 0/s}
  - {name: by-header, match: {header.x-key: deny}, rate: 0/s}
  - {name: by-query, match: {query.key: deny}, rate: 0/s}
  - {name: by-cookie, match: {cookie.key: deny}, rate: 0/s}
  - {name: by-host, match: {host: deny}, rate: 0/s}
  - {name: by-address, match: {ip: 192.0.2.9}, rate: 0/s}
`

// twins are two proxies for one upstream. One has the fast path. The other has
// net/http alone: its server, its ReverseProxy and its Transport.
type twins struct {
	fast, reference *wiretest.Listener
	// loopIDs hides the one difference between them.
	loopIDs *strings.Replacer
}

// newTwins has serveConn answer each connection to the upstream, which is used for up to maxAge.
func newTwins(f *testing.F, maxAge time.Duration, serveConn func(net.Conn)) *twins {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		f.Fatal(err)
	}
	f.Cleanup(func() { l.Close() })
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			go func() {
				defer conn.Close()
				serveConn(conn)
			}()
		}
	}()
	p := newProxy(f, settings{policy: fuzzPolicy, maxAge: maxAge}, "http://"+l.Addr().String(), nil)
	q := newProxy(f, settings{policy: fuzzPolicy, maxAge: maxAge}, "http://"+l.Addr().String(), nil)
	t := &twins{
		fast: wiretest.Listen(), reference: wiretest.Listen(),
		loopIDs: strings.NewReplacer(p.Upstreams().Loop.ID(), "ID", q.Upstreams().Loop.ID(), "ID"),
	}
	serve(f, t.fast, p, p, true)
	serve(f, t.reference, q, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodConnect {
			q.ServeHTTP(w, r)
			return
		}
		q.newForwarding(q.route(r.Context()), r).throughTransport(w, r)
	}), false)
	return t
}

const brokenOff = "broken off"

// describeResponse reads a response, and leaves out how it is framed and dated.
func describeResponse(from *bufio.Reader, method string) (status int, text string) {
	res, err := http.ReadResponse(from, &http.Request{Method: method})
	if err != nil {
		return 0, brokenOff
	}
	defer res.Body.Close()
	body, err := io.ReadAll(res.Body)
	if err != nil {
		return 0, brokenOff
	}
	if method != http.MethodHead {
		res.Header.Del("Content-Length")
	}
	// ReverseProxy announces a trailer's names in a map's order.
	for i, line := range res.Header["Trailer"] {
		res.Header["Trailer"][i] = strings.Join(slices.Sorted(strings.SplitSeq(line, ", ")), ", ")
	}
	if len(res.Header["Date"]) > 0 {
		res.Header.Set("Date", "some")
	}
	return res.StatusCode, fmt.Sprintf("%s %d close=%v %q %q %q", res.Proto, res.StatusCode, res.Close, res.Header, body, res.Trailer)
}

// describeResponses takes a response for that to a HEAD if no body follows it.
func describeResponses(received []byte) (all []string) {
	source := bytes.NewReader(received)
	from := bufio.NewReader(source)
	for left := len(received); left > 0; left = source.Len() + from.Buffered() {
		_, after, _ := bytes.Cut(received[len(received)-left:], []byte("\r\n\r\n"))
		method := http.MethodGet
		if len(after) == 0 || bytes.HasPrefix(after, []byte("HTTP/1.")) {
			method = http.MethodHead
		}
		status, text := describeResponse(from, method)
		// Whether the server or the upstream says 100 Continue first is a race. And
		// net/http may drop a scrap of a request, or answer it with a 400 in plain text.
		if status != http.StatusContinue && !strings.Contains(text, `"400 Bad Request"`) {
			all = append(all, text)
		}
	}
	return all
}

// witness is an upstream that notes each whole request, and whatever is no request.
type witness struct {
	mu    sync.Mutex
	notes []string
}

func (w *witness) note(text string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.notes = append(w.notes, text)
}

func (w *witness) take() (notes []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	notes, w.notes = w.notes, nil
	return notes
}

func (w *witness) serve(conn net.Conn) {
	for from := bufio.NewReader(conn); ; {
		r, err := http.ReadRequest(from)
		var body []byte
		if err == nil {
			if len(r.Header["Expect"]) > 0 {
				_, _ = io.WriteString(conn, "HTTP/1.1 100 Continue\r\n\r\n")
			}
			body, err = io.ReadAll(r.Body)
		}
		if err != nil {
			// An upload that the client breaks off reaches the upstream in part.
			if _, ended := errors.AsType[net.Error](err); !ended && r == nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
				w.note("no request: " + err.Error())
			}
			return
		}
		// A Transport can send some targets that start with // only as a whole URL.
		target := strings.TrimPrefix(r.RequestURI, "http://"+r.Host)
		w.note(fmt.Sprintf("%s %q %q %q %q %q %q", r.Method, target, r.Host, r.TransferEncoding, r.Header, body, r.Trailer))
		answer := okHeader + "ok"
		if r.Method == http.MethodHead {
			answer = okHeader
		}
		_, _ = io.WriteString(conn, answer)
	}
}

// The client sends its bytes in pieces of a given size, from a trusted address or not.
func FuzzBothPathsTreatRequestsAlike(f *testing.F) {
	for _, seed := range wiretest.Requests {
		f.Add([]byte(seed), uint8(0), false)
		f.Add([]byte(seed), uint8(7), true)
	}
	upstream := new(witness)
	proxies := newTwins(f, time.Minute, upstream.serve)
	f.Fuzz(func(t *testing.T, sent []byte, piece uint8, trusted bool) {
		if bytes.Contains(sent, []byte("PRI * HTTP/2")) {
			t.Skip("HTTP/2 is left to net/http")
		}
		peer := "198.51.100.1:1"
		if trusted {
			peer = "192.0.2.1:1"
		}
		// A last request shows where the proxy thinks that the others ended.
		sent = append(bytes.Clone(sent), "GET /last HTTP/1.1\r\nHost: a\r\n\r\n"...)
		observe := func(l *wiretest.Listener) string {
			answers := describeResponses(l.Exchange(peer, sent, int(piece)))
			return proxies.loopIDs.Replace("upstream:\n" + strings.Join(upstream.take(), "\n") + "\nclient:\n" + strings.Join(answers, "\n"))
		}
		want, got := observe(proxies.reference), observe(proxies.fast)
		if got != want || strings.Contains(got, "\nno request: ") {
			t.Errorf("-net/http +fast path:\n%s\nin\n%.2000s", cmp.Diff(want, got), got)
		}
	})
}

func FuzzBothPathsTreatAnswersAlike(f *testing.F) {
	for _, seed := range wiretest.Responses {
		f.Add([]byte(seed), false)
		f.Add([]byte(seed), true)
	}
	defer log.SetOutput(log.Writer())
	log.SetOutput(io.Discard) // The Transport reports each byte after an answer there.
	var mu sync.Mutex
	var answer []byte
	// No connection is used twice, or a Transport could meet what the last input left on it.
	proxies := newTwins(f, time.Nanosecond, func(conn net.Conn) {
		if _, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
			mu.Lock()
			defer mu.Unlock()
			_, _ = conn.Write(answer)
		}
	})
	f.Fuzz(func(t *testing.T, sent []byte, isHead bool) {
		mu.Lock()
		answer = bytes.Clone(sent)
		mu.Unlock()
		method := http.MethodGet
		if isHead {
			method = http.MethodHead
		}
		// The denial that follows shows where the client must think that the answer ended.
		requests := method + " / HTTP/1.1\r\nHost: a\r\n\r\nGET /deny HTTP/1.1\r\nHost: a\r\n\r\n"
		observe := func(l *wiretest.Listener) (all []string) {
			from := bufio.NewReader(bytes.NewReader(l.Exchange("198.51.100.1:1", []byte(requests), 0)))
			for {
				status, text := describeResponse(from, method)
				if status == 0 || strings.Contains(text, "application/problem+json") {
					return append(all, "failed") // A 502 and a closed connection both say so.
				}
				all = append(all, text)
				if status >= http.StatusOK {
					_, next := describeResponse(from, http.MethodGet)
					return append(all, next)
				}
			}
		}
		if diff := cmp.Diff(observe(proxies.reference), observe(proxies.fast)); diff != "" {
			t.Errorf("-net/http +fast path:\n%s", diff)
		}
	})
}
