package body

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"
)

const (
	// DefaultMax is the default size of the largest body that is read.
	DefaultMax = 16 << 20
	// minBudget is the least memory for all bodies together. A budget also has room
	// for minBodies of the largest.
	minBudget = 128 << 20
	minBodies = 4

	// An upload is slow once it is patience behind the pace that would finish it in uploadTime.
	patience   = 500 * time.Millisecond
	uploadTime = 10 * time.Second
	// An upload that is muchLarger than a body which has waited for patience makes
	// room for it, however fast it is.
	muchLarger = 4
	// maxWait is how long a body waits for room, and checkEvery how often it looks for slow uploads.
	maxWait    = 10 * time.Second
	checkEvery = 50 * time.Millisecond
)

// Budget bounds the memory of the bodies that are held. It is safe for concurrent use.
//
// A bound alone would let a few stalled uploads lock everyone out. So the smallest
// waiting body goes first, and while any waits, slow uploads are evicted.
type Budget struct {
	maxBody int64

	mu   sync.Mutex
	free int64
	// spareForPartial is what is left of the half of the budget that reservations may hold
	// while they may yet need more. The other half lets one after another finish.
	spareForPartial int64
	// uploading are the reservations that may be evicted.
	uploading map[*reservation]struct{}
	// waiting is ordered by wanted, and then newest first.
	waiting []*reservation
}

// NewBudget returns a budget for bodies of up to maxBody bytes each.
func NewBudget(maxBody int64) *Budget {
	return newBudget(maxBody, max(minBudget, minBodies*maxBody))
}

func newBudget(maxBody, total int64) *Budget {
	return &Budget{maxBody: maxBody, free: total, spareForPartial: total / 2, uploading: map[*reservation]struct{}{}}
}

// MaxBody returns the size of the largest body that is read.
func (b *Budget) MaxBody() int64 { return b.maxBody }

// reservation is one body's part of a Budget, whose mutex guards it.
type reservation struct {
	budget *Budget
	size   int64
	// partial is what it has taken of spareForPartial.
	partial int64
	// wanted is the size that it waits for, and granted tells it that it has that.
	wanted  int64
	granted chan struct{}
	// slowAt is when the upload becomes slow, unless more arrives.
	slowAt time.Time
	// evicted is closed when it must make room.
	evicted   chan struct{}
	isEvicted bool
}

func (b *Budget) newReservation() *reservation {
	return &reservation{budget: b, granted: make(chan struct{}, 1), evicted: make(chan struct{})}
}

// grow waits until the reservation has at least size bytes, and reports whether it does.
// It will never need more than most.
func (r *reservation) grow(ctx context.Context, size, most int64) bool {
	if !r.enqueue(size, most) {
		return true
	}
	began := time.Now()
	check := time.NewTicker(checkEvery)
	defer check.Stop()
	for time.Since(began) < maxWait {
		select {
		case <-r.granted:
			return true
		case <-r.evicted: // just before it began to wait
			return r.stopWaiting()
		case <-ctx.Done():
			return r.stopWaiting()
		case <-check.C:
			r.makeRoom(time.Since(began))
		}
	}
	return r.stopWaiting()
}

// enqueue returns false if the reservation is large enough already.
func (r *reservation) enqueue(size, most int64) bool {
	b := r.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if size <= r.size {
		return false
	}
	r.wanted = most
	if more := size - r.partial; size < most && more <= b.spareForPartial {
		b.spareForPartial -= more
		r.partial = size
		r.wanted = size
	}
	delete(b.uploading, r) // The wait is not its client's fault.
	at, _ := slices.BinarySearchFunc(b.waiting, r.wanted, func(w *reservation, wanted int64) int { return cmp.Compare(w.wanted, wanted) })
	b.waiting = slices.Insert(b.waiting, at, r)
	b.grantLocked()
	return true
}

func (r *reservation) need() int64 { return r.wanted - r.size }

// stopWaiting reports whether the room was granted after all.
func (r *reservation) stopWaiting() (granted bool) {
	b := r.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	at := slices.Index(b.waiting, r)
	if at < 0 {
		<-r.granted
		return true
	}
	b.waiting = slices.Delete(b.waiting, at, at+1)
	return false
}

func (b *Budget) grantLocked() {
	for len(b.waiting) > 0 && b.waiting[0].need() <= b.free {
		r := b.waiting[0]
		b.waiting = slices.Delete(b.waiting, 0, 1)
		b.free -= r.need()
		r.size = r.wanted
		r.slowAt = time.Now().Add(patience)
		b.uploading[r] = struct{}{}
		r.granted <- struct{}{}
	}
}

// makeRoom evicts, largest first, enough uploads for all the bodies that wait. Only
// the first of those does so.
func (r *reservation) makeRoom(waited time.Duration) {
	b := r.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.waiting) == 0 || b.waiting[0] != r {
		return
	}
	lacking := -b.free
	for _, w := range b.waiting {
		lacking += w.need()
	}
	now := time.Now()
	var slow []*reservation
	var largest *reservation
	for u := range b.uploading {
		if u.isEvicted {
			continue
		}
		if now.After(u.slowAt) {
			slow = append(slow, u)
		}
		if largest == nil || u.size > largest.size {
			largest = u
		}
	}
	if len(slow) == 0 && waited >= patience && largest != nil && largest.size >= muchLarger*r.wanted {
		slow = append(slow, largest)
	}
	slices.SortFunc(slow, func(x, y *reservation) int { return cmp.Compare(y.size, x.size) })
	for _, u := range slow {
		if lacking <= 0 {
			return
		}
		lacking -= u.size
		u.isEvicted = true
		close(u.evicted)
	}
}

// received credits the upload with n bytes. Credit cannot be saved up, or a client
// could send all but the last byte and then stall.
func (r *reservation) received(n int) {
	r.budget.mu.Lock()
	defer r.budget.mu.Unlock()
	earned := time.Duration(float64(uploadTime) * float64(n) / float64(r.size))
	now := time.Now()
	r.slowAt = now.Add(min(r.slowAt.Sub(now)+earned, patience))
}

// keep ends the upload, and frees all but size bytes.
func (r *reservation) keep(size int64) {
	b := r.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.uploading, r)
	b.spareForPartial += r.partial
	r.partial = 0
	size = min(size, r.size)
	b.free += r.size - size
	r.size = size
	b.grantLocked()
}
