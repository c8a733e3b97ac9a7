// Package cache keeps the replies to hot reads true to the store.
//
// Package hotkey decides what is hot, and holds the replies. This package ends
// them: when a write passes through this node, when the store reports one from
// elsewhere, and before their keys expire.
//
// A fill first asks for each key's PTTL on a connection with client tracking
// (watcher.go), and only then reads. So any write that the read misses is
// reported, and package hotkey drops a reply whose fill began before a report.
package cache

import (
	"log/slog"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/backend"
	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/resp"
	"github.com/headgate-go/headgate/hotkey"
)

const (
	// MaxTTL bounds a reply's life whatever the policy says. The store reports no
	// change of an ACL, so only reading again as the user finds one.
	MaxTTL = time.Second
	// maxDependencies bounds the further keys of the multi-key reads that are cached.
	maxDependencies = 1 << 16
)

// Cache is the replies to hot reads, filed under each read's first key.
type Cache struct {
	Replies *hotkey.Cache[resp.Value]

	log *slog.Logger

	// dependents has, for each further key of a multi-key read, the first keys of
	// those reads and when their replies expire.
	dependentsMu sync.RWMutex
	dependents   map[string]map[string]time.Time
	dependencies atomic.Int64
	sweeping     bool

	watchersMu sync.Mutex
	watchers   map[watcherID]*watcher
	// refused has the users that may not track, since refusedSince.
	refused      map[string]bool
	refusedSince time.Time
	warned       bool
	untracked    atomic.Uint64
}

// New returns an empty Cache.
func New(log *slog.Logger) *Cache {
	return &Cache{
		Replies:    hotkey.New(hotkey.Config{}, func(v resp.Value) int { return cap(v) }),
		log:        log,
		dependents: map[string]map[string]time.Time{},
		watchers:   map[watcherID]*watcher{},
	}
}

// Invalidate drops every reply that read a key.
func (c *Cache) Invalidate(key string) {
	c.Replies.Invalidate(key)
	if c.dependencies.Load() == 0 {
		return
	}
	c.dependentsMu.RLock()
	defer c.dependentsMu.RUnlock()
	for first := range c.dependents[key] {
		c.Replies.Invalidate(first)
	}
}

// Empty drops every reply.
func (c *Cache) Empty() { c.Replies.InvalidateAll() }

// Untracked counts the hot reads that were not cached, because their keys could not be tracked.
func (c *Cache) Untracked() uint64 { return c.untracked.Load() }

// Prepare readies a fill of keys, which must have begun and not yet read. It
// returns how long the reply may be kept, which is zero if it may not.
func (c *Cache) Prepare(store *backend.Store, layout *backend.Layout, client backend.Identity, keys []string) time.Duration {
	if !c.depend(keys) {
		return 0
	}
	// The gateway's own user needs no more rights for clients, so it goes first.
	own := store.OwnIdentity()
	own.DB = client.DB
	users := []backend.Identity{own, client}
	if own.User == "" {
		users = users[1:]
	}
	for _, user := range users {
		if ttl, ok := c.track(store, layout, user, keys); ok {
			return ttl
		}
	}
	c.untracked.Add(1)
	return 0
}

// depend makes a write to any of keys reach the replies under the first.
func (c *Cache) depend(keys []string) bool {
	if len(keys) == 1 {
		return true
	}
	c.dependentsMu.Lock()
	defer c.dependentsMu.Unlock()
	if c.dependencies.Load()+int64(len(keys)) > maxDependencies {
		return false
	}
	first := strings.Clone(keys[0])
	expires := time.Now().Add(MaxTTL)
	for _, key := range keys[1:] {
		if c.dependents[key] == nil {
			c.dependents[strings.Clone(key)] = map[string]time.Time{}
		}
		if _, known := c.dependents[key][first]; !known {
			c.dependencies.Add(1)
		}
		c.dependents[key][first] = expires
	}
	if !c.sweeping {
		c.sweeping = true
		time.AfterFunc(MaxTTL, c.sweep)
	}
	return true
}

// sweep forgets the dependencies of expired replies, and repeats until none is left.
func (c *Cache) sweep() {
	c.dependentsMu.Lock()
	defer c.dependentsMu.Unlock()
	now := time.Now()
	var left int
	maps.DeleteFunc(c.dependents, func(_ string, firsts map[string]time.Time) bool {
		maps.DeleteFunc(firsts, func(_ string, expires time.Time) bool { return now.After(expires) })
		left += len(firsts)
		return len(firsts) == 0
	})
	c.dependencies.Store(int64(left))
	c.sweeping = left > 0
	if c.sweeping {
		time.AfterFunc(MaxTTL, c.sweep)
	}
}
