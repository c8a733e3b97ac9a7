// Package backend is the gateway's side of the store: its connections, and what
// it knows of the servers.
//
//	store.go               the Store, which owns every connection
//	login.go               the connections of one user, database and protocol
//	conn.go, reader.go     one pipelined connection
//	streams.go             Pub/Sub's and MONITOR's messages, told from replies
//	do.go                  commands whose caller waits for the reply
//	layout.go, discover.go which server has which keys, and finding that out
//	commands.go            the store's table of commands
//
// Locks are taken in the order Login, Store, Conn, and none is held while a
// Receiver or a Listener is called.
package backend

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate/internal/redisnet"
)

// sweepEvery is how late a silent or idle connection may be noticed.
const sweepEvery = 250 * time.Millisecond

// Config describes a Store.
type Config struct {
	Deployment *redisnet.Deployment
	// Timeout is how long a server may be silent while it owes a reply.
	Timeout time.Duration
	// MaxReply bounds a reply that has to be held whole.
	MaxReply int
	Logger   *slog.Logger
	// OnLayout is called just before a new layout takes effect.
	OnLayout func(*Layout)
}

// Store is a standalone server, a Sentinel group or a cluster.
type Store struct {
	config     Config
	deployment *redisnet.Deployment
	born       time.Time
	life       context.Context
	end        context.CancelFunc
	running    sync.WaitGroup

	discovery
	commands

	mu        sync.Mutex
	logins    map[Identity]*Login
	lastLogin uint64
	conns     map[*Conn]struct{}
	servers   map[string]*server
}

// server is what the connections to one address have in common.
type server struct {
	// conns is guarded by the store's mu.
	conns int
	// down means that the latest attempt to connect failed.
	down atomic.Bool
	// answeredAt is when the latest timed reply came.
	answeredAt atomic.Int64
}

// note records an attempt to connect, unless the gateway itself gave up on it.
func (s *server) note(life context.Context, err error) {
	if !errors.Is(context.Cause(life), errClosed) {
		s.down.Store(err != nil)
	}
}

// Open returns a Store without waiting for any server. The caller must Close it.
func Open(c Config) *Store {
	s := &Store{
		config:     c,
		deployment: c.Deployment,
		born:       time.Now(),
		logins:     map[Identity]*Login{},
		conns:      map[*Conn]struct{}{},
		servers:    map[string]*server{},
	}
	s.life, s.end = context.WithCancel(context.Background())
	s.stale = make(chan struct{}, 1)
	s.running.Go(s.followLayout)
	s.running.Go(s.sweep)
	return s
}

// Close closes every connection.
func (s *Store) Close() {
	s.end()
	s.running.Wait()
}

func (s *Store) now() time.Duration { return time.Since(s.born) }

// OwnIdentity returns the credentials that the gateway was given, if any. They
// serve to learn about the store, and never to run a client's command.
func (s *Store) OwnIdentity() Identity {
	user, password := s.deployment.Credentials()
	if user == "" && password != "" {
		user = "default"
	}
	return Identity{User: user, Password: password, Protocol: 2}
}

func (s *Store) remember(c *Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.servers[c.Addr] == nil {
		s.servers[c.Addr] = new(server)
	}
	c.server = s.servers[c.Addr]
	c.server.conns++
	c.login.conns++
	c.stillSince = s.now()
	s.conns[c] = struct{}{}
}

func (s *Store) forget(c *Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.conns, c)
	c.server.conns--
	c.login.conns--
	c.login.dropIfUnusedLocked()
	if c.server.conns == 0 && !s.layout.Load().isPrimary(c.Addr) {
		delete(s.servers, c.Addr)
	}
}

func (s *Store) allConns() []*Conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.conns))
}

func (s *Store) sweep() {
	ticker := time.NewTicker(sweepEvery)
	defer ticker.Stop()
	for {
		select {
		case <-s.life.Done():
			return
		case <-ticker.C:
		}
		now := s.now()
		for _, c := range s.allConns() {
			timeout := s.config.Timeout
			if layout := s.layout.Load(); layout != nil && slices.Contains(layout.former, c.Addr) {
				timeout = min(timeout, demotionGrace)
			}
			c.sweep(now, timeout)
		}
	}
}

// ShardStats describes the primary of one shard.
type ShardStats struct {
	Addr string
	// Up is false if the latest attempt to connect failed.
	Up          bool
	Connections int
}

// Home returns the index of the shard for commands without keys: the first that is not down.
func (s *Store) Home(layout *Layout) int {
	if len(layout.Shards) == 1 {
		return 0
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return max(slices.IndexFunc(layout.Shards, func(shard redisnet.Shard) bool {
		server := s.servers[shard.Primary]
		return server == nil || !server.down.Load()
	}), 0)
}

// Shards describes each shard. There is none until a server has answered.
func (s *Store) Shards() (redisnet.Kind, []ShardStats) {
	layout := s.layout.Load()
	if layout == nil {
		return "", nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	stats := make([]ShardStats, len(layout.Shards))
	for i, shard := range layout.Shards {
		stats[i] = ShardStats{Addr: shard.Primary, Up: true}
		if server := s.servers[shard.Primary]; server != nil {
			stats[i].Up = !server.down.Load()
			stats[i].Connections = server.conns
		}
	}
	return layout.Kind, stats
}
