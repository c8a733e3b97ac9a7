package store

import "github.com/headgate-go/headgate/internal/bucket"

// Under bucket.Rule.KeepUsage, a count lives on through the window after its own.
// Whatever it used then moves, when it is next written, to the LastWindow count.

// Usage adds up all the counts of a window's bucket: in the window that holds now,
// and in the one before.
func (m *Memory) Usage(id ID, r *bucket.Rule, now int64) (used, previous float64) {
	s, key := m.locate(id)
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.table.counts(key) {
		used += r.UsedAt(&bucket.State{Used: c.used, At: c.at, Log: s.logs[c.key]}, now)
		if r.KeepUsage && r.InLastWindow(c.at, now) {
			previous += c.used
		}
	}
	return used, previous
}

// keepLocked empties a count whose window has just ended into the LastWindow
// count, and corrects that by a refund that came late. It returns the change that
// is left for the current window.
func (m *Memory) keepLocked(s *shard, key uint64, v *access, c bucket.Change) bucket.Change {
	r := v.rule
	var moved float64
	if own := s.table.find(key); own != nil && r.InLastWindow(own.at, v.now) {
		moved = own.used
		own.used, own.at = 0, v.now
		own.setTail(0, own.flags()|unsavedFlag)
		s.unsaved = true
	}
	switch {
	case c.Refund == 0:
	case r.InLastWindow(c.RefundAt, v.now):
		moved -= c.Refund
	case c.Refund < 0 && r.WindowEnd(c.RefundAt) > v.now:
		c.Debit -= c.Refund
	}
	if moved != 0 {
		m.addToLastWindowLocked(s, v, moved)
	}
	return c
}

func (m *Memory) addToLastWindowLocked(s *shard, v *access, amount float64) {
	id := v.id
	id.Quota = LastWindow
	_, key := m.locate(id)
	start, end := v.rule.Window(v.now)
	last := s.table.find(key)
	if last == nil {
		last = m.insertLocked(s, key, v.now)
	}
	if last == nil {
		m.shared.Add(1) // which marks what Usage returns as uncertain
		return
	}
	if v.rule.InLastWindow(last.at, v.now) {
		amount += last.used
	}
	s.storeLocked(last, &bucket.State{Used: max(amount, 0), At: start - 1}, end, flagsOf(v.rule, id.Quota)|unsavedFlag)
}
