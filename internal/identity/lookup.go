package identity

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf8"
	"unsafe"

	"github.com/headgate-go/headgate/internal/bounded"
	"github.com/headgate-go/headgate/policy"
)

const (
	// maxLookupKey leaves room for a token as the key.
	maxLookupKey = 8 << 10
	// unknownShare is the size of the cache of unknown keys, as a part of max_bytes.
	unknownShare = 8
	// An answer that is used in the last tenth of its ttl is refreshed in the
	// background, so a busy caller never waits.
	refreshAhead = 10
	// staleWait is how long a caller whose answer has expired waits for a new one.
	staleWait = 50 * time.Millisecond
	// retryKeyAfter is the pause after a failed call for one key.
	retryKeyAfter = time.Second

	// These bound the calls in flight, for keys that are known and for all others.
	maxRefreshCalls = 32
	maxNewCalls     = 64
	// busyCalls for new keys at once are taken for a flood.
	busyCalls = 4
)

var (
	unknownKey  = result{policy.Answer{Status: policy.Unknown}, "the service does not know the key, so the key itself is counted"}
	unsendable  = result{policy.Answer{Status: policy.Unknown}, "the key is over 8 KiB or is not UTF-8, so the key itself is counted"}
	unreachable = result{policy.Answer{Status: policy.Unavailable}, "the service gave no answer, so the key itself is counted"}
)

// lookup is one of a policy's lookups.
type lookup struct {
	policy.Lookup
	// fieldsRead are those that the policy's rules read.
	fieldsRead []string
	*lookupState
}

// lookupState is what a lookup keeps over a reload.
type lookupState struct {
	now    func() time.Time
	log    *slog.Logger
	client *service
	// Invented keys reach only unknown and newCalls, so they can neither evict
	// known callers nor take the calls that refresh them.
	known, unknown         *bounded.Cache[cachedAnswer]
	refreshCalls, newCalls *callPool

	counts struct{ known, unknown, failed, skipped atomic.Uint64 }

	// ctx ends when the lookup is closed.
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu      sync.Mutex
	flights map[string]*flight
	// misses counts, for each field that no answer has had, the answers so far. For the others it is -1.
	misses map[string]int
}

type cachedAnswer struct {
	result
	// at is when the service gave it. It is not asked again before retryAt.
	at, retryAt time.Time
}

// newLookup takes over the state of old, which may be nil, if that asks the same service.
func newLookup(spec policy.Lookup, fieldsRead []string, old *lookup, o Options) *lookup {
	if old != nil && old.URL == spec.URL && old.MaxBytes == spec.MaxBytes {
		return &lookup{spec, fieldsRead, old.lookupState}
	}
	s := &lookupState{
		now:          o.Now,
		log:          o.Logger.With("lookup", spec.Name),
		client:       newService(spec.URL),
		known:        bounded.New[cachedAnswer](spec.MaxBytes),
		unknown:      bounded.New[cachedAnswer](spec.MaxBytes / unknownShare),
		refreshCalls: newCallPool(maxRefreshCalls),
		newCalls:     newCallPool(maxNewCalls),
		flights:      map[string]*flight{},
		misses:       map[string]int{},
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return &lookup{spec, fieldsRead, s}
}

func (s *lookupState) close() {
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	s.running.Wait()
	s.client.CloseIdleConnections()
}

// find returns what is cached for key, however old.
func (s *lookupState) find(key string) cachedAnswer {
	if a, ok := s.known.Get(key); ok {
		return a
	}
	if a, ok := s.unknown.Get(key); ok {
		return a
	}
	return cachedAnswer{result: unreachable}
}

// isCurrent reports whether there is no reason to ask about a again yet.
func (l *lookup) isCurrent(a *cachedAnswer, now time.Time) bool {
	life := l.TTL
	if a.Status == policy.Known {
		life -= l.TTL / refreshAhead
	}
	return !a.at.IsZero() && now.Sub(a.at) < life || now.Before(a.retryAt)
}

// cached returns pending if the request should wait for the service.
func (l *lookup) cached(key string) result {
	a := l.find(key)
	now := l.now()
	switch {
	case l.isCurrent(&a, now):
		return a.result
	case len(key) > maxLookupKey || !utf8.ValidString(key):
		return unsendable
	case a.Status == policy.Known && (now.Sub(a.at) < l.TTL || l.isServiceBusy()):
		l.fetch(key)
		return a.result
	}
	return pending
}

// isServiceBusy reports whether a known caller should not wait for a fresh answer.
// A flood of invented keys slows the service, which must not slow known callers.
func (l *lookup) isServiceBusy() bool {
	return l.refreshCalls.slow.Load() || len(l.newCalls.inFlight) >= busyCalls
}

// flight is one call to the service, which all requests with its key share.
type flight struct {
	// done is closed once result is set.
	done   chan struct{}
	result result
	// From deadline on, requests go ahead with fallback.
	deadline time.Time
	fallback result
}

// fetch returns the flight for key, and starts one if need be. It does not wait.
func (l *lookup) fetch(key string) *flight {
	l.mu.Lock()
	defer l.mu.Unlock()
	if f := l.flights[key]; f != nil {
		return f
	}
	old := l.find(key)
	f := &flight{fallback: old.result}
	if l.isCurrent(&old, l.now()) || l.ctx.Err() != nil {
		return f
	}
	key = strings.Clone(key)
	pool, patience := l.newCalls, l.Timeout
	if old.Status == policy.Known {
		pool, patience = l.refreshCalls, min(l.Timeout, staleWait)
	}
	if !pool.join() {
		l.counts.skipped.Add(1)
		if old.Status == policy.Known {
			l.postpone(key, old) // which keeps its requests off this lock
		}
		return f
	}
	f.done = make(chan struct{})
	f.deadline = time.Now().Add(patience)
	l.flights[key] = f
	l.running.Go(func() {
		f.result = l.ask(pool, key, old)
		l.mu.Lock()
		delete(l.flights, key)
		l.mu.Unlock()
		close(f.done)
	})
	return f
}

func (f *flight) wait(ctx context.Context) result {
	if f.done == nil {
		return f.fallback
	}
	select {
	case <-f.done:
	case <-time.After(time.Until(f.deadline)):
	case <-ctx.Done():
	}
	select {
	case <-f.done:
		return f.result
	default:
		return f.fallback
	}
}

// ask calls the service and caches its answer. If there is none, old stays in use.
func (l *lookup) ask(pool *callPool, key string, old cachedAnswer) result {
	var answer result
	err := pool.do(l.ctx, l.Timeout, l.log, func(ctx context.Context) (err error) {
		answer, err = l.client.ask(ctx, key)
		return err
	})
	switch {
	case errors.Is(err, errSkipped):
		l.counts.skipped.Add(1)
	case err != nil:
		l.counts.failed.Add(1)
	case answer.Status == policy.Known:
		l.counts.known.Add(1)
		l.noteFields(answer.Answer)
	default:
		if l.counts.unknown.Add(1) == missesToWarn && l.counts.known.Load() == 0 {
			l.log.Warn("a lookup has had only 404s, so no caller gets a plan; check the path of its url")
		}
	}
	if err != nil {
		l.postpone(key, old)
		return old.result
	}
	l.store(key, cachedAnswer{result: answer, at: l.now()})
	return answer
}

func (l *lookup) postpone(key string, a cachedAnswer) {
	a.retryAt = l.now().Add(min(retryKeyAfter, l.TTL))
	l.store(key, a)
}

func (s *lookupState) store(key string, a cachedAnswer) {
	into, other := s.unknown, s.known
	if a.Status == policy.Known {
		into, other = s.known, s.unknown
	}
	into.Put(key, a, int(unsafe.Sizeof(a))+fieldBytes(a.Fields))
	other.Delete(key)
}

// noteFields warns of a field that rules read and the service never gives, which is likely misspelt.
func (l *lookup) noteFields(a policy.Answer) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, name := range l.fieldsRead {
		switch {
		case len(a.Named(name)) > 0:
			l.misses[name] = -1
		case l.misses[name] >= 0:
			l.misses[name]++
			if l.misses[name] == missesToWarn {
				l.log.Warn("no answer of a lookup has had a field that the policy reads", "field", name)
			}
		}
	}
}

func (l *lookup) stats() LookupStats {
	return LookupStats{
		Name:    l.Name,
		Known:   l.counts.known.Load(),
		Unknown: l.counts.unknown.Load(),
		Failed:  l.counts.failed.Load(),
		Skipped: l.counts.skipped.Load(),
		Cached:  l.known.Len(),
		Failing: l.newCalls.failing() || l.refreshCalls.failing(),
	}
}
