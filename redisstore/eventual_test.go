package redisstore_test

import (
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headgate-go/headgate/internal/testkit/redistest"
	"github.com/headgate-go/headgate/limit"
	"github.com/headgate-go/headgate/redisstore"
)

const eventualRoundTrip = 20 * time.Millisecond

// eventualFleet returns three nodes with a limit of 1,000 a day, far from their Redis.
func eventualFleet(t *testing.T) (*redistest.Server, []*limit.Limiter) {
	server := redistest.Start(t)
	url := server.Distant(eventualRoundTrip).URL()
	nodes := make([]*limit.Limiter, 3)
	for i := range nodes {
		s, err := redisstore.Open(url, redisstore.Options{Timeout: 5 * time.Second})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { s.Close() })
		c := limit.Config{Name: "l", Rate: limit.Rate{N: 1000, Per: limit.Day}, Algorithm: limit.SlidingWindow, Consistency: limit.Eventual}
		if nodes[i], err = limit.New(c, limit.Options{Store: s, MinNodes: len(nodes)}); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(nodes[i].Close)
	}
	return server, nodes
}

func TestQuietKeysDoNotWaitForADistantRedisAndAreReportedInBatches(t *testing.T) {
	t.Parallel()
	server, nodes := eventualFleet(t)
	const requests, keys = 3000, 1000
	waited, before := 0, server.Calls()
	for i := range requests {
		began := time.Now()
		if d := nodes[i%len(nodes)].Allow(t.Context(), strconv.Itoa(i%keys)); !d.Allowed || d.Degraded {
			t.Fatalf("a quiet key got %+v", d)
		}
		if time.Since(began) >= eventualRoundTrip {
			waited++
		}
	}
	for _, n := range nodes {
		n.Close()
	}
	calls := server.Calls() - before
	t.Logf("of %d requests, %d waited; they took %d script calls", requests, waited, calls)
	if waited > requests/50 || calls > requests/5 {
		t.Fail()
	}
	if u, err := nodes[0].Usage(t.Context(), "7"); err != nil || u.Used != requests/keys {
		t.Errorf("a key has used %v: %v", u.Used, err)
	}
}

func TestAnEventualFloodOverThreeNodesGetsItsLimitOnce(t *testing.T) {
	t.Parallel()
	_, nodes := eventualFleet(t)
	flood := func() int64 {
		var admitted atomic.Int64
		var callers sync.WaitGroup
		for i := range 30 {
			callers.Go(func() {
				for range 100 {
					if nodes[i%len(nodes)].Allow(t.Context(), "heavy").Allowed {
						admitted.Add(1)
					}
				}
			})
		}
		callers.Wait()
		return admitted.Load()
	}
	first := flood()
	time.Sleep(1500 * time.Millisecond)
	later := flood()
	t.Logf("admitted %d, and %d after a pause", first, later)
	if first < 970 || first > 1050 || later > 0 {
		t.Fail()
	}
}
