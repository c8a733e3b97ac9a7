//go:build clients

package kvclients

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/headgate-go/headgate/internal/testkit/nodetest"
)

// patience replaces timeouts of a few seconds, which a busy machine can pass.
const patience = 30 * time.Second

func newGoRedis(t *testing.T, v *visit, user, password string) redis.UniversalClient {
	c := redis.NewUniversalClient(&redis.UniversalOptions{
		Addrs: []string{v.addr}, IsClusterMode: v.cluster, Protocol: v.protocol,
		Username: user, Password: password, ClientName: "go-redis", ReadTimeout: patience,
	})
	t.Cleanup(func() { c.Close() })
	return c
}

func runGoRedis(t *testing.T, v *visit) {
	ctx := t.Context()
	expectError(t, newGoRedis(t, v, "", "").Ping(ctx).Err(), "NOAUTH")
	expectError(t, newGoRedis(t, v, v.user, "wrong").Ping(ctx).Err(), "WRONGPASS")
	expect[string](t, "default")(newGoRedis(t, v, "", defaultPassword).Do(ctx, "ACL", "WHOAMI").Text())

	c := newGoRedis(t, v, v.user, userPassword)
	expect[string](t, "go-redis")(c.ClientGetName(ctx).Result())
	expectError(t, c.Get(ctx, "someone-elses").Err(), "NOPERM")
	expectError(t, c.Get(ctx, v.key("missing")).Err(), redis.Nil.Error())
	check(t, c.HSet(ctx, v.key("hash"), "a", 1, "b", 2).Err())
	expect[map[string]string](t, "map[a:1 b:2]")(c.HGetAll(ctx, v.key("hash")).Result())
	large := strings.Repeat("x", 1<<20)
	check(t, c.Set(ctx, v.key("large"), large, 0).Err())
	expect[string](t, large)(c.Get(ctx, v.key("large")).Result())

	script := redis.NewScript("return redis.call('INCRBY', KEYS[1], ARGV[1]) -- " + v.user)
	expect[int](t, "2")(script.Run(ctx, c, []string{v.key("script")}, 2).Int())
	expect[int](t, "4")(script.EvalSha(ctx, c, []string{v.key("script")}, 2).Int())

	goRedisPipelinesAndScans(t, v, c)
	goRedisTransacts(t, v, c)
	goRedisWaits(t, v, c)
	goRedisIsLimited(t, v, c)
}

func goRedisPipelinesAndScans(t *testing.T, v *visit, c redis.UniversalClient) {
	ctx := t.Context()
	keys, pattern := v.spreadKeys()
	pipeline := c.Pipeline()
	var reads []*redis.StringCmd
	for _, key := range keys {
		pipeline.Set(ctx, key, key, 0)
		reads = append(reads, pipeline.Get(ctx, key))
	}
	_, err := pipeline.Exec(ctx)
	check(t, err)
	for i, read := range reads {
		expect[string](t, keys[i])(read.Result())
	}

	scan := c.Scan(ctx, 0, pattern, 100).Iterator()
	found := slices.Sorted(scan.Vals(ctx))
	expect[[]string](t, fmt.Sprint(slices.Sorted(slices.Values(keys))))(slices.Compact(found), scan.Err())
	if !v.cluster {
		expect[[]any](t, fmt.Sprint(keys))(c.MGet(ctx, keys...).Result())
		expect[int64](t, fmt.Sprint(scanned))(c.Del(ctx, keys...).Result())
	}
}

func goRedisTransacts(t *testing.T, v *visit, c redis.UniversalClient) {
	ctx := t.Context()
	key := v.key("watched")
	addTwo := func(meanwhile func() error) error {
		return c.Watch(ctx, func(tx *redis.Tx) error {
			check(t, meanwhile())
			_, err := tx.TxPipelined(ctx, func(p redis.Pipeliner) error {
				p.Incr(ctx, key)
				p.Incr(ctx, key)
				return nil
			})
			return err
		}, key)
	}
	expectError(t, addTwo(func() error { return c.Set(ctx, key, 10, 0).Err() }), redis.TxFailedErr.Error())
	check(t, addTwo(func() error { return nil }))
	expect[int](t, "12")(c.Get(ctx, key).Int())
}

func goRedisWaits(t *testing.T, v *visit, c redis.UniversalClient) {
	ctx := t.Context()
	popped := make(chan *redis.StringSliceCmd, 1)
	go func() { popped <- c.BLPop(ctx, patience, v.key("jobs")) }()
	time.Sleep(50 * time.Millisecond) // It usually blocks by then, and must work either way.
	check(t, c.RPush(ctx, v.key("jobs"), "job").Err())
	expect[[]string](t, "["+v.key("jobs")+" job]")((<-popped).Result())
	empty := &redis.XReadArgs{Streams: []string{v.key("events"), "$"}, Block: 20 * time.Millisecond}
	expectError(t, c.XRead(ctx, empty).Err(), redis.Nil.Error())

	channel := v.key("news")
	hears := func(subscription *redis.PubSub, publish func() *redis.IntCmd) {
		t.Helper()
		defer subscription.Close()
		_, err := subscription.ReceiveTimeout(ctx, patience)
		check(t, err)
		check(t, subscription.Ping(ctx))
		messages := subscription.Channel()
		check(t, publish().Err())
		nodetest.Eventually(t, "the message arrives", func() bool { return len(messages) > 0 })
		expect[string](t, "hello")((<-messages).Payload, nil)
	}
	hears(c.Subscribe(ctx, channel), func() *redis.IntCmd { return c.Publish(ctx, channel, "hello") })
	hears(c.PSubscribe(ctx, channel+"*"), func() *redis.IntCmd { return c.Publish(ctx, channel, "hello") })
	hears(c.SSubscribe(ctx, channel), func() *redis.IntCmd { return c.SPublish(ctx, channel, "hello") })
}

func goRedisIsLimited(t *testing.T, v *visit, c redis.UniversalClient) {
	ctx := t.Context()
	key := v.key("limited")
	pipeline := c.Pipeline()
	for range attempts {
		pipeline.Incr(ctx, key)
	}
	replies, _ := pipeline.Exec(ctx) // Each reply has its own error.
	for _, reply := range replies[:allowed] {
		check(t, reply.Err())
	}
	for _, reply := range replies[allowed:] {
		expectError(t, reply.Err(), "THROTTLED by limit tight")
	}

	transaction := c.TxPipeline()
	transaction.Set(ctx, v.key("half"), 1, 0)
	transaction.Incr(ctx, key)
	_, err := transaction.Exec(ctx)
	expectError(t, err, "THROTTLED")
	expect[int64](t, "0")(c.Exists(ctx, v.key("half")).Result())
}
