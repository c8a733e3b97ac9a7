package store

import (
	"iter"
	"math"
	"math/bits"

	"github.com/headgate-go/headgate/internal/bucket"
)

// table is a hash table of cells with linear probing. A Go map would take twice
// the memory and a second cache miss, and could not be swept as cheaply.
type table struct {
	cells []cell
	count int
}

// minCells is small enough that a limiter with a few keys costs little.
const minCells = 16

// home is where the search for a key starts. The counts of one bucket differ
// only in their keys' low bits, so they all lie between it and the next free cell.
func (t *table) home(key uint64) int {
	i, _ := bits.Mul64(key&^quotaBits, uint64(len(t.cells)))
	return int(i)
}

func (t *table) next(i int) int {
	i++
	if i < len(t.cells) {
		return i
	}
	return 0
}

// find returns key's cell, or nil.
func (t *table) find(key uint64) *cell {
	if t.count == 0 {
		return nil
	}
	for i := t.home(key); ; i = t.next(i) {
		c := &t.cells[i]
		switch c.key {
		case key:
			return c
		case 0:
			return nil
		}
	}
}

// counts yields the cells of key's bucket, one for each quota that it has met.
func (t *table) counts(key uint64) iter.Seq[*cell] {
	return func(yield func(*cell) bool) {
		if t.count == 0 {
			return
		}
		for i := t.home(key); t.cells[i].key != 0; i = t.next(i) {
			if c := &t.cells[i]; (c.key^key)&^quotaBits == 0 && !yield(c) {
				return
			}
		}
	}
}

// crowded reports whether probes have grown long enough to sweep or resize.
func (t *table) crowded() bool { return t.count*4 >= len(t.cells)*3 }

// seek returns the index of key's cell, or else of the free cell where it belongs.
func (t *table) seek(key uint64) int {
	i := t.home(key)
	for t.cells[i].key != key && t.cells[i].key != 0 {
		i = t.next(i)
	}
	return i
}

// insert returns key's cell, which it adds if need be. The table is not crowded.
func (t *table) insert(key uint64) *cell {
	c := &t.cells[t.seek(key)]
	if c.key == 0 {
		c.key = key
		t.count++
	}
	return c
}

// refit leaves the table three fifths full if it is nearly crowded or nearly empty.
// The wide band between keeps steady traffic from ever resizing it.
func (t *table) refit() {
	size := max(t.count*5/3, minCells)
	if t.count*8 < len(t.cells)*5 && size*64 > len(t.cells) {
		return
	}
	old := t.cells
	*t = table{cells: make([]cell, size)}
	for _, c := range old {
		if c.key != 0 {
			*t.insert(c.key) = c
		}
	}
}

// sweep removes the cells that have expired at now, telling dropped of each, and
// returns the earliest instant at which another will. No cell expires before
// it is full.
func (t *table) sweep(now int64, expires func(*cell) int64, dropped func(key uint64)) (next int64) {
	next = math.MaxInt64
	for i := range t.cells {
		for c := &t.cells[i]; c.key != 0; {
			at := c.fullAt()
			if at <= now {
				at = expires(c)
			}
			if at > now {
				next = min(next, at)
				break
			}
			dropped(c.key)
			t.remove(i)
		}
	}
	return next
}

// remove frees a cell, and moves back the cells whose probes passed over it.
func (t *table) remove(hole int) {
	for i := t.next(hole); t.cells[i].key != 0; i = t.next(i) {
		if t.distance(t.home(t.cells[i].key), i) >= t.distance(hole, i) {
			t.cells[hole] = t.cells[i]
			hole = i
		}
	}
	t.cells[hole] = cell{}
	t.count--
}

func (t *table) distance(from, to int) int {
	if to < from {
		to += len(t.cells)
	}
	return to - from
}

// cell is one count of a rate bucket in memory: 32 bytes and no pointers, so
// that a million of them cost the garbage collector nothing.
type cell struct {
	key  uint64 // zero marks a free cell
	used float64
	at   int64
	// tail packs two things. Its low flagBits bits are flags, and the rest is the
	// cell's life: the time from at until it is full.
	tail uint64
}

// A cell's key is a hash, but for these bits.
const (
	// A cell is one key's own, or shared by keys that found no room. One of these
	// bits is always set, so that no key is zero.
	ownBit    = 1
	sharedBit = 2
	// The Quota flips quotaBits. The bits below them choose the shard.
	quotaShift = 10
	quotaBits  = uint64(Temporary-1) << quotaShift
)

// flags say what a sweep, an eviction or a save must know of a cell's rule.
type flags uint64

const (
	// capacityFlags hold the capacity, rounded down to three significant bits.
	capacityFlags flags = 1<<8 - 1
	// temporaryFlag is the Quota's Temporary.
	temporaryFlag flags = 1 << 8
	// refillsFlag marks a token bucket.
	refillsFlag flags = 1 << 9
	// slowFlag marks a bucket that takes slowRefill or more to refill.
	slowFlag flags = 1 << 10
	// unsavedFlag marks a change since the last Save.
	unsavedFlag flags = 1 << 11

	// flagBits leaves room for bucket.MaxWait.
	flagBits = 12
	// numbersFlags differ between cells whose bursts differ.
	numbersFlags = capacityFlags | temporaryFlag

	// slowRefill is an hour, in microseconds.
	slowRefill = 3600e6
)

// The capacity flags are a float64's exponent and first two binary places,
// counted from those of 2⁻¹², which leaves room for the largest capacity.
const (
	capacityShift = 50
	leastCapacity = (1023 - 12) << 2
)

func numbersFlagsOf(r *bucket.Rule, q Quota) flags {
	f := flags(max(math.Float64bits(r.Capacity)>>capacityShift, leastCapacity)-leastCapacity) & capacityFlags
	if q&Temporary != 0 {
		f |= temporaryFlag
	}
	return f
}

func flagsOf(r *bucket.Rule, q Quota) flags {
	if r.KeepUsage {
		return slowFlag // with the least capacity, so that it is never evicted
	}
	f, refill := numbersFlagsOf(r, q), float64(r.Period)
	if r.Algorithm == bucket.TokenBucket {
		f |= refillsFlag
		refill *= r.Capacity / r.N
	}
	if refill >= slowRefill {
		f |= slowFlag
	}
	return f
}

func (c *cell) flags() flags     { return flags(c.tail & (1<<flagBits - 1)) }
func (c *cell) has(f flags) bool { return c.flags()&f == f }
func (c *cell) life() int64      { return int64(c.tail >> flagBits) }
func (c *cell) fullAt() int64    { return c.at + c.life() }

func (c *cell) setTail(life int64, f flags) { c.tail = uint64(life)<<flagBits | uint64(f) }

// writtenUnder reports whether a token bucket's cell was last written under r.
func (c *cell) writtenUnder(r *bucket.Rule, q Quota) bool {
	return c.hasBurstOf(r, q) && c.hasRateOf(r)
}

func (c *cell) hasBurstOf(r *bucket.Rule, q Quota) bool {
	return c.flags()&numbersFlags == numbersFlagsOf(r, q)
}

// hasRateOf infers the rate, which a cell has no room for, from the cell's life.
func (c *cell) hasRateOf(r *bucket.Rule) bool { return c.life() == r.FullIn(c.used) }

// fractionUsed returns the part of its capacity that is used at now, rounded up.
func (c *cell) fractionUsed(now int64) float64 {
	left := c.fullAt() - now
	if left <= 0 {
		return 0
	}
	fraction := c.used / math.Float64frombits((uint64(c.flags()&capacityFlags)+leastCapacity)<<capacityShift)
	if c.has(refillsFlag) && now > c.at {
		fraction *= float64(left) / float64(c.life())
	}
	return fraction
}
