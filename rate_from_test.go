package headgate_test

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/headgate-go/headgate"
)

// This test is not parallel, since it measures the heap.
func TestDistinctRatesTakeBoundedMemoryAndKeepWhatWasUsed(t *testing.T) {
	g := newRig(t, nil, "limits: [{name: plan, key: user, rate: 1/hour, rate_from: rate}]", headgate.Options{})
	liveHeap := func() int64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	g.mustAdmit("user=ann rate=3/hour", 1, 1)
	before := liveHeap()
	for i := range 30_000 {
		g.mustAdmit(fmt.Sprintf("user=bob rate=%d/hour", 100_000+i), 1, 1)
	}
	if grown := liveHeap() - before; grown > 6<<20 {
		t.Errorf("the heap grew by %d KiB", grown>>10)
	}
	g.mustAdmit("user=ann rate=3/hour", 2, 5)
}
