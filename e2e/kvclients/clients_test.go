//go:build clients

package kvclients

import (
	"fmt"
	"net"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/headgate-go/headgate/internal/testkit/nodetest"
	"github.com/headgate-go/headgate/internal/testkit/redistest"
)

const (
	// defaultPassword is the default user's, and userPassword that of every other.
	defaultPassword = "open-sesame"
	userPassword    = "s3cret"

	// Each client tries to increment its limited key attempts times, of which the policy allows a few.
	attempts = 20
	allowed  = 5
	// scanned is how many keys a client writes, over all shards, and then scans for.
	scanned = 40
)

// All layers are on, and every key that is read twice is hot.
var policy = fmt.Sprintf(`
costs: [{base: 1, per_row: 0.1, per_kib: 0.25, per_ms: 1}]
limits:
  - {name: budget, key: user, rate: 1000000/s, unit: request_units}
  - {name: tight, match: {key: "*:limited", kind: write}, key: user, rate: %d/day}
shedding: {caller: user}
hot_keys: [{name: all, match: {key: "*"}, shared: true, threshold: 1/s}]`, allowed)

// A mode is one way to set up a client.
type mode struct {
	name string
	// cluster asks for the library's cluster client, which needs the store to be one.
	cluster bool
	// protocol is zero for the library's default.
	protocol int
}

var (
	plainAndCluster = []mode{{name: "plain"}, {name: "cluster", cluster: true}}
	eachProtocol    = []mode{{"RESP2", false, 2}, {"RESP3", false, 3}, {"cluster RESP2", true, 2}, {"cluster RESP3", true, 3}}
)

// A client does all that applications do, fails the test on a wrong reply, and tries
// to increment the key "limited" more often than it may.
type client struct {
	name  string
	modes []mode
	run   func(*testing.T, *visit)
}

func TestClientsWorkUnchangedAndAreLimited(t *testing.T) {
	clients := []client{
		{"redis-cli", eachProtocol, runRedisCLI},
		{"redis-benchmark", plainAndCluster[:1], runRedisBenchmark},
		{"go-redis", eachProtocol, runGoRedis},
		{"valkey-go", plainAndCluster, runValkeyGo},
		{"redis-py", eachProtocol, runRedisPy},
		{"ioredis", eachProtocol, installIORedis(t)},
	}
	for _, server := range []string{"redis-server", "redis-server-8", "valkey-server-9"} {
		t.Run(server, func(t *testing.T) {
			t.Setenv("REDIS_SERVER", server)
			t.Run("standalone", func(t *testing.T) {
				t.Parallel()
				store := redistest.Start(t, "requirepass "+defaultPassword)
				startGateway(t, store.URL(), store).try(t, clients)
			})
			t.Run("cluster", func(t *testing.T) {
				t.Parallel()
				store := startCluster(t)
				startGateway(t, store.URL(), store.Primaries...).try(t, clients)
			})
		})
	}
}

// startCluster restarts each server from a nodes.conf of its own writing. The one that
// redistest writes has no shard ids, without which SPUBLISH crashes Valkey 9.
func startCluster(t *testing.T) *redistest.Cluster {
	t.Helper()
	c := redistest.StartCluster(t, 3, 0, "requirepass "+defaultPassword)
	for _, s := range c.Primaries {
		s.Do("CLUSTER", "SAVECONFIG")
		s.Restart()
	}
	c.AwaitHealthy()
	return c
}

// gateway is a node and the servers of its store. It has no credentials of its own.
type gateway struct {
	addr    string
	servers []*redistest.Server
	visits  int
}

func startGateway(t *testing.T, url string, servers ...*redistest.Server) *gateway {
	t.Helper()
	return &gateway{addr: nodetest.Start(t, policy, "--kv-upstream", url).KV, servers: servers}
}

func (g *gateway) isCluster() bool { return len(g.servers) > 1 }

func (g *gateway) try(t *testing.T, clients []client) {
	for _, c := range clients {
		for _, m := range c.modes {
			if m.cluster && !g.isCluster() {
				continue
			}
			v := g.newVisit(m)
			t.Run(c.name+" "+m.name, func(t *testing.T) {
				t.Parallel()
				c.run(t, v)
				if got := v.stored(v.key("limited")); got != strconv.Itoa(allowed) {
					t.Errorf("the store ran %q of %d increments, and the limit is %d", got, attempts, allowed)
				}
			})
		}
	}
}

// A visit is one client's use of a gateway. It has a user of its own, who may touch
// only the keys that begin with its name, with or without the braces of a hash tag.
type visit struct {
	*gateway
	mode
	user string
}

func (g *gateway) newVisit(m mode) *visit {
	g.visits++
	v := &visit{gateway: g, mode: m, user: fmt.Sprint("user", g.visits)}
	for _, s := range g.servers {
		s.Do("ACL", "SETUSER", v.user, "on", ">"+userPassword, "~"+v.user+":*", "~{"+v.user+"}:*", "&*", "+@all")
	}
	return v
}

// key returns a key in the slot that all such keys of the visit share.
func (v *visit) key(name string) string { return "{" + v.user + "}:" + name }

// spreadKeys returns keys that fall on every shard, and a pattern that matches them.
func (v *visit) spreadKeys() (keys []string, pattern string) {
	for i := range scanned {
		keys = append(keys, fmt.Sprint(v.user, ":spread:", i))
	}
	return keys, v.user + ":spread:*"
}

// stored reads a key from the server that has it, and not through the gateway.
func (v *visit) stored(key string) string {
	for _, s := range v.servers {
		if reply, err := s.Try("GET", key); err == nil {
			text, _ := reply.ToString()
			return text
		}
	}
	return ""
}

func (v *visit) hostAndPort() (host, port string) {
	host, port, _ = net.SplitHostPort(v.addr) // The node has printed it.
	return host, port
}

// output runs a program to its successful end.
func output(t *testing.T, command *exec.Cmd) string {
	t.Helper()
	out, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", command, err, out)
	}
	return string(out)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// expect returns a function that takes a call's results, and compares the first with want as text.
func expect[T any](t *testing.T, want string) func(T, error) {
	return func(got T, err error) {
		t.Helper()
		if err != nil || fmt.Sprint(got) != want {
			t.Fatalf("got %.200v and the error %v, want %.200s", fmt.Sprint(got), err, want)
		}
	}
}

func expectError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("got the error %v, want %s", err, want)
	}
}
