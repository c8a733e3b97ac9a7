package kv

import (
	"slices"
	"strings"

	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/backend"
	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/resp"
)

// stream deals with MONITOR and with Pub/Sub's subscriptions. Messages then
// reach the client through its listener, and are not charged.
func (s *session) stream(r *request) {
	if r.info.Name == "MONITOR" && s.monitoring {
		return // the store does not answer a second one
	}
	s.pin()
	s.drain()
	r.own = true
	r.exchange.Stream = backend.Stream(strings.ToLower(r.info.Name))
	r.exchange.Channels = r.command.Len() - 1
	if r.info.Unknown && !strings.HasPrefix(r.info.Name, "SS") {
		r.keys = r.keys[:0]
	}
	if s.channelsAt == "" {
		s.channelsAt = s.home()
	}
	addr := s.channelsAt
	if len(r.keys) > 0 {
		addr = s.primary(s.shardOf(r))
	}
	leaves := strings.HasSuffix(r.info.Name, "UNSUBSCRIBE")
	if !leaves && !s.admit(r, addr) {
		return
	}
	r.exchange.Timed = false
	switch {
	case r.exchange.Stream == backend.Monitor:
		s.replies.reserve(r)
		reply := firstReply(s.askEach(r, s.layout.Primaries()))
		s.monitoring = !reply.Failed()
		r.conclude(reply)
	case r.exchange.Stream == backend.SUnsubscribe && len(r.keys) == 0 && s.layout.IsCluster():
		s.replies.reserve(r)
		r.conclude(joinReplies(s.askEach(r, s.shardSubscriptions())))
	case s.layout.IsCluster() && len(r.keys) == 0 && s.concernsKeyEvents(r):
		s.replies.reserve(r)
		r.conclude(s.streamEverywhere(r))
	default:
		s.alone = true
		s.send(r, s.ownConn(addr))
	}
}

// isKeyEvent reports whether a channel or pattern is for keyspace notifications,
// which a shard sends only to its own subscribers.
func isKeyEvent(channel string) bool { return strings.HasPrefix(channel, "__key") }

func (s *session) concernsKeyEvents(r *request) bool {
	channels := r.command.Words()[1:]
	return slices.ContainsFunc(channels, isKeyEvent) || len(channels) == 0 && s.hearsKeyEvents
}

// streamEverywhere repeats a command on the other shards, for its keyspace
// notifications alone. The client gets one server's confirmations.
func (s *session) streamEverywhere(r *request) backend.Reply {
	reply := s.start(r, r.command.Raw, s.channelsAt, false).Wait()
	if reply.Failed() {
		return reply
	}
	s.hearsKeyEvents = true
	channels := slices.DeleteFunc(r.command.Words()[1:], func(channel string) bool { return !isKeyEvent(channel) })
	repeated := backend.Exchange{Request: resp.Encode(append([]string{r.info.Name}, channels...)...), Stream: r.exchange.Stream, Channels: len(channels)}
	for _, addr := range s.layout.Primaries() {
		if addr != s.channelsAt && s.ownConn(addr).Start(repeated).Wait().Failed() {
			s.end() // it must not believe that it hears of every key
		}
	}
	return reply
}

// shardSubscriptions returns the servers at which the session has shard channels, or else any one.
func (s *session) shardSubscriptions() (addrs []string) {
	for _, conn := range s.ownConns() {
		if conn.HasShardChannels() {
			addrs = append(addrs, conn.Addr)
		}
	}
	if len(addrs) == 0 {
		return []string{s.channelsAt}
	}
	return addrs
}

// listeningConn returns a connection on which a RESP2 client is subscribed, if r is
// no Pub/Sub command. The store then refuses r, or answers PING in its special way.
func (s *session) listeningConn(r *request) *backend.Conn {
	if s.channelsAt == "" || s.login.Protocol != 2 || strings.HasSuffix(r.info.Name, "SUBSCRIBE") {
		return nil
	}
	for _, conn := range s.ownConns() {
		if conn.Subscribed() {
			return conn
		}
	}
	return nil
}
