package redisstore

import (
	"math"
	"reflect"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/headgate-go/headgate/internal/bucket"
	"github.com/headgate-go/headgate/internal/store"
	"github.com/headgate-go/headgate/internal/testkit/redistest"
	"github.com/headgate-go/headgate/internal/testkit/storetest"
)

func (n node) packing(expectedKeys int64) storetest.Do {
	return func(op store.Op) (store.Result, error) {
		op.ExpectedKeys = expectedKeys
		return n.try(op)
	}
}

func TestConformance(t *testing.T) {
	t.Parallel()
	for name, url := range map[string]string{
		"standalone": redistest.Start(t).URL(),
		"cluster":    redistest.StartCluster(t, 3, 0).URL(),
	} {
		n := join(t, url, Options{})
		t.Run(name, func(t *testing.T) { storetest.Run(t, n.try) })
		t.Run(name+" packed", func(t *testing.T) { storetest.Run(t, n.packing(10)) })
	}
}

var (
	amounts = rapid.OneOf(
		rapid.Just(0.0), rapid.Just(1.0),
		rapid.Map(rapid.IntRange(0, 1200), func(n int) float64 { return float64(n) }),
		rapid.Float64Range(0, 20), rapid.Float64Range(0, 1e15),
	)
	rarely  = rapid.OneOf(rapid.Just(0.0), rapid.Just(0.0), amounts)
	periods = rapid.OneOf(rapid.SampledFrom([]int64{1e3, 1e6, 60e6, 7 * 86400e6}), rapid.Int64Range(1e3, 3650*86400e6))
)

func drawRule(t *rapid.T) bucket.Rule {
	r := bucket.Rule{
		Algorithm: bucket.Algorithm(rapid.IntRange(0, 2).Draw(t, "algorithm")),
		N:         max(amounts.Draw(t, "n"), 1e-3),
		Period:    periods.Draw(t, "period"),
		Capacity:  amounts.Draw(t, "capacity"),
	}
	if r.Algorithm == bucket.FixedWindow {
		r.Origin = rapid.SampledFrom([]int64{0, bucket.Monday}).Draw(t, "origin")
		if r.Months = rapid.SampledFrom([]uint8{0, 0, 0, 1, 3, 7, 120}).Draw(t, "months"); r.Months > 0 {
			r.Period = int64(r.Months) * 30 * 86400e6
		}
	}
	return r
}

// TestLuaMirrorsGo demands equality to the last bit.
func TestLuaMirrorsGo(t *testing.T) {
	t.Parallel()
	n := join(t, redistest.Start(t).URL(), Options{})
	rapid.Check(t, func(t *rapid.T) {
		op := store.Op{ID: storetest.NewID(), Rule: drawRule(t), ExpectedKeys: rapid.Int64Range(0, 1).Draw(t, "packed")}
		op.Now = rapid.Int64Range(1.7e15, 2e15).Draw(t, "start")
		span := min(op.Rule.Period, 100*86400e6)
		if op.Rule.Algorithm == bucket.TokenBucket {
			// Nothing expires by this clock, and a short state lasts four years.
			span = min(span, 10*86400e6)
		}
		steps := rapid.OneOf(
			rapid.Just[int64](0), rapid.Int64Range(0, span/100), rapid.Int64Range(0, span/20), rapid.Int64Range(0, 2*span),
			rapid.Int64Range(-2*bucket.ClockStep, 0),
		)
		var stored bucket.State
		times := []int64{op.Now}
		for range rapid.IntRange(1, 60).Draw(t, "visits") {
			op.Now += steps.Draw(t, "step")
			op.Change = bucket.Change{
				Refund: rarely.Draw(t, "refund"), RefundAt: rapid.SampledFrom(times).Draw(t, "refund at"),
				Debit: rarely.Draw(t, "debit"), Need: amounts.Draw(t, "need"), Overdraft: rarely.Draw(t, "overdraft"),
				Spare: rarely.Draw(t, "spare"), Insist: rapid.Bool().Draw(t, "insist"),
			}
			want := applyAsRedisDoes(&stored, op)
			got, err := n.try(op)
			if err != nil || !reflect.DeepEqual(got, want) {
				t.Fatalf("%+v\n Lua: %+v, %v\n  Go: %+v", op, got, err, want)
			}
			times = append(times, got.State.At)
			if op.Rule.Algorithm == bucket.SlidingWindow {
				times = append(times, bucket.Undated(got.State.At))
			}
		}
	})
}

// applyAsRedisDoes keeps the new state only if more than time has changed it,
// drops a bucket that is full, and rounds a token bucket's small usage.
func applyAsRedisDoes(stored *bucket.State, op store.Op) store.Result {
	apply := func(c bucket.Change) (r store.Result) {
		r.State = *stored
		r.State.Log = slices.Clone(stored.Log)
		if r.OK, r.Spare = op.Rule.Apply(&r.State, op.Now, &c); len(r.State.Log) == 0 {
			r.State.Log = nil
		}
		return r
	}
	c := op.Change
	result, looked := apply(c), apply(bucket.Change{})
	charged := c.Debit > 0 || result.Spare > 0 || c.Need > 0 && (result.OK || c.Insist)
	if charged || stored.At-op.Now > bucket.ClockStep || !reflect.DeepEqual(result.State, looked.State) {
		if *stored = result.State; stored.Used <= bucket.Epsilon/2 {
			*stored = bucket.State{}
		}
		life := float64(stored.At) + stored.Used*float64(op.Rule.Period)/op.Rule.N - float64(op.Now)
		if op.Rule.Algorithm == bucket.TokenBucket && stored.Used < 255 && life < 1<<46 {
			stored.Used = math.Floor(stored.Used*(1<<40)+0.5) / (1 << 40)
		}
	}
	return result
}

func TestSlotsScriptMirrorsMemory(t *testing.T) {
	t.Parallel()
	n := join(t, redistest.Start(t).URL(), Options{})
	rapid.Check(t, func(t *rapid.T) {
		memory := store.NewMemory(100)
		op := store.Op{Kind: store.Slots, ID: storetest.NewID(), Now: time.Now().UnixMicro()}
		for range 30 {
			op.Now += rapid.Int64Range(0, 5).Draw(t, "step")
			op.Hold = store.Hold{
				Holder: rapid.SampledFrom([]uint64{0, 1, 2, 3, 1 << 40, math.MaxUint64}).Draw(t, "holder"),
				Seq:    rapid.Uint32Range(0, 3).Draw(t, "seq"),
				Limit:  rapid.Int64Range(0, 12).Draw(t, "limit"),
				Keep:   rapid.Int64Range(0, 2).Draw(t, "keep"),
				Want:   rapid.Int64Range(0, 8).Draw(t, "want"),
				TTL:    rapid.Int64Range(1, 20).Draw(t, "ttl"),
			}
			want := memory.Do(&op, 0)
			if got, err := n.try(op); err != nil || got.Held != want.Held || got.Others != want.Others {
				t.Fatalf("%+v\n Lua: %+v, %v\n  Go: %+v", op.Hold, got, err, want)
			}
		}
	})
}

func TestLuaJoinsALongLogAsGoDoes(t *testing.T) {
	t.Parallel()
	n := join(t, redistest.Start(t).URL(), Options{})
	op := store.Op{ID: storetest.NewID(), Now: pinnedAt, Change: bucket.Change{Need: 2.5}}
	op.Rule = bucket.Rule{Algorithm: bucket.SlidingWindow, N: 1e6, Capacity: 1e6, Period: 60e6}
	var stored bucket.State
	for uses := 1; uses <= bucket.ExactUses+10; uses++ {
		op.Now += 100_003
		got, want := n.do(op), applyAsRedisDoes(&stored, op)
		if joined := len(got.State.Log) < uses; !reflect.DeepEqual(got, want) || joined != (uses > bucket.ExactUses) {
			t.Fatalf("after %d uses\n Lua: %+v\n  Go: %+v", uses, got, want)
		}
	}
}
