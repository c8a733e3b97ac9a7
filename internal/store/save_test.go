package store

import (
	"math/rand/v2"
	"testing"

	"github.com/headgate-go/headgate/internal/bucket"
)

func TestSavedRecordsRestoreTheSlowBuckets(t *testing.T) {
	for _, algorithm := range []bucket.Algorithm{bucket.TokenBucket, bucket.FixedWindow, bucket.SlidingWindow} {
		r, m := rand.New(rand.NewPCG(1, 2)), NewMemory(1_000_000)
		slow, quick := hourly, bucket.Rule{Algorithm: algorithm, N: 2, Capacity: 2, Period: 60 * second}
		slow.Algorithm = algorithm
		var records []Saved
		save := func(scope Scope, want int) {
			t.Helper()
			before := len(records)
			m.Save(scope, second, func(s Saved) { records = append(records, s) })
			if got := len(records) - before; got != want {
				t.Fatalf("algorithm %d: saved %d buckets, want %d", algorithm, got, want)
			}
		}
		half, drained, reset, brief := randomID(r), randomID(r), randomID(r), randomID(r)
		for _, id := range []ID{half, drained, reset} {
			take(m, id, &slow, second)
		}
		take(m, brief, &quick, second)
		save(AllSlow, 3)

		take(m, drained, &slow, second)
		m.Reset(reset, &bucket.Rule{}, 0)
		for range 20_000 { // enough to sweep every shard
			take(m, randomID(r), &quick, second)
		}
		save(ChangedSlow, 2)
		take(m, drained, &slow, second) // denied
		save(ChangedSlow, 0)

		restarted := NewMemory(10)
		restarted.SetSeed(m.Seed())
		for _, record := range records {
			restarted.Restore(record, second)
		}
		for id, want := range map[ID]float64{half: 1, drained: 2, reset: 0, brief: 0} {
			if _, got := restarted.Look(id, &slow, second, 1); got.Used != want {
				t.Errorf("algorithm %d: %v used after the restart, want %v", algorithm, got.Used, want)
			}
		}
	}
}
