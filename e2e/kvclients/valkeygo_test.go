//go:build clients

package kvclients

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/headgate-go/headgate/internal/testkit/nodetest"
)

// newValkeyGo leaves client-side caching and auto-pipelining on.
func newValkeyGo(t *testing.T, v *visit, user, password string) (valkey.Client, error) {
	option := valkey.ClientOption{
		InitAddress: []string{v.addr}, Username: user, Password: password, ConnWriteTimeout: patience,
		// Left alone, the client finds out for itself whether the store is a cluster.
		ForceSingleClient: v.isCluster() && !v.cluster,
	}
	option.Dialer.Timeout = patience
	c, err := valkey.NewClient(option)
	if err == nil {
		t.Cleanup(c.Close)
	}
	return c, err
}

func runValkeyGo(t *testing.T, v *visit) {
	ctx := t.Context()
	_, err := newValkeyGo(t, v, v.user, "wrong")
	expectError(t, err, "WRONGPASS")
	other, err := newValkeyGo(t, v, "", defaultPassword)
	check(t, err)
	c, err := newValkeyGo(t, v, v.user, userPassword)
	check(t, err)
	if isCluster := c.Mode() == valkey.ClientModeCluster; isCluster != v.cluster {
		t.Fatalf("the client's mode is %s", c.Mode())
	}
	expectError(t, c.Do(ctx, c.B().Get().Key("someone-elses").Build()).Error(), "NOPERM")

	script := valkey.NewLuaScript("return redis.call('INCRBY', KEYS[1], ARGV[1]) -- " + v.user)
	for _, want := range []string{"2", "4"} {
		expect[int64](t, want)(script.Exec(ctx, c, []string{v.key("script")}, []string{"2"}).AsInt64())
	}

	valkeyGoPipelinesAndScans(t, v, c)
	valkeyGoCaches(t, v, c, other)
	valkeyGoTransacts(t, v, c)
	valkeyGoWaits(t, v, c)

	for i := range attempts {
		if err := c.Do(ctx, c.B().Incr().Key(v.key("limited")).Build()).Error(); i < allowed {
			check(t, err)
		} else {
			expectError(t, err, "THROTTLED by limit tight")
		}
	}
}

func valkeyGoPipelinesAndScans(t *testing.T, v *visit, c valkey.Client) {
	ctx := t.Context()
	keys, pattern := v.spreadKeys()
	var writers sync.WaitGroup
	for _, key := range keys {
		writers.Go(func() { // The client makes pipelines of these.
			replies := c.DoMulti(ctx, c.B().Set().Key(key).Value(key).Build(), c.B().Get().Key(key).Build())
			if got, err := replies[1].ToString(); got != key {
				t.Errorf("%s holds %q: %v", key, got, err)
			}
		})
	}
	writers.Wait()
	values, err := valkey.MGetCache(c, ctx, time.Minute, keys)
	check(t, err)
	for _, key := range keys {
		value := values[key]
		expect[string](t, key)(value.ToString())
	}

	scan := valkey.NewScanner(func(cursor uint64) (valkey.ScanEntry, error) {
		return c.Do(ctx, c.B().Scan().Cursor(cursor).Match(pattern).Count(100).Build()).AsScanEntry()
	})
	found := slices.Compact(slices.Sorted(scan.Iter()))
	expect[[]string](t, fmt.Sprint(slices.Sorted(slices.Values(keys))))(found, scan.Err())
}

// valkeyGoCaches checks that the client keeps replies, and hears of writes on every shard.
func valkeyGoCaches(t *testing.T, v *visit, c, other valkey.Client) {
	ctx := t.Context()
	keys, _ := v.spreadKeys()
	for i, key := range keys[:10] {
		read := func() valkey.ValkeyResult { return c.DoCache(ctx, c.B().Get().Key(key).Cache(), time.Hour) }
		expect[string](t, key)(read().ToString())
		if !read().IsCacheHit() {
			t.Fatalf("the client did not keep %s", key)
		}
		check(t, other.Do(ctx, other.B().Set().Key(key).Value(strconv.Itoa(i)).Build()).Error())
		nodetest.Eventually(t, "the client hears of the write", func() bool {
			got, _ := read().ToString()
			return got == strconv.Itoa(i)
		})
	}
}

func valkeyGoTransacts(t *testing.T, v *visit, c valkey.Client) {
	ctx := t.Context()
	key := v.key("watched")
	increment := func(meanwhile valkey.Completed) error {
		return c.Dedicated(func(d valkey.DedicatedClient) error {
			check(t, d.Do(ctx, d.B().Watch().Key(key).Build()).Error())
			check(t, c.Do(ctx, meanwhile).Error())
			return d.DoMulti(ctx, d.B().Multi().Build(), d.B().Incr().Key(key).Build(), d.B().Exec().Build())[2].Error()
		})
	}
	expectError(t, increment(c.B().Set().Key(key).Value("10").Build()), valkey.Nil.Error())
	check(t, increment(c.B().Ping().Build()))
	expect[string](t, "11")(c.Do(ctx, c.B().Get().Key(key).Build()).ToString())
}

func valkeyGoWaits(t *testing.T, v *visit, c valkey.Client) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	popped := make(chan valkey.ValkeyResult, 1)
	go func() { popped <- c.Do(ctx, c.B().Blpop().Key(v.key("jobs")).Timeout(patience.Seconds()).Build()) }()
	time.Sleep(50 * time.Millisecond) // It usually blocks by then, and must work either way.
	check(t, c.Do(ctx, c.B().Rpush().Key(v.key("jobs")).Element("job").Build()).Error())
	expect[[]string](t, "["+v.key("jobs")+" job]")((<-popped).AsStrSlice())

	// These subscriptions share their connection with ordinary commands.
	hears := func(subscribe valkey.Completed, publish func() valkey.Completed) {
		t.Helper()
		heard := make(chan string, 1)
		go func() {
			_ = c.Receive(ctx, subscribe, func(m valkey.PubSubMessage) { // It ends with ctx.
				select {
				case heard <- m.Message:
				default:
				}
			})
		}()
		nodetest.Eventually(t, "a message arrives", func() bool {
			check(t, c.Do(ctx, publish()).Error())
			return len(heard) > 0
		})
		expect[string](t, "hello")(<-heard, nil)
	}
	channel := v.key("news")
	hears(c.B().Subscribe().Channel(channel).Build(), func() valkey.Completed { return c.B().Publish().Channel(channel).Message("hello").Build() })
	hears(c.B().Ssubscribe().Channel(channel).Build(), func() valkey.Completed { return c.B().Spublish().Channel(channel).Message("hello").Build() })
}
