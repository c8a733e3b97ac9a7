package redisstore

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/headgate-go/headgate/internal/redisnet"
	"github.com/headgate-go/headgate/internal/store"
)

const (
	// maxHops ends a call that servers pass back and forth. A hash slot that moves
	// while the routes are stale takes three.
	maxHops = 5
	// maxRounds ends a call whose script keeps being flushed.
	maxRounds = 3
)

var errUnreplicated = errors.New("no replica acknowledged the write")

// sender takes batches from a server's queue and sees each job to its end. Its
// buffers are reused, so a call allocates only its reply.
type sender struct {
	*server
	batch    batch
	text     []byte
	details  []byte
	words    []string
	merged   []job
	groups   []group
	commands []valkey.Completed
	// outcomes are the jobs of this batch that have ended or wait for a replica.
	outcomes []outcome
}

// outcome is how a job ended. If it failed, failure is store.ErrDown,
// store.ErrUnknown or store.ErrUnreplicated.
type outcome struct {
	job
	reply          valkey.ValkeyMessage
	failure, cause error
}

func (s *sender) run() {
	for s.next(&s.batch) {
		s.send(&s.batch)
	}
}

// trip opens the breaker, unless the error came on an abandoned connection.
func (s *sender) trip(cause error) {
	if !s.batch.abandoned.Load() {
		s.server.trip(cause)
	}
}

func (s *sender) send(b *batch) {
	link := &s.main
	if b.replicated {
		link = &s.waitLink
	}
	began := s.beginRoundTrip(b)
	conn, err := link.get()
	if err != nil {
		s.endRoundTrip(b, began, false)
		s.lost(b.jobs, store.ErrDown, err)
	} else {
		s.noteSending(b, conn)
		overdue := time.AfterFunc(s.b.giveUpTime(), func() { link.abandon(conn) })
		s.merged = appendMerged(s.merged[:0], b.jobs)
		for round, jobs := 1, s.merged; len(jobs) > 0; round++ {
			if round > 1 {
				s.beginRoundTrip(b)
			}
			jobs = s.exchange(conn, jobs, round)
		}
		overdue.Stop()
		clear(s.merged)
		if b.replicated {
			s.awaitReplica(conn, began)
		}
	}
	s.finish(s.outcomes, began)
	clear(s.outcomes)
	s.outcomes = s.outcomes[:0]
}

// exchange makes one round trip, and returns the jobs that did not run and
// should be sent again. After the first round, each script's source goes with
// its first call, or behind a proxy with every call: each may reach another server.
func (s *sender) exchange(conn *redisnet.Conn, jobs []job, round int) (again []job) {
	s.text, s.commands = s.text[:0], s.commands[:0]
	layout := &s.b.routes.Load().layout
	whole := layout.Whole && !s.sharded.Load()
	proxied := !whole && layout.Kind == redisnet.Standalone
	s.groups = appendGroups(s.groups[:0], jobs, whole)
	var loaded []*script
	for _, g := range s.groups {
		if g[0].asking {
			s.commands = append(s.commands, conn.Command("ASKING"))
		}
		script := g[0].script()
		verb, name := "EVALSHA", script.sha
		if round > 1 && (proxied || !slices.Contains(loaded, script)) {
			verb = "EVAL"
			name = script.source
			loaded = append(loaded, script)
		}
		s.commands = append(s.commands, s.command(conn, g, verb, name))
	}

	sent := time.Now()
	replies := conn.Exchange(s.commands...)
	broken := replies[len(replies)-1].NonValkeyError() != nil
	s.endRoundTrip(&s.batch, sent, !broken)
	if broken {
		s.text = nil // the client may still be reading it
	}
	for _, g := range s.groups {
		if g[0].asking {
			replies = replies[1:]
		}
		if !s.receive(conn, g, replies[0], round) {
			again = append(again, g...)
		}
		replies = replies[1:]
	}
	return again
}

// receive ends or redirects a group's jobs, unless they should be sent again.
func (s *sender) receive(conn *redisnet.Conn, g group, reply valkey.ValkeyResult, round int) bool {
	message, err := reply.ToMessage()
	refusal, isRefusal := valkey.IsValkeyErr(err)
	switch {
	case err == nil && len(g) == 1:
		s.answered(g[0], message)
	case err == nil:
		s.answeredEach(g, message)
	case errors.Is(err, redisnet.ErrNotSent):
		s.lost(g, store.ErrDown, conn.Explain(err))
	case !isRefusal:
		s.lost(g, store.ErrUnknown, conn.Explain(err))
	case refusal.IsNoScript() && round < maxRounds && !s.batch.abandoned.Load():
		return false
	case len(g) > 1 && containsAny(refusal.Error(), crossSlot):
		s.sharded.Store(true)
		return false
	default:
		for _, j := range g {
			s.refused(j, refusal)
		}
	}
	return true
}

func (s *sender) command(conn *redisnet.Conn, g group, verb, name string) valkey.Completed {
	s.words = append(s.words[:0], verb, name, strconv.Itoa(len(g)))
	if e := g[0].control; e != nil {
		return conn.Command(slices.Concat(s.words, e.words)...)
	}
	for i := range g {
		s.words = append(s.words, s.keep(appendKey(s.text, s.b.prefix, &g[i].call.Op, &g[i].digest)))
	}
	requests := s.text
	s.details = s.details[:0]
	for i := range g {
		requests, s.details = appendRequest(requests, s.details, &g[i].call.Op, &g[i].digest, s.replica)
	}
	s.words = append(s.words, s.keep(requests))
	if len(s.details) > 0 {
		s.words = append(s.words, s.keep(append(s.text, s.details...)))
	}
	return conn.Command(s.words...)
}

// keep takes s.text with something appended, and returns that part as a string
// that is valid until the next exchange.
func (s *sender) keep(longer []byte) string {
	added := longer[len(s.text):]
	s.text = longer
	return valkey.BinaryString(added)
}

func (s *sender) answered(j job, reply valkey.ValkeyMessage) {
	o := outcome{job: j, reply: reply}
	if j.call != nil {
		text, _ := reply.ToString() // decode refuses an empty one
		o.cause = decode(j.call, doubles(text))
		if o.cause != nil {
			o.failure = store.ErrUnknown
		}
	}
	s.outcomes = append(s.outcomes, o)
}

// answeredEach deals out a list that has a reply or an error for each job.
func (s *sender) answeredEach(g group, reply valkey.ValkeyMessage) {
	list, _ := reply.ToArray()
	for i, j := range g {
		if len(list) != len(g) {
			s.outcomes = append(s.outcomes, outcome{job: j, failure: store.ErrUnknown, cause: errReply})
		} else if refusal, ok := valkey.IsValkeyErr(list[i].Error()); ok {
			s.refused(j, refusal)
		} else {
			s.answered(j, list[i])
		}
	}
}

// lost handles jobs whose connection broke, or could not be made.
func (s *sender) lost(jobs []job, failure, cause error) {
	s.trip(cause)
	for _, j := range jobs {
		s.outcomes = append(s.outcomes, outcome{job: j, failure: failure, cause: cause})
	}
}

// refused handles a job that the server answered with an error.
func (s *sender) refused(j job, refusal *valkey.ValkeyError) {
	addr, moved := refusal.IsMoved()
	if moved {
		s.b.refreshSoon()
	} else {
		addr, _ = refusal.IsAsk()
	}
	if addr != "" && j.hops < maxHops {
		j.asking, j.hops = !moved, j.hops+1
		if s.b.redirect(j, redisnet.Resolve(addr, s.addr)) {
			return
		}
	}

	failure := store.ErrDown
	text := refusal.Error()
	switch {
	case addr != "" || refusal.IsTryAgain() || refusal.IsNoScript():
		// It did not run, and the server is well.
	case containsAny(text, outOfService):
		s.trip(refusal)
	case containsAny(text, forbidden):
		failure = store.ErrUnknown
		s.trip(refusal)
	default:
		// One bad key, such as another program's, must not take its shard down.
		failure = store.ErrUnknown
		s.logCallError(refusal)
	}
	s.outcomes = append(s.outcomes, outcome{job: j, failure: failure, cause: refusal})
}

// Redis 6 wraps a command's error in the script's, so these are looked for
// anywhere in the text.
var (
	// outOfService errors come before a script's first write.
	outOfService = []string{
		"CLUSTERDOWN ", "LOADING ", "READONLY ", "MASTERDOWN ", "OOM ", "MISCONF ", "NOREPLICAS ", "BUSY ", "NOAUTH ",
	}
	// crossSlot errors come from a sharding proxy, instead of running a script.
	crossSlot = []string{"CROSSSLOT", "same slot"}
	// forbidden errors may come halfway through a script.
	forbidden = []string{"NOPERM ", "ACL failure", "The user executing the script", "unknown command"}
	// incapable errors come from a server that lacks a command or a Lua library.
	incapable = []string{"unknown command", "unsupported command", "Unknown Redis command", "nonexistent global"}
)

func containsAny(text string, parts []string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(text, part) })
}

// awaitReplica finishes the outcomes that granted nothing, and fails the others
// unless a replica acknowledges what conn has written.
func (s *sender) awaitReplica(conn *redisnet.Conn, began time.Time) {
	var settled, grants []outcome
	for _, o := range s.outcomes {
		if o.failure == nil && granted(o.call) {
			grants = append(grants, o)
		} else {
			settled = append(settled, o)
		}
	}
	s.finish(settled, began)
	s.outcomes = grants
	if len(grants) == 0 {
		return
	}
	milliseconds := strconv.FormatInt(max(s.timeout().Milliseconds(), 1), 10) // zero would wait for ever
	replicas, err := conn.Do(s.b.giveUpTime(), "WAIT", "1", milliseconds).AsInt64()
	if err == nil && replicas == 0 {
		err = errUnreplicated
	}
	if err != nil {
		s.logCallError(err)
		for i := range grants {
			grants[i].failure = store.ErrUnreplicated
			grants[i].cause = err
		}
	}
}

// finish counts the outcomes and then hands them to their callers.
func (s *server) finish(outcomes []outcome, began time.Time) {
	s.count(outcomes, time.Since(began))
	for i := range outcomes {
		o := &outcomes[i]
		switch {
		case o.failure != nil:
			o.fail(o.failure, o.cause)
		case o.control != nil:
			o.control.done <- valkey.NewResult(o.reply, nil)
		default:
			o.call.Err = nil
			o.call.Finish()
		}
	}
}
