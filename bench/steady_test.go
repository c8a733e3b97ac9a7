package bench

import (
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

const (
	// steadyTime is how long a steady load is measured.
	steadyTime = time.Second
	// settleTime is the longest that Headgate puts off a call: an idle lease's return, or a report.
	settleTime = 2100 * time.Millisecond
	// timedOneIn keeps the cost of reading the clock out of the figures.
	timedOneIn = 16

	clientCPU metric = "client CPU µs"
	admitted  metric = "% admitted"
)

// A crowd is callers who each wait for their answer. Together they keep to a pace, in
// decisions a second, or without one go flat out.
type crowd struct {
	callers int
	pace    float64
}

// tally is what one caller has done while it was measured.
type tally struct {
	decided, allowed float64
	millis           series
}

// steady returns a turn that sets the crowd going, lets it warm up, and measures the next
// steadyTime. So what a limiter puts off from before counts as much as what it puts off
// until after. gauges returns running totals, which the turn divides by its decisions.
func (w workload) steady(b *testing.B, l crowd, warmUp time.Duration, d decide, gauges func() figures) func() figures {
	var turns int
	return func() figures {
		var measuring, stop atomic.Bool
		var all sync.WaitGroup
		tallies := make([]tally, l.callers)
		start := time.Now()
		turns++
		for caller := range l.callers {
			all.Go(func() {
				var t tally
				first := caller*len(w.order)/l.callers + turns*997
				for i := 0; !stop.Load(); i++ {
					if l.pace > 0 {
						time.Sleep(time.Until(start.Add(time.Duration(float64(i*l.callers+caller) / l.pace * 1e9))))
					}
					key := w.order[(first+i)&(len(w.order)-1)]
					if measuring.Load() {
						t.decide(d, key, l.pace > 0 || i%timedOneIn == 0)
					} else {
						d(key)
					}
				}
				tallies[caller] = t
			})
		}
		time.Sleep(warmUp)
		before, ownBefore, began := gauges(), ownMicros(b), time.Now()
		measuring.Store(true)
		time.Sleep(steadyTime)
		stop.Store(true)
		elapsed, own, f := time.Since(began), ownMicros(b)-ownBefore, gauges()
		all.Wait()

		var sum tally
		for _, t := range tallies {
			sum = tally{sum.decided + t.decided, sum.allowed + t.allowed, append(sum.millis, t.millis...)}
		}
		for m := range f {
			f[m] = (f[m] - before[m]) / sum.decided
		}
		f[perSecond] = sum.decided / elapsed.Seconds()
		f[clientCPU] = own / sum.decided
		f[admitted] = 100 * sum.allowed / sum.decided
		f[p99] = sum.millis.quantile(0.99)
		return f
	}
}

func (t *tally) decide(d decide, key string, timed bool) {
	var began time.Time
	if timed {
		began = time.Now()
	}
	if d(key) {
		t.allowed++
	}
	if timed {
		t.millis = append(t.millis, 1000*time.Since(began).Seconds())
	}
	t.decided++
}

// ownMicros returns the CPU time of this process, which also makes the load.
func ownMicros(b *testing.B) float64 {
	var usage syscall.Rusage
	must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1e3
}
