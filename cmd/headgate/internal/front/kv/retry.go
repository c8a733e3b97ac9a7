package kv

import (
	"errors"
	"slices"
	"time"

	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/backend"
	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/command"
	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/resp"
)

// A command is sent again only if it is known not to have run, or only reads.
// The session first waits until its other commands in flight have ended, and sends
// no new ones. Those that need it are then retried one at a time, in order.

const (
	// reconnectFor is how long a command that cannot reach the store is retried.
	// It covers a closed connection. An outage is the client's to wait out.
	reconnectFor = 200 * time.Millisecond
	// migrateFor is how long a command may wait for its slot to finish moving.
	migrateFor = 5 * time.Second
	// After freeTries, each try follows a pause.
	freeTries  = 2
	retryPause = 20 * time.Millisecond
)

var errMoving = resp.Error("TRYAGAIN the command's keys are moving to another shard; it did not run")

// mayRetry reports whether another try could give a better reply. Any goroutine may call it.
func (s *session) mayRetry(reply backend.Reply, repeatable bool) bool {
	store := s.server.store
	if reply.Err != nil {
		if _, refused := refusalIn(reply); refused || errors.Is(reply.Err, backend.ErrTooLarge) || s.ended.Load() {
			return false
		}
		store.Suspect()
		return reply.Unsent || repeatable && !errors.Is(reply.Err, backend.ErrSilent)
	}
	if reply.Value.HasCode("MOVED") || reply.Value.HasCode("READONLY") || reply.Value.HasCode("CLUSTERDOWN") {
		store.Suspect()
	}
	layout, _ := store.Layout() // there is one, since the command was sent
	return isMoving(reply.Value) && layout.Redirects()
}

func isMoving(reply resp.Value) bool {
	return reply.HasCode("MOVED") || reply.HasCode("ASK") || reply.HasCode("TRYAGAIN")
}

// postpone sets aside a request in flight.
func (q *replies) postpone(r *request, failure backend.Reply) {
	r.failure = failure
	r.failedAt = time.Now()
	q.mu.Lock()
	defer q.mu.Unlock()
	r.postponed = true
	q.inFlight--
	q.postponed++
	q.retryIfQuietLocked()
}

func (q *replies) retryIfQuietLocked() {
	if q.postponed > 0 && q.inFlight == 0 && !q.retrying {
		q.retrying = true
		go q.retryAll()
	}
}

func (q *replies) retryAll() {
	for {
		r, overtaken := q.nextRetry()
		if r == nil {
			return
		}
		reply := r.failure
		if !overtaken {
			reply = q.session.retry(r)
		} else if reply.Err == nil {
			reply.Value = errMoving
		}
		r.conclude(reply)
		q.Flush()
	}
}

// nextRetry returns the oldest postponed request, and whether a later command on
// one of its keys has run meanwhile. To retry it then would swap the two.
func (q *replies) nextRetry() (r *request, overtaken bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.postponed == 0 || q.inFlight > 0 {
		q.retrying = false
		return nil, false
	}
	r = q.first // with nothing in flight, all before the oldest postponed are gone
	for later := r.next; later != nil && !overtaken; later = later.next {
		overtaken = later.done && later.exchange.Receiver != nil && conflict(r, later)
	}
	return r, overtaken
}

// conflict reports whether the order of two commands matters.
func conflict(a, b *request) bool {
	if a.info.Kind != command.Write && b.info.Kind != command.Write {
		return false
	}
	if len(a.keys) == 0 || len(b.keys) == 0 {
		return a.info.Kind != command.Other && b.info.Kind != command.Other
	}
	keys := make(map[string]bool, len(a.keys))
	for _, key := range a.keys {
		keys[key] = true
	}
	return slices.ContainsFunc(b.keys, func(key string) bool { return keys[key] })
}

func (s *session) retry(r *request) backend.Reply {
	t := s.taskFor(r, r.command.Raw, r.keys)
	t.addr = r.conn.Addr
	t.failedAt = r.failedAt
	return s.persist(t, r.failure)
}

// task is something to be done at the server of a key.
type task struct {
	// keys may be empty, for any server.
	keys       []string
	repeatable bool
	try        func(addr string, asking bool) backend.Reply
	// confirm, if set, tells a redirection from a script's imitation of one.
	confirm func(addr string, asking bool) bool

	// addr and asking describe the latest try.
	addr     string
	asking   bool
	failedAt time.Time
}

// taskFor returns the task of sending an encoded command on behalf of r.
func (s *session) taskFor(r *request, encoded []byte, keys []string) *task {
	t := &task{keys: keys, repeatable: r.isRepeatable()}
	t.try = func(addr string, asking bool) backend.Reply {
		return s.start(r, encoded, addr, asking).Wait()
	}
	if r.info.Script {
		// A script can write and then return any error. One that does not exist cannot.
		t.confirm = func(addr string, asking bool) bool {
			words := r.command.Words()
			words[1] = ""
			probe := backend.Exchange{Request: resp.Encode(words...), Asking: asking}
			return isMoving(s.connTo(addr, r.own).Start(probe).Wait().Value)
		}
	}
	return t
}

// start sends an encoded command on behalf of r, to be waited for.
func (s *session) start(r *request, encoded []byte, addr string, asking bool) *backend.Pending {
	conn := s.connTo(addr, r.own)
	if r.info.Kind == command.Write {
		s.noteWriter(conn)
	}
	x := &r.exchange
	return conn.Start(backend.Exchange{Request: encoded, Asking: asking, Timed: x.Timed, Blocks: x.Blocks, Stream: x.Stream, Channels: x.Channels})
}

// perform does a task for a session that has nothing in flight.
func (s *session) perform(t *task) backend.Reply {
	t.addr = s.locate(t.keys)
	return s.persist(t, t.try(t.addr, false))
}

// locate returns the server for keys by the latest layout, which the session may not have taken up.
func (s *session) locate(keys []string) string {
	layout, _ := s.server.store.Layout() // the session has had one
	if len(keys) == 0 {
		return layout.Shards[s.server.store.Home(layout)].Primary
	}
	return layout.Shards[layout.ShardOf(keys[0])].Primary
}

// persist goes on from a task's first reply until one is final.
func (s *session) persist(t *task, reply backend.Reply) backend.Reply {
	for tries := 0; s.mayRetry(reply, t.repeatable); tries++ {
		if t.failedAt.IsZero() {
			t.failedAt = time.Now()
		}
		waited := time.Since(t.failedAt)
		switch {
		case reply.Err != nil && waited > reconnectFor:
			return reply
		case reply.Err == nil && t.confirm != nil && !t.confirm(t.addr, t.asking):
			return reply
		case tries >= freeTries && waited > migrateFor:
			return backend.Reply{Value: errMoving}
		case tries >= freeTries:
			time.Sleep(retryPause)
		}
		if to, ok := backend.ParseRedirection(reply.Value, t.addr); ok {
			s.server.counts.redirected.Add(1)
			t.addr = to.Addr
			t.asking = to.Ask
		} else {
			t.addr = s.locate(t.keys)
			t.asking = false
		}
		reply = t.try(t.addr, t.asking)
	}
	return reply
}

func refusalIn(reply backend.Reply) (*backend.Refusal, bool) {
	return errors.AsType[*backend.Refusal](reply.Err)
}

// explain returns what to tell the client. It names no server, and uses no code
// on which a client library would repeat a command that may have run.
func (s *session) explain(reply backend.Reply) resp.Value {
	refusal, refused := refusalIn(reply)
	switch {
	case reply.Err == nil:
		return reply.Value
	case refused:
		if refusal.Reply.HasCode("WRONGPASS") {
			s.end() // the store has revoked the user, and would have closed its client
		}
		return refusal.Reply
	case errors.Is(reply.Err, backend.ErrTooLarge):
		return resp.Error("ERR the command ran, but " + backend.ErrTooLarge.Error())
	case reply.Unsent:
		s.server.counts.unsent.Add(1)
		return resp.Error("UNAVAILABLE the gateway cannot reach the store; the command did not run")
	}
	s.server.counts.unknown.Add(1)
	return resp.Error("INTERRUPTED the store did not answer; the command may have run")
}
