package kv

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/headgate-go/headgate/internal/testkit/redistest"
)

// In these, K is a key, M a member, N a small number and I an index. A command
// that begins with ~ answers in an order of the server's choosing.
var (
	reads = strings.Split(`GET K,MGET K K K,STRLEN K,GETRANGE K I I,EXISTS K K,TYPE K,GETBIT K N,BITCOUNT K,PFCOUNT K,`+
		`HGET K M,HMGET K M M,HGETALL K,HLEN K,LRANGE K I I,LLEN K,LINDEX K I,LPOS K M,~SMEMBERS K,SISMEMBER K M,SCARD K,~SINTER K K,~SUNION K K,`+
		`ZRANGE K I I WITHSCORES,ZSCORE K M,ZRANK K M,ZUNION 2 K K,ZCOUNT K N N,XRANGE K - +,XLEN K,XREAD STREAMS K 0,GEOPOS K M,GEODIST K M M,`+
		`SORT_RO K ALPHA,EXPIRETIME K,DBSIZE,~KEYS *,GET,NOSUCH K,PING,ECHO M`, ",")
	writes = strings.Split(`SET K M,SET K N,SET K M NX GET,APPEND K M,INCR K,INCRBYFLOAT K 0.5,MSET K M K N,GETDEL K,SETBIT K N 1,BITOP OR K K K,PFADD K M,`+
		`DEL K K,UNLINK K,RENAME K K,COPY K K REPLACE,EXPIREAT K 9999999999,EXPIRE K 0,PERSIST K,HSET K M N,HDEL K M,HINCRBY K M N,`+
		`RPUSH K M M,LPOP K,LMOVE K K LEFT RIGHT,LMPOP 2 K K LEFT,LTRIM K I I,SORT K ALPHA STORE K,SADD K M M,SREM K M,SMOVE K K M,SUNIONSTORE K K K,`+
		`ZADD K N M,ZINCRBY K N M,ZPOPMIN K,ZUNIONSTORE K 2 K K,ZRANGESTORE K K I I,XADD K N-* f M,XTRIM K MAXLEN N,GEOADD K N N M,`+
		`EVAL return(redis.pcall('APPEND';KEYS[1];ARGV[1])) 1 K M,EVAL return(redis.pcall('DEL';ARGV[1])) 0 K,MOVE K 1`, ",")
	changes = strings.Split(`SELECT 0,SELECT 1,SELECT 99,HELLO 2,HELLO 3,RESET,SWAPDB 0 1,FLUSHDB,WATCH K,UNWATCH,EXEC,DISCARD,CLIENT SETNAME M,CLIENT GETNAME`, ",")
)

type generator struct {
	*rand.Rand
	keyPrefix string
	// recent reads are repeated, so that the cache answers many.
	recent []string
}

func (g *generator) fill(templates []string) string {
	words := strings.Fields(templates[g.IntN(len(templates))])
	for i, word := range words {
		switch word {
		case "K":
			words[i] = g.keyPrefix + strconv.Itoa(g.IntN(8))
		case "M":
			words[i] = string(rune('a' + g.IntN(4)))
		case "N", "N-*":
			words[i] = strconv.Itoa(g.IntN(9)) + word[1:]
		case "I":
			words[i] = strconv.Itoa(g.IntN(6) - 3)
		}
	}
	return strings.ReplaceAll(strings.Join(words, " "), ";", ",")
}

func (g *generator) next(changes []string) []string {
	switch n := g.IntN(100); {
	case n < 55 && len(g.recent) > 0:
		return slices.Repeat([]string{g.recent[g.IntN(len(g.recent))]}, 1+g.IntN(3))
	case n < 65:
		g.recent = append(g.recent[max(len(g.recent)-11, 0):], g.fill(reads))
		return []string{g.recent[len(g.recent)-1]}
	case n < 94:
		return []string{g.fill(writes)}
	case n < 97:
		return []string{g.fill(changes)}
	}
	return []string{"MULTI", g.fill(writes), g.fill(reads[:15]), g.fill(writes), []string{"EXEC", "EXEC", "DISCARD"}[g.IntN(3)]}
}

func normalised(command, reply string) string {
	switch {
	case strings.HasPrefix(command, "HELLO"):
		return reply[:1] // it holds the connection's id
	case strings.HasPrefix(command, "~"):
		words := strings.FieldsFunc(reply, func(r rune) bool { return strings.ContainsRune(" []", r) })
		slices.Sort(words)
		return strings.Join(words, " ")
	}
	return reply
}

// compare sends the same random pipelines to both clients.
func compare(t *testing.T, g *generator, direct, through *client, changes []string, skip func(command string) bool) {
	t.Helper()
	for round := range 250 {
		var commands, sent []string
		for range 1 + g.IntN(1+g.IntN(12)) {
			if next := g.next(changes); !slices.ContainsFunc(next, skip) {
				commands = append(commands, next...)
			}
		}
		for _, command := range commands {
			sent = append(sent, strings.TrimPrefix(command, "~"))
		}
		direct.send(sent...)
		through.send(sent...)
		for i, command := range commands {
			if want, got := normalised(command, direct.read()), normalised(command, through.read()); got != want {
				t.Fatalf("round %d, the last of %q:\n got %q\nwant %q", round, commands[:i+1], got, want)
			}
		}
	}
}

func TestRandomCommandsGetTheStoresOwnReplies(t *testing.T) {
	t.Parallel()
	const policy = "hot_keys: [{name: all, shared: true, threshold: 1/m}]\n" +
		"costs: [{base: 1, per_row: 1, per_ms: 1}]\nlimits: [{name: budget, rate: 1000000000/s, unit: request_units}]"
	reference, store := redistest.Start(t), redistest.Start(t)
	node := gateway(t, policy, store.URL())
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			g := &generator{Rand: rand.New(rand.NewPCG(seed, 0)), keyPrefix: "k"}
			compare(t, g, dial(t, reference.Addr()), dial(t, node.KV), changes, func(string) bool { return false })
		})
	}
	if n := hits(node); n < 200 {
		t.Errorf("the cache answered only %v reads", n)
	}

	t.Run("a cluster looks like one server", func(t *testing.T) {
		node := gateway(t, policy, redistest.StartCluster(t, 3, 0).URL())
		reference.Do("FLUSHALL")
		changes := []string{"HELLO 2", "HELLO 3", "FLUSHDB", "WATCH K", "UNWATCH"}
		notInCluster := func(command string) bool {
			return strings.HasPrefix(command, "MOVE") || strings.Contains(command, "'DEL'")
		}
		compare(t, &generator{Rand: rand.New(rand.NewPCG(1, 1)), keyPrefix: "{a}"}, dial(t, reference.Addr()), dial(t, node.KV), changes, notInCluster)

		split := []string{"GET", "SET", "INCR", "MGET", "MSET", "DEL", "UNLINK", "EXISTS", "DBSIZE", "~KEYS", "HSET", "HGETALL", "HELLO", "FLUSHDB"}
		compare(t, &generator{Rand: rand.New(rand.NewPCG(2, 1)), keyPrefix: "k"}, dial(t, reference.Addr()), dial(t, node.KV), changes, func(command string) bool {
			return !slices.Contains(split, strings.Fields(command)[0])
		})
	})
}
