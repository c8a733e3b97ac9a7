package backend

import (
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate/internal/redisnet"
)

const (
	// pollEvery is how often a cluster or the sentinels are asked while nothing
	// fails. A demoted primary may go on taking writes, so its errors are not enough.
	pollEvery = 500 * time.Millisecond
	// minDiscoveryGap keeps a flood of failures from flooding the store with questions.
	minDiscoveryGap = 50 * time.Millisecond
	// demotionGrace lets a former primary send the replies that it owes.
	demotionGrace = time.Second
)

// discovery is the part of a Store that knows the layout.
type discovery struct {
	layout atomic.Pointer[Layout]
	stale  chan struct{}

	// discovering guards the rest, and is held while servers are asked.
	discovering sync.Mutex
	scout       *redisnet.Scout
	// askedAt is when the latest discovery ended, and failure its error.
	askedAt time.Time
	failure error
	// offered is the user of the latest Offer.
	offered string
	// refused means that the scout's user may not ask.
	refused atomic.Bool
}

// Layout returns the latest layout. While no server has ever answered, it asks again.
func (s *Store) Layout() (*Layout, error) {
	if l := s.layout.Load(); l != nil {
		return l, nil
	}
	s.discovering.Lock()
	defer s.discovering.Unlock()
	if time.Since(s.askedAt) >= minDiscoveryGap {
		s.discoverLocked()
	}
	if l := s.layout.Load(); l != nil {
		return l, nil
	}
	return nil, s.failure
}

// Suspect says that the layout may be out of date. It does not wait.
func (s *Store) Suspect() {
	select {
	case s.stale <- struct{}{}:
	default:
	}
}

// Offer lends a client's credentials, which the store has accepted, for finding
// the layout. They are used only if the gateway's own are missing or refused.
func (s *Store) Offer(id Identity) {
	if !s.refused.Load() || id.User == "" {
		return
	}
	s.discovering.Lock()
	defer s.discovering.Unlock()
	if !s.refused.Load() || s.offered == id.User && time.Since(s.askedAt) < relearnAfter {
		return
	}
	s.offered = id.User
	s.scout.Forget()
	s.scout.Deployment = s.deployment.As(id.User, id.Password)
	s.discoverLocked()
	if s.refused.Load() {
		s.scout.Deployment = s.deployment
	}
}

func (s *Store) followLayout() {
	for asked := true; ; {
		layout := s.layout.Load()
		if asked || layout == nil || layout.Kind != redisnet.Standalone && !s.refused.Load() {
			s.discovering.Lock()
			s.discoverLocked()
			s.discovering.Unlock()
		}
		time.Sleep(minDiscoveryGap)
		select {
		case <-s.life.Done():
			return
		case <-s.stale:
			asked = true
		case <-time.After(pollEvery):
			asked = false
		}
	}
}

func (s *Store) discoverLocked() {
	if s.scout == nil {
		s.scout = &redisnet.Scout{Deployment: s.deployment, Limit: connectTimeout, Passive: true}
	}
	old := s.layout.Load()
	candidates := slices.Clone(s.deployment.Seeds)
	if old != nil && old.IsCluster() {
		for _, shard := range old.Shards {
			candidates = append(append(candidates, shard.Primary), shard.Replicas...)
		}
	}
	if old != nil && old.Kind == redisnet.Standalone {
		s.scout.Forget() // it may have become a replica of another seed
	}
	found, err := s.scout.Discover(s.life, candidates)
	s.askedAt = time.Now()
	defer s.refused.Store(isRefusal(err)) // last, so that an Offer waits for the new layout
	if err != nil && (s.failure == nil || isRefusal(err) != isRefusal(s.failure)) && s.life.Err() == nil {
		s.logFailure(err)
	}
	s.failure = err

	switch {
	case err == nil && (old == nil || old.guessed || !reflect.DeepEqual(old.Layout, found)):
		s.install(old, newLayout(found))
	case isRefusal(err) && old == nil && !s.deployment.UnderSentinel():
		s.install(old, guessLayout(s.deployment.Seeds, err))
	}
}

func (s *Store) logFailure(err error) {
	if s.OwnIdentity().User == "" && strings.Contains(err.Error(), "NOAUTH") && !s.deployment.UnderSentinel() {
		s.config.Logger.Info("the key-value store needs a password, so the gateway will learn its layout and commands as the first client that logs in")
		return
	}
	s.config.Logger.Warn("cannot learn the layout of the key-value store", "error", err)
}

func isRefusal(err error) bool {
	if err == nil {
		return false
	}
	text := err.Error()
	return strings.Contains(text, "NOAUTH") || strings.Contains(text, "NOPERM") || strings.Contains(text, "WRONGPASS")
}

// guessLayout sends everything to the seed that refused to describe the store,
// so that clients can log in. If only CLUSTER SLOTS was refused, it is a cluster,
// whose redirections then lead each command to its shard.
func guessLayout(seeds []string, refusal error) *Layout {
	answered := slices.IndexFunc(seeds, func(seed string) bool { return strings.HasPrefix(refusal.Error(), seed+":") })
	l := newLayout(redisnet.Layout{Kind: redisnet.Standalone, Shards: []redisnet.Shard{{Primary: seeds[max(answered, 0)]}}})
	l.guessed = true
	return l
}

// Redirects reports whether the store may answer MOVED and ASK.
func (l *Layout) Redirects() bool { return l.guessed || l.IsCluster() }

func (s *Store) install(old, layout *Layout) {
	if old != nil {
		layout.former = slices.DeleteFunc(old.Primaries(), layout.isPrimary)
	}
	demoted := layout.former
	if len(demoted) == 0 && old != nil {
		layout.former = slices.DeleteFunc(slices.Clone(old.former), layout.isPrimary)
	}
	s.config.OnLayout(layout)
	s.layout.Store(layout)
	if !layout.guessed && (old == nil || old.guessed || len(demoted) > 0 || len(old.Shards) != len(layout.Shards)) {
		s.config.Logger.Info("found the key-value store", "kind", layout.Kind, "primaries", layout.Primaries())
	}
	if len(demoted) == 0 {
		return
	}
	leaving := slices.DeleteFunc(s.allConns(), func(c *Conn) bool { return !slices.Contains(demoted, c.Addr) })
	time.AfterFunc(demotionGrace, func() {
		for _, c := range leaving {
			if !s.layout.Load().isPrimary(c.Addr) {
				c.end(errNotPrimary)
			}
		}
	})
}
