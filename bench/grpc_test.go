package bench

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/proto"

	"github.com/headgate-go/headgate/internal/testkit/redistest"
)

const (
	grpcCallers = 64
	grpcKeys    = 100_000
	// grpcTurn is long enough for a process's CPU time, which is known only to 10 ms.
	grpcTurn = 800 * time.Millisecond

	dropIn         = "headgate envoy"
	dropInLeased   = "headgate envoy, leased"
	dropInEventual = "headgate envoy, eventual"
	ownPolicy      = "headgate serve"
	ratelimit      = "envoyproxy/ratelimit"
	gubernator     = "gubernator"

	deniedShare metric = "denied %"
)

// A service is a running gRPC server, and how to ask it about a key.
type service struct {
	server
	address string
	// redis is nil if the service keeps its counts in memory.
	redis *redistest.Server
	ask   func(conn *grpc.ClientConn, key string) (allowed bool, err error)
}

// A grpcLoad is who calls, how often, and under which limit.
type grpcLoad struct {
	name  string
	keys  func() workload
	count int
	per   time.Duration
	// pace is the calls a second, or zero for as many as the server can answer.
	pace int
	// denies means that some keys go over the limit. Otherwise a denial fails the benchmark.
	denies bool
}

// invoke gives each call a deadline, as Envoy does, which the server must then track.
func invoke(conn *grpc.ClientConn, method string, request, response proto.Message) error {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	return conn.Invoke(ctx, method, request, response)
}

// overGRPC enters a service. All callers share a connection, like the requests
// of one Envoy worker, and its windows are fixed, like Envoy's.
//
// A turn is charged all the CPU since the end of the last one. So what a server does
// after its callers have stopped, such as handing back leases, is part of its cost.
func overGRPC(b *testing.B, name string, load grpcLoad, w workload, s service) contender {
	const window = 16 << 20
	conn, err := grpc.NewClient(s.address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy(),
		grpc.WithStaticStreamWindowSize(window), grpc.WithStaticConnWindowSize(window))
	must(b, err)
	b.Cleanup(func() { must(b, conn.Close()) })
	redistest.Await(b, name+" decides", func() bool {
		_, err := s.ask(conn, "ready")
		return err == nil
	})

	var next int // in the workload
	var inServer, inRedis float64
	return contender{name, func() figures {
		var denied, failed atomic.Int64
		millis, elapsed := callForATurn(load.pace, func(i int) {
			allowed, err := s.ask(conn, w.order[(next+i)%len(w.order)])
			if err != nil && failed.Add(1) == 1 {
				b.Errorf("%s: %v", name, err)
			}
			if !allowed {
				denied.Add(1)
			}
		})
		next += len(millis)
		// How much of a paced load is denied depends on whether the machine keeps up.
		if load.pace == 0 && (denied.Load() > 0) != load.denies {
			b.Errorf("%s denied %d of %d calls", name, denied.Load(), len(millis))
		}
		n := float64(len(millis))
		f := figures{perSecond: n / elapsed.Seconds(), p99: millis.quantile(0.99), deniedShare: 100 * float64(denied.Load()) / n}
		serverBefore, redisBefore := inServer, inRedis
		inServer = s.micros()
		if s.redis != nil {
			inRedis = redisMicros(b, s.redis)
		}
		f[serverCPU] = (inServer - serverBefore) / n
		f[redisCPU] = (inRedis - redisBefore) / n
		f[totalCPU] = f[serverCPU] + f[redisCPU]
		return f
	}}
}

// callForATurn has the callers make calls, numbered from zero, and returns how long each took.
func callForATurn(pace int, call func(i int)) (millis series, elapsed time.Duration) {
	var calls atomic.Int64
	var all sync.WaitGroup
	byCaller := make([]series, grpcCallers)
	began := time.Now()
	for caller := range byCaller {
		all.Go(func() {
			for time.Since(began) < grpcTurn {
				i := int(calls.Add(1) - 1)
				if pace > 0 {
					time.Sleep(time.Duration(i)*time.Second/time.Duration(pace) - time.Since(began))
				}
				start := time.Now()
				call(i)
				byCaller[caller] = append(byCaller[caller], 1000*time.Since(start).Seconds())
			}
		})
	}
	all.Wait()
	return slices.Concat(byCaller...), time.Since(began)
}

var grpcLoads = []grpcLoad{
	{name: "uniform", keys: func() workload { return uniform(grpcKeys) }, count: 100, per: time.Second},
	{name: "hourly", keys: func() workload { return uniform(grpcKeys) }, count: 1000, per: time.Hour},
	// It is paced so that every server has the same share of denials.
	{name: "zipf", keys: func() workload { return zipf(grpcKeys) }, count: 100, per: time.Second, pace: 5000, denies: true},
	{name: "site", keys: oneKey, count: 100_000, per: time.Second},
	{name: "flood", keys: oneKey, count: 100, per: time.Second, denies: true},
}

func BenchmarkEnvoy(b *testing.B) {
	headgate := buildHeadgate(b)
	ratelimitProgram := install(b, "github.com/envoyproxy/ratelimit/src/service_cmd", "v1.4.1-0.20260122083618-3fb702589d36")
	gubernatorProgram := install(b, "github.com/gubernator-io/gubernator/v2/cmd/gubernator", "v2.13.0")
	for _, load := range grpcLoads {
		b.Run(load.name, func(b *testing.B) {
			w := load.keys()
			enter := func(name string, s service) contender { return overGRPC(b, name, load, w, s) }
			r := run(b, []metric{perSecond, totalCPU, serverCPU, redisCPU, p99, deniedShare},
				enter(ownPolicy, startServe(b, headgate, load)),
				enter(dropIn, startDropIn(b, headgate, load, "exact")),
				enter(dropInLeased, startDropIn(b, headgate, load, "leased")),
				enter(dropInEventual, startDropIn(b, headgate, load, "eventual")),
				enter(ratelimit, startRatelimit(b, ratelimitProgram, load)),
				enter(gubernator, startGubernator(b, gubernatorProgram, load)))
			for _, ours := range []string{ownPolicy, dropIn, dropInLeased} {
				r.report(totalCPU, ours, ratelimit)
			}
			if len(w.distinct) > 1 && load.pace == 0 {
				r.atMost(0.45, totalCPU, dropInEventual, ratelimit)
			} else {
				r.report(totalCPU, dropInEventual, ratelimit)
			}
		})
	}
}
