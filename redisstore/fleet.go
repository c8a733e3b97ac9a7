package redisstore

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate/internal/store"
)

const (
	// heartbeatEvery is the time between heartbeats. After firstHeartbeat the
	// gaps double up to it, so that nodes started together soon count each other.
	heartbeatEvery = time.Second
	firstHeartbeat = heartbeatEvery / 8
	// retryHeartbeat follows a failure, which costs nothing while a breaker is open.
	retryHeartbeat = heartbeatEvery / 4
	// rejoinTime is how long the others are given to come back after Redis was
	// away or lost its data. Until then the node count does not fall.
	rejoinTime = 3 * heartbeatEvery
)

// membership is this node's part in the fleet, and what it knows of the rest.
type membership struct {
	outbox
	self     description
	policy   atomic.Pointer[string]
	secretID atomic.Pointer[string]
	snapshot atomic.Pointer[snapshot]
	// forgotten is when Redis last did not know this node.
	forgotten timestamp
	// beatNow brings the next heartbeat forward.
	beatNow chan struct{}
	// beating ends the heartbeats, and stopped is closed once they have ended.
	beating     context.Context
	stopBeating context.CancelFunc
	stopped     chan struct{}
}

// description is how a node appears in Redis.
type description struct {
	ID     string `json:"id"`
	Host   string `json:"host"`
	Zone   string `json:"zone,omitempty"`
	Policy string `json:"policy,omitempty"`
	Secret string `json:"secret,omitempty"`
	// Tickets is the latest format of tickets that the node reads, or zero for the first.
	Tickets int `json:"tickets,omitempty"`
	// Reports says that the node publishes summaries.
	Reports bool `json:"reports,omitempty"`
}

// snapshot is what the last answered heartbeat said.
type snapshot struct {
	at      time.Time
	key     [32]byte
	version int64
	roster  string
	members []store.Member
	tickets int // the latest format that all members read
	// question is what a node has lately asked of all.
	question string
	// nodes is len(members), but does not fall before rejoinUntil.
	nodes       int
	rejoinUntil time.Time
	// replaced is closed when there is a newer snapshot.
	replaced chan struct{}
}

func (m *membership) initMembership(b *backend, key [32]byte) {
	var id [6]byte
	first := snapshot{key: key, tickets: store.TicketVersion, replaced: make(chan struct{})}
	_, _ = rand.Read(id[:]) // never fails
	if key == [32]byte{} {
		_, _ = rand.Read(first.key[:])
	}
	host, _ := os.Hostname() // only a label
	m.self = description{ID: hex.EncodeToString(id[:]), Host: host, Zone: b.zone, Tickets: store.TicketVersion}
	m.policy.Store(new(""))
	m.secretID.Store(new(""))
	m.snapshot.Store(&first)
	m.beatNow = make(chan struct{}, 1)
	m.stopped = make(chan struct{})
	m.beating, m.stopBeating = context.WithCancel(b.ctx)
}

func (m *membership) Nodes() int              { return m.snapshot.Load().nodes }
func (m *membership) FleetKey() [32]byte      { return m.snapshot.Load().key }
func (m *membership) Members() []store.Member { return slices.Clone(m.snapshot.Load().members) }

func (m *membership) TicketVersion() int { return m.snapshot.Load().tickets }

func (m *membership) LastHeartbeat() time.Time { return m.snapshot.Load().at }

func (m *membership) Version() int64 { return m.snapshot.Load().version }

func (m *membership) NextHeartbeat() <-chan struct{} { return m.snapshot.Load().replaced }

func (m *membership) AnnounceSecret(id string) {
	if *m.secretID.Swap(&id) != id {
		signal(m.beatNow)
	}
}

func (m *membership) Announce(policyHash string) {
	if *m.policy.Swap(&policyHash) != policyHash {
		signal(m.beatNow)
	}
}

// beat sends heartbeats until the node leaves. It calls tried after each.
func (b *backend) beat(tried func()) {
	defer close(b.stopped)
	gap := firstHeartbeat
	for {
		began := time.Now()
		err := b.heartbeat()
		tried()
		pause := retryHeartbeat
		if err == nil {
			pause, gap = gap, min(2*gap, heartbeatEvery)
		}
		if !sleep(b.beating, pause-time.Since(began), b.beatNow) {
			return
		}
	}
}

func (b *backend) heartbeat() error {
	old, self := b.snapshot.Load(), b.self
	self.Policy = *b.policy.Load()
	self.Secret = *b.secretID.Load()
	self.Reports = b.reports.Load()
	text, _ := json.Marshal(self) // plain fields never fail
	reply, err := b.run(b.beating, heartbeatScript, self.ID, string(text), string(old.key[:]), old.roster, b.takeSummary()).ToArray()
	if err != nil {
		return err
	}
	if len(reply) != 6 {
		return errReply
	}
	key, _ := reply[0].ToString()
	version, _ := reply[1].AsInt64()
	remembered, _ := reply[3].AsBool()
	listed, _ := reply[4].AsStrSlice()

	v := *old
	v.at = time.Now()
	v.version = version
	v.replaced = make(chan struct{})
	v.roster, _ = reply[2].ToString()
	v.question, _ = reply[5].ToString()
	copy(v.key[:], key)
	if len(listed) > 0 {
		v.members, v.tickets = b.readMembers(listed)
	}
	if old.nodes > 0 && !remembered {
		b.forgotten.setNow()
	}
	if old.nodes > 0 && (!remembered || v.at.Sub(old.at) > 2*heartbeatEvery) {
		v.rejoinUntil = v.at.Add(rejoinTime)
	}
	v.nodes = len(v.members)
	if v.at.Before(v.rejoinUntil) {
		v.nodes = max(v.nodes, old.nodes)
	}
	b.snapshot.Store(&v)
	close(old.replaced)
	return nil
}

func (m *membership) readMembers(listed []string) (members []store.Member, tickets int) {
	members = make([]store.Member, len(listed))
	tickets = store.TicketVersion
	for i, text := range listed {
		var d description
		_ = json.Unmarshal([]byte(text), &d) // a node that cannot be read still counts
		members[i] = store.Member{ID: d.ID, Host: d.Host, Zone: d.Zone, PolicyHash: d.Policy, SecretID: d.Secret, Self: d.ID == m.self.ID, Reports: d.Reports}
		tickets = min(tickets, max(d.Tickets, 1))
	}
	slices.SortFunc(members, func(a, b store.Member) int {
		return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.ID, b.ID))
	})
	return members, tickets
}

// leave ends the heartbeats and tells the fleet. If that fails, the node expires.
func (b *backend) leave(ctx context.Context) {
	b.stopBeating()
	await(ctx, b.stopped)
	b.run(ctx, leaveScript, b.self.ID)
}

func (b *backend) Load(ctx context.Context) (document []byte, version int64, err error) {
	reply, err := b.run(ctx, loadScript).AsStrSlice()
	if err != nil {
		return nil, 0, err
	}
	if len(reply) != 2 {
		return nil, 0, fmt.Errorf("%w: %w", store.ErrUnknown, errReply)
	}
	if version, err = strconv.ParseInt(reply[0], 10, 64); version == 0 {
		return nil, 0, err
	}
	return []byte(reply[1]), version, err
}

func (b *backend) Save(ctx context.Context, document []byte, version int64) (int64, error) {
	saved, err := b.run(ctx, saveScript, strconv.FormatInt(version, 10), string(document)).AsInt64()
	if err == nil && saved == 0 {
		return 0, store.ErrConflict
	}
	return saved, err
}
