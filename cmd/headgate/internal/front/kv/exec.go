package kv

import (
	"slices"
	"time"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/backend"
	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/resp"
	"github.com/headgate-go/headgate/policy"
)

// importance orders the classes.
var importance = []policy.Class{policy.Low, policy.Normal, policy.High, policy.Critical}

func (s *session) exec(r *request) {
	s.queueAtStore()
	t := s.transaction
	if t == nil {
		s.passUnopened(r)
		return
	}
	defer s.endTransaction()
	last := &step{request: r}
	if t.doom == nil {
		t.doom = s.limitStep(last)
	}
	t.steps = append(t.steps, last)
	if t.doom == nil {
		if d := headgate.AdmitTogether(s.ctx, t.calls()); !d.Allowed {
			t.doom = denial(&d)
		}
	}
	if t.doom != nil {
		s.discardAtStore()
		s.answer(r, t.doom)
		return
	}
	s.replies.reserve(r)
	reply := s.execAtStore(r)
	s.settleTransaction(reply)
	if reply.Value.IsArray() && t.selected != nil {
		s.enterSelected()
	}
	s.replies.add(r, s.explain(reply))
	s.replies.complete(r)
}

// calls returns the calls of the steps. The first, which takes the place in the
// shedder, is that of the least important command between MULTI and EXEC.
func (t *transaction) calls() []headgate.Call {
	calls := make([]headgate.Call, 0, len(t.steps))
	least := len(importance)
	for _, each := range t.steps {
		if each.call == (headgate.Call{}) {
			continue
		}
		calls = append(calls, each.call)
		if rank := slices.Index(importance, each.class); each.queued && rank < least {
			least = rank
			last := len(calls) - 1
			calls[0], calls[last] = calls[last], calls[0]
		}
	}
	return calls
}

func (s *session) execAtStore(r *request) backend.Reply {
	t := s.transaction
	exec := backend.Exchange{Request: r.command.Raw, NoClock: true, Timed: len(t.timedSteps()) > 0}
	reply := backend.Reply{Value: t.misplaced}
	if t.misplaced == nil {
		reply = s.runOn(t.conn, exec)
	} else if discarded := s.discardAtStore(); discarded.Failed() {
		return discarded
	}
	switch {
	case !isMoving(reply.Value):
		return reply
	case s.watchedOn == nil:
		return s.persist(&task{keys: t.keys, addr: t.conn.Addr, try: func(addr string, asking bool) backend.Reply {
			return s.replay(s.ownConn(addr), asking, exec)
		}}, reply)
	case reply.Value.HasCode("MOVED") && s.layout.ShardOf(s.watchedKey) != s.layout.ShardOf(t.firstKey()):
		return backend.Reply{Value: errCrossSlot}
	}
	// The watches cannot follow their keys, so this is a conflict, after which clients start again.
	s.server.store.Suspect()
	return backend.Reply{Value: resp.NullArray(s.login.Protocol)}
}

func (t *transaction) firstKey() string {
	if len(t.keys) == 0 {
		return ""
	}
	return t.keys[0]
}

func (s *session) runOn(conn *backend.Conn, exec backend.Exchange) backend.Reply {
	s.latestWriter = conn
	s.noteWriter(conn)
	return conn.Start(exec).Wait()
}

// replay runs a transaction that was redirected, and so has not run, on another server.
func (s *session) replay(conn *backend.Conn, asking bool, exec backend.Exchange) backend.Reply {
	steps := s.transaction.steps
	if opened := conn.Start(backend.Exchange{Request: steps[0].request.command.Raw, Asking: asking}).Wait(); opened.Failed() {
		opened.Unsent = true
		return opened
	}
	var pending []*backend.Pending
	for _, each := range steps[1 : len(steps)-1] {
		pending = append(pending, conn.Start(backend.Exchange{Request: each.request.command.Raw}))
	}
	reply := s.runOn(conn, exec)
	for _, queued := range awaitEach(pending) {
		if isMoving(queued.Value) && reply.Value.HasCode("EXECABORT") {
			return queued
		}
	}
	return reply
}

// timedSteps returns the steps among which EXEC's time is divided.
func (t *transaction) timedSteps() []*step {
	return slices.DeleteFunc(slices.Clone(t.steps), func(each *step) bool {
		return !each.queued || each.request.isQuick() || !each.call.Timed()
	})
}

// settleTransaction invalidates what a transaction may have written, and settles
// each step by its part of the reply.
func (s *session) settleTransaction(reply backend.Reply) {
	t := s.transaction
	timed := len(t.timedSteps())
	elements := reply.Value.Elements()
	for _, each := range t.steps {
		r := each.request
		var element resp.Value
		var took time.Duration
		if each.queued {
			r.invalidate()
			if len(elements) > 0 {
				element, elements = elements[0], elements[1:]
			}
			if timed > 0 && !r.isQuick() {
				took = reply.Time / time.Duration(timed)
			}
		}
		usage := r.usage(element.Rows(), len(element), took)
		usage.Outcome = outcomeOf(reply)
		if element == nil {
			usage.Rows = 0
		}
		each.call.Done(usage)
	}
}

// enterSelected follows a transaction that has changed its connection's database.
func (s *session) enterSelected() {
	t := s.transaction
	s.setLogin(t.selected)
	t.selected = nil
	if !s.pinned {
		s.releaseOwn()
		return
	}
	for _, conn := range s.ownConns() {
		if conn.Do("SELECT", s.attributes.db).Failed() {
			s.end()
		}
	}
}
