package upstream

import (
	"context"
	"errors"
	"net/http"
	"os"
	"slices"
	"time"
)

// maxLastResorts bounds the attempts of a request that finds every replica set aside.
const maxLastResorts = 3

// Idempotent reports whether a request may be sent twice, by the rule of http.Transport.
func Idempotent(method string, hasBody, hasIdempotencyKey bool) bool {
	switch method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace:
		return !hasBody
	}
	return !hasBody && hasIdempotencyKey
}

// Trip is one request's attempts to reach an upstream. It is for one goroutine
// at a time, and must end with Release or Close.
//
// While nothing has been sent, it goes on to other replicas. Once something has,
// only an idempotent request is sent again, and only once, since the request
// itself may be what kills its server.
type Trip struct {
	upstream   *Upstream
	idempotent bool
	// resent means that the request has been sent, and is on its second try.
	resent bool
	// failed are the replicas that it has tried in vain, the first at firstTriedAt.
	failed       []*replica
	firstTriedAt time.Duration

	// These describe the attempt in progress. replica is nil if there is none.
	replica *replica
	conn    *Conn
	began   time.Duration
}

// Begin starts a trip. See [Idempotent].
func (u *Upstream) Begin(idempotent bool) Trip { return Trip{upstream: u, idempotent: idempotent} }

// Connect returns an HTTP/1.1 connection to some replica, which the Trip still owns.
// It uses ctx only to dial, and allocates nothing if a connection is idle.
func (t *Trip) Connect(ctx context.Context) (*Conn, error) {
	for {
		r := t.pick()
		// The other idle connections of a replica that has just hung up are no better.
		if !slices.Contains(t.failed, r) {
			t.conn = r.idle.take(t.began, t.idempotent)
		}
		var err error
		if t.conn == nil {
			t.conn, err = r.dial(ctx, t.connectTimeout())
			t.began = now()
		}
		if err == nil {
			t.conn.repeatable.Store(t.idempotent && !t.resent)
			return t.conn, nil
		}
		if ctx.Err() != nil || !t.unreachable(err) {
			t.Close()
			return nil, err
		}
	}
}

// pick starts an attempt.
func (t *Trip) pick() *replica {
	s := t.upstream.current.Load()
	t.began = now()
	candidates := t.untried(s.available)
	if len(candidates) == 0 {
		candidates = t.lastResorts(s)
	}
	t.replica = choose(candidates, t.began)
	t.replica.begin(t.began)
	t.replica.attempts.Add(1)
	return t.replica
}

// lastResorts prefers the replica that has just hung up to those that are set aside.
func (t *Trip) lastResorts(s *snapshot) []*replica {
	latest := t.failed[max(len(t.failed)-1, 0):]
	untried := t.untried(s.all)
	if len(untried) == 0 || len(latest) > 0 && !latest[0].aside.Load() {
		return latest
	}
	return untried
}

func (t *Trip) untried(replicas []*replica) []*replica {
	if len(t.failed) == 0 {
		return replicas
	}
	return slices.DeleteFunc(slices.Clone(replicas), func(r *replica) bool { return slices.Contains(t.failed, r) })
}

// hasAlternative reports whether one of replicas is neither in use nor has failed.
func (t *Trip) hasAlternative(replicas []*replica) bool {
	return slices.ContainsFunc(replicas, func(r *replica) bool { return r != t.replica && !slices.Contains(t.failed, r) })
}

func (t *Trip) connectTimeout() time.Duration {
	timeout := t.upstream.router.options.Timeout
	if t.hasAlternative(t.upstream.current.Load().available) {
		return min(timeout, failoverConnect)
	}
	return min(timeout, maxConnect)
}

// unreachable ends an attempt that got no connection, and reports whether to make another.
func (t *Trip) unreachable(cause error) (again bool) {
	t.replica.failed.Add(1)
	t.replica.unreachable(cause)
	s := t.upstream.current.Load()
	again = t.hasAlternative(s.available) || t.hasAlternative(s.all) && len(t.failed)+1 < maxLastResorts
	if len(t.failed) > 0 && now()-t.firstTriedAt > maxConnect {
		again = false
	}
	return t.giveUpReplica(again)
}

func (t *Trip) giveUpReplica(again bool) bool {
	if len(t.failed) == 0 {
		t.firstTriedAt = now()
	}
	t.failed = append(t.failed, t.replica)
	t.Close()
	if again {
		t.upstream.retries.Add(1)
	}
	return again
}

// Retry ends an attempt that failed with err before its response's head was
// whole, and reports whether to Connect again. It blames the replica, so if the
// client left or is at fault, call only Close.
func (t *Trip) Retry(err error) bool {
	if errors.Is(err, ErrStale) {
		t.Close()
		return true
	}
	return t.sendAgain(err, t.conn.reused, t.conn.answered.Load())
}

// sendAgain is Retry for a request that was sent, at least in part.
func (t *Trip) sendAgain(cause error, reusedConn, partlyAnswered bool) bool {
	again := t.idempotent && !t.resent && !partlyAnswered
	elsewhere := t.hasAlternative(t.upstream.current.Load().available)
	if isTimeout(cause) {
		// If the replica answers others, it is this request that is slow.
		again = again && elsewhere && t.replicaIsSilent()
		t.TimedOut()
	} else {
		// The replica may have closed an idle connection just as the request left.
		again = again && (elsewhere || reusedConn)
		t.replica.dropped(cause)
	}
	t.resent = true
	return t.giveUpReplica(again)
}

func (t *Trip) replicaIsSilent() bool { return time.Duration(t.replica.answeredAt.Load()) < t.began }

// TimedOut is for a response that is late, and for which the caller will go on
// waiting. It blames the replica, and leaves the connection open.
func (t *Trip) TimedOut() {
	t.replica.dropped(os.ErrDeadlineExceeded)
	if t.replicaIsSilent() && t.hasAlternative(t.upstream.current.Load().available) {
		t.replica.setAside(os.ErrDeadlineExceeded, false)
	}
}

// Responded says that the head of the final response has come.
func (t *Trip) Responded(status int) {
	sentAt := t.began
	if t.conn != nil {
		// A slow upload is the client's doing.
		sentAt = max(sentAt, time.Duration(t.conn.wroteAt.Load()))
	}
	t.respondedSince(status, sentAt)
}

func (t *Trip) respondedSince(status int, sentAt time.Duration) {
	at := now()
	t.replica.responded(status, max(at-sentAt, 1), at)
	t.upstream.responses[min(max(status/100, 1), 5)].Add(1)
}

// Release ends the trip, and keeps its connection for up to idleLimit; see
// [IdleLimit]. The connection must stand exactly between two responses: anything
// left on it would become the answer to another caller's request.
func (t *Trip) Release(idleLimit time.Duration) {
	if t.conn != nil && t.conn.isDrained() {
		t.replica.idle.put(t.conn, idleLimit)
		t.conn = nil
	}
	t.Close()
}

// Close ends the trip and closes its connection. After the first, it does nothing.
func (t *Trip) Close() {
	if t.conn != nil {
		t.conn.Close()
		t.conn = nil
	}
	if t.replica != nil {
		t.replica.inFlight.Add(-1)
		t.replica = nil
	}
}
