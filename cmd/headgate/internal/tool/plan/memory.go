package plan

import (
	"math"
	"math/bits"

	"github.com/headgate-go/headgate/internal/bucket"
	"github.com/headgate-go/headgate/limit"
)

// Sizes are in bytes, for Redis 7.0 with jemalloc and a namespace of up to nine
// characters.
const (
	// keyBytes is a name, an entry in the tables of keys and of expiry times,
	// and a mean of 1.44 table entries in each, since tables grow by doubling.
	keyBytes = 32 + 2*32 + 2*12
	// objectBytes is the head of a value, and all of one that is an integer.
	objectBytes = 16
	// counterBytes is the state of a token bucket or a fixed window. Whole usage
	// below 1,000 takes smallBytes in a group, and in a key is an integer.
	counterBytes, smallBytes = 15, 9
	// A sliding window's state is a time, and an age and an amount for each use.
	timeBytes, useBytes = 9, 6
	// keptBytes is a fixed window's state with two counts, under keep_usage.
	keptBytes = 60
	// slotsBytes is a sorted set with a total, and holderBytes what a node adds.
	slotsBytes, holderBytes = 32, 48
	// fieldBytes is a bucket's name, expiry and framing within a group.
	fieldBytes = 8 + 4 + 4
	// looseFieldBytes is added once a group has outgrown the compact encoding,
	// which by default is at compactFields fields or a value of compactValue.
	looseFieldBytes             = 56
	compactFields, compactValue = 128, 64
	// groupSize is the mean number of buckets in a group at expected_keys.
	groupSize = 64
)

const (
	// graceSeconds is how many seconds a key outlives its use.
	graceSeconds = 1
	// minIntegerSeconds is how many seconds a key must last to be made an integer.
	minIntegerSeconds = 1
	// storedPerLive is the buckets in a group for each that is live, where they come and
	// go: a write removes those that have expired among four.
	storedPerLive = 4.0 / 3
	// requestSeconds is how long a request is taken to hold a slot.
	requestSeconds = 0.1
)

// A server says how many bytes fewer than Redis 7.0 it takes for a key, by the
// kind of value: the mean of measurements with 70,000 to 120,000 keys.
type server struct {
	name          string
	integer, text float64
}

var servers = map[string]server{
	"redis7":  {name: "Redis 7.0"},
	"redis8":  {"Redis 8.8", 42, 42},
	"valkey9": {"Valkey 9.1", 25, 57},
}

// buckets returns how many keys have state in Redis at the peak. A bucket that
// is full again has none.
func (d *load) buckets() float64 {
	switch {
	case d.deniesAll():
		return 0
	case d.Concurrent > 0:
		return d.keys * chanceOfAny(d.requestsIn(requestSeconds))
	case d.Algorithm == limit.TokenBucket:
		// A bucket is refilling for as much of the time as its key uses of the rate.
		busy := min(d.requestsIn(d.refillSeconds()), 1)
		return d.keys * (busy + (1-busy)*chanceOfAny(d.requestsIn(graceSeconds)))
	case d.KeepUsage:
		return d.keys * chanceOfAny(d.requestsIn(2*d.Rate.Per.Seconds()+graceSeconds))
	}
	return d.keys * chanceOfAny(d.requestsIn(d.Rate.Per.Seconds()+graceSeconds))
}

// memory returns the bytes of that many buckets.
func (d *load) memory(buckets float64, nodes int) float64 {
	if buckets == 0 {
		return 0
	}
	// usesIn is the mean requests of the keys that have any.
	usesIn := func(seconds float64) float64 { return d.requestsIn(seconds) / chanceOfAny(d.requestsIn(seconds)) }
	if d.Concurrent > 0 {
		holders := min(usesIn(requestSeconds), float64(nodes))
		return buckets * (keyBytes + objectBytes + slotsBytes + holders*holderBytes)
	}
	period := d.Rate.Per.Seconds()
	uses := min(usesIn(period), max(d.Rate.N/d.amount, 1))
	state := float64(counterBytes)
	if d.Algorithm == limit.SlidingWindow {
		state = timeBytes + useBytes*min(uses, max(bucket.ExactUses, bucket.Slices*chanceOfAny(uses/bucket.Slices)))
	}
	if d.KeepUsage {
		state = keptBytes
	}
	small := !d.KeepUsage && d.amount == math.Floor(d.amount) && uses*d.amount < 1000 && !d.settled &&
		(d.Algorithm == limit.FixedWindow || d.Algorithm == limit.TokenBucket && d.utilization() < 0.5)
	switch {
	case d.ExpectedKeys > 0 && small:
		return d.packedMemory(buckets, smallBytes)
	case d.ExpectedKeys > 0:
		return d.packedMemory(buckets, state)
	case small && (d.Algorithm == limit.FixedWindow || d.refillSeconds() > minIntegerSeconds):
		return buckets * (keyBytes + objectBytes - d.server.integer)
	}
	return buckets * (keyBytes + objectBytes + allocation(state+4) - d.server.text)
}

func (d *load) groups() float64 { return math.Ceil(float64(d.ExpectedKeys) / groupSize) }

func (d *load) packedMemory(buckets, state float64) float64 {
	groups := d.groups() * chanceOfAny(buckets/d.groups())
	if d.Algorithm != limit.FixedWindow {
		buckets = min(buckets*storedPerLive, d.keys)
	}
	fields := buckets / groups
	each := fieldBytes + state
	if fields > compactFields || state+4 > compactValue {
		each += looseFieldBytes
	}
	const longerName = 16
	return groups * (keyBytes + longerName + objectBytes + allocation(fields*each))
}

// allocation returns the mean memory that jemalloc gives for about that many
// bytes. Its sizes are 16 apart, or a quarter of a power of two.
func allocation(bytes float64) float64 {
	step := max(16, math.Ldexp(1, bits.Len64(uint64(min(bytes, 1<<20)))-3))
	return bytes + step/2
}
