// Package simstore puts the memory store behind a network that tests can slow
// down and break. It is made for testing/synctest, where its delays take no time.
package simstore

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate/internal/store"
)

const (
	// Timeout is every link's store timeout.
	Timeout = 50 * time.Millisecond
	// giveUp is when a link fails a call whose request or answer was lost.
	giveUp = time.Second
)

// Fault is the state of a link.
type Fault uint8

const (
	// Healthy delivers every call.
	Healthy Fault = iota
	// Down refuses calls, as an open breaker does.
	Down
	// Frozen loses calls. Like a breaker, it refuses more once the first has
	// waited for Timeout.
	Frozen
	// Slow delivers calls, and their answers only after Timeout.
	Slow
	// Lossy loses one request in fifty, and one answer in fifty.
	Lossy
	// Paused holds calls and runs them when the pause ends. It refuses more as Frozen does.
	Paused
	// Unreplicated is a primary without a replica.
	Unreplicated
)

// Store is a store that several links share.
type Store struct {
	// Delay is the mean time of a trip one way. Set it before any call.
	Delay time.Duration

	// Jitter is how far a trip's time strays from Delay, as a fraction of it.
	Jitter float64

	calls, links atomic.Int64

	mu      sync.Mutex
	memory  *store.Memory
	rand    *rand.Rand
	wipedAt time.Time
}

// New returns a store whose delays and losses follow from seed.
func New(seed uint64) *Store {
	return &Store{Delay: 200 * time.Microsecond, Jitter: 0.5, memory: store.NewMemory(1 << 14), rand: rand.New(rand.NewPCG(seed, 0))}
}

// Calls returns the number of calls that links have accepted.
func (s *Store) Calls() int64 { return s.calls.Load() }

// Wipe loses all data, as a restart or a failover to an empty replica does.
func (s *Store) Wipe() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.wipedAt = time.Now()
	s.memory = store.NewMemory(1 << 14)
}

// Link is one node's connection. It serves as a limit.Store.
type Link struct {
	store.Seal
	store *Store

	// The store's mutex guards these.
	fault       Fault
	stuckSince  time.Time
	reconnected time.Time
	paused      []func()
	requests    pipe
	answers     pipe
	outstanding sync.WaitGroup
}

// Link connects another node.
func (s *Store) Link() *Link {
	s.links.Add(1)
	l := &Link{store: s}
	l.Seal = store.Wrap(l)
	return l
}

// Relink connects a node that takes the place of one that has stopped.
func (s *Store) Relink() *Link {
	s.links.Add(-1)
	return s.Link()
}

// Set changes the link's state.
func (l *Link) Set(f Fault) {
	l.store.mu.Lock()
	defer l.store.mu.Unlock()
	now := time.Now()
	if l.fault == Down && f != Down && l.store.wipedAt.After(l.stuckSince.Add(-time.Nanosecond)) {
		l.reconnected = now
	}
	if f != l.fault {
		l.fault, l.stuckSince = f, time.Time{}
	}
	if f == Down && l.stuckSince.IsZero() {
		l.stuckSince = now
	}
	if f != Paused {
		for _, resume := range l.paused {
			resume()
		}
		l.paused = nil
	}
}

// AllUp implements store.Backend.
func (l *Link) AllUp() bool { return l.DownSince(store.Op{}).IsZero() }

// DownSince implements store.Backend.
func (l *Link) DownSince(store.Op) time.Time {
	l.store.mu.Lock()
	defer l.store.mu.Unlock()
	if !l.refusesLocked() {
		return time.Time{}
	}
	return l.stuckSince
}

// Reconnected implements store.Backend.
func (l *Link) Reconnected(store.Op) time.Time {
	l.store.mu.Lock()
	defer l.store.mu.Unlock()
	if l.store.wipedAt.After(l.reconnected) {
		return l.store.wipedAt
	}
	return l.reconnected
}

func (l *Link) refusesLocked() bool {
	return l.fault == Down || !l.stuckSince.IsZero() && time.Since(l.stuckSince) >= Timeout
}

// Close disconnects, and waits for the link's calls to finish.
func (l *Link) Close() {
	l.Set(Down)
	l.outstanding.Wait()
}

// Start implements store.Backend.
func (l *Link) Start(c *store.Call) error {
	s := l.store
	s.mu.Lock()
	defer s.mu.Unlock()
	if (l.fault == Frozen || l.fault == Paused) && l.stuckSince.IsZero() {
		l.stuckSince = time.Now()
	}
	if l.refusesLocked() {
		return store.ErrDown
	}
	s.calls.Add(1)
	l.outstanding.Add(1)
	finish := func() {
		defer l.outstanding.Done()
		c.Finish()
	}
	fail := func() {
		time.AfterFunc(giveUp, func() {
			c.Result, c.Err = store.Result{}, store.ErrUnknown
			finish()
		})
	}
	if l.fault == Frozen || l.losesLocked() {
		fail()
		return nil
	}
	run := func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		c.Result, c.Err = s.memory.Do(&c.Op, time.Now().UnixMicro()), nil
		switch {
		case l.losesLocked():
			fail()
		case l.fault == Slow:
			l.answers.sendLocked(2*Timeout, finish)
		case l.fault == Unreplicated && c.Op.Replicated && (c.Result.OK || c.Result.Held > c.Op.Hold.Keep):
			c.Err = store.ErrUnreplicated
			time.AfterFunc(Timeout+s.tripLocked(), finish)
		default:
			l.answers.sendLocked(s.tripLocked(), finish)
		}
	}
	send := func() { l.requests.sendLocked(s.tripLocked(), run) }
	if l.fault == Paused {
		l.paused = append(l.paused, send)
	} else {
		send()
	}
	return nil
}

func (l *Link) losesLocked() bool { return l.fault == Lossy && l.store.rand.IntN(50) == 0 }

func (s *Store) tripLocked() time.Duration {
	return time.Duration(float64(s.Delay) * (1 + s.Jitter*(2*s.rand.Float64()-1)))
}

// Timeout implements store.Backend.
func (*Link) Timeout() time.Duration { return Timeout }

// Nodes implements store.Backend.
func (l *Link) Nodes() int { return int(l.store.links.Load()) }

// FleetKey implements store.Backend.
func (*Link) FleetKey() [32]byte { return [32]byte{1} }

// pipe delivers in order, as a connection does.
type pipe struct{ last time.Time }

func (p *pipe) sendLocked(delay time.Duration, deliver func()) {
	at := time.Now().Add(delay)
	if !at.After(p.last) {
		at = p.last.Add(time.Nanosecond)
	}
	p.last = at
	time.AfterFunc(time.Until(at), deliver)
}
