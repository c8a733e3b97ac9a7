package bench

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"

	"github.com/headgate-go/headgate/internal/store"
	"github.com/headgate-go/headgate/internal/testkit/redistest"
	"github.com/headgate-go/headgate/limit"
	"github.com/headgate-go/headgate/redisstore"
)

const (
	redisKeys = 100_000
	// Flat out, there are enough callers that neither side waits for want of them.
	nearCallers, farCallers = 256, 1024
	farAway                 = 2 * time.Millisecond

	redisCalls metric = "calls/1,000"
)

var (
	hundredASecond = limit.Rate{N: 100, Per: time.Second}
	thousandAnHour = limit.Rate{N: 1000, Per: time.Hour}
)

// A deployment is Redis servers, and the addresses at which clients reach them.
type deployment struct {
	servers []*redistest.Server
	addrs   []string
}

func startRedis(b *testing.B, shards int, roundTrip time.Duration) (d deployment) {
	if shards == 1 {
		d.servers = []*redistest.Server{redistest.Start(b)}
	} else {
		d.servers = redistest.StartCluster(b, shards, 0).Primaries
	}
	for _, s := range d.servers {
		d.addrs = append(d.addrs, s.Addr())
	}
	if roundTrip > 0 {
		d.addrs = redistest.MoveAway(d.servers, roundTrip)
	}
	return d
}

func (d deployment) gauges(b *testing.B) figures {
	f := figures{}
	for _, s := range d.servers {
		f[redisCPU] += redisMicros(b, s)
	}
	return f
}

func redisFigure(b *testing.B, s *redistest.Server, field string) float64 {
	v, err := strconv.ParseFloat(s.Info(field), 64)
	must(b, err)
	return v
}

// redisMicros returns the CPU time that a server has used.
func redisMicros(b *testing.B, s *redistest.Server) float64 {
	return 1e6 * (redisFigure(b, s, "used_cpu_user") + redisFigure(b, s, "used_cpu_sys"))
}

func (d deployment) open(b *testing.B, namespace string) *redisstore.Store {
	// A stall of the machine must not turn into quick local answers.
	s, err := redisstore.Open("redis://"+d.addrs[0], redisstore.Options{Namespace: namespace, Timeout: 2 * time.Second})
	must(b, err)
	b.Cleanup(func() { must(b, s.Close()) })
	return s
}

// callsOf returns the operations on buckets that a store has sent.
func callsOf(s *redisstore.Store) (calls float64) {
	for _, shard := range store.Unwrap(s).(store.Fleet).Shards() {
		calls += float64(shard.Calls)
	}
	return calls
}

// headgate enters a limiter in one mode, which is also its name.
func (d deployment) headgate(b *testing.B, mode limit.Consistency, rate limit.Rate, w workload, l crowd) contender {
	s := d.open(b, string(mode))
	ask := headgateLimiter(b, limit.Config{Name: "bench", Rate: rate, Consistency: mode}, limit.Options{Store: s})
	gauges := func() figures {
		f := d.gauges(b)
		f[redisCalls] = 1000 * callsOf(s)
		return f
	}
	if mode == limit.Exact {
		return contender{string(mode), w.steady(b, l, steadyTime/5, ask, gauges)}
	}
	turn := w.steady(b, l, settleTime, ask, gauges)
	return contender{string(mode), func() figures {
		defer time.Sleep(settleTime) // or its last calls would fall in another's turn
		return turn()
	}}
}

// A pipelining is a setting of go-redis's AutoPipeline.
// Each is what go-redis advises for some load.
type pipelining struct {
	name    string
	options redis.AutoPipelineOptions
}

var pipelinings = []pipelining{
	{"redis_rate, pipelined", *redis.DefaultBlockingAutoPipelineOptions()},
	{"redis_rate, 4 pipelines", redis.AutoPipelineOptions{MaxBatchSize: 300, MaxConcurrentBatches: 4, Unordered: true, MaxFlushDelay: 100 * time.Microsecond}},
	{"redis_rate, full duplex", redis.AutoPipelineOptions{MaxBatchSize: 300, FullDuplex: true}},
}

func (d deployment) redisRate(b *testing.B, p pipelining, rate limit.Rate) decide {
	var client interface {
		AutoPipelineWithOptions(*redis.AutoPipelineOptions) (*redis.AutoPipeliner, error)
		Close() error
	}
	if len(d.addrs) == 1 {
		client = redis.NewClient(&redis.Options{Addr: d.addrs[0]})
	} else {
		client = redis.NewClusterClient(&redis.ClusterOptions{Addrs: d.addrs})
	}
	b.Cleanup(func() { must(b, client.Close()) })
	pipeline, err := client.AutoPipelineWithOptions(&p.options)
	must(b, err)
	l := redis_rate.NewLimiter(pipeline)
	ctx, rule := context.Background(), redis_rate.Limit{Rate: int(rate.N), Period: rate.Per, Burst: int(rate.N)}
	return func(key string) bool {
		result, err := l.Allow(ctx, key, rule)
		if err != nil {
			b.Error(err)
			return false
		}
		return result.Allowed > 0
	}
}

// race runs Headgate's modes and redis_rate's settings. It returns the setting that
// decided most, and the one that cost Redis least.
func (d deployment) race(b *testing.B, rate limit.Rate, w workload, l crowd, modes ...limit.Consistency) (r race, fastest, cheapest string) {
	var contenders []contender
	for _, mode := range modes {
		contenders = append(contenders, d.headgate(b, mode, rate, w, l))
	}
	var peers []string
	for i, p := range pipelinings {
		ask, prefix := d.redisRate(b, p, rate), strconv.Itoa(i) // so that each has its own buckets
		turn := w.steady(b, l, steadyTime/5, func(key string) bool { return ask(prefix + key) }, func() figures { return d.gauges(b) })
		peers = append(peers, p.name)
		contenders = append(contenders, contender{p.name, func() figures {
			f := turn()
			f[redisCalls] = 1000
			return f
		}})
	}
	r = runRounds(b, min(*rounds, 3), []metric{perSecond, redisCPU, clientCPU, redisCalls, p99, admitted}, contenders...)
	fastest = slices.MaxFunc(peers, func(x, y string) int {
		return int(r.series(x, perSecond).median() - r.series(y, perSecond).median())
	})
	return r, fastest, r.least(redisCPU, peers...)
}

// BenchmarkUniform has 100,000 equally quiet keys at 100/s, on each kind of Redis.
func BenchmarkUniform(b *testing.B) {
	const eventual, exact = string(limit.Eventual), string(limit.Exact)
	for _, row := range []struct {
		name      string
		shards    int
		roundTrip time.Duration
		load      crowd
	}{
		{"standalone/loopback/flat-out", 1, 0, crowd{nearCallers, 0}},
		{"standalone/2ms/flat-out", 1, farAway, crowd{farCallers, 0}},
		{"cluster/loopback/flat-out", 3, 0, crowd{nearCallers, 0}},
		{"cluster/2ms/flat-out", 3, farAway, crowd{farCallers, 0}},
		{"standalone/loopback/paced", 1, 0, crowd{nearCallers, 20_000}},
		{"cluster/2ms/paced", 3, farAway, crowd{nearCallers, 20_000}},
	} {
		b.Run(row.name, func(b *testing.B) {
			r, fastest, cheapest := startRedis(b, row.shards, row.roundTrip).race(b, hundredASecond, uniform(redisKeys), row.load, limit.Eventual, limit.Exact)
			if row.load.pace == 0 {
				r.atLeast(3, perSecond, eventual, fastest)
				r.atLeast(2, perSecond, exact, fastest)
			}
			r.atMost(1.0/3, redisCPU, eventual, cheapest)
			r.report(redisCPU, exact, cheapest)
		})
	}
}

// BenchmarkBusy has callers that use much of their limit, or far more.
func BenchmarkBusy(b *testing.B) {
	for _, row := range []struct {
		name string
		rate limit.Rate
		keys workload
		load crowd
	}{
		{"one/80%", hundredASecond, oneKey(), crowd{4, 80}},
		{"one/80%", limit.Rate{N: 10_000, Per: time.Second}, oneKey(), crowd{16, 8000}},
		{"one/flood", hundredASecond, oneKey(), crowd{nearCallers, 20_000}},
		{"zipf/paced", thousandAnHour, zipf(redisKeys), crowd{nearCallers, 20_000}},
	} {
		b.Run(fmt.Sprintf("%s/%g-per-%v", row.name, row.rate.N, row.rate.Per), func(b *testing.B) {
			r, _, cheapest := startRedis(b, 1, 0).race(b, row.rate, row.keys, row.load, limit.Leased, limit.Eventual)
			r.report(redisCPU, string(limit.Leased), cheapest)
			r.report(redisCPU, string(limit.Eventual), cheapest)
		})
	}
}

// BenchmarkRedisBytes uses each key twice, so that its usage is no whole number.
func BenchmarkRedisBytes(b *testing.B) {
	const packed, peer = "headgate, expected_keys", "redis_rate"
	// A slow limit, so that no bucket is full again and expires meanwhile.
	rate := limit.Rate{N: 60, Per: time.Hour}
	w := newWorkload(redisKeys, 1, func() int { return 0 })
	stored := func(name string, open func(deployment) decide) contender {
		d := startRedis(b, 1, 0)
		ask, s := open(d), d.servers[0]
		ask("first") // loads the script
		used := func() float64 { return redisFigure(b, s, "used_memory") - redisFigure(b, s, "mem_clients_normal") }
		empty := used()
		w.prime(nearCallers, ask)
		w.prime(nearCallers, ask)
		bytes := (used() - empty) / redisKeys
		return contender{name, func() figures { return figures{keyBytes: bytes} }}
	}
	expecting := func(keys int64) func(deployment) decide {
		c := limit.Config{Name: "bench", Rate: rate, Consistency: limit.Exact, ExpectedKeys: keys}
		return func(d deployment) decide { return headgateLimiter(b, c, limit.Options{Store: d.open(b, "")}) }
	}
	r := run(b, []metric{keyBytes},
		stored(ours, expecting(0)),
		stored(packed, expecting(redisKeys)),
		stored(peer, func(d deployment) decide { return d.redisRate(b, pipelinings[0], rate) }))
	r.atMost(1, keyBytes, ours, peer)
	r.within(40, keyBytes, packed)
}
