package kv

import (
	"crypto/tls"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/headgate-go/headgate/internal/testkit/nodetest"
	"github.com/headgate-go/headgate/internal/testkit/redistest"
)

func TestCommandsOfEveryShape(t *testing.T) {
	t.Parallel()
	store := redistest.Start(t)
	node := gateway(t, "shedding: {}", store.URL())

	t.Run("inline and binary", func(t *testing.T) {
		c := dial(t, node.KV)
		c.write("\r\nSET inline \"a b\\x00\"\r\n*0\r\nget inline\n")
		c.next("+OK", "$a b\x00")
		c.check("SET", c.doWords("SET", "\xff\r\n\x00", "\r\n"), "+OK")
		c.check("GET", c.doWords("GET", "\xff\r\n\x00"), "$\r\n")
	})
	t.Run("protocol versions", func(t *testing.T) {
		dial(t, node.KV).pipeline("HSET h a 1 => :1", "HGETALL h => *[$a $1]", "HELLO 3 => %[$server ...", "HGETALL h => %[$a $1]",
			"HELLO 4 => -NOPROTO ...", "GET none => _", "RESET => +RESET", "GET none => $-1", "QUIT => +OK", "PING => "+closed)
	})
	t.Run("a pipeline that is written before anything is read", func(t *testing.T) {
		c := dial(t, node.KV)
		const n = 20_000
		c.send(slices.Repeat([]string{"INCR long"}, n)...)
		for i := range n {
			c.next(fmt.Sprint(":", i+1))
		}
	})
	t.Run("a client that sends and closes its half", func(t *testing.T) {
		c := dial(t, node.KV)
		c.send("SET half 1", "GET half")
		_ = c.Conn.(interface{ CloseWrite() error }).CloseWrite()
		c.next("+OK", "$1", closed)
	})
	t.Run("what cannot work is named", func(t *testing.T) {
		dial(t, node.KV).pipeline("SYNC => -ERR SYNC is not supported...", "PSYNC ? -1 => -ERR PSYNC is not...",
			"SCRIPT DEBUG YES => -ERR SCRIPT DEBUG is not...", "NOSUCH x => -ERR unknown command...", "PING => +PONG")
	})
	t.Run("malformed input ends only its connection", func(t *testing.T) {
		for _, input := range []string{"*1\r\n:1\r\n", "*1\r\n*1\r\n", "*01\r\n", "*9999999\r\n", "*1\r\n$999999999999\r\n", "*1\r\n$1\r\nab\r\n", "GET \"a\r\n"} {
			c := dial(t, node.KV)
			c.write("PING\r\n" + input)
			c.next("+PONG", "-ERR Protocol error: ...", closed)
		}
		c := dial(t, node.KV)
		c.write("POST / HTTP/1.1\r\nHost: x\r\n\r\nSET posted 1\r\n")
		c.next(closed)
		dial(t, node.KV).expect("EXISTS posted", ":0")
	})
	t.Run("blocking", func(t *testing.T) {
		waiter, other := dial(t, node.KV), dial(t, node.KV)
		waiter.send("SET before 1", "BLPOP jobs 0", "GET pushed")
		waiter.next("+OK")
		other.pipeline("SET pushed yes => +OK", "RPUSH jobs a => :1")
		waiter.next("*[$jobs $a]", "$yes")
	})
	t.Run("a blocked client that leaves takes nothing", func(t *testing.T) {
		for _, commands := range [][]string{{"BLPOP left 0"}, {"BLPOP left 0", "PING"}} {
			c := dial(t, node.KV)
			c.send(commands...)
			redistest.Await(t, "it blocks", func() bool { return store.Info("blocked_clients") == "1" })
			c.Close()
			redistest.Await(t, "it is withdrawn", func() bool { return store.Info("blocked_clients") == "0" })
		}
	})
	t.Run("Pub/Sub", func(t *testing.T) {
		for protocol, kind := range map[string]string{"2": "*", "3": ">"} {
			c := dial(t, node.KV)
			c.send("HELLO "+protocol, "SUBSCRIBE a b", "PSUBSCRIBE p*")
			c.next("...", kind+"[$subscribe $a :1]", kind+"[$subscribe $b :2]", kind+"[$psubscribe $p* :3]")
			dial(t, node.KV).pipeline("PUBLISH b hi => :1", "PUBLISH px ho => :1")
			c.next(kind+"[$message $b $hi]", kind+"[$pmessage $p* $px $ho]")
			if protocol == "2" {
				c.pipeline("PING => *[$pong $]", "SELECT 1 => -ERR Can't execute...")
			}
			c.send("UNSUBSCRIBE", "PUNSUBSCRIBE", "PING")
			c.next(kind+"[$unsubscribe ...", kind+"[$unsubscribe ...", kind+"[$punsubscribe $p* :0]", "+PONG")
		}
	})
	t.Run("MONITOR", func(t *testing.T) {
		c := dial(t, node.KV)
		c.expect("MONITOR", "+OK")
		store.Do("ECHO", "seen")
		for line := ""; !strings.HasSuffix(line, `"seen"`); {
			line = c.read()
			c.check("a monitored command", line, "+1...")
		}
	})
	t.Run("an invalidation follows the transaction that it outdates", func(t *testing.T) {
		c := dial(t, node.KV)
		c.pipeline("HELLO 3 => ...", "CLIENT TRACKING ON => +OK")
		for range 20 {
			c.pipeline("MULTI => +OK", "GET outdated => +QUEUED", "INCR outdated => +QUEUED", "EXEC => *...")
			c.next(">[$invalidate *[$outdated]]")
		}
	})
	t.Run("client tracking", func(t *testing.T) {
		c := dial(t, node.KV)
		c.pipeline("HELLO 3 => ...", "CLIENT TRACKING ON OPTIN => +OK", "CLIENT CACHING YES => +OK", "GET tracked => _")
		dial(t, node.KV).expect("SET tracked 1", "+OK")
		c.next(">[$invalidate *[$tracked]]")
	})
}

func TestNoStateReachesAnotherClient(t *testing.T) {
	t.Parallel()
	store := redistest.Start(t)
	node := gateway(t, noRules, store.URL())
	other := dial(t, node.KV)
	other.expect("SET k zero", "+OK")
	for _, commands := range [][]string{
		{"SELECT 1", "SET k one"}, {"HELLO 3 SETNAME first"}, {"CLIENT SETNAME second"}, {"CLIENT REPLY OFF"}, {"CLIENT REPLY SKIP"},
		{"CLIENT NO-EVICT ON"}, {"CLIENT TRACKING ON"}, {"AUTH nobody wrong"}, {"MONITOR"}, {"SUBSCRIBE c"}, {"MULTI", "SET k lost"},
		{"WATCH k", "SET k zero"}, {"MULTI", "SELECT 1", "EXEC"}, {"SET w 1", "WAIT 1 0"}, {"BLPOP l 0"}, {"RESET"}, {"QUIT"},
	} {
		c := dial(t, node.KV)
		c.expect("PING", "+PONG")
		c.send(commands...)
		time.Sleep(20 * time.Millisecond)
		other.pipeline("GET k => $zero", "GET none => $-1", "CLIENT GETNAME => $-1")
		c.Close()
		// A newcomer is handed the connections that are spare.
		newcomer := dial(t, node.KV)
		newcomer.pipeline("MULTI => +OK", "GET k => +QUEUED", "GET none => +QUEUED", "EXEC => *[$zero $-1]")
		if info := newcomer.do("CLIENT INFO"); !strings.Contains(info, " name= ") || !strings.Contains(info, " flags=N ") {
			t.Errorf("after %q, a new client is %s", commands, info)
		}
		newcomer.Close()
	}

	quiet := dial(t, node.KV)
	quiet.send("CLIENT REPLY OFF", "INCR n", "CLIENT REPLY ON", "CLIENT REPLY SKIP", "INCR n", "INCR n")
	quiet.next("+OK", ":3")
}

func TestClientsShareConnections(t *testing.T) {
	t.Parallel()
	store := redistest.Start(t)
	node := gateway(t, noRules, store.URL())
	for i := range 50 {
		dial(t, node.KV).pipeline(fmt.Sprint("CLIENT SETNAME c", i, " => +OK"), "CLIENT SETINFO LIB-NAME x => ...", "INCR n => :...")
	}
	if n := node.Metrics()[`headgate_kv_store_connections{shard="`+store.Addr()+`"}`]; n != 1 {
		t.Errorf("50 clients have %v connections", n)
	}
}

func TestWaitCountsOnlyReplicasWithTheClientsWrite(t *testing.T) {
	t.Parallel()
	store := redistest.Start(t)
	replica := store.StartReplica()
	node := gateway(t, noRules, store.URL())
	first, second := dial(t, node.KV), dial(t, node.KV)
	replica.Freeze()
	first.expect("SET a 1", "+OK")
	second.expect("SET b 1", "+OK")
	first.expect("WAIT 1 50", ":0")
	second.expect("WAIT 1 50", ":0")
	replica.Thaw()
	first.pipeline("SET a 2 => +OK", "WAIT 1 0 => :1")
}

func TestASlowReaderHoldsUpNobodyAndIsBounded(t *testing.T) {
	t.Parallel()
	store := redistest.Start(t)
	node := gateway(t, noRules, store.URL(), "--kv-max-client-bytes", "4MiB")
	store.Do("SETRANGE", "medium", "500000", "x")
	store.Do("SETRANGE", "huge", "30000000", "x")

	c := dial(t, node.KV)
	c.send("GET huge")
	nodetest.Eventually(t, "the reply backs up", func() bool { return node.Metrics()["headgate_kv_buffered_bytes"] > 900<<10 })
	dial(t, node.KV).expect("PING", "+PONG")
	if got := len(c.read()); got != 30_000_002 {
		t.Errorf("a reply above the bound should stream, but %d bytes came", got)
	}

	dial(t, node.KV).send(slices.Repeat([]string{"GET medium"}, 100)...)
	c.expect("PING", "+PONG")
	nodetest.Eventually(t, "the slow reader is closed, and its memory free", func() bool {
		m := node.Metrics()
		return m[`headgate_kv_clients_closed_total{cause="too_slow"}`] == 1 && m["headgate_kv_buffered_bytes"] == 0
	})

	c.write("*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$5000000\r\n")
	c.next("-ERR Protocol error: the command is larger than the gateway allows", closed)
	dial(t, node.KV).check("a large SET", dial(t, node.KV).doWords("SET", "k", strings.Repeat("v", 3<<20)), "+OK")
}

func TestClientsAreBounded(t *testing.T) {
	t.Parallel()
	node := gateway(t, noRules, redistest.Start(t).URL(), "--kv-max-clients", "1", "--client-timeout", "300ms")
	c := dial(t, node.KV)
	c.expect("PING", "+PONG")
	dial(t, node.KV).next("-ERR max number of clients reached", closed)
	time.Sleep(400 * time.Millisecond)
	c.expect("PING", "+PONG")
	c.write("*2\r\n$3\r\nGET")
	c.next(closed)
}

func TestTLSOnBothSides(t *testing.T) {
	t.Parallel()
	store, authority := redistest.StartTLS(t)
	pair := authority.Issue(t, "gateway")
	node := gateway(t, noRules, "rediss://"+store.Addr(), "--kv-ca", authority.CertFile, "--kv-cert", pair.CertFile, "--kv-key", pair.KeyFile,
		"--tls-cert", pair.CertFile, "--tls-key", pair.KeyFile, "--tls-listeners", "kv")
	conn, err := tls.Dial("tcp", node.KV, authority.Client())
	if err != nil {
		t.Fatal(err)
	}
	newClient(t, conn).pipeline("SET k v => +OK", "GET k => $v")
}

func TestShutdownFinishesWhatHasBegun(t *testing.T) {
	t.Parallel()
	store := redistest.Start(t)
	node := gateway(t, noRules, store.URL())
	idle, blocked, busy := dial(t, node.KV), dial(t, node.KV), dial(t, node.KV)
	idle.expect("PING", "+PONG")
	blocked.send("BLPOP l 0")
	redistest.Await(t, "it blocks", func() bool { return store.Info("blocked_clients") == "1" })
	busy.inTurn("MULTI => +OK", "INCR n => +QUEUED")
	node.Signal(syscall.SIGTERM)
	idle.next(closed)
	busy.expect("EXEC", "*[:1]")
	busy.next(closed)
	if state := node.Wait(); !state.Success() || strings.Contains(node.Log(), "cut off") {
		t.Errorf("the node did not drain: %v", state)
	}
}
