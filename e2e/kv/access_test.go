package kv

import (
	"strings"
	"testing"
	"time"

	"github.com/headgate-go/headgate/internal/testkit/nodetest"
	"github.com/headgate-go/headgate/internal/testkit/redistest"
)

func TestTheStoreChecksEveryPassword(t *testing.T) {
	t.Parallel()
	for name, credentials := range map[string]string{"the gateway has credentials": ":secret@", "it has none": ""} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			store := redistest.Start(t, "requirepass secret")
			addUser(store, "reader", "~public:*", "+get")
			node := gateway(t, cacheAll, "redis://"+credentials+store.Addr())

			owner := dial(t, node.KV)
			owner.pipeline("GET k => -NOAUTH ...", "AUTH wrong => -WRONGPASS ...", "GET k => -NOAUTH ...", "AUTH secret => +OK", "SET k v => +OK")
			owner.heat(node, "GET k")
			dial(t, node.KV).pipeline("GET k => -NOAUTH ...", "HELLO 3 => -NOAUTH ...", "SELECT 1 => -NOAUTH ...", "MULTI => -NOAUTH ...", "PING => -NOAUTH ...")
			dial(t, node.KV).pipeline("HELLO 3 AUTH reader reader => %...", "GET k => -NOPERM ...", "GET public:1 => _",
				"AUTH default wrong => -WRONGPASS ...", "GET k => -NOPERM ...")
			owner.pipeline("RESET => +RESET", "GET k => -NOAUTH ...")

			stranger := dial(t, node.KV)
			stranger.write(encode("SET", "k", strings.Repeat("v", 1<<17)))
			stranger.next("-NOAUTH ...", closed)

			store.Do("ACL", "SETUSER", "reader", "resetpass", ">new")
			dial(t, node.KV).pipeline("AUTH reader reader => -WRONGPASS ...", "AUTH reader new => +OK")
		})
	}
}

func TestAPasswordThatIsSetLaterLocksNewClientsOut(t *testing.T) {
	t.Parallel()
	store := redistest.Start(t)
	node := gateway(t, noRules, store.URL())
	dial(t, node.KV).expect("SET k v", "+OK")
	store.Do("CONFIG", "SET", "requirepass", "secret")
	dial(t, node.KV).pipeline("GET k => -NOAUTH ...", "AUTH secret => +OK", "GET k => $v")
}

func TestChangedAccessReachesTheCache(t *testing.T) {
	t.Parallel()
	store := redistest.Start(t)
	node := gateway(t, "hot_keys: [{name: all, shared: true, threshold: 1/s, ttl: 1h}]", store.URL())
	store.Do("SET", "k", "v")
	for user, change := range map[string][]string{"narrowed": {"ACL", "SETUSER", "narrowed", "resetkeys"}, "deleted": {"ACL", "DELUSER", "deleted"}} {
		addUser(store, user)
		c := dialAs(t, node.KV, user)
		c.heat(node, "GET k")
		store.Do(change...)
		time.Sleep(1100 * time.Millisecond)
		if got := c.do("GET k"); got == "$v" {
			t.Errorf("the %s user is still served", user)
		}
	}
}

func TestWithoutTrackingNothingIsCached(t *testing.T) {
	t.Parallel()
	store := redistest.Start(t)
	addUser(store, "plain", "~*", "+@read", "+@write")
	node := gateway(t, cacheAll, store.URL())
	dial(t, node.KV).expect("PING", "+PONG")
	c := dialAs(t, node.KV, "plain")
	for range 20 {
		c.expect("GET k", "$-1")
	}
	if got := calls(store, "get"); got != 20 || node.Metrics()["headgate_kv_untracked_reads_total"] == 0 {
		t.Errorf("the store saw %d of 20 reads", got)
	}
	node.WaitLog("refuses to track keys")

	// The gateway's own user can track for it.
	addUser(store, "gateway", "~*", "+client|tracking", "+pttl", "+command", "+select")
	node = gateway(t, cacheAll, "redis://gateway:gateway@"+store.Addr())
	dialAs(t, node.KV, "plain").heat(node, "GET k")
}

func TestWithoutTheCommandTableRulesStillHold(t *testing.T) {
	t.Parallel()
	store := redistest.Start(t, "user default on nopass ~* &* +@all -command")
	node := gateway(t, cacheAll+`limits: [{name: secrets, match: {key: "secret:*", kind: read}, rate: 0/s}]`, store.URL())
	c := dial(t, node.KV)
	c.pipeline("MGET a secret:1 => -THROTTLED ...", "SET a 1 => +OK", "GET a => $1", "MULTI => +OK", "INCR a => +QUEUED", "EXEC => *[:2]")
	c.send("BLPOP l 0")
	dial(t, node.KV).expect("RPUSH l x", ":1")
	c.next("*[$l $x]")
	nodetest.Eventually(t, "the operator is told", func() bool { return strings.Contains(node.Log(), "refuses COMMAND") })
}
