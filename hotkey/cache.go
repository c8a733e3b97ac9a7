// Package hotkey absorbs floods of reads on a few keys, and leaves all other
// keys alone.
//
// A [Cache] counts reads in constant memory. A key that is read more often than
// a threshold is hot: one reader, the leader, fetches it in a fill while the
// others wait, and the answer serves everyone for a short time. Every other key
// is cold, and its reads go to the backend as if there were no cache.
//
// [Cache.Get] and [Cache.Invalidate] are all that most programs need.
// [Cache.Lookup] is Get in steps, for callers whose answers stream, or differ by
// who asks. Cold reads and hits take no lock and allocate nothing.
//
// It gives up freshness: an answer may be as old as the TTL, unless the write
// went through this Cache's Invalidate. Counts are estimates that err low, so a
// key just over the threshold may be found late.
//
// # Parts
//
// The detector (detector.go) finds hot keys, and keys.go tracks each until it
// cools. A read (lookup.go, or steps.go in steps) takes an answer (answers.go),
// waits for a fill or leads one (fill.go). credentials.go keeps the answers of
// different callers apart.
package hotkey

import (
	"cmp"
	"context"
	"hash/maphash"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v4"
)

// Config describes a Cache. A field that is not positive takes its default.
type Config struct {
	// A key is hot while it is read more than Threshold times every Per. The
	// default is 50 a second.
	Threshold float64
	Per       time.Duration
	// TTL is how long an answer is served, counted from the start of its fill,
	// so that no answer is staler than this. The default is 3 s.
	TTL time.Duration
	// MaxBytes bounds the answers held; those of the least read keys go first.
	// The default is 64 MiB.
	MaxBytes int64
	// MaxWaiters bounds the readers that wait for fills, over all keys. The
	// default is 10,000.
	MaxWaiters int
	// Shadow makes every read cold, and counts those that would have been saved.
	Shadow bool
}

func (c Config) withDefaults() Config {
	if !(c.Threshold > 0) { // NaN too
		c.Threshold = 50
	}
	c.Per = cmp.Or(max(c.Per, 0), time.Second)
	c.TTL = cmp.Or(max(c.TTL, 0), 3*time.Second)
	c.MaxBytes = cmp.Or(max(c.MaxBytes, 0), 64<<20)
	c.MaxWaiters = cmp.Or(max(c.MaxWaiters, 0), 10_000)
	return c
}

// Cache finds hot keys, and shares their answers among readers, who must not
// modify them. It is safe for concurrent use. It runs a timer only while some
// key is hot, so it need not be closed.
type Cache[V any] struct {
	config Config
	size   func(V) int
	epoch  time.Time // all times are monotonic, and count from here

	itemSeed, scopeSeed maphash.Seed
	detector            *detector

	// Anyone may read these. Only a holder of mu changes them.
	keys    *xsync.Map[uint64, *key[V]]
	items   *xsync.Map[string, *item]
	answers *xsync.Map[answerID[V], *answer[V]]
	parts   atomic.Pointer[[]*Cache[V]]

	hits      *xsync.Counter
	coalesced atomic.Uint64
	parent    *Cache[V]

	// mu is taken when a key turns hot, and when a hot key has no answer.
	mu       sync.Mutex
	fills    map[answerID[V]]*Fill[V] // those that readers may still join
	waiting  int
	bytes    int64 // in answers
	reserved int64 // by fills
	counts   Stats
	sweeping bool
	closed   bool
}

// New returns an empty Cache. Size says how many bytes a value refers to, and
// may be nil if values hold no pointers.
func New[V any](c Config, size func(V) int) *Cache[V] {
	c = c.withDefaults()
	if size == nil {
		size = func(V) int { return 0 }
	}
	cache := &Cache[V]{
		config:    c,
		size:      size,
		epoch:     time.Now(),
		itemSeed:  maphash.MakeSeed(),
		scopeSeed: maphash.MakeSeed(),
		detector:  newDetector(c.Threshold, c.Per),
		keys:      xsync.NewMap[uint64, *key[V]](),
		items:     xsync.NewMap[string, *item](),
		answers:   xsync.NewMap[answerID[V], *answer[V]](),
		hits:      xsync.NewCounter(),
		fills:     map[answerID[V]]*Fill[V]{},
	}
	cache.parts.Store(new([]*Cache[V]))
	return cache
}

func (c *Cache[V]) now() time.Duration { return time.Since(c.epoch) }

// Get returns the value of an item. If the item is cold, it just calls fetch.
//
// If it is hot, one call of fetch serves every concurrent reader, as described
// at [Fill.Run]. An error from that call goes to all of them and is not cached,
// so report "not found" as a value. The other errors are those of [Cache.Lookup].
func (c *Cache[V]) Get(ctx context.Context, item string, fetch func(ctx context.Context, item string) (V, error)) (V, error) {
	r, err := c.Lookup(ctx, Query{Item: item})
	switch {
	case err != nil || r.Source.Shared():
		return r.Value, err
	case r.Fill == nil:
		return fetch(ctx, item)
	}
	return r.Fill.Run(func(ctx context.Context) Answer[V] {
		v, err := fetch(ctx, item)
		return Answer[V]{Value: v, Err: err}
	})
}

// Invalidate drops every answer for an item, whatever its scope or variant,
// here and in all partitions. Call it after a write: no read that starts later
// gets a value whose fill started earlier. It takes no lock.
func (c *Cache[V]) Invalidate(item string) {
	if it, ok := c.items.Load(item); ok {
		it.writes.Add(1)
	}
	for _, p := range *c.parts.Load() {
		p.Invalidate(item)
	}
}

// InvalidateAll is Invalidate for every item, for when writes may have been missed.
func (c *Cache[V]) InvalidateAll() {
	for _, it := range c.items.All() {
		it.writes.Add(1)
	}
	for _, p := range *c.parts.Load() {
		p.InvalidateAll()
	}
}

// Partition returns a new Cache with its own configuration, keys and bytes,
// which c's Invalidate reaches until the partition is closed.
func (c *Cache[V]) Partition(config Config) *Cache[V] {
	p := New(config, c.size)
	p.parent = c
	c.mu.Lock()
	defer c.mu.Unlock()
	c.parts.Store(new(append(slices.Clone(*c.parts.Load()), p)))
	return p
}

// Close empties the cache and makes every later read cold. Fills in flight
// still answer their waiters.
func (c *Cache[V]) Close() {
	c.mu.Lock()
	c.closed = true
	for _, k := range c.keys.All() {
		c.forgetLocked(k)
	}
	c.reclaimLocked(c.now())
	c.mu.Unlock()

	// Only now that it can serve nothing may the partition miss invalidations.
	if parent := c.parent; parent != nil {
		parent.mu.Lock()
		defer parent.mu.Unlock()
		parts := slices.Clone(*parent.parts.Load())
		parent.parts.Store(new(slices.DeleteFunc(parts, func(p *Cache[V]) bool { return p == c })))
	}
}
