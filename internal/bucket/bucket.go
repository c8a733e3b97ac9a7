// Package bucket is the arithmetic of rate limits: token buckets, fixed windows
// and sliding windows. It has no locks and no clock. Times are microseconds
// since the Unix epoch, which a Lua double holds exactly, so that the Redis
// scripts can mirror this package operation for operation.
//
// A Rule is a limit's numbers, a State is one bucket, and Rule.Apply makes a Change
// to it. Usage is "forgiven" when time takes it out of a bucket, by a refill or the
// end of a window. window.go holds what is particular to windows, zone.go
// their time zones, and previous.go what happens when a limit's numbers change.
//
// It gives up one thing: to bound its log, a busy sliding window forgives a use up
// to 2% of the period late.
package bucket

import "math"

// Algorithm says how usage is forgiven as time passes.
type Algorithm uint8

const (
	// TokenBucket forgives usage steadily.
	TokenBucket Algorithm = iota
	// FixedWindow forgives all usage when the window ends.
	FixedWindow
	// SlidingWindow forgives each use one period after it.
	SlidingWindow
)

const (
	// Epsilon absorbs the rounding of repeated refills, so that three thirds
	// of a token are one token.
	Epsilon = 1e-9

	// ClockStep is how far, in microseconds, time may run backwards and be
	// waited out. A longer step is a clock that was set, and the state moves
	// with it, or an hour's step would be an hour without refills.
	ClockStep = 10_000_000

	// MaxWait caps every computed wait at a century, in microseconds, which
	// keeps the deepest debt within a time.Duration and a Redis TTL.
	MaxWait = 100 * 365 * 24 * 3600 * 1_000_000
)

// Rule is the numbers of a limit. A State may meet different rules in turn.
type Rule struct {
	Algorithm Algorithm
	// Months, if not zero, makes a fixed window that many calendar months.
	Months uint8
	// N units are forgiven every Period. Both are positive.
	N      float64
	Period int64
	// Capacity is the most usage allowed: the burst, or N for a window.
	Capacity float64
	// Origin is an instant at which a fixed window starts.
	Origin int64
	// Zone, if set, has the clocks by which a fixed window starts, in place of UTC.
	Zone *Zone
	// KeepUsage has the store keep a fixed window's usage through the next window.
	KeepUsage bool
}

// State is what a bucket remembers. The zero State is a full bucket.
type State struct {
	// Used is the usage not yet forgiven at At. Above capacity it is debt.
	Used float64
	At   int64
	// Log is a sliding window's uses, oldest first. Used is their sum.
	Log []Use
}

// Change is everything that one operation does to a bucket, in the order of the
// fields. No amount is negative. The zero Change only looks.
type Change struct {
	// Refund returns units debited at RefundAt, unless their window has ended.
	// Under KeepUsage a store corrects that window all the same, and there alone
	// Refund may be negative, for a debit that comes late.
	Refund   float64
	RefundAt int64
	// Debit is charged whether or not it fits.
	Debit float64
	// Need is granted whole or not at all.
	Need float64
	// Overdraft is how far beyond capacity Need may go.
	Overdraft float64
	// Spare is granted on top of Need, as far as capacity allows. A part of it
	// is rounded down to whole units.
	Spare float64
	// Insist debits Need even when it is refused.
	Insist bool
}

// Apply brings s to now and makes the change. It reports whether c.Need was
// granted, and how much of c.Spare.
func (r *Rule) Apply(s *State, now int64, c *Change) (ok bool, spare float64) {
	r.advance(s, now)
	if c.Refund > 0 {
		r.refund(s, c.Refund, c.RefundAt)
	}
	debit := c.Debit
	room := r.Capacity - s.Used - debit - c.Need + Epsilon
	ok = room+c.Overdraft >= 0
	if ok || c.Insist {
		debit += c.Need
	}
	if c.Spare > 0 && room > 0 {
		spare = c.Spare
		if spare > room {
			spare = math.Floor(room)
		}
		debit += spare
	}
	if debit > 0 {
		s.Used += debit
		if r.Algorithm == SlidingWindow {
			r.record(s, debit)
		}
	}
	return ok, spare
}

// advance forgives what time has forgiven.
func (r *Rule) advance(s *State, now int64) {
	if step := s.At - now; step > ClockStep {
		s.At = now
		for i := range s.Log {
			s.Log[i].At -= step
		}
	}
	now = max(now, s.At)
	s.Used, s.At = r.UsedAt(s, now), now
	if r.Algorithm == SlidingWindow {
		s.Log = s.Log[:copy(s.Log, r.live(s.Log, now))]
	}
}

func (r *Rule) refund(s *State, amount float64, at int64) {
	switch r.Algorithm {
	case TokenBucket:
	case FixedWindow:
		if r.Epoch(at) != r.Epoch(s.At) {
			return
		}
	case SlidingWindow:
		amount = r.erase(s, amount, at)
	}
	s.Used = max(s.Used-amount, 0)
}

// UsedAt returns the usage that is not forgiven at now.
func (r *Rule) UsedAt(s *State, now int64) float64 {
	switch {
	case s.Used == 0:
		return 0
	case r.Algorithm == SlidingWindow:
		return sum(r.live(s.Log, now))
	case now <= s.At:
		return s.Used
	case r.Algorithm == TokenBucket:
		return r.Refilled(s.Used, now-s.At)
	case now < r.WindowEnd(s.At):
		return s.Used
	default:
		return 0
	}
}

// Refilled returns what is left of a token bucket's usage after some time.
func (r *Rule) Refilled(used float64, elapsed int64) float64 {
	used -= float64(elapsed) * r.N / float64(r.Period)
	if used > 0 {
		return used
	}
	return 0
}

// FitsAt returns the first instant, s.At or later, at which amount fits. An
// amount above capacity is treated as a full bucket's worth.
func (r *Rule) FitsAt(s *State, amount float64) int64 {
	excess := s.Used - Epsilon/2
	if amount < r.Capacity {
		excess -= r.Capacity - amount
	}
	switch {
	case excess <= 0:
		return s.At
	case r.Algorithm == TokenBucket:
		return s.At + r.RefillTime(excess)
	case r.Algorithm == FixedWindow:
		return r.WindowEnd(s.At)
	default:
		return r.outlive(s, excess)
	}
}

// FullAt returns the instant from which s is a full bucket and can be dropped.
func (r *Rule) FullAt(s *State) int64 { return r.FitsAt(s, r.Capacity) }

// FullIn returns how long a token bucket with so much used takes to be full.
func (r *Rule) FullIn(used float64) int64 {
	if used <= Epsilon/2 {
		return 0
	}
	return r.RefillTime(used - Epsilon/2)
}

// Remaining returns the whole units that are left.
func (r *Rule) Remaining(used float64) int64 {
	if left := r.Capacity - used + Epsilon; left > 0 {
		return int64(left)
	}
	return 0
}

// RefillTime returns how long a token bucket takes to forgive amount.
func (r *Rule) RefillTime(amount float64) int64 {
	wait := amount * float64(r.Period) / r.N
	if !(wait < MaxWait) {
		return MaxWait
	}
	// math.Ceil is a function call on older processors, which slows every caller.
	whole := int64(wait)
	if float64(whole) < wait {
		whole++
	}
	return whole
}

// Epoch returns the same value for two debits whose refunds can be added together:
// any two in a token bucket, and those of the same fixed window or the same instant.
func (r *Rule) Epoch(at int64) int64 {
	switch r.Algorithm {
	case FixedWindow:
		return r.WindowEnd(at)
	case SlidingWindow:
		return at
	default:
		return 0
	}
}

// Reading is what a decision needs to know of a State.
type Reading struct {
	Used float64
	// At is when it was read, FitsAt when the amount asked about fits, and
	// FullAt when the bucket is full again.
	At, FitsAt, FullAt int64
}

// Read reads s at now, or at s.At if that is later.
func (r *Rule) Read(s *State, now int64, amount float64) Reading {
	now = max(now, s.At)
	return Reading{r.UsedAt(s, now), now, max(now, r.FitsAt(s, amount)), max(now, r.FullAt(s))}
}
