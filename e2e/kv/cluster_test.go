package kv

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headgate-go/headgate/internal/testkit/nodetest"
	"github.com/headgate-go/headgate/internal/testkit/redistest"
)

// In a cluster of three shards, the tags b, c and a lie on the first, second and third.
const slotOfB = 3300

func TestAClusterIsOneServer(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3, 0, "requirepass secret")
	node := gateway(t, "shedding: {}", "redis://"+cluster.Primaries[0].Addr()) // it must learn the layout as a client
	login := func(t *testing.T) *client {
		c := dial(t, node.KV)
		c.expect("AUTH secret", "+OK")
		return c
	}

	t.Run("no address is given away", func(t *testing.T) {
		c := login(t)
		for _, command := range []string{"CLUSTER SLOTS", "CLUSTER SHARDS", "CLUSTER NODES", "CLUSTER LINKS", "INFO", "ROLE", "HELLO 3"} {
			reply := c.do(command)
			for _, server := range cluster.Servers() {
				if regexp.MustCompile(fmt.Sprintf(`(port:|1:|1 :)%d\b`, server.Port())).MatchString(reply) {
					t.Errorf("%s names a server: %s", command, reply)
				}
			}
		}
		c.expect("CLUSTER SLOTS", "*[*[:0 :16383 *[$"+strings.Replace(node.KV, ":", " :", 1)+" ...")
		if !strings.Contains(c.do("HELLO"), "$mode $standalone") || !strings.Contains(c.do("INFO"), "cluster_enabled:0") {
			t.Error("HELLO or INFO describes a cluster")
		}
	})
	t.Run("commands cover all shards", func(t *testing.T) {
		c := login(t)
		c.pipeline("MSET a 1 b 2 c 3 {a}2 4 => +OK", "MGET c none a {a}2 b a => *[$3 $-1 $1 $4 $2 $1]", "EXISTS a b none a => :3", "TOUCH a b => :2",
			"DBSIZE => :4", "RENAME a b => -CROSSSLOT ...", "MSETNX a 1 b 2 => -CROSSSLOT ...")
		var found []string
		for cursor := "0"; ; {
			words := strings.FieldsFunc(c.do("SCAN "+cursor+" COUNT 1"), func(r rune) bool { return strings.ContainsRune("*[]$ ", r) })
			found = append(found, words[1:]...)
			if cursor = words[0]; cursor == "0" {
				break
			}
		}
		slices.Sort(found)
		c.check("SCAN", strings.Join(found, " "), "a b c {a}2")
		sha := c.do("SCRIPT LOAD return(KEYS[1])")[1:]
		c.pipeline("EVALSHA "+sha+" 1 a => $a", "EVALSHA "+sha+" 1 b => $b", "SCRIPT EXISTS "+sha+" 00 => *[:1 :0]", "DEL a b => :2", "UNLINK c {a}2 => :2")
	})
	t.Run("a split write is checked whole", func(t *testing.T) {
		login(t).expect("ACL SETUSER narrow on >narrow ~a +@all", "+OK")
		dialAs(t, node.KV, "narrow").pipeline("MSET a 1 b 2 => -NOPERM ...", "EXISTS a => :0")
	})
	t.Run("transactions", func(t *testing.T) {
		steps := []string{
			"MULTI => +OK", "SET {a}t 1 => +QUEUED", "INCR {a}t => +QUEUED", "EXEC => *[+OK :2]",
			"WATCH c => +OK", "MULTI => +OK", "SET c 1 => +QUEUED", "EXEC => *[+OK]",
			"MULTI => +OK", "SET {a}t 5 => +QUEUED", "SET b 5 => -CROSSSLOT ...", "EXEC => -EXECABORT ...", "GET {a}t => $2",
			"WATCH c => +OK", "MULTI => +OK", "SET a 1 => +QUEUED", "EXEC => -CROSSSLOT ...",
		}
		login(t).inTurn(steps...)
		login(t).pipeline(steps...)
	})
	t.Run("Pub/Sub and tracking", func(t *testing.T) {
		c := login(t)
		c.pipeline("HELLO 3 => ...", "SUBSCRIBE news => >[$subscribe $news :1]", "SSUBSCRIBE a => >[$ssubscribe $a :1]", "CLIENT TRACKING ON => +OK", "GET {c}k => _")
		other := login(t)
		other.expect("PUBLISH news 1", ":1")
		c.next(">[$message $news $1]")
		other.expect("SPUBLISH a 2", ":1")
		c.next(">[$smessage $a $2]")
		other.expect("SET {c}k 1", "+OK")
		c.next(">[$invalidate *[${c}k]]")
		c.expect("SUNSUBSCRIBE", ">[$sunsubscribe $a :0]")
	})
	t.Run("keyspace notifications come from every shard", func(t *testing.T) {
		c, other := login(t), login(t)
		other.expect("CONFIG SET notify-keyspace-events E$", "+OK")
		c.expect("PSUBSCRIBE __keyevent*", "*[$psubscribe $__keyevent* :1]")
		for _, key := range []string{"{a}e", "{b}e", "{c}e"} {
			other.expect("SET "+key+" 1", "+OK")
			c.next("*[$pmessage $__keyevent* $__keyevent@0__:set $" + key + "]")
		}
		c.pipeline("PUNSUBSCRIBE => *[$punsubscribe $__keyevent* :0]", "MSET {a}e 2 {b}e 2 {c}e 2 => +OK", "PING => +PONG")
	})
	t.Run("a script cannot imitate a redirection", func(t *testing.T) {
		c := login(t)
		imitation := fmt.Sprint("MOVED ", slotOfB, " ", cluster.Primaries[0].Addr())
		c.check("EVAL", c.doWords("EVAL", "redis.call('INCR', KEYS[1]) return {err = ARGV[1]}", "1", "{b}once", imitation), "-"+imitation)
		c.expect("GET {b}once", "$1")
	})
	t.Run("each shard has its shedder", func(t *testing.T) {
		metrics := node.Metrics()
		for _, server := range cluster.Primaries {
			if _, ok := metrics[`headgate_shed_limit{group="`+server.Addr()+`"}`]; !ok {
				t.Errorf("%s has none", server.Addr())
			}
		}
	})
}

// counters has clients increment a key each, in pipelines and transactions, until
// it is stopped. Each counts in steps of its own, so another's reply would show.
type counters struct {
	running sync.WaitGroup
	stopped atomic.Bool
	// acknowledged and unknown count increments by their replies.
	acknowledged, unknown [6]atomic.Int64
	failures              atomic.Int64
}

func counterKey(i int) string { return fmt.Sprint("{b}counter", i) }

func counterStep(i int) int64 { return []int64{1009, 1013, 1019, 1021, 1031, 1033}[i] }

func startCounters(t *testing.T, node *nodetest.Node) *counters {
	all := new(counters)
	t.Cleanup(all.stop)
	for i := range all.acknowledged {
		c := dial(t, node.KV)
		increment := fmt.Sprint("INCRBY ", counterKey(i), " ", counterStep(i))
		commands := slices.Repeat([]string{increment}, 1+10*(i%3))
		if i == 0 {
			commands = []string{"MULTI", increment, "EXEC"}
		}
		all.running.Go(func() {
			for !all.stopped.Load() {
				c.send(commands...)
				if !all.readReplies(c, i, len(commands)) {
					c = dial(t, node.KV)
				}
				time.Sleep(time.Millisecond)
			}
		})
	}
	all.awaitProgress(t)
	return all
}

// readReplies reports whether the connection is still open.
func (all *counters) readReplies(c *client, i, n int) bool {
	var last int64
	for range n {
		reply := c.read() // a command that may have run gets INTERRUPTED before its connection is closed
		value, err := strconv.ParseInt(strings.Trim(reply, "*[:]"), 10, 64)
		switch {
		case reply == "+OK" || reply == "+QUEUED":
		case err == nil && (value%counterStep(i) != 0 || value <= last):
			c.t.Errorf("client %d got %d after %d", i, value, last)
		case err == nil:
			last = value
			all.acknowledged[i].Add(1)
		case strings.Contains(reply, "MOVED") || strings.Contains(reply, "ASK") || reply == "(timeout)":
			c.t.Errorf("client %d got %q", i, reply)
		default:
			last = 0 // a failover may lose writes
			all.failures.Add(1)
			if strings.HasPrefix(reply, "-INTERRUPTED") {
				all.unknown[i].Add(1)
			}
		}
		if reply == closed {
			return false
		}
	}
	return true
}

func (all *counters) awaitProgress(t *testing.T) {
	t.Helper()
	for i := range all.acknowledged {
		before := all.acknowledged[i].Load()
		nodetest.Eventually(t, "every client's increments succeed", func() bool { return all.acknowledged[i].Load() > before+25 })
	}
}

func (all *counters) stop() {
	all.stopped.Store(true)
	all.running.Wait()
}

// check stops the clients, and fails if more was applied than they can account for.
func (all *counters) check(t *testing.T, node *nodetest.Node, exactly bool) {
	t.Helper()
	all.stop()
	for i := range all.acknowledged {
		value, _ := strconv.ParseInt(dial(t, node.KV).do("GET " + counterKey(i))[1:], 10, 64)
		applied, acknowledged, unknown := value/counterStep(i), all.acknowledged[i].Load(), all.unknown[i].Load()
		t.Logf("client %d: %d applied, %d acknowledged, %d unknown", i, applied, acknowledged, unknown)
		if applied == 0 || applied > acknowledged+unknown || exactly && applied != acknowledged {
			t.Errorf("client %d's counter is wrong", i)
		}
	}
	if exactly && all.failures.Load() > 0 {
		t.Errorf("%d increments failed", all.failures.Load())
	}
}

func TestReshardingKeepsEveryWriteOnceAndInOrder(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3, 0)
	node := gateway(t, noRules, cluster.URL())
	all := startCounters(t, node)
	for i := range 3 {
		move := redistest.Move{Slot: slotOfB, From: cluster.Primaries[i], To: cluster.Primaries[(i+1)%3]}
		move.Begin()
		all.awaitProgress(t)
		move.MoveKeys()
		all.awaitProgress(t)
		move.End()
		all.awaitProgress(t)
		cluster.AwaitHealthy()
	}
	all.check(t, node, true)
	if node.Metrics()["headgate_kv_redirections_total"] == 0 {
		t.Error("nothing was redirected")
	}

	// The first write is put off, since one of its keys has moved. It must not then undo the second.
	c := dial(t, node.KV)
	c.expect("SET {b}here 0", "+OK")
	redistest.Move{Slot: slotOfB, From: cluster.Primaries[0], To: cluster.Primaries[1]}.Begin()
	c.pipeline("MSET {b}here 1 {b}there 1 => -TRYAGAIN ...", "SET {b}here 2 => +OK", "GET {b}here => $2")
}

func TestAWriteOfUnknownOutcomeIsNotSentAgain(t *testing.T) {
	t.Parallel()
	store := redistest.Start(t)
	node := gateway(t, noRules, store.URL(), "--kv-timeout", "1s")
	c := dial(t, node.KV)
	c.expect("INCR n", ":1")
	store.Freeze()
	c.expect("INCR n", "-INTERRUPTED ...")
	store.Thaw()
	nodetest.Eventually(t, "the store runs what it had received", func() bool { return c.do("GET n") != "$1" })
	c.expect("INCR n", ":3")
}

func TestTheStoreMayBeDownAtTheStart(t *testing.T) {
	t.Parallel()
	store := redistest.Start(t)
	store.Kill()
	node := gateway(t, noRules, store.URL())
	c := dial(t, node.KV)
	c.expect("SET k v", "-UNAVAILABLE ...")
	dial(t, node.KV).pipeline("SELECT 1 => -UNAVAILABLE ...", "SET k v => "+closed)
	for range 2 {
		store.Restart()
		nodetest.Eventually(t, "the same client is served", func() bool { return c.do("SET k v") == "+OK" })
	}
}
