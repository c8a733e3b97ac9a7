// Package bounded is a cache with a limit in bytes, for keys that clients choose.
//
// Reading takes no lock and allocates nothing. Entries that were never read are
// evicted first, so a flood of new keys does not displace those in use.
package bounded

import (
	"container/list"
	"sync"
	"sync/atomic"

	"github.com/puzpuzpuz/xsync/v4"
)

const (
	// entryOverhead is what the cache itself spends on an entry, in bytes.
	entryOverhead = 192
	// probationShare is the part of the cache that new entries may always use.
	probationShare = 0.1
)

// Cache maps strings to values. It is safe for concurrent use.
type Cache[V any] struct {
	entries  *xsync.Map[string, *entry[V]]
	maxBytes int64

	mu sync.Mutex // serialises changes
	// A new entry is on probation. If it is read before its turn for eviction
	// comes, it is established, and stays so while it is read once in each round.
	probation, established queue
}

type queue struct {
	list.List
	bytes int64
}

type entry[V any] struct {
	key   string
	value V
	bytes int64
	read  atomic.Bool

	queue   *queue
	element *list.Element
}

// New returns a cache that holds about maxBytes at most.
func New[V any](maxBytes int64) *Cache[V] {
	return &Cache[V]{entries: xsync.NewMap[string, *entry[V]](), maxBytes: maxBytes}
}

// Get does not keep key.
func (c *Cache[V]) Get(key string) (value V, ok bool) {
	e, ok := c.entries.Load(key)
	if !ok {
		return value, false
	}
	if !e.read.Load() {
		e.read.Store(true)
	}
	return e.value, true
}

// Put keeps key, which must not point into a buffer. valueBytes is the memory that value holds.
func (c *Cache[V]) Put(key string, value V, valueBytes int) {
	e := &entry[V]{key: key, value: value, bytes: int64(entryOverhead + len(key) + valueBytes)}
	c.mu.Lock()
	defer c.mu.Unlock()
	to := &c.probation
	if old, replaced := c.entries.LoadAndStore(key, e); replaced {
		to = old.queue
		e.read.Store(old.read.Load())
		old.leave()
	}
	e.join(to)
	c.evict()
}

// Delete removes key's entry, if it has one.
func (c *Cache[V]) Delete(key string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e, ok := c.entries.LoadAndDelete(key); ok {
		e.leave()
	}
}

// Len returns the number of entries.
func (c *Cache[V]) Len() int { return c.entries.Size() }

func (c *Cache[V]) evict() {
	// Readers go on marking entries, so the second chances are counted.
	chances := c.probation.Len() + c.established.Len()
	for c.probation.bytes+c.established.bytes > c.maxBytes {
		from := &c.established
		if from.Len() == 0 || float64(c.probation.bytes) > probationShare*float64(c.maxBytes) {
			from = &c.probation
		}
		oldest := from.Front().Value.(*entry[V])
		oldest.leave()
		if chances > 0 && oldest.read.Swap(false) {
			chances--
			oldest.join(&c.established)
		} else {
			c.entries.Delete(oldest.key)
		}
	}
}

func (e *entry[V]) join(q *queue) {
	e.queue = q
	e.element = q.PushBack(e)
	q.bytes += e.bytes
}

func (e *entry[V]) leave() {
	e.queue.Remove(e.element)
	e.queue.bytes -= e.bytes
}
