// Package store is the protocol between a node and the place where buckets live,
// and the memory store, which is the reference for what each operation does.
//
//	store.go             an Op on one bucket, and the Backend that runs it
//	fleet.go             what operators need from a Backend: nodes, shards, changes
//	summaries.go         how nodes show each other their traffic
//	memory.go            the memory store: sharded tables of cells (table.go)
//	room.go              what it does at its bound on keys
//	rules.go             how it converts a bucket whose limit has changed
//	usage.go             how it adds up a window's usage, and keeps the last window's
//	slots.go, claims.go  its concurrency slots, and the tickets that have been used
//	save.go              what it hands to the state directory
//
// Lock order: one shard's mutex, then that of the rules. No two shards are locked
// at once.
//
// To fit a bucket in 32 bytes, the memory store keeps a 64-bit hash of its ID and
// not the ID, so it cannot list keys. At its bound on keys it gives up accuracy
// before memory: see Memory.
package store

import (
	"errors"
	"fmt"
	"time"

	"github.com/headgate-go/headgate/internal/bucket"
)

// ID names a bucket. Its three words are already uniform hashes.
type ID struct {
	// Limit is a hash of the limit's name, algorithm, key, unit, window and
	// expected keys.
	Limit uint64
	// Hi and Lo are the fingerprint of the key's values.
	Hi, Lo uint64
	// Quota is the count to use within a rate bucket.
	Quota Quota
}

// Kind says what an Op does.
type Kind uint8

const (
	// Rate applies Op.Change under Op.Rule.
	Rate Kind = iota
	// Slots applies Op.Hold.
	Slots
	// Reset forgets the usage of a rate bucket, but not a last window that Op.Rule keeps.
	Reset
	// Usage adds up all the counts of a window's bucket, and changes nothing.
	Usage
)

// Op is one atomic operation on one bucket.
type Op struct {
	Kind   Kind
	ID     ID
	Rule   bucket.Rule
	Change bucket.Change
	Hold   Hold

	// Previous is a token bucket's rate before its numbers last changed.
	Previous bucket.Previous
	// ExpectedKeys, if not zero, packs the limit's rate buckets into groups
	// sized for that many.
	ExpectedKeys int64
	// Replicated makes an operation that granted something fail with
	// ErrUnreplicated unless a replica acknowledges it.
	Replicated bool
	// Stale lets a replica in the node's zone answer. The Op only looks.
	Stale bool
	// MayLinger lets the Op wait a moment, for others to share its round trip.
	MayLinger bool
	// Now, if not zero, replaces the store's clock. Only tests set it.
	Now int64
}

// Hold sets how many of a bucket's slots one holder has. It states a total, not
// a difference, so that repeating it renews the slots and leaks none.
//
// The holder ends with max(Keep, min(Want, Limit - others)) slots, where others
// is the sum over all other holders that have not expired. Holder zero only looks.
type Hold struct {
	Holder uint64
	// Seq orders a holder's operations. While the holder has slots, one with a
	// lower Seq than the last changes nothing and reports what stands.
	Seq   uint32
	Limit int64
	// Keep is the slots in use, which are recorded even above Limit.
	Keep, Want int64
	// TTL is how long, in microseconds, the slots last unless renewed.
	TTL int64
}

// Result is the answer to an Op.
type Result struct {
	// OK, Spare and State answer Rate: what bucket.Rule.Apply returned, and the
	// bucket after it. State.At is the store's time. The caller owns State.Log.
	OK    bool
	Spare float64
	State bucket.State
	// Previous and State answer Usage, for the last window and the current one.
	Previous float64

	// Held and Others answer Slots: this holder's slots, and everyone else's.
	Held, Others int64
}

var (
	// ErrDown means that the operation certainly did not happen.
	ErrDown = errors.New("store unavailable")
	// ErrUnknown means that the operation may have happened.
	ErrUnknown = errors.New("store did not answer")
	// ErrUnreplicated is the ErrUnknown of a Replicated operation that ran on the
	// primary, but that no replica acknowledged. The call has its Result.
	ErrUnreplicated = fmt.Errorf("%w: no replica acknowledged the write", ErrUnknown)
)

// Call is an Op on its way. The caller may reuse it once it has finished.
type Call struct {
	Op     Op
	Result Result
	// Err is nil, or wraps ErrDown or ErrUnknown.
	Err error
	// Finish is called exactly once, on one of the store's goroutines, with no
	// store lock held. It does not block, and may start other calls.
	Finish func()
}

// Backend is a store that several nodes share.
type Backend interface {
	// Start sends a call. It neither blocks nor calls Finish itself. If the
	// bucket's shard is known to be down, or too many calls are in flight, it
	// returns ErrDown without allocating, and Finish is never called. Otherwise
	// the call finishes within about 15 seconds, perhaps long after Timeout. Calls
	// for one bucket are sent in the order in which they were started, and never
	// twice unless the first certainly did not happen.
	Start(c *Call) error
	// Timeout is how long one decision may wait for the store.
	Timeout() time.Duration
	// AllUp reports whether no shard is known to be down. It is cheap to call.
	AllUp() bool
	// DownSince returns when the shard of op's bucket was found to be down, or
	// the zero time if it is up.
	DownSince(op Op) time.Time
	// Reconnected returns when that shard last came back in a way that may have
	// lost its data, or the zero time.
	Reconnected(op Op) time.Time
	// Nodes is the last known number of live nodes, this one included. It is
	// zero until the first heartbeat is answered, and cheap to call.
	Nodes() int
	// FleetKey returns a random key on which all nodes agree. The first node to
	// reach the store gives it; until then each node has its own.
	FleetKey() [32]byte
}

// Handle is a Backend as programs hold it, with nothing to call.
type Handle interface{ backend() Backend }

// Seal makes a Handle of whatever embeds it.
type Seal struct{ b Backend }

func (s Seal) backend() Backend { return s.b }

// Wrap seals b.
func Wrap(b Backend) Seal { return Seal{b} }

// Unwrap returns the Backend behind h, or nil if h is nil.
func Unwrap(h Handle) Backend {
	if h == nil {
		return nil
	}
	return h.backend()
}

// Quota names one of the counts in a rate bucket. A limit's own quota and that of
// each override count apart, so that the numbers of one never refill or drain
// another. The values are stored, and so can never change.
//
// A token bucket's new count starts from the caller's latest other count, so a
// caller whose plan changes keeps what was used. Counts by route take no part in
// that, because they count different requests.
type Quota uint16

const (
	// WholeBucket is the one count of most buckets. A store cannot tell which
	// requests made it, so every other count starts from it.
	WholeBucket Quota = 0
	// OtherRoutes is the limit's own count, when it has overrides by route.
	OtherRoutes Quota = 1
	// FirstOverride is the first of the counts of overrides.
	FirstOverride Quota = 2
	// LastOverride is the last of them.
	LastOverride Quota = ByRoute - 1

	// ByRoute is added for an override that matches what is asked for, such as
	// a method or a path, and not who asks.
	ByRoute Quota = 1 << 14
	// LastWindow is what all counts used in the window before, under KeepUsage.
	LastWindow = ByRoute
	// Temporary is added, without naming another count, for numbers that one
	// key has for a while. It lets the store see that they have ended.
	Temporary Quota = 1 << 15
)

// count returns the count that q names in memory. OtherRoutes exists only to tell
// new usage in Redis from that of an earlier release, so here it is WholeBucket.
func (q Quota) count() Quota {
	q &^= Temporary
	if q == OtherRoutes {
		return WholeBucket
	}
	return q
}
