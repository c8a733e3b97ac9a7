package kv

import (
	"math"
	"slices"
	"strconv"

	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/backend"
	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/resp"
)

// The commands here need several shards of a cluster. Each runs alone: the
// session waits for its earlier commands, and then for this one.

// maxShards is what a SCAN cursor has room for. Redis advises against more than a thousand.
const maxShards = 1 << 10

// handleInCluster deals with a command that no single shard can answer, and reports whether r is one.
func (s *session) handleInCluster(r *request) bool {
	c := &r.command
	switch r.info.Name {
	case "MGET", "DEL", "UNLINK", "EXISTS", "TOUCH", "MSET":
		if inOneSlot(r.keys) || r.info.Name == "MSET" && c.Len()%2 == 0 {
			return false
		}
		s.runAlone(r, s.split)
	case "SCAN":
		s.runAlone(r, s.scan)
	case "DBSIZE":
		s.askAll(r, sumReplies)
	case "KEYS":
		s.askAll(r, joinArrays)
	case "RANDOMKEY":
		s.askAll(r, anyKey)
	case "FLUSHALL", "FLUSHDB":
		s.askAll(r, firstReply)
	case "SCRIPT", "FUNCTION":
		return s.handleScripts(r)
	case "CLUSTER", "INFO", "ROLE":
		return s.handleAsOneServer(r)
	default:
		changesACL := r.info.Name == "ACL" && (c.Is(1, "SETUSER") || c.Is(1, "DELUSER"))
		if !r.info.AllShards && !changesACL {
			return false
		}
		s.askAll(r, firstReply)
	}
	return true
}

func (s *session) handleScripts(r *request) bool {
	switch c := &r.command; {
	case c.Is(1, "EXISTS"):
		s.askAll(r, leastReply)
	case c.Is(1, "KILL"):
		s.askAll(r, anySuccess)
	case c.Is(1, "LOAD") || c.Is(1, "FLUSH") || c.Is(1, "DELETE") || c.Is(1, "RESTORE"):
		s.askAll(r, firstReply)
	default:
		return false
	}
	return true
}

func inOneSlot(keys []string) bool {
	return len(keys) < 2 || !slices.ContainsFunc(keys[1:], func(key string) bool { return backend.Slot(key) != backend.Slot(keys[0]) })
}

// runAlone admits a command, and answers it with the result of work.
func (s *session) runAlone(r *request, work func(*request) backend.Reply) {
	s.drain()
	if s.admit(r, s.primary(s.shardOf(r))) {
		r.own = s.pinned || len(r.command.Raw) > maxShared
		s.caching = false
		s.latestWriter = nil
		s.replies.reserve(r)
		r.conclude(work(r))
	}
}

// askAll runs a command on every primary. A setting that is not replicated goes
// to the replicas too, so that it outlasts a failover.
func (s *session) askAll(r *request, merge func([]backend.Reply) backend.Reply) {
	s.runAlone(r, func(r *request) backend.Reply {
		if r.info.Name == "ACL" || r.info.Name == "CONFIG" || r.info.Name == "SCRIPT" {
			for _, shard := range s.layout.Shards {
				for _, replica := range shard.Replicas {
					s.login.Shared(replica, 0).Start(backend.Exchange{Request: r.command.Raw})
				}
			}
		}
		return merge(s.askEach(r, s.layout.Primaries()))
	})
}

func (s *session) askEach(r *request, addrs []string) []backend.Reply {
	var pending []*backend.Pending
	for _, addr := range addrs {
		pending = append(pending, s.start(r, r.command.Raw, addr, false))
	}
	return awaitEach(pending)
}

func awaitEach(pending []*backend.Pending) (replies []backend.Reply) {
	for _, p := range pending {
		replies = append(replies, p.Wait())
	}
	return replies
}

// part is the keys of a split command that are in one slot.
type part struct {
	words, keys []string
	// positions are those of its keys among all.
	positions []int
}

// split runs a multi-key command as one command for each slot.
func (s *session) split(r *request) backend.Reply {
	c := &r.command
	wordsPerKey := (c.Len() - 1) / len(r.keys)
	var parts []*part
	bySlot := map[uint16]*part{}
	for i, key := range r.keys {
		p := bySlot[backend.Slot(key)]
		if p == nil {
			p = &part{words: []string{c.Arg(0)}}
			bySlot[backend.Slot(key)] = p
			parts = append(parts, p)
		}
		for word := range wordsPerKey {
			p.words = append(p.words, c.Arg(1+i*wordsPerKey+word))
		}
		p.keys = append(p.keys, key)
		p.positions = append(p.positions, i)
	}
	if refusal, refused := s.checkAccess(r); refused {
		return refusal
	}

	var pending []*backend.Pending
	for _, p := range parts {
		pending = append(pending, s.start(r, resp.Encode(p.words...), s.primary(s.layout.ShardOf(p.keys[0])), false))
	}
	replies := awaitEach(pending)
	for i, p := range parts {
		if replies[i].Failed() {
			t := s.taskFor(r, resp.Encode(p.words...), p.keys)
			t.addr = s.primary(s.layout.ShardOf(p.keys[0]))
			replies[i] = s.persist(t, replies[i])
		}
	}
	switch r.info.Name {
	case "MSET":
		return firstReply(replies)
	case "MGET":
		return merged(replies, func() resp.Value { return inKeyOrder(parts, replies, len(r.keys)) })
	}
	return sumReplies(replies)
}

// checkAccess keeps a write from being applied in part because an ACL forbids
// some of its keys. A server applies the ACL first, and then refuses the slots.
func (s *session) checkAccess(r *request) (reply backend.Reply, refused bool) {
	if r.isRepeatable() {
		return reply, false
	}
	reply = s.start(r, r.command.Raw, s.primary(s.shardOf(r)), false).Wait()
	return reply, reply.Value.HasCode("NOPERM") || reply.Err == nil && !reply.Value.IsError()
}

func inKeyOrder(parts []*part, replies []backend.Reply, keys int) resp.Value {
	values := make([]resp.Value, keys)
	for i, p := range parts {
		for j, value := range replies[i].Value.Elements() {
			values[p.positions[j]] = value
		}
	}
	return resp.Array(values...)
}

// scan goes through the shards in turn. Its cursor holds a shard's index and that shard's own cursor.
func (s *session) scan(r *request) backend.Reply {
	words := r.command.Words()
	if len(words) < 2 {
		return backend.Reply{Value: wrongArity("scan")}
	}
	cursor, err := strconv.ParseUint(words[1], 10, 64)
	shard := int(cursor % maxShards)
	if err != nil || shard >= len(s.layout.Shards) {
		return backend.Reply{Value: resp.Error("ERR invalid cursor")}
	}
	words[1] = strconv.FormatUint(cursor/maxShards, 10)
	reply := s.start(r, resp.Encode(words...), s.primary(shard), false).Wait()
	if reply.Failed() {
		return reply
	}
	next, err := strconv.ParseUint(reply.Value.At(0).Text(), 10, 64)
	switch {
	case err != nil || next > math.MaxUint64/maxShards:
		return backend.Reply{Value: resp.Error("ERR the store's cursor is too large for the gateway")}
	case next > 0:
		next = next*maxShards + uint64(shard)
	case shard+1 < len(s.layout.Shards):
		next = uint64(shard + 1)
	}
	reply.Value = resp.Array(resp.Bulk(strconv.FormatUint(next, 10)), reply.Value.At(1))
	return reply
}
