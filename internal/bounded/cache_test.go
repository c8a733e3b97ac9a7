package bounded

import (
	"strconv"
	"sync"
	"testing"
)

func TestAFloodStaysWithinTheBoundAndSparesEntriesInUse(t *testing.T) {
	const room = 100
	c := New[int](room * (entryOverhead + 16))
	for i := range room / 2 {
		c.Put("used"+strconv.Itoa(i), i, 8)
		c.Get("used" + strconv.Itoa(i))
	}
	for i := range 100 * room {
		c.Put("new"+strconv.Itoa(i), i, 8)
	}
	if c.Len() > room+1 {
		t.Errorf("the cache has %d entries", c.Len())
	}
	for i := range room / 2 {
		if got, ok := c.Get("used" + strconv.Itoa(i)); !ok || got != i {
			t.Fatalf("entry %d was evicted", i)
		}
	}
}

func TestConcurrentChangesKeepTheAccountsRight(t *testing.T) {
	c := New[int](20 * entryOverhead)
	var workers sync.WaitGroup
	for worker := range 4 {
		workers.Go(func() {
			for i := range 2000 {
				c.Put(strconv.Itoa(i*worker%50), i, i%1000)
				c.Get(strconv.Itoa(i % 50))
				c.Delete(strconv.Itoa(i % 7))
			}
		})
	}
	workers.Wait()
	for i := range 50 {
		c.Delete(strconv.Itoa(i))
	}
	if bytes := c.probation.bytes + c.established.bytes; bytes != 0 || c.Len() != 0 {
		t.Errorf("an empty cache has %d bytes in %d entries", bytes, c.Len())
	}
}
