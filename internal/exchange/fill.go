package exchange

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/headgate-go/headgate/hotkey"
	"github.com/headgate-go/headgate/internal/header"
	"github.com/headgate-go/headgate/internal/httprules"
	"github.com/headgate-go/headgate/internal/meter"
)

// maxOverrun is how long a stream is recorded after its leader's client has the
// part that it asked for, during which that client's connection is busy.
const maxOverrun = 2 * time.Second

// serveMiss serves a read of a hot key from the backend. If the request leads a
// fill, it asks for the whole response, and the backend goes on for the waiters
// when the leader's client has gone.
func (x *Exchange) serveMiss(ctx context.Context, backend Backend) {
	w := &x.client
	rec := &recorder{w: w, shadow: x.Cached.Source != hotkey.Miss}
	x.recorder = rec
	if x.Cached.Fill != nil {
		rec.copy = x.NewRecording(header.Clone(w.Fields()))
		rec.recording = true
		rec.holding = !rec.shadow
	}
	if !rec.holding {
		rec.record(ctx, backend)
		return
	}
	// The backend needs the values of the request's context, and the lifetime of the fill's.
	leading, cancel := context.WithCancel(context.WithoutCancel(ctx))
	context.AfterFunc(rec.copy.Fill.Context(), cancel)
	if x.Request.AsksForPart() {
		rec.part = newPartWriter(w, &x.Request)
		rec.w = rec.part
		rec.cancel = cancel
	}
	rec.record(leading, backend)
	if rec.part != nil && rec.part.retry {
		header.Clear(w.Fields())
		for name, lines := range rec.copy.before {
			w.Fields().Set(name, lines...)
		}
		x.recorder = &recorder{w: w}
		x.recorder.record(ctx, backend)
	}
}

// record runs the backend, and ends the fill however the backend ends.
func (rec *recorder) record(ctx context.Context, backend Backend) {
	returned := false
	defer func() {
		if returned {
			rec.finish(ctx.Err() != nil)
			return
		}
		// A nil p is runtime.Goexit, which goes on by itself.
		p := recover()
		expected := rec.fail(p)
		if p != nil && !expected {
			panic(p)
		}
	}()
	backend.Serve(ctx, rec, rec.part != nil)
	returned = true
}

// recorder is the Writer of a miss. For a leader it collects the body
// and holds it back until the waiters have theirs, so that they never wait for
// the leader's client. As soon as the response proves not to be shareable, too
// large or a stream, it sends the waiters to the backend and gets out of the way.
type recorder struct {
	w      Writer
	shadow bool
	// part is w, and cancel ends the backend's context, if the leader's client asked for a part.
	part   *partWriter
	cancel func()

	// mu orders the backend's calls and the timer's.
	mu sync.Mutex
	// copy is nil unless the request leads.
	copy *Recording
	// committed is set once the header is out.
	committed bool
	// While recording, copy has all that was written. While holding, none of it has been sent.
	recording, holding bool
	timer              *time.Timer // runs from the first flush
	err                error       // of sending what was held
}

func (rec *recorder) Fields() header.Fields { return rec.w.Fields() }

func (rec *recorder) WriteHeader(status int) {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	if IsInterim(status) {
		rec.w.WriteHeader(status)
		return
	}
	rec.commitLocked(status)
}

// commitLocked judges the header and passes it on, unless that has been done.
// The server only buffers a header, so this does not wait for the client.
func (rec *recorder) commitLocked(status int) {
	if rec.committed {
		return
	}
	rec.committed = true
	h := rec.w.Fields()
	if rec.recording && !rec.copy.Begin(status, h) {
		rec.giveUpLocked()
	}
	if !rec.shadow {
		httprules.MarkSource(h, hotkey.Miss, 0)
	}
	rec.w.WriteHeader(status)
}

func (rec *recorder) Write(p []byte) (int, error) {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	rec.commitLocked(http.StatusOK)
	if rec.recording && !rec.copy.Append(p) {
		rec.giveUpLocked()
	}
	switch {
	case rec.holding:
		return len(p), nil
	case rec.err != nil:
		return 0, rec.err
	}
	n, err := rec.w.Write(p)
	if err != nil {
		rec.giveUpLocked() // the backend may now stop short and return as if it had finished
	}
	return n, err
}

// FlushError puts a leader's flushes off until the response ends or has gone on
// for long enough to be a stream.
func (rec *recorder) FlushError() error {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	rec.commitLocked(http.StatusOK)
	if rec.recording && rec.timer == nil {
		rec.timer = time.AfterFunc(meter.StreamAfter, rec.becomeStream)
	}
	if rec.holding || rec.err != nil {
		return rec.err
	}
	err := rec.w.FlushError()
	if err != nil {
		rec.giveUpLocked()
	}
	return err
}

// becomeStream sends the waiters to the backend, and what was held to the client.
// Recording goes on, since it may be only a slow response that is worth caching.
func (rec *recorder) becomeStream() {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	if !rec.recording {
		return
	}
	rec.copy.Fill.Release()
	rec.sendLocked()
	if rec.part != nil && rec.part.satisfied() {
		rec.timer = time.AfterFunc(maxOverrun, rec.giveUp)
	}
}

func (rec *recorder) hijack(take func() error) error {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	rec.giveUpLocked()
	err := take()
	rec.committed = rec.committed || err == nil
	return err
}

func (rec *recorder) giveUp() {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	rec.giveUpLocked()
}

// giveUpLocked makes the response the leader's alone. The fill stays open until
// the backend returns, because ending it would cancel the backend's context.
func (rec *recorder) giveUpLocked() {
	if !rec.recording {
		return
	}
	rec.copy.Fill.Release()
	if rec.part != nil {
		rec.part.stop = rec.cancel
		rec.part.stopIfSatisfied()
	}
	rec.sendLocked()
	rec.recording = false
	rec.copy.body = nil
}

// sendLocked passes on what was held. The waiters must have gone.
func (rec *recorder) sendLocked() {
	if !rec.holding {
		return
	}
	rec.holding = false
	if len(rec.copy.body) > 0 {
		rec.err = rec.copy.outbox.send(rec.w, rec.copy.answer.Value, rec.copy.body)
	}
	if rec.err == nil && rec.timer != nil {
		_ = rec.w.FlushError() // the next write fails too
	}
	if rec.err != nil {
		rec.recording = false
	}
}

// finish ends the fill after the backend has returned.
func (rec *recorder) finish(cancelled bool) {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	if !cancelled {
		rec.commitLocked(http.StatusOK)
	}
	if rec.recording && !cancelled && rec.copy.Share(rec.w.Fields()) && rec.part != nil {
		rec.part.length = int64(len(rec.copy.body))
	}
	rec.closeLocked()
	if rec.part != nil && rec.part.status != 0 {
		rec.part.start(nil) // sends the header of a response that had no body
	}
}

// fail ends the fill after the backend has panicked with p. A proxy aborts when
// its upstream's connection breaks, and then a waiter may as well try again. It
// also aborts when it is stopped, which is expected and no concern of the client's.
func (rec *recorder) fail(p any) (expected bool) {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	err, _ := p.(error)
	aborted := errors.Is(err, http.ErrAbortHandler)
	if rec.copy != nil && !aborted {
		rec.copy.Fill.Done(hotkey.Answer[*response]{Err: hotkey.ErrPanicked})
	}
	rec.closeLocked()
	return aborted && rec.part != nil && rec.part.stopped
}

func (rec *recorder) closeLocked() {
	if rec.copy != nil {
		rec.copy.Fill.Abandon()
	}
	if rec.timer != nil {
		rec.timer.Stop()
	}
	rec.sendLocked()
	rec.recording = false
}
