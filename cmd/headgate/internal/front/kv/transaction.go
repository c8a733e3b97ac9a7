package kv

import (
	"slices"
	"strconv"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/backend"
	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/resp"
	"github.com/headgate-go/headgate/policy"
)

// A transaction runs on a connection of its session's own. Each command pays
// its rate limits as it is queued, and one that is denied dooms the transaction.
// Slots and a place in the shedder are taken at EXEC (exec.go), once for all, so
// an open transaction holds neither. One that never reaches EXEC at the store is refunded.

// stepOverhead is about what the gateway and the Gate keep for a queued command.
const stepOverhead = 2 << 10

var (
	replyQueued  = resp.Value("+QUEUED\r\n")
	errCrossSlot = resp.Error("CROSSSLOT Keys in request don't hash to the same slot")
)

// transactionState is a session's transaction and watches.
type transactionState struct {
	transaction *transaction
	// watchedOn is the connection that has the session's watches, or nil.
	watchedOn *backend.Conn
	// watchedKey is one of the keys that are watched there.
	watchedKey string
	// failedWatch is a WATCH that did not take effect, and watchFailure its error.
	// A pipelined transaction must not then run unguarded.
	failedWatch  string
	watchFailure resp.Value
	// multiAllowed means that the store has accepted MULTI from this login.
	multiAllowed bool
}

type transaction struct {
	// steps begin with MULTI. The client has the replies to the first answered.
	steps    []*step
	answered int
	// conn is set once the store has had MULTI.
	conn *backend.Conn
	// keys are those of the first step that has any.
	keys []string
	// doom, if set, is the reply to EXEC, and nothing will run.
	doom resp.Value
	// misplaced is a redirection that the store gave for a step.
	misplaced resp.Value
	// selected is the login that a SELECT among the steps leads to.
	selected *backend.Login

	size    int
	account account
}

type step struct {
	request *request
	call    headgate.Call
	class   policy.Class
	// reply is set if the gateway answers the step, which the store then never sees.
	reply resp.Value
	// queued means that the step has an element in EXEC's reply.
	queued bool
}

func (s *session) multi(r *request) {
	if r.command.Len() != 1 {
		s.answer(r, wrongArity("multi"))
		return
	}
	s.drain()
	s.forgetLost()
	s.stateful.Store(true)
	t := &transaction{account: account{memory: &s.server.memory}}
	s.transaction = t
	first := &step{request: r}
	t.steps = append(t.steps, first)
	// A client that saw MULTI fail would take its next commands to have run, so
	// the denial waits for EXEC.
	t.doom = s.limitStep(first)
	if s.watchFailure != nil {
		t.abort(s.watchFailure)
	}
	if !s.multiAllowed {
		s.queueAtStore() // if the store refuses MULTI, what follows is no transaction
	}
}

func (s *session) handleInTransaction(r *request) {
	t := s.transaction
	switch {
	case r.info.Name == "EXEC":
		s.exec(r)
		return
	case r.info.Name == "DISCARD" && r.command.Len() == 1:
		s.discard(r)
		return
	}
	next := &step{request: r}
	t.steps = append(t.steps, next)
	if t.doom != nil {
		next.reply = replyQueued
	} else if next.reply = s.checkStep(next); next.reply != nil {
		t.abort(next.reply)
	}
	if len(t.steps)-t.answered >= maxDepth {
		s.queueAtStore()
	}
}

// checkStep returns the error for a command that may not be queued, or nil.
func (s *session) checkStep(next *step) resp.Value {
	t, r := s.transaction, next.request
	t.size += len(r.command.Raw) + stepOverhead
	if t.size > s.server.config.MaxBytes || !t.account.resize(t.size) {
		return resp.Error("ERR the transaction is larger than the gateway allows")
	}
	if name := unsupportedName(r); name != "" {
		return unsupported(name)
	}
	if s.barredFromTransaction(r) {
		return unsupported(r.info.Name + " inside MULTI")
	}
	if len(r.keys) > 0 && !r.info.Unknown {
		if t.keys == nil {
			t.keys = r.keys[:1]
		}
		if s.layout.IsCluster() && backend.Slot(r.keys[0]) != backend.Slot(t.keys[0]) {
			return errCrossSlot
		}
	}
	switch r.info.Name {
	case "SELECT":
		return s.checkSelect(r)
	case "PING", "UNWATCH":
		return nil
	}
	s.tainted = s.tainted || r.info.Unknown
	return s.limitStep(next)
}

// barredFromTransaction reports whether a command would change the connection
// behind the session's back, or be answered by one shard for a whole cluster.
func (s *session) barredFromTransaction(r *request) bool {
	switch r.info.Name {
	case "AUTH", "HELLO", "MONITOR", "SUBSCRIBE", "UNSUBSCRIBE", "PSUBSCRIBE", "PUNSUBSCRIBE", "SSUBSCRIBE", "SUNSUBSCRIBE",
		"READONLY", "READWRITE", "ASKING":
		return true
	case "CLIENT":
		return !slices.ContainsFunc([]string{"LIST", "KILL", "PAUSE", "UNPAUSE", "UNBLOCK"}, func(sub string) bool { return r.command.Is(1, sub) })
	case "CLUSTER", "INFO", "ROLE", "SCAN", "KEYS", "DBSIZE", "FLUSHALL", "FLUSHDB":
		return s.layout.IsCluster()
	}
	return false
}

// checkSelect makes sure that a queued SELECT will succeed, since later steps are judged by its database.
func (s *session) checkSelect(r *request) resp.Value {
	id, problem := s.parseSelect(&r.command)
	if problem != nil {
		return problem
	}
	login, reply := s.tryLogin(id, r.command.Words())
	if login == nil {
		return s.explain(reply)
	}
	t := s.transaction
	if t.selected != nil {
		t.selected.Release()
	}
	t.selected = login
	s.tainted = true
	s.attributes.db = strconv.Itoa(id.DB)
	return nil
}

// limitStep charges a step's rate limits, and returns its denial or nil.
func (s *session) limitStep(next *step) resp.Value {
	next.call = s.begin(next.request, s.transactionAddr(), "")
	d := next.call.Limit(s.ctx)
	if !d.Allowed {
		return denial(&d)
	}
	next.class = d.Class
	return nil
}

func (t *transaction) abort(cause resp.Value) {
	if t.doom == nil {
		t.doom = resp.Error("EXECABORT Transaction discarded because of: " + cause.Text())
	}
}

// transactionAddr returns the server on which the transaction is to run.
func (s *session) transactionAddr() string {
	if s.watchedOn != nil {
		return s.watchedOn.Addr
	}
	return s.locate(s.transaction.keys)
}

// queueAtStore sends the steps that the client awaits replies to, and answers them.
func (s *session) queueAtStore() {
	t := s.transaction
	steps := t.steps[t.answered:]
	if t.conn == nil {
		t.conn = s.ownConn(s.transactionAddr())
	}
	pending := make([]*backend.Pending, len(steps))
	for i, each := range steps {
		if each.reply == nil {
			pending[i] = t.conn.Start(backend.Exchange{Request: each.request.command.Raw})
		}
	}
	opened := true
	for i, each := range steps {
		reply := each.reply
		if reply == nil {
			reply = s.readStep(each, pending[i].Wait())
			opened = opened && (each != t.steps[0] || !reply.IsError())
		}
		answer := s.newRequest()
		answer.silent = each.request.silent
		s.answer(answer, reply)
	}
	if t.doom != nil {
		t.refund()
		t.steps = t.steps[:1] // however many more come, none is kept
	}
	t.answered = len(t.steps)
	s.multiAllowed = opened
	if !opened {
		s.transaction = nil
		t.release()
		s.stateful.Store(s.pinned || s.watchedOn != nil)
	}
}

// readStep returns what to tell the client of the store's reply to a step.
func (s *session) readStep(each *step, reply backend.Reply) resp.Value {
	t := s.transaction
	switch {
	case reply.Err != nil:
		s.end()
		reply.Unsent = true // nothing runs before EXEC
	case isMoving(reply.Value) && s.layout.Redirects():
		t.misplaced = reply.Value
		each.queued = true
		return replyQueued
	}
	each.queued = slices.Equal(reply.Value, replyQueued)
	return s.explain(reply)
}

// refund cancels the steps' calls that have not ended.
func (t *transaction) refund() {
	for _, each := range t.steps {
		each.call.Cancel()
	}
}

func (t *transaction) release() {
	t.refund()
	t.account.resize(0)
	if t.selected != nil {
		t.selected.Release()
	}
}

// endTransaction forgets the transaction and the watches, which the store has done too.
func (s *session) endTransaction() {
	s.transaction.release()
	s.transaction = nil
	s.caching = false
	s.attributes.db = strconv.Itoa(s.login.DB)
	s.forgetWatches()
}

func (s *session) forgetWatches() {
	s.watchedOn = nil
	s.failedWatch = ""
	s.watchFailure = nil
	s.stateful.Store(s.pinned || s.ended.Load())
}

// discardAtStore ends the transaction there. A connection that will not is of no further use.
func (s *session) discardAtStore() backend.Reply {
	conn := s.transaction.conn
	reply := conn.Do("DISCARD")
	if reply.Failed() {
		conn.Close()
		s.end()
	}
	return reply
}

// passUnopened deals with the EXEC or DISCARD of a transaction whose MULTI has failed.
func (s *session) passUnopened(r *request) {
	if !s.ended.Load() {
		s.pass(r)
	}
}

func (s *session) discard(r *request) {
	s.queueAtStore()
	if s.transaction == nil {
		s.passUnopened(r)
		return
	}
	s.answer(r, s.explain(s.discardAtStore()))
	s.endTransaction()
}
