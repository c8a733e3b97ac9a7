package kv

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/headgate-go/headgate/internal/testkit/nodetest"
	"github.com/headgate-go/headgate/internal/testkit/redistest"
)

func TestRulesSeeEachAttribute(t *testing.T) {
	t.Parallel()
	store := redistest.Start(t)
	addUser(store, "banned")
	node := gateway(t, `
limits:
  - {name: by-user, match: {user: banned, ip: 127.0.0.0/8}, rate: 0/s}
  - {name: by-client, match: {client: report}, rate: 0/s}
  - {name: by-db, match: {db: "3", kind: write}, rate: 0/s}
  - {name: by-command, match: {command: [keys, FlushAll]}, rate: 0/s}
  - {name: by-subcommand, match: {command: CONFIG, subcommand: set}, rate: 0/s}
  - {name: by-key, match: {key: "secret:*"}, rate: 0/s}
  - {name: each-key, match: {command: MGET}, key: key, rate: 2/h}
`, store.URL())
	denied := func(limit string) string { return " => -THROTTLED by limit " + limit + ";..." }

	dialAs(t, node.KV, "banned").pipeline("GET a"+denied("by-user"), "PING => +PONG", "SELECT 1 => +OK", "HELLO 3 => %...")
	dial(t, node.KV).pipeline("CLIENT SETNAME report => +OK", "GET a"+denied("by-client"))
	dial(t, node.KV).pipeline("SELECT 3 => +OK", "GET a => $-1", "SET a 1"+denied("by-db"), "EVAL return 0"+denied("by-db"), "EVAL_RO return 0 => $-1")
	dial(t, node.KV).pipeline("MULTI => +OK", "SELECT 3 => +QUEUED", "SET a 1"+denied("by-db"), "EXEC => -EXECABORT ...", "SET a 1 => +OK")

	var many strings.Builder
	for i := range 500 {
		fmt.Fprint(&many, " k", i)
	}
	dial(t, node.KV).pipeline(
		"kEyS *"+denied("by-command"), "FLUSHALL"+denied("by-command"),
		"CONFIG SET hz 10"+denied("by-subcommand"), "CONFIG GET hz => *...",
		"SET a secret:value => +OK", "MSET a 1 secret:1 2"+denied("by-key"), "EVAL return 2 a secret:1"+denied("by-key"), "EVAL return 1 a secret:1 => $-1",
		"ZUNIONSTORE z 2 y secret:1"+denied("by-key"), "SORT l STORE secret:1"+denied("by-key"), "XREAD STREAMS s secret:1 0 0"+denied("by-key"),
		"GEORADIUS g 0 0 1 km STORE x STORE secret:1"+denied("by-key"), "OBJECT ENCODING secret:1"+denied("by-key"),
		"EXISTS"+many.String()+" => :0", "EXISTS"+many.String()+" secret:1"+denied("by-key"),
		"MGET"+many.String()+" => *...", "MGET k499 => *...", "MGET other k499"+denied("each-key"),
	)
}

func TestAnAttributeThatCommandsLackIsLogged(t *testing.T) {
	t.Parallel()
	gateway(t, "limits: [{name: a, match: {username: batch}, rate: 0/s}]", redistest.Start(t).URL()).WaitLog(`"attribute":"username"`)
}

func TestADenialTakesItsCommandsPlace(t *testing.T) {
	t.Parallel()
	store := redistest.Start(t)
	const limit = "limits: [{name: writes, match: {kind: write}, rate: 2/h, mode: %s}]"
	node := gateway(t, fmt.Sprintf(limit, "enforce"), store.URL())
	c := dial(t, node.KV)
	c.pipeline("INCR n => :1", "GET n => $1", "INCR n => :2", "INCR n => -THROTTLED ...", "GET n => $2")
	if got := c.do("INCR n"); !regexp.MustCompile(`^-THROTTLED by limit writes; retry in \d+ ms$`).MatchString(got) {
		t.Errorf("the denial is %q", got)
	}
	node.WritePolicy(fmt.Sprintf(limit, "shadow"))
	nodetest.Eventually(t, "shadow mode is in force", func() bool { return c.do("INCR n") == ":3" })
}

func TestMaxDelayPacesAPipeline(t *testing.T) {
	t.Parallel()
	c := dial(t, gateway(t, "limits: [{name: pace, rate: 50/s, burst: 1, max_delay: 1s}]", redistest.Start(t).URL()).KV)
	began := time.Now()
	c.pipeline(slices.Repeat([]string{"INCR n => :..."}, 26)...)
	if took := time.Since(began); took < 490*time.Millisecond {
		t.Errorf("26 commands at 50 a second took %v", took)
	}
}

func TestAPipelineIsNotRefusedForWhatItHoldsItself(t *testing.T) {
	t.Parallel()
	store := redistest.Start(t)
	node := gateway(t, "limits: [{name: one, key: client, concurrent: 1}]\nshedding: {max_in_flight: 1}", store.URL())
	c := dial(t, node.KV)
	c.expect("CLIENT SETNAME a", "+OK")
	c.pipeline(slices.Repeat([]string{"INCR n => :..."}, 200)...)
	c.pipeline("MULTI => +OK", "INCR n => +QUEUED", "INCR n => +QUEUED", "EXEC => *[:201 :202]")

	// Without a name it takes no slot, and waits for its own place for longer than anyone may.
	unnamed := dial(t, node.KV)
	unnamed.write(encode("EVAL", busyScript, "0", "1000000") + encode("GET", "n"))
	unnamed.next(":1", "$202")

	// A blocking command keeps its slot, but not its place.
	c.send("BLPOP l 0")
	redistest.Await(t, "it blocks", func() bool { return store.Info("blocked_clients") == "1" })
	unnamed.pipeline("GET n => $202", "CLIENT SETNAME a => +OK", "GET n => -THROTTLED by limit one;...")
}

func TestSheddingAnswersOverloaded(t *testing.T) {
	t.Parallel()
	store := redistest.Start(t)
	node := gateway(t, "shedding: {max_in_flight: 1}", store.URL())
	first, second := dial(t, node.KV), dial(t, node.KV)
	second.inTurn("MULTI => +OK", "INCR n => +QUEUED")
	first.expect("PING", "+PONG")
	store.Do("CLIENT", "PAUSE", "20000", "WRITE")
	first.send("SET k v")
	redistest.Await(t, "the place is taken", func() bool { return store.Info("blocked_clients") == "1" })
	second.expect("EXEC", "-OVERLOADED ...")
	store.Do("CLIENT", "UNPAUSE")
	first.next("+OK")
	second.expect("GET n", "$-1")
}

func TestTheStoreSharesNoShedderWithAnHTTPUpstream(t *testing.T) {
	t.Parallel()
	store := redistest.Start(t)
	upstream := httptest.NewServer(http.NotFoundHandler())
	defer upstream.Close()
	node := gateway(t, "shedding: {}", store.URL(), "--upstream", upstream.URL)
	dial(t, node.KV).expect("GET k", "$-1")
	if n := node.Metrics()[`headgate_shed_requests_total{class="normal",group="`+store.Addr()+`",result="admitted"}`]; n != 1 {
		t.Errorf("the store's shedder admitted %v commands", n)
	}
}

func TestATransactionRunsWholeOrNotAtAll(t *testing.T) {
	t.Parallel()
	store := redistest.Start(t)
	addUser(store, "single", "~*", "+@all", "-multi")
	node := gateway(t, `
limits:
  - {name: incr, match: {command: INCR}, rate: 4/h}
  - {name: no-multi, match: {command: MULTI, client: no-multi}, rate: 0/s}
  - {name: no-watch, match: {command: WATCH, client: no-watch}, rate: 0/s}
`, store.URL())
	tooLong := slices.Concat([]string{"MULTI => +OK"}, slices.Repeat([]string{"INCR n => +QUEUED"}, 4),
		[]string{"INCR n => -THROTTLED ...", "SET k v => +QUEUED", "EXEC => -EXECABORT ...", "EXISTS n k => :0"})
	c := dial(t, node.KV)
	c.inTurn(tooLong...)
	c.pipeline(tooLong...) // the first was refunded
	c.pipeline("MULTI => +OK", "INCR n => +QUEUED", "DISCARD => +OK", "MULTI => +OK", "GET => -ERR wrong number...", "DECR n => +QUEUED", "EXEC => -EXECABORT ...")
	c.pipeline("WATCH n => +OK", "SET n 0 => +OK", "MULTI => +OK", "DECR n => +QUEUED", "EXEC => *-1")
	c.pipeline("WATCH n => +OK", "MULTI => +OK", "INCR n => +QUEUED", "INCR n => +QUEUED", "INCR n => +QUEUED", "INCR n => +QUEUED", "EXEC => *[:1 :2 :3 :4]")

	c.pipeline("CLIENT SETNAME no-multi => +OK", "MULTI => +OK", "SET k v => +QUEUED", "EXEC => -THROTTLED by limit no-multi;...")
	c.pipeline("CLIENT SETNAME no-watch => +OK", "WATCH k => -THROTTLED ...", "MULTI => +OK", "SET k v => +QUEUED", "EXEC => -EXECABORT ...", "EXISTS k => :0")
	dialAs(t, node.KV, "single").pipeline("MULTI => -NOPERM ...", "GET n => $4", "EXEC => -ERR EXEC without MULTI")
}

// Each case has a budget of 100 units, and runs its command until that is spent.
func TestCommandsPayForRowsBytesAndTime(t *testing.T) {
	t.Parallel()
	store := redistest.Start(t)
	node := gateway(t, `
costs:
  - {match: {client: "rows*"}, base: 0, per_row: 1}
  - {match: {client: "bytes*"}, base: 0, per_kib: 1}
  - {base: 0, per_ms: 1}
limits: [{name: budget, key: client, rate: 100/d, unit: request_units}]
`, store.URL())
	words := func(n int) []string { return strings.Fields(strings.Repeat("a ", n)) }
	store.Do(append([]string{"RPUSH", "list"}, words(25)...)...)
	store.Do("SETRANGE", "text", "25600", "x")
	for name, command := range map[string][]string{
		"rows-read":     {"LRANGE", "list", "0", "-1"},
		"rows-members":  append([]string{"HSET", "hash"}, words(50)...),
		"rows-keys":     append([]string{"MSET"}, words(50)...),
		"bytes-read":    {"GET", "text"},
		"bytes-written": {"SET", "written", strings.Repeat("x", 25600)},
		"time":          {"EVAL", busyScript, "0", "25000"},
	} {
		c := dial(t, node.KV)
		c.expect("CLIENT SETNAME "+name, "+OK")
		served := 0
		for served < 50 && !strings.HasPrefix(c.doWords(command...), "-") {
			served++
		}
		if served > 5 || served < 4 && name != "time" { // a busy machine stretches the script
			t.Errorf("%s: %d commands of 25 units were served", name, served)
		}
	}

	// Waiting behind another client is free.
	waiter, hog := dial(t, node.KV), dial(t, node.KV)
	waiter.expect("CLIENT SETNAME waiter", "+OK")
	hog.expect("PING", "+PONG")
	for range 3 {
		hog.write(encode("EVAL", busyScript, "0", "150000"))
		time.Sleep(10 * time.Millisecond)
		waiter.expect("LRANGE list 0 0", "*[$a]")
		hog.next(":1")
	}
}

func TestLimitsHoldAcrossGateways(t *testing.T) {
	t.Parallel()
	store, limits := redistest.Start(t), redistest.Start(t)
	var clients []*client
	for range 2 {
		node := gateway(t, "limits: [{name: daily, key: user, rate: 10/d, consistency: exact}]", store.URL(), "--redis", limits.URL(), "--store-timeout", "5s")
		clients = append(clients, dial(t, node.KV))
	}
	for i := range 30 {
		clients[i%2].do("INCR n")
	}
	if n := store.Int("INCRBY", "n", "0"); n != 10 {
		t.Errorf("%d of 30 writes passed a limit of 10", n)
	}
}
