package kv

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/backend"
	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/resp"
	"github.com/headgate-go/headgate/cmd/headgate/internal/quicksocket"
)

const (
	// lingerFor is how long a closing session discards what its client still sends.
	// Closing with unread bytes resets the connection, which can lose the last replies.
	lingerFor = 200 * time.Millisecond
	// hangUpCheck is how often a session that waits for a blocking command looks for its client.
	hangUpCheck = 100 * time.Millisecond
)

// session is one client. Its fields belong to its goroutine unless they say otherwise.
type session struct {
	server *Server
	socket net.Conn
	direct *directSocket
	// ctx ends when the session's commands are no longer wanted.
	ctx    context.Context
	cancel context.CancelFunc
	// ended means that no further command may be run.
	ended atomic.Bool

	input   input
	replies replies

	login *backend.Login
	// verified means that the store has accepted the login from this client.
	verified   bool
	attributes attributes
	admission
	routes
	clientState
	transactionState

	// alone means that the latest command must end before the next begins, and
	// blocked that it may wait for other clients.
	alone, blocked bool
}

func newSession(server *Server, socket net.Conn) *session {
	c := &server.config
	s := &session{server: server, socket: quicksocket.New(socket), direct: newDirectSocket(socket)}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.replies.init(s)
	if c.TLS != nil {
		s.socket = tls.Server(s.socket, c.TLS)
	} else {
		s.replies.direct = s.direct
	}
	s.input.socket = s.socket
	s.input.timeout = c.ClientTimeout
	s.input.parser.MaxBytes = c.MaxBytes
	s.input.account.memory = &server.memory
	s.attributes.ip, _, _ = net.SplitHostPort(socket.RemoteAddr().String())
	s.setLogin(server.store.Login(backend.Identity{Protocol: 2}))
	return s
}

func (s *session) run() {
	defer s.close()
	if secure, ok := s.socket.(*tls.Conn); ok {
		ctx, cancel := context.WithTimeout(s.ctx, s.server.config.ClientTimeout)
		err := secure.HandshakeContext(ctx)
		cancel()
		if err != nil {
			return
		}
	}
	err := s.serve()
	if malformed, ok := errors.AsType[resp.ProtocolError](err); ok {
		s.answer(s.newRequest(), resp.Error("ERR "+malformed.Error()))
	}
}

// serve handles commands until the client leaves or the session ends.
func (s *session) serve() error {
	r := s.newRequest()
	for !s.ended.Load() {
		found, err := s.input.next(&r.command)
		if found {
			s.handle(r)
			s.awaitRoom()
			r = s.newRequest()
			continue
		}
		if s.transaction != nil {
			s.queueAtStore()
		}
		if err != nil {
			return err
		}
		s.replies.Flush()
		if !s.verified && s.input.unread() >= maxUnverified && !s.verify(s.newRequest()) {
			return nil
		}
		if err := s.input.read(s.transaction != nil); err != nil {
			return err
		}
	}
	return nil
}

// handle chooses a command's way. Like all that it calls, it takes over r.
func (s *session) handle(r *request) {
	r.silent = s.nextIsSilent()
	if s.alone {
		s.drain()
	}
	c := &r.command
	switch {
	case s.ended.Load():
		return
	case c.Is(0, "POST") || c.Is(0, "HOST:"):
		s.abort() // a web page is making a browser send this; Redis hangs up too
		return
	case c.Is(0, "QUIT"):
		s.quit(r)
		return
	case c.Is(0, "RESET") && c.Len() == 1:
		s.reset(r)
		return
	}
	if !s.followLayout(r) || !s.verified && !logsIn(c) && !s.verify(r) {
		return
	}
	s.describe(r)
	switch listening := s.listeningConn(r); {
	case s.transaction != nil:
		s.handleInTransaction(r)
	case listening != nil:
		r.own = true
		s.send(r, listening)
	case !s.handleSpecial(r):
		s.forward(r)
	}
}

// handleSpecial deals with a command that concerns the connection or the whole
// store, and reports whether r is one.
func (s *session) handleSpecial(r *request) bool {
	switch r.info.Name {
	case "AUTH":
		s.auth(r)
	case "HELLO":
		s.hello(r)
	case "SELECT":
		s.selectDB(r)
	case "PING", "COMMAND", "DISCARD":
		s.pass(r)
	case "CLIENT":
		s.client(r)
	case "MULTI":
		s.multi(r)
	case "WATCH":
		s.watch(r)
	case "UNWATCH":
		s.unwatch(r)
	case "WAIT", "WAITAOF":
		s.wait(r)
	case "MONITOR", "SUBSCRIBE", "UNSUBSCRIBE", "PSUBSCRIBE", "PUNSUBSCRIBE", "SSUBSCRIBE", "SUNSUBSCRIBE":
		s.stream(r)
	case "READONLY", "READWRITE", "ASKING":
		s.clusterMode(r)
	default:
		return s.refuseUnsupported(r) || s.layout.IsCluster() && s.handleInCluster(r)
	}
	return true
}

// refuseUnsupported answers the commands after which a connection no longer speaks RESP.
func (s *session) refuseUnsupported(r *request) bool {
	name := unsupportedName(r)
	if name != "" {
		s.answer(r, unsupported(name))
	}
	return name != ""
}

func unsupportedName(r *request) string {
	switch name := r.info.Name; {
	case name == "SYNC" || name == "PSYNC" || name == "REPLCONF":
		return name
	case name == "SCRIPT" && r.command.Is(1, "DEBUG"):
		return "SCRIPT DEBUG"
	}
	return ""
}

func unsupported(name string) resp.Value {
	return resp.Error("ERR " + name + " is not supported through the gateway; connect to the store itself")
}

// describe finds what a command does, and its keys.
func (s *session) describe(r *request) {
	store := s.server.store
	r.info = store.Commands().Find(&r.command)
	if r.info.Unknown && s.verified {
		store.LearnCommands(s.home(), s.login.Identity)
		r.info = store.Commands().Find(&r.command)
	}
	var found bool
	if r.keys, found = r.info.AppendKeys(r.keys[:0], &r.command); found {
		return
	}
	reply := store.Ask(s.home(), s.login.Identity, append([]string{"COMMAND", "GETKEYS"}, r.command.Words()...)...)
	if reply.Value.IsArray() || reply.Value.HasCode("ERR") {
		r.keys = reply.Value.Strings()
	}
}

// answer gives a reply that the gateway has made or collected.
func (s *session) answer(r *request, reply resp.Value) { s.replies.answer(r, reply) }

// drain waits until every command of the session has its reply.
func (s *session) drain() {
	if s.blocked {
		defer s.watchForHangUp()()
	}
	s.replies.awaitAll()
	s.alone = false
	s.blocked = false
}

// awaitRoom keeps a pipeline within its bounds. Behind a command that runs alone, the next waits anyway.
func (s *session) awaitRoom() {
	if s.alone || !s.replies.mayBeFull() {
		return
	}
	if s.blocked {
		defer s.watchForHangUp()()
	}
	s.replies.awaitRoom()
}

// watchForHangUp ends the session if its client leaves, or the node stops, while nothing reads from it.
func (s *session) watchForHangUp() (stop func()) {
	ctx, cancel := context.WithCancel(s.ctx)
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(hangUpCheck):
			}
			if s.input.interrupted.Load() || s.direct.hungUp() {
				s.unblock()
			}
		}
	}()
	return cancel
}

// unblock withdraws a blocking command, so that it takes nothing for a client that has gone.
func (s *session) unblock() {
	s.end()
	s.cancel()
	s.closeOwn()
}

// end stops the session after the replies that it owes. Any goroutine may call it.
func (s *session) end() {
	s.ended.Store(true)
	s.input.interrupt()
}

// abort stops the session at once. Any goroutine may call it.
func (s *session) abort() {
	s.unblock()
	s.direct.Close()
}

func (s *session) quit(r *request) {
	if s.transaction != nil {
		s.queueAtStore()
	}
	s.answer(r, resp.OK)
	s.end()
}

func (s *session) close() {
	if s.blocked && !s.replies.idle() {
		s.unblock()
	}
	s.replies.awaitAll()
	s.dropState()
	s.replies.finish()
	if closer, ok := s.socket.(interface{ CloseWrite() error }); ok && closer.CloseWrite() == nil {
		_ = s.direct.SetReadDeadline(time.Now().Add(lingerFor))
		_, _ = io.Copy(io.Discard, s.direct.Conn)
	}
	s.direct.Close()
	s.cancel()
	s.input.account.resize(0)
	s.login.Release()
}
