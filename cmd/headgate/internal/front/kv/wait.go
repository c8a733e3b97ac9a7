package kv

import (
	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/backend"
	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/resp"
)

var errWriterLost = resp.Error("INTERRUPTED the connection that carried the client's writes has closed, so the store cannot tell which replicas have them")

// wait deals with WAIT and WAITAOF, which ask about the writes of the connection
// that they are sent on. So they go where the client's latest writes went. If that
// connection is shared, its other users move to a new one. The client's later
// writes go on its own.
func (s *session) wait(r *request) {
	s.drain()
	if !s.admit(r, s.home()) {
		return
	}
	r.pass.Yield()
	conns, ok := s.takeWriters()
	s.pin()
	if !ok {
		s.replies.reserve(r)
		r.conclude(backend.Reply{Value: errWriterLost})
		return
	}
	if len(conns) == 0 {
		conns = append(conns, s.ownConn(s.home()))
	}
	s.setWaitingOn(conns)
	var pending []*backend.Pending
	for _, conn := range conns {
		pending = append(pending, conn.Start(backend.Exchange{Request: r.command.Raw, Blocks: true}))
	}
	s.alone = true
	s.blocked = true
	s.replies.expect(r)
	go func() {
		reply := leastReply(awaitEach(pending))
		s.setWaitingOn(nil)
		r.conclude(reply)
		s.replies.Flush()
	}()
}

// takeWriters returns the connections of the session's latest writes, and reports whether none was lost.
func (s *session) takeWriters() (conns []*backend.Conn, ok bool) {
	s.connsMu.Lock()
	defer s.connsMu.Unlock()
	ok = true
	s.latestWriter = nil
	for addr, conn := range s.writers {
		if conn.Closed() {
			ok = ok && conn.Expired()
			delete(s.writers, addr)
			continue
		}
		if conn != s.own[addr] {
			conn.Retire()
		}
		conns = append(conns, conn)
	}
	return conns, ok
}

func (s *session) setWaitingOn(conns []*backend.Conn) {
	s.connsMu.Lock()
	defer s.connsMu.Unlock()
	s.waitingOn = conns
}
