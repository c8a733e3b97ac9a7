package identity

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/headgate-go/headgate/policy"
)

const (
	// These are the times between two readings of an issuer's keys.
	refreshURLEvery  = time.Minute
	refreshFileEvery = time.Second
	retryKeysEvery   = 3 * time.Second

	// Tokens with unknown keys can cause extraFetches at once, and then one every extraFetchEvery.
	extraFetches    = 2
	extraFetchEvery = 5 * time.Second

	// A request waits for keys for less time than the fetch may take.
	fetchKeysTimeout = 5 * time.Second
	awaitKeysTimeout = time.Second

	maxKeysBytes = 1 << 20
)

// location is where an issuer's keys are. With neither a file nor a URL, its
// discovery document says.
type location struct{ issuer, file, url string }

func locate(p *policy.Policy, j policy.JWT) location {
	if j.KeysAreFile() {
		return location{issuer: j.Issuer, file: p.Path(j.Keys)}
	}
	return location{issuer: j.Issuer, url: j.Keys}
}

// CountKeys reads the keys of one of p's issuers, as a node would.
func CountKeys(ctx context.Context, p *policy.Policy, j policy.JWT) (int, error) {
	client := newClient(1)
	defer client.CloseIdleConnections()
	set, err := locate(p, j).read(ctx, client)
	if err != nil {
		return 0, err
	}
	return len(set.keys), nil
}

func (at location) read(ctx context.Context, client *http.Client) (set *keySet, err error) {
	ctx, cancel := context.WithTimeout(ctx, fetchKeysTimeout)
	defer cancel()
	if at.file != "" {
		return readKeyFile(at.file)
	}
	url := at.url
	if url == "" {
		if url, err = discover(ctx, client, at.issuer); err != nil {
			return nil, fmt.Errorf("discovery: %w", err)
		}
	}
	text, err := get(ctx, client, url)
	if err != nil {
		return nil, err
	}
	return parseKeys(text)
}

func readKeyFile(path string) (*keySet, error) {
	// Opening a pipe could block for ever, and it could not be read twice.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	text, err := readAtMost(f, maxKeysBytes)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	set, err := parseKeys(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return set, nil
}

// discover returns the URL of an issuer's keys, by OpenID Connect Discovery.
func discover(ctx context.Context, client *http.Client, issuer string) (string, error) {
	text, err := get(ctx, client, strings.TrimSuffix(issuer, "/")+"/.well-known/openid-configuration")
	if err != nil {
		return "", err
	}
	var document struct {
		Issuer string `json:"issuer"`
		Keys   string `json:"jwks_uri"`
	}
	switch {
	case json.Unmarshal(text, &document) != nil || document.Keys == "":
		return "", errors.New("the document is not JSON with a jwks_uri")
	case document.Issuer != "" && document.Issuer != issuer:
		return "", fmt.Errorf("the issuer calls itself %.200q; write exactly that in the policy", document.Issuer)
	case strings.HasPrefix(issuer, "https:") && !strings.HasPrefix(document.Keys, "https:"):
		return "", errors.New("the document's jwks_uri is not https")
	}
	return document.Keys, nil
}

func get(ctx context.Context, client *http.Client, url string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, withoutURL(err)
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, withoutURL(err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, statusError(response.StatusCode)
	}
	return readAtMost(response.Body, maxKeysBytes)
}

func readAtMost(r io.Reader, limit int) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(r, int64(limit)+1))
	if len(text) > limit {
		return nil, fmt.Errorf("the text is larger than %d KiB", limit>>10)
	}
	return text, err
}

// keySource keeps one issuer's keys fresh, from one goroutine. Keys that cannot
// be refreshed stay in use.
type keySource struct {
	location
	log *slog.Logger
	// current is replaced only when the keys change, and is never nil.
	current atomic.Pointer[keySet]
	failing atomic.Bool

	wake    chan struct{}
	stop    context.CancelFunc
	stopped chan struct{}

	mu sync.Mutex
	// awaited, unless nil, is closed after the next reading.
	awaited chan struct{}
	// restedAt is when all the extraFetches are available again.
	restedAt time.Time
}

// startKeySource fails only for a file, which unlike an issuer will not mend by itself.
func startKeySource(at location, log *slog.Logger) (*keySource, error) {
	s := &keySource{location: at, log: log, wake: make(chan struct{}, 1), stopped: make(chan struct{}), awaited: make(chan struct{})}
	s.current.Store(new(keySet))
	if at.file != "" {
		set, err := readKeyFile(at.file)
		if err != nil {
			return nil, err
		}
		s.current.Store(set)
	}
	ctx, stop := context.WithCancel(context.Background())
	s.stop = stop
	go s.run(ctx)
	return s, nil
}

func (s *keySource) close() {
	s.stop()
	<-s.stopped
}

func (s *keySource) run(ctx context.Context) {
	defer close(s.stopped)
	client := newClient(1)
	defer client.CloseIdleConnections()
	for ctx.Err() == nil {
		s.mu.Lock()
		awaited := s.awaited
		s.mu.Unlock()
		s.update(ctx, client)
		if awaited != nil {
			s.mu.Lock()
			s.awaited = nil
			s.mu.Unlock()
			close(awaited)
		}
		select {
		case <-ctx.Done():
		case <-s.wake:
		case <-time.After(s.interval()):
		}
	}
}

func (s *keySource) interval() time.Duration {
	switch {
	case s.file != "":
		return refreshFileEvery
	case s.failing.Load():
		return retryKeysEvery
	}
	return refreshURLEvery
}

func (s *keySource) update(ctx context.Context, client *http.Client) {
	set, err := s.read(ctx, client)
	if err != nil {
		if !s.failing.Swap(true) && ctx.Err() == nil {
			s.log.Warn("cannot read an issuer's keys; those read before stay in use, and tokens signed with others are each counted as a caller",
				"issuer", s.issuer, "keys", len(s.current.Load().keys), "error", err)
		}
		return
	}
	if !bytes.Equal(set.text, s.current.Load().text) {
		s.current.Store(set)
	}
	if s.failing.Swap(false) {
		s.log.Info("an issuer's keys can be read again", "issuer", s.issuer, "keys", len(set.keys))
	}
}

// refresh is for a token whose key is unknown. It reports whether the current keys
// are what the issuer has now, or had a few seconds ago.
func (s *keySource) refresh(ctx context.Context) (upToDate bool) {
	if s.failing.Load() {
		return false // run is retrying, and requests need not wait for that
	}
	read := s.requestReading()
	if read == nil {
		return true
	}
	select {
	case <-read:
		return !s.failing.Load()
	case <-time.After(awaitKeysTimeout):
	case <-s.stopped:
	case <-ctx.Done():
	}
	return false
}

// requestReading returns a channel that is closed once the keys have been read,
// or nil if they have been read too often.
func (s *keySource) requestReading() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	if s.awaited != nil || s.restedAt.Sub(now) > (extraFetches-1)*extraFetchEvery {
		return s.awaited
	}
	s.restedAt = now.Add(max(s.restedAt.Sub(now), 0) + extraFetchEvery)
	s.awaited = make(chan struct{})
	select {
	case s.wake <- struct{}{}:
	default:
	}
	return s.awaited
}
