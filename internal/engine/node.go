package engine

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	mathrand "math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate/internal/state"
	"github.com/headgate-go/headgate/internal/store"
)

// Store is where nodes share their buckets.
type Store interface{ store.Handle }

// Options are limit.Options, and a state directory.
type Options struct {
	Store    Store
	Secret   string
	MinNodes int
	MaxKeys  int
	Now      func() time.Time
	// State, if set, is where the node keeps what it remembers over a restart.
	State *state.Dir
}

// Node is limit.Node, where it is documented.
type Node struct {
	clock clock
	// memory holds the buckets or, with a store, this node's shares of them.
	memory *store.Memory
	// fleet is nil without a store.
	fleet   *fleet
	hashKey [2]uint64
	reloads reloads
	// roster is the store, if it keeps a list of the nodes.
	roster store.Fleet

	secret string
	// Without a secret, knownCiphers conceal fingerprints; the latest is first. They
	// are made from the fleet's key or, without a store, from ownKey.
	knownCiphers atomic.Pointer[[]keyCipher]
	ownKey       [32]byte
	// ownSigningKey signs tickets until the node learns the fleet's key.
	ownSigningKey [32]byte
	// A ticket is named by the node's random serial and its count of tickets.
	serial  uint64
	tickets atomic.Uint64
	// signer is that of the current signing key.
	signer atomic.Pointer[signer]

	// stopKeeping saves the node's state a last time.
	stopKeeping func()
	// claims are the tickets that this node has redeemed.
	claims store.Claims
}

// NewNode returns a node. One that has a Store must be closed.
func NewNode(o Options) (*Node, error) {
	switch {
	case o.MinNodes < 0 || o.MaxKeys < 0:
		return nil, errors.New("limit: MinNodes and MaxKeys cannot be negative")
	case o.Now != nil && o.Store != nil:
		return nil, errors.New("limit: Now cannot replace the clock of a Store")
	}
	o.MaxKeys = cmp.Or(o.MaxKeys, 1_000_000)
	start := time.Now()
	n := &Node{
		clock:   clock{start: start, epoch: start.UnixMicro(), replaced: o.Now},
		hashKey: hashKeyOf(o.Secret),
		ownKey:  processKey(),
		memory:  store.NewMemory(o.MaxKeys),
		secret:  o.Secret,
		serial:  mathrand.Uint64(),
	}
	if o.Store != nil {
		backend := store.Unwrap(o.Store)
		n.memory = store.NewShares(o.MaxKeys)
		n.ownSigningKey = backend.FleetKey()
		n.fleet = newFleet(n, backend, o)
		if roster, ok := backend.(store.Fleet); ok {
			n.roster = roster
			roster.AnnounceSecret(store.SecretID(n.secret)) // so that the fleet notices a node whose secret differs
		}
	} else {
		_, _ = rand.Read(n.ownSigningKey[:]) // never fails
	}
	switch {
	case o.State == nil:
		n.stopKeeping = func() {}
	case n.fleet == nil:
		n.stopKeeping = n.keepBuckets(o.State)
	default:
		n.stopKeeping = n.keepUnreported(o.State)
	}
	return n, nil
}

// Close is limit.Node.Close.
func (n *Node) Close() {
	if n.fleet != nil {
		n.fleet.close()
	}
	n.stopKeeping()
}

// Keys returns the number of keys of which the node holds state.
func (n *Node) Keys() int {
	if n.fleet != nil {
		return n.fleet.entries.Size() + n.fleet.slots.Size()
	}
	return n.memory.Keys()
}

// Peers returns the number of nodes among which limits are divided, this one included.
func (n *Node) Peers() int {
	if n.fleet != nil {
		return n.fleet.nodes()
	}
	return 1
}

// Overflow counts what a node has done for lack of room under Options.MaxKeys:
// the buckets that it has evicted, none of them over half used, and the times
// that it has counted a key in a bucket shared with other keys.
func (n *Node) Overflow() (evicted, shared uint64) { return n.memory.Overflow() }

// clock gives microseconds since the Unix epoch. It reads the wall clock once
// and the monotonic clock ever after, so setting the time moves no limit.
type clock struct {
	start    time.Time
	epoch    int64
	replaced func() time.Time
}

func (c *clock) now() int64 {
	if c.replaced != nil {
		return c.replaced().UnixMicro()
	}
	return c.epoch + time.Since(c.start).Microseconds()
}

// sleep reports whether d passed before ctx ended.
func (c *clock) sleep(ctx context.Context, d time.Duration) bool {
	if c.replaced != nil {
		return true
	}
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
