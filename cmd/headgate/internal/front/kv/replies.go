package kv

import (
	"sync"
	"sync/atomic"

	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/resp"
)

const (
	// A session stops reading while it has maxDepth commands without a reply, or
	// maxQueuedBytes of them. A longer pipeline waits in the network.
	maxDepth       = 1024
	maxQueuedBytes = 4 << 20
)

// replies puts a session's replies in the order of its commands. The oldest
// command's reply goes straight to the output, and the others wait in their requests.
// It is safe for concurrent use.
type replies struct {
	session *session

	mu sync.Mutex
	// changed is signalled for whatever anyone waits for here.
	changed            sync.Cond
	first, last        *request
	depth, queuedBytes int
	// inFlight counts the requests that await the store, and postponed those that await a retry.
	inFlight, postponed int
	retrying            bool
	// waiting means that the session's goroutine waits for replies.
	waiting bool
	// begun counts the requests with some of their reply, and heldPushes those with pushes behind them.
	begun, heldPushes int
	output

	// queued is the serial of the newest request, and mostBytes what queuedBytes was
	// then. They belong to the session's goroutine.
	queued    uint64
	mostBytes int
	// answered is the serial up to which all requests have their replies.
	answered atomic.Uint64
}

func (q *replies) init(s *session) {
	q.session = s
	q.changed.L = &q.mu
	q.account.memory = &s.server.memory
}

// idle reports whether every request has its reply. It is for the session's goroutine.
func (q *replies) idle() bool { return q.answered.Load() == q.queued }

// expect adds a request that is about to be sent.
func (q *replies) expect(r *request) {
	q.mu.Lock()
	defer q.mu.Unlock()
	// While commands are retried, a new one could overtake them.
	for q.postponed > 0 {
		q.waitLocked()
	}
	q.appendLocked(r)
	q.inFlight++
}

// reserve is expect for a request whose reply the session will collect itself.
// Pushes wait until it is complete.
func (q *replies) reserve(r *request) {
	q.expect(r)
	q.mu.Lock()
	defer q.mu.Unlock()
	q.beginLocked(r)
}

// answer adds a request with its whole reply.
func (q *replies) answer(r *request, reply resp.Value) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.appendLocked(r)
	q.addLocked(r, reply)
	r.done = true
	q.advanceLocked()
}

func (q *replies) appendLocked(r *request) {
	q.queued++
	r.serial = q.queued
	if q.last == nil {
		q.first = r
	} else {
		q.last.next = r
	}
	q.last = r
	q.depth++
	q.queuedBytes += len(r.command.Raw)
	q.mostBytes = q.queuedBytes
	q.changed.Broadcast()
}

// add takes a part of r's reply.
func (q *replies) add(r *request, part []byte) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.addLocked(r, part)
}

func (q *replies) addLocked(r *request, part []byte) {
	q.beginLocked(r)
	switch {
	case r.silent || !q.holdLocked(len(part)):
	case r == q.first:
		q.writeLocked(part)
	default:
		r.reply = append(r.reply, part...)
	}
}

func (q *replies) beginLocked(r *request) {
	if !r.begun {
		r.begun = true
		q.begun++
	}
}

// complete says that the reply to a request that was in flight or postponed is whole.
func (q *replies) complete(r *request) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if r.postponed {
		r.postponed = false
		q.postponed--
	} else {
		q.inFlight--
	}
	q.beginLocked(r)
	r.done = true
	q.advanceLocked()
	q.retryIfQuietLocked()
}

// advanceLocked drops the oldest requests that are done, and lets the next one's reply out.
func (q *replies) advanceLocked() {
	for r := q.first; r != nil && r.done; r = q.first {
		q.first = r.next
		q.depth--
		q.begun--
		q.queuedBytes -= len(r.command.Raw)
		q.answered.Store(r.serial)
		if r.pushes != nil {
			q.writeLocked(r.pushes)
			q.heldPushes--
		}
		r.recycle()
		if q.first == nil {
			q.last = nil
		} else {
			q.writeLocked(q.first.reply)
		}
	}
	q.changed.Broadcast()
}

// push sends a message between two replies. It must not overtake one that the
// store sent before it, or a client would cache what an invalidation has outdated.
func (q *replies) push(message resp.Value) {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case !q.holdLocked(len(message)):
	case q.begun == 0 && q.postponed == 0 && q.heldPushes == 0:
		q.writeLocked(message)
	default:
		if q.last.pushes == nil {
			q.heldPushes++
		}
		q.last.pushes = append(q.last.pushes, message...)
	}
}

// waitLocked is how the session's goroutine waits. Its client first gets what is ready.
func (q *replies) waitLocked() {
	if q.flushLocked() {
		return // the lock was released, so the caller must look again
	}
	q.waiting = true
	q.changed.Broadcast()
	q.changed.Wait()
	q.waiting = false
}

// awaitAll waits until every request has its reply.
func (q *replies) awaitAll() { q.awaitSerial(q.queued) }

// awaitSerial waits until the requests up to a serial have their replies.
func (q *replies) awaitSerial(serial uint64) {
	if q.answered.Load() >= serial {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.answered.Load() < serial {
		q.waitLocked()
	}
}

// mayBeFull spares the session's goroutine most calls of awaitRoom.
func (q *replies) mayBeFull() bool {
	return q.queued-q.answered.Load() >= maxDepth || q.mostBytes >= maxQueuedBytes
}

// awaitRoom waits until the pipeline is within its bounds.
func (q *replies) awaitRoom() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.depth >= maxDepth || q.queuedBytes >= maxQueuedBytes {
		q.waitLocked()
	}
}
