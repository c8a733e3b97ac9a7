package store

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"time"
)

// Fleet is what operators need from a Backend: who is there, how the shards
// are, and one shared document of run-time changes.
type Fleet interface {
	Backend
	Summaries
	// Announce sets the policy hash that this node's heartbeats carry.
	Announce(policyHash string)
	// AnnounceSecret sets what they carry to tell this node's secret from another.
	AnnounceSecret(id string)
	// Members returns the live nodes as of the last answered heartbeat.
	Members() []Member
	// LastHeartbeat returns when that was, or zero if none has been answered.
	LastHeartbeat() time.Time
	// TicketVersion returns the latest format of tickets that all of them read.
	TicketVersion() int
	// Shards returns what this node has seen of each shard.
	Shards() []Shard

	// Version returns the document's version as of the last answered heartbeat.
	Version() int64
	// NextHeartbeat returns a channel that is closed when the next heartbeat has
	// been answered, which is about once a second.
	NextHeartbeat() <-chan struct{}
	// Load returns the document. A store without one gives nil and version zero.
	Load(ctx context.Context) (document []byte, version int64, err error)
	// Save replaces the document if it is still at the given version, and
	// returns the new one, which no earlier document had. It never expires.
	Save(ctx context.Context, document []byte, version int64) (int64, error)
}

// TicketVersion is the latest format of tickets that this release reads.
const TicketVersion = 2

// ErrConflict means that the document changed since it was loaded.
var ErrConflict = errors.New("another node changed the document")

// Member is a live node.
type Member struct {
	ID, Host, Zone, PolicyHash string
	// SecretID is empty if the node has announced none.
	SecretID string
	Self     bool
	// Reports says that it publishes summaries. Go programs and older releases do not.
	Reports bool
}

// Shard is a primary, as one node sees it.
type Shard struct {
	Addr, Zone string
	Slots      int
	Up         bool
	Replicas   []Replica
	// Calls counts the operations sent, and Failures those that failed.
	Calls, Failures uint64
	// Latency counts answered calls by the first of LatencyBounds that they did
	// not exceed; the last element counts the slower ones.
	Latency    [len(LatencyBounds) + 1]uint64
	LatencySum time.Duration
}

// Replica is a copy of a shard.
type Replica struct {
	Addr, Zone string
	// Reads counts the operations that it answered for this node.
	Reads uint64
}

// LatencyBounds run from a call within a zone to one well past the default timeout.
var LatencyBounds = [...]time.Duration{
	250 * time.Microsecond, 500 * time.Microsecond, time.Millisecond, 2500 * time.Microsecond,
	5 * time.Millisecond, 10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond,
	250 * time.Millisecond,
}

// NoSecret is the SecretID of a node without a secret.
const NoSecret = "none"

// SecretID tells secrets apart, and is too short to confirm a guess at a good
// one. Stored overrides and backups hold it, so it can never change.
func SecretID(secret string) string {
	if secret == "" {
		return NoSecret
	}
	sum := sha256.Sum256([]byte("headgate secret id\x00" + secret))
	return hex.EncodeToString(sum[:4])
}
