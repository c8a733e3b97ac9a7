package kv

import (
	"slices"
	"strings"

	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/backend"
	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/resp"
)

// maxName bounds a client's name, which the session keeps.
const maxName = 1 << 10

var errBadName = resp.Error("ERR Client names cannot contain spaces, newlines or special characters.")

// clientState is what CLIENT and the Pub/Sub commands have set.
type clientState struct {
	// repliesOff and skipReply are CLIENT REPLY's.
	repliesOff, skipReply bool
	// tracking means that the store must see the client's reads, in order to report
	// writes to them. Under optIn, that is only the read after CLIENT CACHING.
	tracking, optIn, caching bool
	monitoring               bool
	// channelsAt is the server for the client's channels and patterns, once it has used Pub/Sub.
	channelsAt string
	// hearsKeyEvents means that it has subscribed to keyspace notifications, on every shard.
	hearsKeyEvents bool
}

func (c *clientState) nextIsSilent() bool {
	silent := c.repliesOff || c.skipReply
	c.skipReply = false
	return silent
}

func (c *clientState) mustReadStore() bool {
	return c.monitoring || c.tracking && (!c.optIn || c.caching)
}

// client deals with CLIENT. What libraries send on every connection is kept in
// the session. Anything else that concerns the connection gets one of its own.
func (s *session) client(r *request) {
	c := &r.command
	switch sub := strings.ToUpper(c.Arg(1)); sub {
	case "", "LIST", "KILL", "PAUSE", "UNPAUSE", "UNBLOCK", "HELP":
		s.forward(r)
	case "SETNAME":
		s.clientSetName(r)
	case "GETNAME":
		s.clientGetName(r)
	case "REPLY":
		s.clientReply(r)
	case "SETINFO":
		s.clientSetInfo(r)
	case "CAPA": // its one capability is to be redirected to the store
		s.answer(r, resp.OK)
	case "MAINT_NOTIFICATIONS":
		s.answer(r, unsupported("CLIENT "+sub))
	case "TRACKING":
		s.clientTracking(r)
	case "CACHING":
		s.clientCaching(r)
	case "NO-EVICT", "NO-TOUCH":
		s.configure(r, c.Words())
	default:
		s.pin()
		s.pass(r)
	}
}

// permits runs a harmless form of a command, so that the store applies its ACL. If that fails, it answers r.
func (s *session) permits(r *request, words ...string) bool {
	s.drain()
	reply := s.perform(&task{repeatable: true, try: func(addr string, _ bool) backend.Reply {
		return s.login.Shared(addr, s.lane).Do(words...)
	}})
	if reply.Failed() {
		s.fail(r, reply)
	}
	return !reply.Failed()
}

func isValidName(name string) bool {
	return len(name) <= maxName && !strings.ContainsFunc(name, func(r rune) bool { return r < '!' || r > '~' })
}

func (s *session) clientSetName(r *request) {
	c := &r.command
	switch {
	case c.Len() != 3:
		s.answer(r, wrongArity("client|setname"))
	case !isValidName(c.Arg(2)):
		s.answer(r, errBadName)
	case s.permits(r, "CLIENT", "SETNAME", ""):
		s.setName(c.Arg(2))
		s.answer(r, resp.OK)
	}
}

func (s *session) setName(name string) {
	s.attributes.client = strings.Clone(name)
	if s.pinned {
		s.tellOwn("CLIENT", "SETNAME", s.attributes.client)
	}
}

func (s *session) clientGetName(r *request) {
	switch {
	case !s.permits(r, r.command.Words()...):
	case s.attributes.client == "":
		s.answer(r, resp.Null(s.login.Protocol))
	default:
		s.answer(r, resp.Bulk(s.attributes.client))
	}
}

// clientSetInfo keeps a library's name and version off a connection that others share.
func (s *session) clientSetInfo(r *request) {
	c := &r.command
	if c.Len() == 4 && !s.pinned {
		c.Set(c.Arg(0), c.Arg(1), c.Arg(2), "")
	}
	if r.info.Unknown && s.server.store.Commands() != nil {
		c.Set(c.Arg(0), c.Arg(1)) // older stores only say that they do not know it
	}
	r.keys = r.keys[:0]
	s.pass(r)
}

func (s *session) clientReply(r *request) {
	c := &r.command
	switch {
	case c.Len() != 3:
		s.answer(r, wrongArity("client|reply"))
	case !c.Is(2, "ON") && !c.Is(2, "OFF") && !c.Is(2, "SKIP"):
		s.answer(r, errSyntax)
	case s.permits(r, "CLIENT", "REPLY", "ON"):
		s.skipReply = c.Is(2, "SKIP")
		s.repliesOff = c.Is(2, "OFF") || s.repliesOff && s.skipReply
		r.silent = !c.Is(2, "ON")
		s.answer(r, resp.OK)
	}
}

func (s *session) clientTracking(r *request) {
	c := &r.command
	on := c.Is(2, "ON")
	optIn := false
	var words []string
	for i, word := range c.Words() {
		isOption := i > 2 && !c.Is(i-1, "PREFIX")
		optIn = optIn || isOption && c.Is(i, "OPTIN")
		switch {
		case !isOption || !s.layout.IsCluster():
		case c.Is(i, "REDIRECT"):
			s.answer(r, unsupported("CLIENT TRACKING with REDIRECT, on a cluster,"))
			return
		case c.Is(i, "OPTIN") || c.Is(i, "OPTOUT"):
			continue // CLIENT CACHING cannot know its command's shard, so every read is tracked
		}
		words = append(words, word)
	}
	if s.configure(r, words) {
		s.tracking = on
		s.optIn = optIn
	}
}

func (s *session) clientCaching(r *request) {
	if s.layout.IsCluster() && s.tracking {
		s.answer(r, resp.OK)
	} else {
		s.pin()
		s.pass(r)
	}
	s.caching = true
}

// configure applies a setting to the session's own connections, now and to come.
func (s *session) configure(r *request, words []string) bool {
	s.pin()
	s.drain()
	first := s.ownConn(s.home())
	reply := first.Do(words...)
	if !reply.Failed() {
		s.tellOwn(words...)
		if s.layout.IsCluster() && slices.ContainsFunc(words, func(w string) bool { return strings.EqualFold(w, "BCAST") }) {
			for shard := range s.layout.Shards {
				s.ownConn(s.primary(shard)) // every shard must report, read from or not
			}
		}
	}
	s.answer(r, s.explain(reply))
	return !reply.Failed()
}

// tellOwn sends a CLIENT setting to each own connection, and keeps it for later
// ones in place of its earlier value.
func (s *session) tellOwn(words ...string) {
	kept := make([]string, len(words))
	for i, word := range words {
		kept[i] = strings.Clone(word)
	}
	s.connsMu.Lock()
	defer s.connsMu.Unlock()
	s.setup = slices.DeleteFunc(s.setup, func(old []string) bool { return strings.EqualFold(old[1], kept[1]) })
	s.setup = append(s.setup, kept)
	for _, conn := range s.own {
		conn.Start(backend.Exchange{Request: resp.Encode(kept...)})
	}
}

// clusterMode deals with READONLY, READWRITE and ASKING. In a cluster the gateway
// reads from primaries and follows redirections itself.
func (s *session) clusterMode(r *request) {
	if s.layout.IsCluster() {
		s.answer(r, resp.OK)
		return
	}
	s.pin()
	s.pass(r)
}
