package identity

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/headgate-go/headgate/policy"
)

const (
	maxAnswerBytes = 64 << 10
	// maxQueuedCalls lets a node that has just started ask about a burst of callers.
	maxQueuedCalls = 1024
	// A breaker opens after failuresToOpen in a row, and then lets one call through every probeEvery.
	failuresToOpen = 5
	probeEvery     = time.Second
	// minCallTime is how long a call may go on, though its requests have stopped waiting.
	minCallTime = 5 * time.Second
	// logFailureEvery keeps a failing service from filling the log.
	logFailureEvery = time.Minute
)

// newClient returns a client with its own connections, of which it keeps so many idle.
func newClient(idle int) *http.Client {
	const maxRedirects = 5
	return &http.Client{
		Transport: &http.Transport{
			Proxy:                  http.ProxyFromEnvironment,
			ForceAttemptHTTP2:      true,
			MaxIdleConnsPerHost:    idle,
			IdleConnTimeout:        30 * time.Second,
			TLSHandshakeTimeout:    10 * time.Second,
			MaxResponseHeaderBytes: maxAnswerBytes,
		},
		CheckRedirect: func(next *http.Request, earlier []*http.Request) error {
			// A lookup's POST holds a caller's key, which goes only where the policy says.
			first := earlier[0]
			if first.Method != http.MethodGet || len(earlier) > maxRedirects || first.URL.Scheme == "https" && next.URL.Scheme != "https" {
				return http.ErrUseLastResponse
			}
			return nil
		},
	}
}

// withoutURL drops the URL from an error of net/http, since it may hold a secret.
func withoutURL(err error) error {
	if wrapper, ok := errors.AsType[*url.Error](err); ok {
		return wrapper.Err
	}
	return err
}

// statusError is an HTTP status that is no answer.
type statusError int

func (e statusError) Error() string {
	return fmt.Sprintf("the server answered %d %s", int(e), http.StatusText(int(e)))
}

// blamesKey reports whether err may be about one key. Such errors do not open a
// breaker, or any client could open it.
func blamesKey(err error) bool {
	status, _ := errors.AsType[statusError](err)
	return status >= 400 && status < 500 && status != http.StatusRequestTimeout && status != http.StatusTooManyRequests
}

// service is the client of a lookup's URL.
type service struct {
	*http.Client
	url string
}

func newService(url string) *service { return &service{newClient(maxNewCalls + maxRefreshCalls), url} }

func (s *service) ask(ctx context.Context, key string) (result, error) {
	body, err := json.Marshal(map[string]string{"key": key})
	if err != nil {
		return unsendable, nil
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url, bytes.NewReader(body))
	if err != nil {
		return result{}, withoutURL(err)
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Accept", "application/json")
	// This is not sent. It lets net/http try again if an idle connection has been closed.
	request.Header["Idempotency-Key"] = nil
	response, err := s.Do(request)
	if err != nil {
		return result{}, withoutURL(err)
	}
	defer response.Body.Close()
	body, err = readAtMost(response.Body, maxAnswerBytes)
	switch {
	case response.StatusCode == http.StatusNotFound:
		return unknownKey, nil
	case response.StatusCode != http.StatusOK:
		return result{}, statusError(response.StatusCode)
	case err != nil:
		return result{}, err
	}
	fields, err := parseFields(body)
	return result{Answer: policy.Answer{Status: policy.Known, Fields: fields}}, err
}

// Probe asks a lookup's service about a key, as a node would, and reports whether it is known.
func Probe(ctx context.Context, l policy.Lookup, key string) (known bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, l.Timeout)
	defer cancel()
	s := newService(l.URL)
	defer s.CloseIdleConnections()
	answer, err := s.ask(ctx, key)
	return answer.Status == policy.Known, err
}

var (
	// errSkipped is for a call that was not made.
	errSkipped = errors.New("the call was skipped")
	errOverdue = errors.New("no answer came within the lookup's timeout")
)

// callPool bounds calls in flight and in its queue, and has a circuit breaker.
type callPool struct {
	inFlight chan struct{}
	// slow means that the last call failed, or took longer than staleWait.
	slow atomic.Bool

	mu      sync.Mutex
	members int // queued or in flight
	// unanswered counts the errors in a row, and failures those that open the breaker.
	unanswered, failures int
	probeAt              time.Time
	loggedAt             time.Time
	// warned means that a failure has been logged, and no recovery since.
	warned bool
}

func newCallPool(size int) *callPool { return &callPool{inFlight: make(chan struct{}, size)} }

// join reports whether a call may be queued. If so, do must follow.
func (p *callPool) join() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.members >= cap(p.inFlight)+maxQueuedCalls || p.isOpenLocked() {
		return false
	}
	p.members++
	return true
}

// do waits up to timeout for its turn. A call that then takes as long again counts
// as a failure, but goes on: a late answer is of use to the caller's next request.
func (p *callPool) do(ctx context.Context, timeout time.Duration, log *slog.Logger, call func(context.Context) error) error {
	defer p.leave()
	select {
	case p.inFlight <- struct{}{}:
		defer func() { <-p.inFlight }()
	case <-time.After(timeout):
		return errSkipped
	case <-ctx.Done():
		return errSkipped
	}
	if !p.passBreaker() {
		return errSkipped
	}
	limited, cancel := context.WithTimeout(ctx, max(timeout, minCallTime))
	defer cancel()
	start := time.Now()
	overdue := time.AfterFunc(timeout, func() {
		p.slow.Store(true)
		p.record(errOverdue, log)
	})
	err := call(limited)
	inTime := overdue.Stop()
	p.slow.Store(err != nil || time.Since(start) > staleWait)
	if ctx.Err() == nil && (inTime || err == nil) {
		p.record(err, log)
	}
	return err
}

func (p *callPool) leave() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.members--
}

func (p *callPool) isOpenLocked() bool {
	return p.failures >= failuresToOpen && time.Now().Before(p.probeAt)
}

func (p *callPool) passBreaker() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.isOpenLocked() {
		return false
	}
	p.probeAt = time.Now().Add(probeEvery)
	return true
}

func (p *callPool) record(err error, log *slog.Logger) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err == nil {
		if p.warned && p.unanswered >= failuresToOpen {
			p.warned = false
			log.Info("a lookup is answered again")
		}
		p.unanswered = 0
		p.failures = 0
		return
	}
	p.unanswered++
	if time.Since(p.loggedAt) >= logFailureEvery {
		p.loggedAt = time.Now()
		p.warned = true
		log.Warn("a lookup failed; known callers keep their last answer, and others are counted by their key at the default numbers", "error", err)
	}
	if blamesKey(err) {
		p.failures = 0
		return
	}
	p.failures++
	p.probeAt = time.Now().Add(probeEvery)
}

func (p *callPool) failing() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.unanswered >= failuresToOpen
}
