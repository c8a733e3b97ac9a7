package redisstore

import (
	"math"
	"os"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/headgate-go/headgate/internal/bucket"
	"github.com/headgate-go/headgate/internal/store"
	"github.com/headgate-go/headgate/internal/testkit/redistest"
	"github.com/headgate-go/headgate/internal/testkit/storetest"
)

// firstRelease runs the rate scripts of the first release, which never change.
type firstRelease struct {
	node
	server *redistest.Server
}

func (old firstRelease) do(op store.Op) store.Result {
	old.t.Helper()
	name := "counter.lua"
	if op.Rule.Algorithm == bucket.SlidingWindow {
		name = "sliding.lua"
	}
	source, err := os.ReadFile("testdata/first-release/" + name)
	if err != nil {
		old.t.Fatal(err)
	}
	r, c, d := op.Rule, op.Change, digestOf(op.ID)
	request := appendDoubles(nil, r.N, float64(r.Period), r.Capacity, float64(r.Origin),
		c.Refund, float64(c.RefundAt), c.Debit, c.Need, c.Overdraft, c.Spare, float64(op.Now))
	request = append(request, byte(r.Algorithm), r.Months, bit(c.Insist), 0, bit(packed(&op)))
	request = append(request, d[:fieldBytes]...)
	reply, err := old.server.Do("EVAL", string(source), "1", old.key(op), string(request)).ToString()
	call := store.Call{Op: op}
	if err != nil || decode(&call, doubles(reply)) != nil {
		old.t.Fatalf("the reply is %q: %v", reply, err)
	}
	return call.Result
}

var someQuotas = []store.Quota{
	store.WholeBucket, store.OtherRoutes, store.FirstOverride, store.LastOverride | store.ByRoute, store.WholeBucket | store.Temporary,
}

// Whichever count a key's requests use, and whichever release takes each, they
// get the answers that one plain bucket gives.
func TestBothReleasesShareOneCount(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	n := join(t, server.URL(), Options{})
	old := firstRelease{n, server}
	rapid.Check(t, func(t *rapid.T) {
		algorithm := bucket.Algorithm(rapid.IntRange(0, 2).Draw(t, "algorithm"))
		size := rapid.SampledFrom([]float64{10, 900, 50_000, 1e9}).Draw(t, "size")
		if algorithm == bucket.FixedWindow {
			size = min(size, 900) // TestFirstReleaseReadsALargeWindowRoundedDown
		}
		op := store.Op{ID: storetest.NewID(), Now: pinnedAt, ExpectedKeys: rapid.Int64Range(0, 1).Draw(t, "packed")}
		op.Rule = bucket.Rule{Algorithm: algorithm, N: size, Capacity: size, Period: (24 * time.Hour).Microseconds()}
		op.ID.Quota = rapid.SampledFrom(someQuotas).Draw(t, "quota")
		var model bucket.State
		for range 12 {
			op.Now += rapid.Int64Range(1, 60e6).Draw(t, "step")
			op.Change = bucket.Change{Need: float64(rapid.IntRange(1, int(size/4)).Draw(t, "need"))}
			do := n.do
			if rapid.Bool().Draw(t, "old") {
				do = old.do
			}
			got := do(op)
			ok, _ := op.Rule.Apply(&model, op.Now, &op.Change)
			if got.OK != ok || math.Abs(got.State.Used-model.Used) > size*1e-9 {
				t.Fatalf("got %+v, want %v with %v used", got, ok, model.Used)
			}
		}
	})
}

func TestFirstReleaseCountsAllRoutesOfAWindow(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	n := join(t, server.URL(), Options{})
	old := firstRelease{n, server}
	for _, algorithm := range []bucket.Algorithm{bucket.FixedWindow, bucket.SlidingWindow} {
		op := store.Op{ID: storetest.NewID(), Now: pinnedAt, Rule: bucket.Rule{Algorithm: algorithm, N: 100, Capacity: 100, Period: 3600e6}}
		take := func(do func(store.Op) store.Result, quota store.Quota, amount, want float64) {
			t.Helper()
			op.ID.Quota, op.Change.Need = quota, amount
			op.Now += 1e6
			if got := do(op).State.Used; got != want {
				t.Fatalf("algorithm %d: %v used, want %v", algorithm, got, want)
			}
		}
		route := store.FirstOverride | store.ByRoute
		take(old.do, store.WholeBucket, 1, 1)
		take(n.do, store.OtherRoutes, 2, 1+2)
		take(n.do, route, 4, 1+4)
		take(n.do, store.OtherRoutes, 8, 1+2+8)
		take(old.do, store.WholeBucket, 16, 1+2+4+8+16)
		take(n.do, route, 32, 1+2+4+8+16+32)
	}
}

func TestFirstReleaseReadsALargeWindowRoundedDown(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	n := join(t, server.URL(), Options{})
	op := store.Op{ID: storetest.NewID(), Now: pinnedAt, Change: bucket.Change{Need: 4321}}
	op.Rule = bucket.Rule{Algorithm: bucket.FixedWindow, N: 1e6, Capacity: 1e6, Period: 3600e6}
	op.ID.Quota = store.OtherRoutes
	n.do(op)
	if got := (firstRelease{n, server}).do(look(op)).State.Used; got != 4000 {
		t.Errorf("%v used, want 4000", got)
	}
}

// The first release knew nothing of ended overrides, and its debts are real.
func TestFirstReleasesUsageIsDebtOnlyUnderItsOwnNumbers(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	n := join(t, server.URL(), Options{})
	hourly := func(n float64) bucket.Rule { return bucket.Rule{N: n, Capacity: n, Period: 3600e6} }
	for _, expectedKeys := range []int64{0, 100} {
		for writtenUnder, want := range map[float64]int{10: 500, 1000: 10} {
			op := store.Op{ID: storetest.NewID(), Rule: hourly(writtenUnder), Change: bucket.Change{Debit: 500}, ExpectedKeys: expectedKeys}
			firstRelease{n, server}.do(op)
			op.Rule = hourly(10)
			n.uses(look(op), want)
		}
	}
}
