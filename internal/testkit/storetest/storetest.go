// Package storetest is the conformance suite that every store passes.
package storetest

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/headgate-go/headgate/internal/bucket"
	"github.com/headgate-go/headgate/internal/store"
)

// Do runs one operation on the store under test, at op.Now. It is safe for
// concurrent use.
type Do func(op store.Op) (store.Result, error)

// Call runs an operation on a backend and waits for it.
func Call(b store.Backend, op store.Op) (store.Result, error) {
	done := make(chan struct{})
	c := store.Call{Op: op, Finish: func() { close(done) }}
	if err := b.Start(&c); err != nil {
		return store.Result{}, err
	}
	<-done
	return c.Result, c.Err
}

// NewID returns the ID of a bucket that nothing has used.
func NewID() store.ID { return store.ID{Limit: rand.Uint64(), Hi: rand.Uint64(), Lo: rand.Uint64()} }

// Run runs the suite.
func Run(t *testing.T, do Do) {
	for _, group := range []map[string]func(*story){tokenStories, windowStories, identityStories, quotaStories, usageStories, slotStories} {
		for name, tell := range group {
			t.Run(name, func(t *testing.T) { tell(&story{T: t, do: do, id: NewID(), now: start}) })
		}
	}
}

// start is a Tuesday, 20 seconds into a minute.
var start = time.Date(2030, time.January, 1, 12, 0, 20, 0, time.UTC)

// story is one bucket, and a clock that the test moves.
type story struct {
	*testing.T
	do   Do
	id   store.ID
	rule bucket.Rule
	now  time.Time
}

func tokens(n float64, period time.Duration, burst float64) bucket.Rule {
	return bucket.Rule{N: n, Period: period.Microseconds(), Capacity: burst}
}

func window(algorithm bucket.Algorithm, n float64, period time.Duration) bucket.Rule {
	return bucket.Rule{Algorithm: algorithm, N: n, Period: period.Microseconds(), Capacity: n}
}

func (s *story) pass(d time.Duration) { s.now = s.now.Add(d) }

func (s *story) run(op store.Op) store.Result {
	s.Helper()
	op.ID, op.Now = s.id, s.now.UnixMicro()
	result, err := s.do(op)
	if err != nil {
		s.Fatal(err)
	}
	return result
}

func (s *story) change(c bucket.Change) store.Result {
	s.Helper()
	return s.run(store.Op{Rule: s.rule, Change: c})
}

func (s *story) allowed(amount float64) {
	s.Helper()
	if r := s.change(bucket.Change{Need: amount}); !r.OK {
		s.Fatalf("at %v, %v was denied with %v used", s.now.Sub(start), amount, r.State.Used)
	}
}

// denied returns how long until the amount would fit.
func (s *story) denied(amount float64) time.Duration {
	s.Helper()
	r := s.change(bucket.Change{Need: amount})
	if r.OK {
		s.Fatalf("at %v, %v was allowed, making %v used", s.now.Sub(start), amount, r.State.Used)
	}
	return time.UnixMicro(s.rule.FitsAt(&r.State, amount)).Sub(s.now)
}

func (s *story) deniedFor(amount float64, want time.Duration) {
	s.Helper()
	if got := s.denied(amount); got != want {
		s.Fatalf("at %v, %v fits in %v, want %v", s.now.Sub(start), amount, got, want)
	}
}

// remaining checks the whole units that are left.
func (s *story) remaining(want float64) {
	s.Helper()
	used := s.change(bucket.Change{}).State.Used
	if got := math.Floor(s.rule.Capacity - used + bucket.Epsilon); got != want {
		s.Fatalf("at %v, %v remain, want %v", s.now.Sub(start), got, want)
	}
}
