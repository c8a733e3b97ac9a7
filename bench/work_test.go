package bench

import (
	"fmt"
	"math/bits"
	"math/rand/v2"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// turnLength is long enough for several garbage collections and lease refills.
const turnLength = 400 * time.Millisecond

// A workload is a seeded sequence of keys, which callers go round and round.
// Its length is a power of two.
type workload struct {
	distinct []string
	order    []string
}

// newWorkload lays the keys out in the order of their use, as they would be
// when each arrives in a request, so that reading one costs no cache miss.
func newWorkload(keys, length int, pick func() int) workload {
	var w workload
	for i := range keys {
		w.distinct = append(w.distinct, fmt.Sprintf("user:%08d", i))
	}
	var all strings.Builder
	all.Grow(length * len(w.distinct[0]))
	w.order = make([]string, 0, length)
	for range length {
		all.WriteString(w.distinct[pick()])
	}
	for text, size := all.String(), len(w.distinct[0]); text != ""; text = text[size:] {
		w.order = append(w.order, text[:size])
	}
	return w
}

func oneKey() workload { return newWorkload(1, 1, func() int { return 0 }) }

// lengthFor has each key several times. More would only give the garbage collector work.
func lengthFor(keys int) int { return min(4<<bits.Len(uint(keys)), 1<<22) }

func uniform(keys int) workload {
	r := rand.New(rand.NewPCG(1, 2))
	return newWorkload(keys, lengthFor(keys), func() int { return r.IntN(keys) })
}

// zipf has the exponent 1.1: of 100,000 keys, the busiest 100 get 58% of requests.
func zipf(keys int) workload {
	z := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.1, 1, uint64(keys-1))
	return newWorkload(keys, lengthFor(keys), func() int { return int(z.Uint64()) })
}

// A path is the answer that a race is about, and a limit that always gives it: a
// burst, of which one unit comes back in each refill.
type path struct {
	name    string
	burst   int
	refill  time.Duration
	allowed bool
}

// allowPath refills one unit a minute, so that no bucket fills up and is dropped. Its
// burst is the largest whose refill time fits in every peer's nanoseconds.
var allowPath = path{"allow", 100_000_000, time.Minute, true}

// decide asks a limiter about one request.
type decide func(key string) (allowed bool)

// prime gives every key a bucket, which on the deny path drains it.
func (w workload) prime(callers int, d decide) {
	var all sync.WaitGroup
	for caller := range callers {
		all.Go(func() {
			for i := caller; i < len(w.distinct); i += callers {
				d(w.distinct[i])
			}
		})
	}
	all.Wait()
}

// drive returns a turn in which callers decide as fast as they can. It fails the
// benchmark if the answers were not those of the path.
func (w workload) drive(b *testing.B, callers int, p path, d decide) func() figures {
	next := make([]int, callers)
	for caller := range next {
		next[caller] = caller * len(w.order) / callers
	}
	return func() figures {
		var (
			stop          atomic.Bool
			total, stray  atomic.Int64
			all           sync.WaitGroup
			before, after runtime.MemStats
		)
		runtime.ReadMemStats(&before)
		start := time.Now()
		for caller := range callers {
			all.Go(func() {
				i, mask := next[caller], len(w.order)-1
				for ; !stop.Load(); i++ {
					if d(w.order[i&mask]) != p.allowed {
						stray.Add(1)
					}
				}
				total.Add(int64(i - next[caller]))
				next[caller] = i
			})
		}
		time.Sleep(turnLength)
		stop.Store(true)
		all.Wait()
		elapsed, n := time.Since(start), float64(total.Load())
		runtime.ReadMemStats(&after)
		// A drained bucket does admit a request at each refill.
		if share := float64(stray.Load()) / n; share > 0 && p.allowed || share > 0.5 {
			b.Errorf("%d of %.0f answers were not on the %s path", stray.Load(), n, p.name)
		}
		return figures{
			nanos:       float64(elapsed) / n,
			perSecond:   n / elapsed.Seconds(),
			allocations: float64(after.Mallocs-before.Mallocs) / n,
			decisions:   n,
		}
	}
}

// decisions is the size of a turn, for working out other costs.
const decisions metric = "decisions"

// liveHeap returns the bytes of the heap that are in use.
func liveHeap() float64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC() // empties the pools
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc)
}

// must fails the benchmark on an error.
func must(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}
