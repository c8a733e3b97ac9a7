package bench

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/sethvargo/go-limiter/memorystore"
	"github.com/throttled/throttled/v2"
	"github.com/throttled/throttled/v2/store/memstore"
	"golang.org/x/time/rate"

	"github.com/headgate-go/headgate/limit"
)

const ours = "headgate"

// An entrant makes a limiter for a path.
type entrant struct {
	name string
	open func(*testing.B, path) decide
}

var (
	memoryPeers = []entrant{{"x/time/rate", timeRateInMap}, {"go-limiter", goLimiter}, {"throttled", throttledGCRA}}
	memoryNames = []string{"x/time/rate", "go-limiter", "throttled"}
)

func (p path) config() limit.Config {
	return limit.Config{Name: "bench", Rate: limit.Rate{N: float64(time.Hour) / float64(p.refill), Per: time.Hour}, Burst: float64(p.burst)}
}

func headgateLimiter(b *testing.B, c limit.Config, o limit.Options) decide {
	l, err := limit.New(c, o)
	must(b, err)
	b.Cleanup(l.Close)
	ctx := context.Background()
	return func(key string) bool {
		d := l.Allow(ctx, key)
		if d.Degraded {
			b.Error("a decision was made without Redis")
		}
		return d.Allowed
	}
}

func headgateInMemory(b *testing.B, p path) decide {
	return headgateLimiter(b, p.config(), limit.Options{})
}

func timeRateInMap(_ *testing.B, p path) decide {
	var mu sync.RWMutex
	limiters := map[string]*rate.Limiter{}
	return func(key string) bool {
		mu.RLock()
		l := limiters[key]
		mu.RUnlock()
		if l == nil {
			mu.Lock()
			if l = limiters[key]; l == nil {
				l = rate.NewLimiter(rate.Every(p.refill), p.burst)
				limiters[key] = l
			}
			mu.Unlock()
		}
		return l.Allow()
	}
}

func goLimiter(b *testing.B, p path) decide {
	s, err := memorystore.New(&memorystore.Config{Tokens: uint64(p.burst), Interval: min(p.refill*time.Duration(p.burst), time.Hour)})
	must(b, err)
	ctx := context.Background()
	b.Cleanup(func() { must(b, s.Close(ctx)) })
	return func(key string) bool {
		_, _, _, ok, _ := s.Take(ctx, key)
		return ok
	}
}

func throttledGCRA(b *testing.B, p path) decide {
	s, err := memstore.NewCtx(0) // unbounded, which spares it an LRU list
	must(b, err)
	l, err := throttled.NewGCRARateLimiterCtx(s, throttled.RateQuota{MaxRate: throttled.PerDuration(1, p.refill), MaxBurst: p.burst - 1})
	must(b, err)
	l.SetMaxCASAttemptsLimit(1 << 20)
	ctx := context.Background()
	return func(key string) bool {
		limited, _, err := l.RateLimitCtx(ctx, key, 1)
		return err == nil && !limited
	}
}

// inProcess enters a limiter whose buckets are on the heap. The text of a key
// is not counted against those that keep it.
func inProcess(b *testing.B, e entrant, w workload, callers int, p path) contender {
	before := liveHeap()
	d := e.open(b, p)
	w.prime(1, d)
	size, turn := (liveHeap()-before)/float64(len(w.distinct)), w.drive(b, callers, p, d)
	return contender{e.name, func() figures {
		f := turn()
		f[keyBytes] = size
		return f
	}}
}

// BenchmarkMemory has limits that people set, whose buckets refill while it runs.
func BenchmarkMemory(b *testing.B) {
	for _, pace := range []int{1000, 10_000, 100_000} {
		b.Run(fmt.Sprintf("one/%d-a-second", pace), func(b *testing.B) {
			rate := pace * 5 / 4
			p := path{"allow", rate, time.Second / time.Duration(rate), true}
			r := raceInMemory(b, []metric{nanos}, func(e entrant) contender { return contender{e.name, timePaced(b, pace, e.open(b, p))} })
			r.atLeast(1.25, nanos, r.least(nanos, memoryNames...), ours)
		})
	}
	flatOut := func(name string, keys func() workload, p path, target float64) {
		for _, callers := range []int{1, 2} {
			b.Run(fmt.Sprintf("%s/goroutines=%d", name, callers), func(b *testing.B) {
				w := keys()
				r := raceInMemory(b, []metric{nanos, allocations, keyBytes}, func(e entrant) contender { return inProcess(b, e, w, callers, p) })
				r.atLeast(target, nanos, r.least(nanos, memoryNames...), ours)
			})
		}
	}
	million := func() workload { return uniform(1_000_000) }
	flatOut("one/flood", oneKey, path{"deny", 100, time.Second / 100, false}, 1)
	flatOut("million/100-a-second", million, path{"allow", 100, time.Second / 100, true}, 2)
	flatOut("million/1000-an-hour", million, path{"allow", 1000, time.Hour / 1000, true}, 2)
}

func raceInMemory(b *testing.B, metrics []metric, enter func(entrant) contender) race {
	contenders := []contender{enter(entrant{ours, headgateInMemory})}
	for _, peer := range memoryPeers {
		contenders = append(contenders, enter(peer))
	}
	return run(b, metrics, contenders...)
}

// timePaced returns a turn that times each of one key's decisions at a pace. Its figure
// is their typical time, less that of a decision that does nothing, timed in between. It spins
// and does not sleep, or it would measure how the processor wakes up.
func timePaced(b *testing.B, perSecond int, d decide) func() figures {
	const length = 200 * time.Millisecond
	gap := time.Second / time.Duration(perSecond)
	return func() figures {
		var decisions, empty series
		start := time.Now()
		timeAt := func(due time.Duration, d decide) float64 {
			for time.Since(start) < due {
				continue // A sleep would be too coarse.
			}
			began := time.Since(start)
			allowed := d("user:00000042")
			took := time.Since(start) - began
			if !allowed {
				b.Error("a caller within its limit was denied")
			}
			return float64(took)
		}
		for due := time.Duration(0); due < length; due += gap {
			decisions = append(decisions, timeAt(due, d))
			empty = append(empty, timeAt(due+gap/2, func(string) bool { return true }))
		}
		return figures{nanos: decisions.middleMean() - empty.middleMean()}
	}
}

// middleMean is the mean of the middle half. Unlike a median, it is finer than the clock.
func (s series) middleMean() (mean float64) {
	middle := slices.Sorted(slices.Values(s))[len(s)/4 : len(s)*3/4]
	for _, v := range middle {
		mean += v / float64(len(middle))
	}
	return mean
}
