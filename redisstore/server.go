package redisstore

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate/internal/redisnet"
	"github.com/headgate-go/headgate/internal/store"
)

const (
	// nearBatches is how many batches may be on their way to a server, so that a
	// call seldom waits for another's round trip. More would only make batches
	// smaller, unless a round trip is longer than distantTrip.
	nearBatches, distantBatches = 4, 16
	distantTrip                 = 10 * time.Millisecond
	// writeTime is far longer than it takes to hand a batch to its connection.
	writeTime = 2 * time.Millisecond
	// maxBatch is about 3 ms of Redis's time, so a busy server is still heard
	// from well within the timeout.
	maxBatch = 256
	// lingerTime is how long calls that nobody awaits gather in an empty queue. At
	// 30,000 a second that fills a script call.
	lingerTime = 2 * time.Millisecond
	// A queue holds what a server can answer within the timeout, at callTime
	// each, since more would be answered too late. minQueue and maxQueue keep
	// that sensible for extreme timeouts.
	callTime           = 10 * time.Microsecond
	minQueue, maxQueue = 4096, 65536
)

// serverID tells a replica from the primary that it may become.
type serverID struct {
	addr    string
	replica bool
	// readOnly is set for a cluster's replica, which must be asked to serve reads.
	readOnly bool
}

// server is one Redis process, with its queue, connections and breaker. It
// shares nothing with other servers, so its trouble is not theirs.
type server struct {
	serverID
	b *backend
	// ctx ends once the server is retired and its last call has finished.
	ctx context.Context
	// Replicated calls have their own link, because their WAIT would block main.
	main, waitLink link
	knownZone      atomic.Pointer[string]
	// sharded is set once the server has refused a script for its keys' hash slots.
	sharded atomic.Bool
	// redirected, guarded by backend.mu, is when a redirect last led here.
	redirected time.Time
	// reconnected is when the server was last dialed again, or replaced another.
	reconnected timestamp
	// checked is closed when the first connection has been tested, or has failed.
	checked chan struct{}

	// sending counts the senders.
	sending sync.WaitGroup

	mu    sync.Mutex
	work  sync.Cond
	queue []job
	// busy has the hash slots with a batch in flight. Their later calls stay queued,
	// which keeps each bucket's calls in order.
	busy hashSlotSet
	// inFlight has the batches that are being sent, unless they were abandoned.
	inFlight map[*batch]struct{}
	// idle counts the senders that wait for work.
	idle int
	// holds counts the reasons to send nothing for now.
	holds int
	// gathering is set while a sender is about to read the queue, because it has
	// been woken or is yielding. No other needs to be woken then.
	gathering bool
	// lingering is set while all that is queued may wait, until lingerEnd fires.
	lingering bool
	lingerEnd *time.Timer
	// replicating is set while a batch has the waitLink.
	replicating bool
	retired     bool
	counts      store.Shard
	breaker
	roundTrips
}

type hashSlotSet [redisnet.Slots / 64]uint64

func (s *hashSlotSet) has(hashSlot uint16) bool { return s[hashSlot/64]&(1<<(hashSlot%64)) != 0 }
func (s *hashSlotSet) add(hashSlot uint16)      { s[hashSlot/64] |= 1 << (hashSlot % 64) }
func (s *hashSlotSet) remove(hashSlot uint16)   { s[hashSlot/64] &^= 1 << (hashSlot % 64) }

func newServer(b *backend, id serverID) *server {
	ctx, cancel := context.WithCancel(b.ctx)
	s := &server{serverID: id, b: b, ctx: ctx, checked: make(chan struct{}), inFlight: map[*batch]struct{}{}}
	s.work.L = &s.mu
	s.main.server, s.waitLink.server = s, s
	s.knownZone.Store(new(b.deployment.MappedZone(id.addr)))
	s.tripped = make(chan struct{}, 1)
	s.allowed.Store(int64(b.longestTimeout()))
	s.alarm = time.AfterFunc(s.timeout(), s.checkSilence)
	s.lingerEnd = time.AfterFunc(lingerTime, s.stopLingering)

	for range distantBatches {
		s.startSender()
	}
	b.workers.Go(s.watch)
	b.workers.Go(func() {
		s.sending.Wait()
		cancel()
	})
	return s
}

func (s *server) startSender() { s.sending.Go((&sender{server: s}).run) }

func (s *server) zone() string { return *s.knownZone.Load() }

// enqueue reports whether the server took the job.
func (s *server) enqueue(j job) bool {
	if !s.accepts(&j) {
		return false
	}
	room := min(max(int(s.timeout()/callTime), minQueue), maxQueue)
	s.mu.Lock()
	ok := !s.retired && s.accepts(&j) && len(s.queue) < room
	if ok {
		s.lingerLocked(&j)
		s.queue = append(s.queue, j)
		s.wakeLocked()
	}
	s.mu.Unlock()
	return ok
}

// lingerLocked decides whether the queue waits for more once j has joined it.
func (s *server) lingerLocked(j *job) {
	switch {
	case j.call == nil || !j.call.Op.MayLinger || len(s.queue) >= maxBatch-1:
		s.lingering = false
	case len(s.queue) == 0:
		s.lingering = true
		s.lingerEnd.Reset(lingerTime)
	}
}

func (s *server) stopLingering() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lingering = false
	s.wakeLocked()
}

func (s *server) wakeLocked() {
	if !s.gathering && s.idle > 0 && s.maySendLocked() {
		s.gathering = true
		s.work.Signal()
	}
}

func (s *server) maySendLocked() bool {
	return s.holds == 0 && !s.lingering && (len(s.inFlight) < nearBatches || s.roundTrip > distantTrip)
}

// retire refuses new jobs. The server ends when the queued ones have finished.
func (s *server) retire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.retired = true
	s.work.Broadcast()
}

// batch is jobs that travel together: all replicated, or none.
type batch struct {
	jobs       []job
	replicated bool
	// abandoned is set if its connection was given up. Another sender has then
	// taken the place of this batch's.
	abandoned atomic.Bool

	// server.mu guards the rest. blocking is set while the jobs' hash slots are busy,
	// and expecting while the breaker counts on an answer.
	conn                *redisnet.Conn
	blocking, expecting bool
	// number tells apart the uses of one batch.
	number uint64
}

// unblockLocked lets later calls for b's hash slots be sent.
func (s *server) unblockLocked(b *batch) {
	if b.blocking {
		b.blocking = false
		for i := range b.jobs {
			s.busy.remove(b.jobs[i].hashSlot)
		}
	}
}

// releaseLocked gives up all that b holds.
func (s *server) releaseLocked(b *batch) {
	s.unblockLocked(b)
	if b.replicated {
		s.replicating = false
	}
	b.conn = nil
	delete(s.inFlight, b)
}

// noteSending notes the connection on which b is about to be written.
//
// If the timeout has no room for one call to wait for another's answer, later
// calls for b's hash slots wait only until b is written. They still leave in order,
// but may overtake a call that the server sends back unrun.
func (s *server) noteSending(b *batch, conn *redisnet.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	b.conn = conn
	b.number++
	if s.roundTrip <= distantTrip || 3*s.roundTrip <= s.timeout() {
		return
	}
	number := b.number
	time.AfterFunc(writeTime, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if b.number == number && b.conn != nil {
			s.unblockLocked(b)
			s.wakeLocked()
		}
	})
}

// next gives back a finished batch and waits to fill it again. It returns
// false when the server has ended, or the batch was abandoned.
func (s *server) next(b *batch) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if b.abandoned.Load() {
		return false
	}
	s.releaseLocked(b)
	clear(b.jobs)
	crowded := len(b.jobs) > 1
	b.jobs, b.replicated = b.jobs[:0], false
	for {
		if crowded || s.expected > 0 {
			s.gatherLocked()
		}
		s.gathering = false
		if s.fillLocked(b) {
			break
		}
		if s.retired && len(s.queue) == 0 {
			s.work.Broadcast()
			return false
		}
		s.idle++
		s.work.Wait()
		s.idle--
	}
	b.blocking = true
	s.inFlight[b] = struct{}{}
	if len(s.queue) > 0 {
		s.wakeLocked()
	}
	return true
}

// gatherLocked lets the goroutines that are ready to run queue their calls
// first. A woken sender would otherwise run ahead of them, and spend a round
// trip on one call. With nothing else to run, it takes no time.
func (s *server) gatherLocked() {
	s.gathering = true
	s.mu.Unlock()
	runtime.Gosched()
	s.mu.Lock()
}

func (s *server) fillLocked(b *batch) bool {
	if len(s.queue) == 0 || !s.maySendLocked() {
		return false
	}
	blocked, kept := s.busy, s.queue[:0]
	for i, j := range s.queue {
		if len(b.jobs) == maxBatch {
			kept = append(kept, s.queue[i:]...)
			break
		}
		replicated := j.replicated()
		if blocked.has(j.hashSlot) || replicated && s.replicating || len(b.jobs) > 0 && replicated != b.replicated {
			blocked.add(j.hashSlot)
			kept = append(kept, j)
			continue
		}
		s.busy.add(j.hashSlot)
		b.jobs, b.replicated = append(b.jobs, j), replicated
	}
	clear(s.queue[len(kept):])
	s.queue = kept
	s.replicating = s.replicating || b.replicated
	return len(b.jobs) > 0
}

// count records the operations that ended after the given time.
func (s *server) count(outcomes []outcome, took time.Duration) {
	bound, _ := slices.BinarySearch(store.LatencyBounds[:], took)
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range outcomes {
		if outcomes[i].call == nil {
			continue
		}
		s.counts.Calls++
		if outcomes[i].failure != nil {
			s.counts.Failures++
		} else {
			s.counts.Latency[bound]++
			s.counts.LatencySum += took
		}
	}
}

func (s *server) stats() store.Shard {
	s.mu.Lock()
	defer s.mu.Unlock()
	seen := s.counts
	seen.Addr = s.addr
	seen.Zone = s.zone()
	seen.Up = !s.down.Load()
	return seen
}
