package kv

import (
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/headgate-go/headgate/internal/testkit/nodetest"
	"github.com/headgate-go/headgate/internal/testkit/redistest"
)

func TestAFloodBarelyReachesTheStore(t *testing.T) {
	t.Parallel()
	store := redistest.Start(t)
	node := gateway(t, `hot_keys: [{name: listings, match: {key: "listing:*"}, shared: true}]`, store.URL())
	const clients, rounds, depth = 8, 100, 200
	var flooding sync.WaitGroup
	for i := range clients {
		c := dial(t, node.KV)
		key := fmt.Sprint("listing:", i%3)
		store.Do("SET", key, key)
		flooding.Go(func() {
			for range rounds {
				c.send(slices.Repeat([]string{"GET " + key}, depth)...)
				for range depth {
					if got := c.read(); got != "$"+key {
						t.Errorf("GET %s gave %q", key, got)
						return
					}
				}
			}
		})
	}
	flooding.Wait()
	reached := calls(store, "get") + calls(store, "pttl")
	t.Logf("%d commands for %d reads", reached, clients*rounds*depth)
	if reached > clients*rounds*depth/100 {
		t.Error("more than 1% reached the store")
	}
}

func TestAClientReadsItsOwnWrites(t *testing.T) {
	t.Parallel()
	node := gateway(t, cacheAll, redistest.Start(t).URL())
	c, other := dial(t, node.KV), dial(t, node.KV)
	c.heat(node, "GET k")
	for i := range 100 {
		n := strconv.Itoa(i)
		c.pipeline("GET k => ...", "MGET a k => ...", "SET k "+n+" => +OK", "GET k => $"+n, "MGET a k => *[$-1 $"+n+"]")
		c.inTurn("MGET a k => ...", "MULTI => +OK", "SET k t"+n+" => +QUEUED", "EXEC => *[+OK]")
		other.pipeline("GET k => $t"+n, "MGET a k => *[$-1 $t"+n+"]")
		c.inTurn("EVAL redis.call('SET','k',ARGV[1]) 0 s"+n+" => $-1", "GET k => $s"+n, "FLUSHALL => +OK", "GET k => $-1")
	}
}

func TestCachedRepliesStayTrueToTheStore(t *testing.T) {
	t.Parallel()
	store := redistest.Start(t, "enable-debug-command local")
	node := gateway(t, cacheAll, store.URL())
	c := dial(t, node.KV)

	// Each change must show well before the second after which the reply would expire anyway.
	for want, change := range map[string]func(){
		"$written": func() { store.Do("SET", "k", "written") },
		"$-1":      func() { store.Do("FLUSHALL") },
		"$untracked": func() {
			store.Do("CLIENT", "KILL", "USER", "default")
			store.Do("SET", "k", "untracked")
		},
	} {
		c.expect("SET k old", "+OK")
		c.heat(node, "GET k")
		change()
		time.Sleep(300 * time.Millisecond)
		c.expect("GET k", want)
	}

	store.Do("DEBUG", "SET-ACTIVE-EXPIRE", "0") // so that nothing reports the expiry
	c.expect("SET k brief PX 400", "+OK")
	expires := time.Now().Add(400 * time.Millisecond)
	c.heat(node, "GET k")
	time.Sleep(time.Until(expires) + 2*time.Millisecond)
	c.expect("GET k", "$-1")
}

func TestOnlyEqualDeterministicReadsShare(t *testing.T) {
	t.Parallel()
	store := redistest.Start(t)
	addUser(store, "other")
	node := gateway(t, cacheAll, store.URL())
	c := dial(t, node.KV)
	c.pipeline("HSET h a 1 b 2 => :2", "SADD s a => :1")
	c.heat(node, "HMGET h a none")
	c.expect("HMGET h b none", "*[$2 $-1]")
	dial(t, node.KV).pipeline("SELECT 1 => +OK", "HMGET h a none => *[$-1 $-1]")
	dial(t, node.KV).pipeline("HELLO 3 => ...", "HMGET h a none => *[$1 _]")
	before := hits(node)
	dialAs(t, node.KV, "other").expect("HMGET h a none", "*[$1 $-1]")
	c.pipeline("WATCH h => +OK", "HMGET h a none => *[$1 $-1]", "UNWATCH => +OK")
	for range 10 {
		c.inTurn("SRANDMEMBER s => $a", "PTTL s => :-1", "TOUCH s => :1", "EVAL_RO return 1 s => $-1", "GET s => -WRONGTYPE ...")
	}
	if got := hits(node) - before; got != 0 {
		t.Errorf("%v reads were shared", got)
	}
}

func TestShadowModeCachesNothing(t *testing.T) {
	t.Parallel()
	store := redistest.Start(t)
	node := gateway(t, "hot_keys: [{name: all, shared: true, threshold: 1/s, mode: shadow}]", store.URL())
	dial(t, node.KV).inTurn(slices.Repeat([]string{"GET k => $-1"}, 30)...)
	if got := calls(store, "get") + calls(store, "pttl"); got != 30 {
		t.Errorf("the store saw %d commands for 30 reads", got)
	}
	nodetest.Eventually(t, "the saving is counted", func() bool {
		return node.Metrics()[`headgate_hot_key_requests_total{result="shadow_saved",rule="all"}`] > 0
	})
}
