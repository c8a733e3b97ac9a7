package store

import (
	"math/bits"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/headgate-go/headgate/internal/bucket"
)

const (
	// maxShards keeps two busy cores off each other's locks, and a sweep of one
	// shard of a million keys to some microseconds.
	maxShards = 256
	// minShardKeys keeps a small store in few shards, because only a key's own
	// shard is searched for room.
	minShardKeys = 1024
)

// Memory holds buckets in this process. It starts no goroutine, and takes the
// time from its callers.
//
// It keeps at most maxKeys rate buckets. At that bound it drops buckets that are
// full again, which loses nothing, and then the least used, but never one that is
// over half used. If all are, a new key shares one of a fixed number of buckets
// with other such keys, and inherits that bucket's usage when it later gets its
// own. So a flood of keys never frees a caller who is near a limit.
type Memory struct {
	shards  []shard
	seed    [2]uint64
	maxKeys int64
	// forShares marks a store made by NewShares, which never converts a bucket.
	forShares bool
	// saving is set by the first Save.
	saving atomic.Bool

	_       [64]byte // keeps the counters' writes off the fields above
	keys    atomic.Int64
	holders atomic.Int64
	evicted atomic.Uint64
	shared  atomic.Uint64
	rules   rules
}

type shard struct {
	mu    sync.Mutex
	table table
	logs  map[uint64][]bucket.Use // of the cells that are sliding windows

	firstFull    int64 // no cell expires before this
	unsaved      bool  // some cell has unsavedFlag and slowFlag
	hasOverrides bool  // some cell is, or was, an override's count

	sharedUntil int64 // no shared bucket has usage after this
	restUntil   int64 // no search for room is made before this
	refused     int   // keys that found no room since the last search

	slots       map[uint64]slotBucket
	slotsPruned int64

	_ [24]byte // fills two cache lines
}

// NewMemory returns a store for up to maxKeys buckets.
func NewMemory(maxKeys int) *Memory {
	shards := 1 << (bits.Len(uint(min(max(maxKeys/minShardKeys, 1), maxShards))) - 1)
	return &Memory{
		shards:  make([]shard, shards),
		seed:    [2]uint64{rand.Uint64(), rand.Uint64()},
		maxKeys: int64(maxKeys),
	}
}

// NewShares is NewMemory for a node's shares of limits. Their numbers vary all
// the time, so usage above a lowered capacity stays as debt.
func NewShares(maxKeys int) *Memory {
	m := NewMemory(maxKeys)
	m.forShares = true
	return m
}

// Keys returns the number of rate buckets held.
func (m *Memory) Keys() int { return int(m.keys.Load()) }

// mix hashes two words under a seed that callers cannot know, so that they
// cannot choose keys that collide.
func (m *Memory) mix(a, b uint64) uint64 {
	hi, lo := bits.Mul64(a^m.seed[0], b^m.seed[1])
	return hi ^ lo
}

func (m *Memory) locate(id ID) (*shard, uint64) {
	key := (m.mix(id.Hi^id.Limit, id.Lo)&^sharedBit | ownBit) ^ uint64(id.Quota.count())<<quotaShift
	return m.shardOf(key), key
}

func (m *Memory) shardOf(key uint64) *shard { return &m.shards[key>>2&uint64(len(m.shards)-1)] }

// access is one operation's view of a rate bucket: which, under what rule, and when.
type access struct {
	id       ID
	rule     *bucket.Rule
	previous bucket.Previous
	now      int64
}

// Do runs an operation at now, or at op.Now if that is set.
func (m *Memory) Do(op *Op, now int64) (res Result) {
	if op.Now != 0 {
		now = op.Now
	}
	switch op.Kind {
	case Rate:
		m.change(&access{op.ID, &op.Rule, op.Previous, now}, &op.Change, &res)
	case Slots:
		res.Held, res.Others = m.Hold(op.ID, op.Hold, now)
	case Reset:
		m.Reset(op.ID, &op.Rule, now)
	case Usage:
		res.State.At = now
		res.State.Used, res.Previous = m.Usage(op.ID, &op.Rule, now)
	}
	return res
}

// Change changes a rate bucket and reads it, without allocating. The reading's
// FitsAt is for another attempt if c.Need was refused, and otherwise the end of
// any overdraft.
func (m *Memory) Change(id ID, r *bucket.Rule, now int64, c *bucket.Change) (ok bool, _ bucket.Reading) {
	return m.change(&access{id: id, rule: r, now: now}, c, nil)
}

// Take is a short cut for the commonest Change, in half the time: one that only
// needs an amount from a token bucket that the key has to itself. It returns the
// usage at now, and how long that takes to refill. If done is false, it changed
// nothing: use Change.
func (m *Memory) Take(id ID, r *bucket.Rule, now int64, amount float64) (used float64, refill int64, ok, done bool) {
	s, key := m.locate(id)
	s.mu.Lock()
	c := s.table.find(key)
	if c == nil || c.at-now > bucket.ClockStep || c.used > r.Capacity+bucket.Epsilon || !c.hasBurstOf(r, id.Quota) || !c.hasRateOf(r) {
		s.mu.Unlock()
		return 0, 0, false, false
	}
	used = c.used
	if now > c.at {
		used = r.Refilled(used, now-c.at)
		c.at = now
	}
	flags := c.flags()
	ok = r.Capacity-used-amount+bucket.Epsilon >= 0
	if ok {
		used += amount
		flags |= unsavedFlag
		s.unsaved = s.unsaved || flags&slowFlag != 0
	}
	refill = r.FullIn(used)
	c.used = used
	c.setTail(refill, flags)
	s.firstFull = min(s.firstFull, c.at+refill)
	s.mu.Unlock()
	return used, refill, ok, true
}

// Look reads a rate bucket, and reports whether amount fits in it.
func (m *Memory) Look(id ID, r *bucket.Rule, now int64, amount float64) (fits bool, _ bucket.Reading) {
	s, key := m.locate(id)
	s.mu.Lock()
	defer s.mu.Unlock()
	var state bucket.State
	m.loadLocked(s, key, &access{id: id, rule: r, now: now}, &state)
	reading := r.Read(&state, now, amount)
	return reading.FitsAt == reading.At, reading
}

// loadLocked fills in a key's state, and returns its cell if it has its own.
// It reports whether the state was converted from other numbers.
func (m *Memory) loadLocked(s *shard, key uint64, v *access, state *bucket.State) (own *cell, converted bool) {
	converts := v.rule.Algorithm == bucket.TokenBucket && !m.forShares
	own = s.table.find(key)
	if own == nil && converts && s.inheritLocked(state, key, v) {
		return nil, true
	}
	from := own
	if own == nil && v.now < s.sharedUntil {
		from = s.table.find(m.sharedKey(v.id, key))
	}
	if from == nil {
		return nil, false
	}
	state.Used, state.At = from.used, from.at
	if v.rule.Algorithm == bucket.SlidingWindow {
		state.Log = s.logs[from.key]
		if own == nil {
			state.Log = slices.Clone(state.Log)
		}
	}
	return own, converts && m.convert(state, from, v)
}

func (m *Memory) change(v *access, c *bucket.Change, res *Result) (bool, bucket.Reading) {
	r := v.rule
	s, key := m.locate(v.id)
	s.mu.Lock()
	if r.KeepUsage {
		current := m.keepLocked(s, key, v, *c)
		c = &current
	}
	var state bucket.State
	own, converted := m.loadLocked(s, key, v, &state)
	ok, spare := r.Apply(&state, v.now, c)
	reading := bucket.Reading{Used: state.Used, At: state.At, FitsAt: state.At, FullAt: r.FullAt(&state)}
	if !ok {
		reading.FitsAt = r.FitsAt(&state, c.Need-c.Overdraft)
	} else if state.Used > r.Capacity {
		reading.FitsAt = r.FitsAt(&state, 0)
	}
	if res != nil {
		*res = Result{OK: ok, Spare: spare, State: state}
		res.State.Log = slices.Clone(state.Log)
	}

	// A key that only looked, or was refused, needs no bucket of its own.
	changed := converted || ok && c.Need > 0 || c.Insist || c.Debit+spare > 0 || c.Refund > 0
	if own == nil && changed {
		own = m.placeLocked(s, v.id, key, v.now)
	}
	if own != nil {
		flags := flagsOf(r, v.id.Quota)
		if changed || own.has(unsavedFlag) {
			flags |= unsavedFlag
		}
		expires := reading.FullAt
		if r.KeepUsage && state.Used > 0 {
			expires = r.WindowEnd(expires)
		}
		s.storeLocked(own, &state, expires, flags)
	}
	s.mu.Unlock()
	return ok, reading
}

func (s *shard) storeLocked(c *cell, state *bucket.State, fullAt int64, f flags) {
	c.used, c.at = state.Used, state.At
	c.setTail(fullAt-state.At, f)
	s.firstFull = min(s.firstFull, fullAt)
	s.unsaved = s.unsaved || c.has(slowFlag|unsavedFlag)
	if c.key&sharedBit != 0 {
		s.sharedUntil = max(s.sharedUntil, fullAt)
	}
	if state.Log != nil {
		if s.logs == nil {
			s.logs = map[uint64][]bucket.Use{}
		}
		s.logs[c.key] = state.Log
	} else if len(s.logs) > 0 {
		delete(s.logs, c.key)
	}
}

// Reset forgets all the counts of a rate bucket that the key has to itself.
// If r keeps the last window, that stays.
func (m *Memory) Reset(id ID, r *bucket.Rule, now int64) {
	s, key := m.locate(id)
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.table.counts(key) {
		if !r.KeepUsage || !r.InLastWindow(c.at, now) {
			s.storeLocked(c, &bucket.State{At: c.at}, c.at, c.flags()|unsavedFlag)
		}
	}
}
