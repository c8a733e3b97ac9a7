package bucket

import "time"

// Monday is the Origin of calendar weeks: 5 January 1970, 00:00 UTC.
const Monday = 4 * 24 * 3600 * 1_000_000

// Window returns the first instant of the fixed window that holds at, and of the next.
func (r *Rule) Window(at int64) (start, end int64) {
	if r.Zone != nil {
		return r.zonedWindow(at)
	}
	return r.utcWindow(at)
}

// WindowEnd returns the first instant after the fixed window that holds at.
func (r *Rule) WindowEnd(at int64) int64 {
	_, end := r.Window(at)
	return end
}

// InLastWindow reports whether at is in the fixed window before the one that holds now.
func (r *Rule) InLastWindow(at, now int64) bool {
	end := r.WindowEnd(at)
	return end <= now && now < r.WindowEnd(end)
}

func (r *Rule) utcWindow(at int64) (start, end int64) {
	if r.Months == 0 {
		into := (at - r.Origin) % r.Period
		if into < 0 {
			into += r.Period
		}
		return at - into, at - into + r.Period
	}
	year, month, _ := time.UnixMicro(at).UTC().Date()
	months := int(r.Months)
	first := (year*12 + int(month) - 1) / months * months
	return monthStart(first), monthStart(first + months)
}

// monthStart counts months from January of year 0.
func monthStart(month int) int64 {
	return time.Date(month/12, time.Month(month%12+1), 1, 0, 0, 0, 0, time.UTC).UnixMicro()
}

// A sliding window is a log of uses. To bound the log whatever N is, a busy
// key's uses that fall in the same slice of the period become one, dated by the
// latest. That forgives a use late, never early.
const (
	// Slices is the number of slices in a period. With 50, a use is forgiven
	// at most 2% of a period late.
	Slices = 50
	// ExactUses is how many uses a period may hold before any are joined.
	ExactUses = 500
)

// Use is an amount debited from a sliding window.
type Use struct {
	At     int64
	Amount float64
}

// live returns the uses that still count at now.
func (r *Rule) live(log []Use, now int64) []Use {
	for len(log) > 0 && log[0].At+r.Period <= now {
		log = log[1:]
	}
	return log
}

func sum(log []Use) (total float64) {
	for _, u := range log {
		total += u.Amount
	}
	return total
}

// slice numbers the slice that holds at.
func (r *Rule) slice(at int64) int64 { return at / (r.Period/Slices + 1) }

// record adds a use, which s.Used already includes, to the log.
func (r *Rule) record(s *State, amount float64) {
	// When each request takes one unit, the usage shows that the key is busy. Joining
	// uses at once then keeps the log, which every operation reads, short.
	busy := amount == 1 && s.Used > ExactUses
	if n := len(s.Log); n > 0 {
		last := &s.Log[n-1]
		if last.At == s.At || busy && r.slice(last.At) == r.slice(s.At) {
			*last = Use{s.At, last.Amount + amount}
			return
		}
	}
	s.Log = append(s.Log, Use{s.At, amount})
	if busy || len(s.Log) > ExactUses {
		s.Log = r.joinSlices(s.Log)
	}
}

// joinSlices leaves one use in each slice.
func (r *Rule) joinSlices(log []Use) []Use {
	joined := log[:1]
	for _, u := range log[1:] {
		if last := &joined[len(joined)-1]; r.slice(last.At) == r.slice(u.At) {
			*last = Use{u.At, last.Amount + u.Amount}
		} else {
			joined = append(joined, u)
		}
	}
	return joined
}

// Undated returns the Change.RefundAt for a debit that a sliding window recorded at
// some unknown time after at. Such a refund comes out of the newest uses.
func Undated(at int64) int64 { return -at }

// eraseNewest takes up to amount out of the newest uses, and returns what it took.
func eraseNewest(s *State, amount float64) (taken float64) {
	for len(s.Log) > 0 {
		last := &s.Log[len(s.Log)-1]
		if left := amount - taken; left < last.Amount {
			last.Amount -= left
			return amount
		}
		taken += last.Amount
		s.Log = s.Log[:len(s.Log)-1]
	}
	return taken
}

// erase takes up to amount out of the use that holds a debit made at the given
// instant, and returns what it took.
func (r *Rule) erase(s *State, amount float64, at int64) float64 {
	if at < 0 && Undated(at)+r.Period > s.At {
		return eraseNewest(s, amount)
	}
	for i := range s.Log {
		u := &s.Log[i]
		if u.At < at {
			continue
		}
		if r.slice(u.At) != r.slice(at) || at+r.Period <= s.At {
			break
		}
		if amount < u.Amount {
			u.Amount -= amount
			return amount
		}
		amount = u.Amount
		s.Log = append(s.Log[:i], s.Log[i+1:]...)
		return amount
	}
	return 0
}

// outlive returns the instant by which excess units have left the window.
func (r *Rule) outlive(s *State, excess float64) int64 {
	at := s.At
	for _, u := range s.Log {
		at = u.At + r.Period
		excess -= u.Amount
		if excess <= 0 {
			break
		}
	}
	return at
}
