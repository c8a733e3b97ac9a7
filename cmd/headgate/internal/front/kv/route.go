package kv

import (
	"sync"
	"sync/atomic"

	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/backend"
	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/command"
	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/resp"
)

// maxShared is the largest command for a shared connection. A larger one would
// keep others waiting, and a server that finds it too large hangs up.
const maxShared = 512 << 10

// routes are a session's connections to the store.
type routes struct {
	layout *backend.Layout
	// lane is that of the commands in flight, and shared caches its connections by shard.
	lane   int
	shared []*backend.Conn
	// pinned means that the session's own connections have state, and carry all its commands.
	pinned bool
	// tainted means that they may have state that the gateway does not know of.
	tainted bool
	// latestWriter spares most writes a look into writers.
	latestWriter *backend.Conn

	// stateful means that the session cannot outlive the loss of an own connection.
	stateful atomic.Bool

	// connsMu guards the rest, which retries use too.
	connsMu sync.Mutex
	// own are the connections that only this session uses, by address.
	own map[string]*backend.Conn
	// setup is the commands that give a new own connection the session's state.
	setup [][]string
	// writers are the connections that carried the latest write to each address, for WAIT.
	writers map[string]*backend.Conn
	// waitingOn are those on which a WAIT is in flight.
	waitingOn []*backend.Conn
}

// followLayout takes up the store's latest layout. If there is none, it answers r.
func (s *session) followLayout(r *request) bool {
	layout, err := s.server.store.Layout()
	if err != nil {
		s.fail(r, backend.Reply{Err: err, Unsent: true})
		return false
	}
	if layout != s.layout {
		s.drain()
		s.layout = layout
		s.shared = make([]*backend.Conn, len(layout.Shards))
	}
	return true
}

// fail answers a command that found no store, or that the store refused. If the
// rest of a pipeline could then run as another user, in another database or
// outside its transaction, it ends the session.
func (s *session) fail(r *request, reply backend.Reply) {
	c := &r.command
	if _, refused := refusalIn(reply); reply.Err != nil && !refused && (logsIn(c) || c.Is(0, "SELECT") || c.Is(0, "MULTI") || c.Is(0, "WATCH")) {
		s.end()
	}
	s.answer(r, s.explain(reply))
}

// shardOf returns the index of the shard for a command.
func (s *session) shardOf(r *request) int {
	if len(r.keys) > 0 {
		return s.layout.ShardOf(r.keys[0])
	}
	return s.server.store.Home(s.layout)
}

func (s *session) primary(shard int) string { return s.layout.Shards[shard].Primary }

// home returns the server for commands without keys.
func (s *session) home() string { return s.primary(s.server.store.Home(s.layout)) }

// forward is the way of an ordinary command.
func (s *session) forward(r *request) {
	shard := s.shardOf(r)
	blocks := r.info.Blocks(&r.command)
	r.own = blocks || r.info.Unknown || len(r.command.Raw) > maxShared
	if r.own && !s.pinned || blocks {
		s.drain()
	}
	if !s.admit(r, s.primary(shard)) {
		return
	}
	if blocks {
		r.pass.Yield()
		r.exchange.Timed = false
	}
	if r.info.Unknown {
		s.distrustOwn()
	}
	r.exchange.Blocks = blocks || s.server.store.Commands() == nil // without the table, any may
	s.alone = r.own && !s.pinned || blocks
	s.blocked = r.exchange.Blocks
	s.dispatch(r, shard)
}

// pass is forward for a command that is not charged.
func (s *session) pass(r *request) { s.dispatch(r, s.shardOf(r)) }

// dispatch sends a command to a shard, behind the session's earlier ones.
func (s *session) dispatch(r *request, shard int) {
	if r.own || s.pinned {
		r.own = true
		s.send(r, s.ownConn(s.primary(shard)))
		return
	}
	// Each class has its lane, so that critical commands do not wait behind others' on the way.
	if lane := int(s.class) % backend.Lanes; lane != s.lane && s.replies.idle() {
		s.lane = lane
		clear(s.shared)
	}
	if conn := s.shared[shard]; conn == nil || !conn.Usable() {
		if conn != nil {
			s.drain()
		}
		s.shared[shard] = s.login.Shared(s.primary(shard), s.lane)
	}
	s.send(r, s.shared[shard])
}

// send puts a command on a connection, whose reader ends it.
func (s *session) send(r *request, conn *backend.Conn) {
	r.conn = conn
	r.exchange.Request = r.command.Raw
	r.exchange.Receiver = r
	r.exchange.Client = &s.replies
	r.exchange.NoClock = s.caching // TIME would use up CLIENT CACHING
	s.caching = false
	if r.info.Kind == command.Write && conn != s.latestWriter {
		s.latestWriter = conn
		s.noteWriter(conn)
	}
	s.replies.expect(r)
	s.noteWrite(r)
	if !conn.Send(&r.exchange) {
		r.End(&backend.Result{Err: conn.Cause(), Unsent: true})
	}
}

func (s *session) noteWriter(conn *backend.Conn) {
	s.connsMu.Lock()
	defer s.connsMu.Unlock()
	if s.writers == nil {
		s.writers = map[string]*backend.Conn{}
	}
	s.writers[conn.Addr] = conn
}

// connTo returns a connection for a command of a session that has nothing in flight.
func (s *session) connTo(addr string, own bool) *backend.Conn {
	if own {
		return s.ownConn(addr)
	}
	return s.login.Shared(addr, s.lane)
}

// ownConn returns the session's own connection to a server. It keeps it from then on.
func (s *session) ownConn(addr string) *backend.Conn {
	s.connsMu.Lock()
	defer s.connsMu.Unlock()
	conn := s.own[addr]
	if conn != nil && (!conn.Closed() || s.stateful.Load()) {
		return conn
	}
	conn = s.login.Borrow(addr, (*listener)(s))
	if s.ctx.Err() != nil {
		conn.Close()
	}
	for _, words := range s.setup {
		conn.Start(backend.Exchange{Request: resp.Encode(words...)}) // another server has accepted it
	}
	if s.own == nil {
		s.own = map[string]*backend.Conn{}
	}
	s.own[addr] = conn
	return conn
}

// pin gives the session connections of its own for all that follows.
func (s *session) pin() {
	if s.pinned {
		return
	}
	s.drain()
	s.forgetLost()
	s.pinned = true
	s.stateful.Store(true)
	if s.attributes.client != "" {
		s.tellOwn("CLIENT", "SETNAME", s.attributes.client)
	}
}

// forgetLost drops the own connections that closed while they had no state.
func (s *session) forgetLost() {
	s.connsMu.Lock()
	defer s.connsMu.Unlock()
	for addr, conn := range s.own {
		if conn.Closed() && !s.stateful.Load() {
			delete(s.own, addr)
		}
	}
}

// distrustOwn prepares for a command that the store has not described. It may
// change its connection, which therefore never goes to another client.
func (s *session) distrustOwn() {
	s.tainted = true
	if s.server.store.Commands() == nil {
		s.pin()
	}
}

// ownConns returns the session's own connections.
func (s *session) ownConns() (conns []*backend.Conn) {
	s.connsMu.Lock()
	defer s.connsMu.Unlock()
	for _, conn := range s.own {
		conns = append(conns, conn)
	}
	return conns
}

// closeOwn may be called from any goroutine.
func (s *session) closeOwn() {
	for _, conn := range s.ownConns() {
		conn.Close()
	}
	s.connsMu.Lock()
	defer s.connsMu.Unlock()
	for _, conn := range s.waitingOn {
		conn.Close()
	}
}

// releaseOwn gives up the own connections of a session that has nothing in flight.
func (s *session) releaseOwn() {
	s.connsMu.Lock()
	defer s.connsMu.Unlock()
	for _, conn := range s.own {
		if s.stateful.Load() || s.tainted {
			conn.Listen(nil)
			conn.Close()
		} else {
			conn.Return()
		}
		if s.writers[conn.Addr] == conn {
			delete(s.writers, conn.Addr)
		}
	}
	s.own = nil
	s.setup = nil
	s.latestWriter = nil
	s.pinned = false
	s.tainted = false
	s.stateful.Store(false)
}

// listener is a session as the user of its own connections.
type listener session

func (l *listener) Push(message resp.Value) { l.replies.push(message) }

func (l *listener) Flush() { l.replies.Flush() }

// Lost ends a session whose state went with the connection, as a client of the store itself would find.
func (l *listener) Lost(conn *backend.Conn) {
	l.connsMu.Lock()
	current := l.own[conn.Addr] == conn
	l.connsMu.Unlock()
	if current && l.stateful.Load() {
		(*session)(l).end()
	}
}
