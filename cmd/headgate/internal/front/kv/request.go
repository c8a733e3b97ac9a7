package kv

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/backend"
	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/command"
	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/resp"
	"github.com/headgate-go/headgate/hotkey"
)

// keptBytes is the largest buffer that a request keeps for its next use.
const keptBytes = 16 << 10

// request is one command, from its parsing until its reply is in the output. It
// belongs to the session's goroutine, then to the reader of its connection or to
// the goroutine that retries it, and at last to the session's replies.
type request struct {
	command resp.Command
	keys    []string
	// reply is what came while an earlier request was unanswered.
	reply []byte
	requestState
}

// requestState is cleared for each command.
type requestState struct {
	session  *session
	info     *command.Info
	exchange backend.Exchange
	conn     *backend.Conn
	// silent means that CLIENT REPLY has turned the reply off.
	silent bool
	// own means that the command needs a connection of its session's own.
	own bool

	pass headgate.Pass
	// fill is set if others wait for the reply, which is then gathered, and may be kept for ttl.
	fill     *hotkey.Fill[resp.Value]
	gathered resp.Value
	ttl      time.Duration
	received int
	// refused means that the reply is an error.
	refused bool

	// failure is why the request is postponed, and failedAt since when.
	failure  backend.Reply
	failedAt time.Time

	// The replies' lock guards the rest.
	next                   *request
	serial                 uint64
	begun, done, postponed bool
	// pushes follow the reply.
	pushes []byte
}

var requests = sync.Pool{New: func() any { return new(request) }}

func (s *session) newRequest() *request {
	r := requests.Get().(*request)
	r.session = s
	return r
}

func (r *request) recycle() {
	if cap(r.command.Raw) > keptBytes || cap(r.reply) > keptBytes {
		return
	}
	r.command.Raw = r.command.Raw[:0]
	r.keys = r.keys[:0]
	r.reply = r.reply[:0]
	r.requestState = requestState{}
	requests.Put(r)
}

// Part implements backend.Receiver.
func (r *request) Part(p []byte) {
	s := r.session
	if r.received == 0 {
		r.invalidate()
	}
	r.received += len(p)
	if r.fill != nil {
		r.gather(p)
	}
	s.replies.add(r, p)
	if r.received > paceAbove && r.fill == nil && r.conn != nil && r.conn.Monopolize(&r.exchange, !r.own) {
		r.pass.Yield()
		s.replies.pace()
	}
}

// End implements backend.Receiver.
func (r *request) End(result *backend.Result) {
	if result.Err == nil && result.Error == nil {
		r.succeed(result.Elements, result.Time)
		return
	}
	reply := backend.Reply{Value: slices.Clone(result.Error), Err: result.Err, Unsent: result.Unsent, Time: result.Time}
	switch {
	case r.received > 0 && result.Err != nil: // half a reply cannot be taken back
		r.session.abort()
		r.conclude(reply)
	case r.received == 0 && r.session.mayRetry(reply, r.isRepeatable()):
		r.session.replies.postpone(r, reply)
	default:
		r.conclude(reply)
	}
}

// isRepeatable reports whether running the command twice is the same as once.
func (r *request) isRepeatable() bool {
	return r.info.Kind == command.Read && !r.exchange.Blocks && !r.info.Script
}

// conclude ends a request in flight with a whole reply, or with the lack of one.
func (r *request) conclude(reply backend.Reply) {
	r.conn = nil
	if !reply.Failed() {
		r.Part(reply.Value)
		r.succeed(reply.Value.Rows(), reply.Time)
		return
	}
	s := r.session
	r.abandonFill()
	r.refused = reply.Err == nil
	r.Part(s.explain(reply))
	r.pass.Done(headgate.Usage{Outcome: outcomeOf(reply), Bytes: int64(len(r.command.Raw) + len(reply.Value)), Latency: latency(reply.Time)})
	s.replies.complete(r)
}

func (r *request) succeed(elements int, storeTime time.Duration) {
	if r.fill != nil {
		r.fill.Done(hotkey.Answer[resp.Value]{Value: r.gathered, TTL: r.ttl})
	}
	r.pass.Done(r.usage(elements, r.received, storeTime))
	r.session.replies.complete(r)
}

func (r *request) usage(elements, replyBytes int, storeTime time.Duration) headgate.Usage {
	return headgate.Usage{
		Outcome: headgate.Served,
		Rows:    float64(max(elements, r.info.Written(&r.command, len(r.keys)))),
		Bytes:   int64(len(r.command.Raw) + replyBytes),
		Latency: latency(storeTime),
	}
}

// latency is never zero, which the Gate would replace by the time since admission, waiting included.
func latency(storeTime time.Duration) time.Duration { return max(storeTime, time.Nanosecond) }

func outcomeOf(reply backend.Reply) headgate.Outcome {
	switch {
	case errors.Is(reply.Err, backend.ErrSilent) || reply.Value.HasCode("BUSY"):
		return headgate.Overloaded
	case reply.Err != nil || reply.Value.HasCode("LOADING") || reply.Value.HasCode("CLUSTERDOWN"):
		return headgate.Failed
	}
	return headgate.Served
}

// invalidate must come before any of a write's reply can reach its client.
func (r *request) invalidate() {
	if r.info.Kind != command.Write {
		return
	}
	cache := r.session.server.cache
	for _, key := range r.keys {
		cache.Invalidate(key)
	}
	switch {
	case r.info.Script:
		r.session.ranScript.Store(true)
	case len(r.keys) == 0 && !r.refused: // such as FLUSHALL and SWAPDB
		cache.Empty()
	}
}

func (r *request) gather(p []byte) {
	if r.fill.Reserve(int64(len(p))) {
		r.gathered = append(r.gathered, p...)
	} else {
		r.abandonFill()
	}
}

// abandonFill sends those who wait for the reply to the store by themselves.
func (r *request) abandonFill() {
	if r.fill != nil {
		r.fill.Release()
		r.fill.Abandon()
		r.fill = nil
		r.gathered = nil
	}
}
