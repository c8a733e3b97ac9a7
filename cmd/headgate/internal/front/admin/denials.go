package admin

import (
	"cmp"
	"hash/maphash"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/cmd/headgate/internal/node/summary"
	"github.com/headgate-go/headgate/limit"
)

const (
	// The table has room for 1,024 callers, ten times what anyone is shown.
	denialSets, entriesPerSet = 256, 4
	// Denials are forgotten a tenth of the window at a time.
	denialPeriods, denialPeriod = 10, summary.CallerWindow / 10
	// exactUpTo is how many of a caller's denials in one second are counted one
	// by one. Beyond it one in sampleStride is, which errs by about 2% and keeps
	// a flood's cores from fighting over one counter.
	exactUpTo, sampleStride = 1024, 16
	// copiesPerTick bounds the allocations that remembering key values makes,
	// and maxValueBytes their size, which is enough to recognise any caller.
	copiesPerTick, maxValueBytes = 200, 256
	// The log gets the heaviest linesPerTick callers, each at most once in logGap.
	linesPerTick, logGap = 10, 10 * time.Second
)

// Denials finds the most limited callers in constant memory, and logs a sample
// of denials.
//
// A caller hashes to a set of four entries. A newcomer to a full set replaces its
// lightest caller with probability 1/(n+1), n being that caller's count, so a
// flood of invented keys churns the light entries and leaves the heavy ones. A
// count misses the denials from before its caller got an entry.
type Denials struct {
	log        *slog.Logger
	seed       maphash.Seed
	copiesLeft atomic.Int32 // left in this tick
	sets       [denialSets]denialSet
	period     int64 // of the last tick; only tick uses it
}

type denialSet struct {
	// mu guards all but the atomics. Requests only ever try it.
	mu      sync.Mutex
	entries [entriesPerSet]denialEntry
}

type denialEntry struct {
	tag       atomic.Uint64                  // the callerID's hash; zero when the entry is free
	sinceTick atomic.Uint64                  // denials since the last tick
	hasValues atomic.Bool                    // whether values are set
	lastQuota atomic.Pointer[headgate.Quota] // copied to quota when the table is read
	deniedCaller
}

type callerID struct {
	limit  string
	key    limit.Key
	reason limit.Reason
	shadow bool
}

type deniedCaller struct {
	callerID
	values       []string
	quota        *headgate.Quota // of the last denial; nil for the shedder
	periods      [denialPeriods]uint64
	unlogged     uint64
	last, logged time.Time
}

func (t *deniedCaller) sum() (n uint64) {
	for _, count := range t.periods {
		n += count
	}
	return n
}

// NewDenials returns an empty table. The Admin that is given it writes its log.
func NewDenials(log *slog.Logger) *Denials {
	d := &Denials{log: log, seed: maphash.MakeSeed()}
	d.copiesLeft.Store(copiesPerTick)
	return d
}

// Observe is for headgate.Options.OnDenial. It never waits, and allocates only
// to remember the values of a caller who has just got an entry.
func (d *Denials) Observe(denial headgate.Denial) {
	who := callerID{cmp.Or(denial.Limit, sheddingName), denial.Key, denial.Reason, denial.Shadow}
	hash := maphash.Comparable(d.seed, who)
	set, tag := &d.sets[hash%denialSets], hash|1

	if entry := set.find(tag); entry != nil {
		entry.count(denial.Quota)
		if !entry.hasValues.Load() && d.copiesLeft.Load() > 0 && set.mu.TryLock() {
			if entry.tag.Load() == tag {
				d.copyValuesLocked(entry, denial)
			}
			set.mu.Unlock()
		}
		return
	}
	if !set.mu.TryLock() {
		return
	}
	defer set.mu.Unlock()
	if entry := set.find(tag); entry != nil { // Another request has just added it.
		entry.count(denial.Quota)
		return
	}
	entry, weight := set.lightestLocked()
	if rand.Uint64N(weight+1) != 0 {
		return
	}
	entry.deniedCaller = deniedCaller{callerID: who}
	entry.sinceTick.Store(1)
	entry.hasValues.Store(false)
	entry.lastQuota.Store(denial.Quota)
	entry.tag.Store(tag)
	// A caller who displaces another must come back before its values are worth
	// copying. In a flood of invented keys, none does.
	if weight == 0 {
		d.copyValuesLocked(entry, denial)
	}
}

func (s *denialSet) find(tag uint64) *denialEntry {
	for i := range s.entries {
		if s.entries[i].tag.Load() == tag {
			return &s.entries[i]
		}
	}
	return nil
}

func (s *denialSet) lightestLocked() (lightest *denialEntry, weight uint64) {
	for i := range s.entries {
		entry := &s.entries[i]
		if w := entry.sum() + entry.sinceTick.Load(); lightest == nil || w < weight {
			lightest, weight = entry, w
		}
	}
	return lightest, weight
}

func (s *denialEntry) count(quota *headgate.Quota) {
	if s.lastQuota.Load() != quota {
		s.lastQuota.Store(quota)
	}
	if s.sinceTick.Load() < exactUpTo {
		s.sinceTick.Add(1)
	} else if rand.Uint32N(sampleStride) == 0 {
		s.sinceTick.Add(sampleStride)
	}
}

func (d *Denials) copyValuesLocked(entry *denialEntry, denial headgate.Denial) {
	if d.copiesLeft.Add(-1) < 0 {
		return
	}
	entry.values = nil
	for _, v := range denial.Values() {
		if len(v) > maxValueBytes {
			v = strings.ToValidUTF8(v[:maxValueBytes], "") + "…"
		}
		entry.values = append(entry.values, strings.Clone(v))
	}
	entry.hasValues.Store(true)
}

// each calls visit for every entry in use, with its set locked.
func (d *Denials) each(visit func(*denialEntry)) {
	for i := range d.sets {
		set := &d.sets[i]
		if !set.inUse() {
			continue
		}
		set.mu.Lock()
		for j := range set.entries {
			if set.entries[j].tag.Load() != 0 {
				visit(&set.entries[j])
			}
		}
		set.mu.Unlock()
	}
}

func (s *denialSet) inUse() bool {
	for i := range s.entries {
		if s.entries[i].tag.Load() != 0 {
			return true
		}
	}
	return false
}

// tick records the last second's denials, frees the entries of callers who have
// stopped, and writes the log. One goroutine calls it.
func (d *Denials) tick(now time.Time) {
	period := now.UnixNano() / int64(denialPeriod)
	elapsed := min(period-d.period, denialPeriods)
	d.period = period
	d.copiesLeft.Store(copiesPerTick)

	var due []deniedCaller
	d.each(func(entry *denialEntry) {
		for back := range elapsed {
			entry.periods[(period-back)%denialPeriods] = 0
		}
		if n := entry.sinceTick.Swap(0); n > 0 {
			entry.periods[period%denialPeriods] += n
			entry.unlogged += n
			entry.last = now
		}
		if entry.unlogged > 0 && now.Sub(entry.logged) >= logGap {
			due = append(due, entry.deniedCaller)
			entry.unlogged, entry.logged = 0, now
		}
		if entry.sum() == 0 {
			entry.freeLocked()
		}
	})
	slices.SortFunc(due, func(a, b deniedCaller) int { return cmp.Compare(b.unlogged, a.unlogged) })
	for _, t := range due[:min(linesPerTick, len(due))] {
		d.log.Info("denied", "limit", t.limit, "reason", string(t.reason), "fingerprint", t.key.String(), "shadow", t.shadow, "count", t.unlogged)
	}
}

func (s *denialEntry) freeLocked() {
	s.tag.Store(0)
	s.deniedCaller = deniedCaller{}
}

// clear forgets every caller.
func (d *Denials) clear() {
	d.each(func(entry *denialEntry) {
		entry.sinceTick.Store(0)
		entry.freeLocked()
	})
}

// top returns every caller in the table, the most denied first.
func (d *Denials) top(now time.Time) []deniedCaller {
	var all []deniedCaller
	d.each(func(entry *denialEntry) {
		t := entry.deniedCaller
		t.quota = entry.lastQuota.Load()
		if n := entry.sinceTick.Load(); n > 0 {
			t.periods[0] += n
			t.last = now
		}
		all = append(all, t)
	})
	slices.SortStableFunc(all, func(a, b deniedCaller) int { return cmp.Compare(b.sum(), a.sum()) })
	return all
}
