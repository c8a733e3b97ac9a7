// Package redisstore keeps limits in Redis or Valkey, so that any number of
// nodes enforce them together. It works with a standalone server, a cluster
// (which it detects) and Sentinel, from Redis 6.0 on, and behind a proxy
// such as twemproxy.
//
// Open a Store and pass it to limit.Options or headgate.Options. It never fails
// for want of Redis: each shard has a breaker, and while that is open the
// shard's limits follow their OnStoreFailure at once. Keys hold only hashes.
//
// # How a call travels
//
// Every operation touches one key. The key's hash slot picks a server, whose senders
// pipeline whatever has queued. Outside a cluster, queued operations on rate
// buckets also share script calls, which halves their cost to Redis.
//
// A call is sent again only when the server has said that it did not run.
// Routing is done here and not by the client library, so that a frozen server
// delays no other and WAIT is sure to follow its write on the same connection.
//
// # Parts
//
//	routes.go, failover.go   which server has which hash slots, kept up to date
//	server.go, job.go        one server's queue of jobs, and their batches
//	merge.go                 fewer operations, and fewer script calls, for a batch
//	sender.go, link.go       a batch's round trip, and the connection that it takes
//	breaker.go, timeout.go   when a server counts as down, and when it is back
//	fleet.go                 heartbeats, and the document of run-time changes
//	summaries.go             what nodes tell each other of their traffic
//	format.go, lua/          the stored format, and the scripts that mirror package bucket
//
// Lock order: the backend's mutex, then a server's. In a failover the old primary's
// comes before the new one's. No lock is held while a call is finished.
//
// # What it gives up
//
// A call whose answer is lost is not repeated, so it may leave a debit that nobody
// refunds. Redis replicates in the background, so a failover can lose the last
// writes, unless a limit asks for limit.Replicated.
package redisstore

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate/internal/redisnet"
	"github.com/headgate-go/headgate/internal/store"
)

const (
	// openWait is how long Open waits for a Redis that is silent, and joinWait
	// how much longer for one that has answered: a distant one needs a dozen
	// round trips before the first decision.
	openWait = time.Second
	joinWait = 3 * time.Second
	// closeWait is how long Close waits for the calls in flight.
	closeWait = 500 * time.Millisecond
)

// Options are the settings of a Store. The zero value works.
type Options struct {
	// Namespace separates services that share a Redis. The default is "default".
	Namespace string
	// Timeout is how long one decision may wait for Redis. By default it is six
	// times the measured round trip, but at least 50 ms and at most 500 ms.
	Timeout time.Duration

	// Zone is this node's zone. Reads that may be stale go to a replica in it.
	Zone string
	// Zones gives the zone of servers that do not report one as Valkey does.
	// A key is HOST:PORT, HOST or a CIDR.
	Zones map[string]string

	// TLS, if set, encrypts connections whatever the URL's scheme.
	TLS *tls.Config
	// Username and Password replace those in the URL.
	Username, Password string
	// PasswordFile holds the password. It is read again for each connection,
	// so the password can rotate.
	PasswordFile string
	// SentinelUsername and SentinelPassword are presented to the sentinels.
	SentinelUsername, SentinelPassword string

	// FleetKey is the random key that this node offers to a Redis that has none,
	// and uses until Redis answers. A node that remembers its fleet's key over a
	// restart gives it here. The default is a new one.
	FleetKey [32]byte

	// Logger gets a line when a shard goes and one when it returns. The default
	// is slog.Default().
	Logger *slog.Logger
}

// Store is a connection to Redis for any number of limiters and gates.
type Store struct {
	store.Seal
	b *backend
}

// Open returns a Store for a URL such as:
//
//	redis://user:password@host:6379/0
//	rediss://host:6379?addr=host2:6379       TLS, and a second way into a cluster
//	redis://sentinel:26379?master_set=name
//	unix:///run/redis.sock
//
// It fails only for bad settings. If Redis does not answer within a second,
// the Store joins it in the background.
func Open(url string, o Options) (*Store, error) {
	if o.Timeout < 0 {
		return nil, errors.New("the store's timeout cannot be negative")
	}
	prefix, err := redisnet.Prefix(o.Namespace)
	if err != nil {
		return nil, err
	}
	deployment, err := redisnet.New(url, redisnet.Options{
		TLS: o.TLS, Zones: o.Zones,
		Username: o.Username, Password: o.Password, PasswordFile: o.PasswordFile,
		SentinelUsername: o.SentinelUsername, SentinelPassword: o.SentinelPassword,
	})
	if err != nil {
		return nil, err
	}
	b := &backend{
		deployment:   deployment,
		prefix:       prefix,
		zone:         o.Zone,
		fixedTimeout: o.Timeout,
		log:          cmp.Or(o.Logger, slog.Default()),
		servers:      map[serverID]*server{},
		watched:      map[string]context.CancelFunc{},
		outdated:     make(chan struct{}, 1),
	}
	b.ctx, b.cancel = context.WithCancel(context.Background())
	b.routes.Store(&routes{unservedSince: time.Now()})
	b.updateTimeout()
	b.initMembership(b, o.FleetKey)

	b.start()
	return &Store{store.Wrap(b), b}, nil
}

// start starts the workers. It returns when the node has joined the fleet and
// measured its distance from every primary, or has found that it cannot.
func (b *backend) start() {
	connected, onConnected := newEvent()
	discovered, onDiscovered := newEvent()
	joined, onJoined := newEvent()
	b.workers.Go(func() { b.followLayout(onConnected, onDiscovered) })
	b.workers.Go(func() {
		<-discovered
		b.beat(onJoined)
	})
	select {
	case <-connected:
	case <-joined:
	case <-time.After(openWait):
		return
	}
	ctx, cancel := context.WithTimeout(b.ctx, joinWait)
	defer cancel()
	await(ctx, joined)
	for _, s := range b.routes.Load().shards {
		await(ctx, s.primary.checked)
	}
}

// Close leaves the fleet, waits briefly for calls in flight and disconnects.
// Close limiters and gates first, so that they can hand back their leases.
func (s *Store) Close() error {
	s.b.closing.Do(s.b.close)
	return nil
}

// backend is the store.Fleet behind a Store.
type backend struct {
	deployment   *redisnet.Deployment
	prefix, zone string
	log          *slog.Logger
	membership

	// fixedTimeout is the user's, or zero. timeout is the one in force.
	fixedTimeout    time.Duration
	timeout         atomic.Int64
	updatingTimeout sync.Mutex

	// ctx is the life of every connection and worker.
	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup
	closing sync.Once

	routes atomic.Pointer[routes]
	// outdated asks for the layout to be read again soon.
	outdated chan struct{}

	// mu is taken before any server's.
	mu      sync.Mutex
	servers map[serverID]*server
	closed  bool
	// watched ends the watch on each replica, by its address.
	watched map[string]context.CancelFunc
	// promoted replaced the primary demoted at promotedAt.
	promoted, demoted string
	promotedAt        time.Time
}

var _ store.Fleet = (*backend)(nil)

func (b *backend) Start(c *store.Call) error {
	j := b.jobFor(&c.Op)
	j.call = c
	return b.route(j)
}

// jobFor returns a job with op's digest and slot.
func (b *backend) jobFor(op *store.Op) job {
	j := job{digest: digestOf(op.ID)}
	var key [maxKey]byte
	j.hashSlot = redisnet.Slot(appendKey(key[:0], b.prefix, op, &j.digest))
	return j
}

func (b *backend) close() {
	ctx, cancel := context.WithTimeout(b.ctx, closeWait)
	defer cancel()
	b.leave(ctx)

	b.mu.Lock()
	b.closed = true
	servers := b.servers
	b.servers = nil
	b.mu.Unlock()
	for _, s := range servers {
		s.retire()
	}
	for _, s := range servers {
		await(ctx, s.ctx.Done())
	}
	b.cancel()
	b.workers.Wait()
}
