// Package kv is the key-value gateway: it speaks Redis's protocol to clients,
// puts each command through the Gate, and passes it on to the store.
//
// # The path of a command
//
// Each client has a session, whose goroutine reads its commands and admits them
// one by one, without waiting for replies:
//
//	session.go, input.go   read a command, and choose its way
//	admit.go               the Gate's call, the cache, and denials
//	route.go               choose a connection, and send
//
// The reader of that connection then does the rest, so that a place in the
// shedder is never held for a client's sake:
//
//	request.go             invalidate, fill the cache and settle
//	replies.go, output.go  put the replies in order, and write them
//	retry.go               redirections, and commands that did not reach the store
//
// Commands that cannot simply be passed on have their own files: login.go,
// client.go, stream.go, transaction.go, wait.go, cluster.go and fanout.go.
//
// # Order
//
// The commands that a client has in flight to one server are on one connection.
// A session changes its connections only when it has nothing in flight.
//
// The subpackages are the protocol (resp), the store's commands (command), its
// connections and layout (backend), and invalidation (cache).
package kv

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/backend"
	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/cache"
	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/resp"
	"github.com/headgate-go/headgate/internal/redisnet"
)

// acceptPause is the rest after an error that may pass, such as too many open files.
const acceptPause = 50 * time.Millisecond

// Config describes a gateway.
type Config struct {
	Gate     *headgate.Gate
	Upstream *redisnet.Deployment
	// TLS is for clients, and nil for plain text.
	TLS *tls.Config
	// OwnShedder gives even a store of one shard a shedder of its own, for a node
	// whose Gate has other backends too.
	OwnShedder bool
	// Advertise is the address that CLUSTER gives. If empty, it is the one that each client reached.
	Advertise string
	// Timeout is how long the store may be silent, and ClientTimeout how long a
	// client may stall within a command or a reply.
	Timeout, ClientTimeout time.Duration
	MaxClients             int
	// MaxBytes bounds a command, a transaction, and the replies that wait for one
	// client. MaxMemory bounds those of all clients together.
	MaxBytes, MaxMemory int
	Logger              *slog.Logger
}

// Server is the gateway. It is a node.Server.
type Server struct {
	config Config
	store  *backend.Store
	cache  *cache.Cache
	memory memory
	counts counts

	mu       sync.Mutex
	listener net.Listener
	sessions map[*session]struct{}
	stopping bool
	running  sync.WaitGroup
}

type counts struct {
	redirected, unsent, unknown, tooMany, tooSlow atomic.Uint64
}

// New returns a gateway without waiting for the store. The caller must Close it.
func New(c Config) *Server {
	s := &Server{config: c, cache: cache.New(c.Logger), sessions: map[*session]struct{}{}}
	s.memory.limit = int64(c.MaxMemory)
	s.store = backend.Open(backend.Config{
		Deployment: c.Upstream, Timeout: c.Timeout, MaxReply: c.MaxBytes, Logger: c.Logger, OnLayout: s.layoutChanged,
	})
	return s
}

func (s *Server) layoutChanged(layout *backend.Layout) {
	s.cache.Empty() // a key's new server does not know that we have read it
	var shards []string
	if s.namesBackends(layout) {
		shards = layout.Primaries()
	}
	s.config.Gate.SetBackends(shards)
}

func (s *Server) namesBackends(layout *backend.Layout) bool {
	return s.config.OwnShedder || layout.IsCluster()
}

// Serve returns nil after Shutdown.
func (s *Server) Serve(l net.Listener) error {
	s.mu.Lock()
	s.listener = l
	stopping := s.stopping
	s.mu.Unlock()
	for !stopping {
		socket, err := l.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return nil
		case err != nil:
			s.config.Logger.Warn("cannot accept a key-value client", "error", err)
			time.Sleep(acceptPause)
		default:
			s.accept(socket)
		}
	}
	return nil
}

func (s *Server) accept(socket net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopping || len(s.sessions) >= s.config.MaxClients {
		if !s.stopping {
			s.counts.tooMany.Add(1)
			_, _ = socket.Write(resp.Error("ERR max number of clients reached")) // a new socket has room for it
		}
		socket.Close()
		return
	}
	client := newSession(s, socket)
	s.sessions[client] = struct{}{}
	s.running.Go(func() {
		client.run()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.sessions, client)
	})
}

// Drain does nothing, since RESP has no way to ask a client to go elsewhere.
func (*Server) Drain() {}

// Shutdown answers the commands that have been read, lets transactions finish,
// and closes each client. It does not wait for blocking commands.
func (s *Server) Shutdown(ctx context.Context) error {
	s.mu.Lock()
	s.stopping = true
	if s.listener != nil {
		s.listener.Close()
	}
	sessions := slices.Collect(maps.Keys(s.sessions))
	s.mu.Unlock()
	for _, client := range sessions {
		client.input.interrupt()
	}
	stopped := make(chan struct{})
	go func() {
		s.running.Wait()
		close(stopped)
	}()
	select {
	case <-stopped:
		return nil
	case <-ctx.Done():
		for _, client := range sessions {
			client.abort()
		}
		return ctx.Err()
	}
}

// Close closes the connections to the store. Call it after Shutdown.
func (s *Server) Close() {
	s.store.Close()
	s.running.Wait()
}

// Stats describes a gateway. Its counts are since the start.
type Stats struct {
	// Kind is standalone, sentinel or cluster. It is empty until the store has answered.
	Kind    string
	Shards  []backend.ShardStats
	Clients int
	// KnowsCommands is false until the store has answered COMMAND.
	KnowsCommands bool
	// BufferedBytes is what counts against Config.MaxMemory now.
	BufferedBytes int64
	// Redirected counts MOVED and ASK.
	Redirected uint64
	// Unsent and Unknown count the commands that failed for want of a store: those
	// that did not run, and those that may have.
	Unsent, Unknown uint64
	// TooMany counts the clients refused at Config.MaxClients, and TooSlow those
	// that were closed for not reading their replies.
	TooMany, TooSlow uint64
	// Untracked counts the hot reads that were not cached, because the store would not track their keys.
	Untracked uint64
}

// Stats never waits for the store.
func (s *Server) Stats() Stats {
	s.mu.Lock()
	clients := len(s.sessions)
	s.mu.Unlock()
	kind, shards := s.store.Shards()
	return Stats{
		Kind:          string(kind),
		Shards:        shards,
		Clients:       clients,
		KnowsCommands: s.store.Commands() != nil,
		BufferedBytes: s.memory.used.Load(),
		Redirected:    s.counts.redirected.Load(),
		Unsent:        s.counts.unsent.Load(),
		Unknown:       s.counts.unknown.Load(),
		TooMany:       s.counts.tooMany.Load(),
		TooSlow:       s.counts.tooSlow.Load(),
		Untracked:     s.cache.Untracked(),
	}
}
