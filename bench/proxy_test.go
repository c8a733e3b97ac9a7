package bench

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/headgate-go/headgate/internal/testkit/redistest"
)

// everyLayer has limits so generous that every request goes the whole way.
const everyLayer = `
priorities: [{class: critical, match: {method: POST, path: /v1/charges}}]
costs: [{base: 1, per_row: 0.1, per_kib: 0.25}]
limits:
  - {name: per-address, key: ip, rate: 1000000000/s}
  - {name: per-key, key: header.x-api-key, rate: 1000000000/s}
  - {name: budget, key: header.x-api-key, rate: 1000000000/s, unit: request_units}
shedding: {caller: header.x-api-key}
hot_keys: [{name: listings, match: {path: /listings/*}, shared: true}]
`

// keyUsedUp is everyLayer with one request an hour for each key.
var keyUsedUp = strings.Replace(everyLayer, "x-api-key, rate: 1000000000/s}", "x-api-key, rate: 1/h}", 1)

const (
	nginx = "nginx"
	// earlier is another build of Headgate, such as the last release, if BENCH_EARLIER names one.
	earlier = "earlier headgate"

	connections = 64
)

// usualFields, with Host, make eight.
const usualFields = "Host: bench\r\nUser-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 Chrome/140.0\r\n" +
	"Accept: application/json\r\nAccept-Encoding: gzip, br\r\nAccept-Language: en-GB,en;q=0.9\r\n" +
	"Connection: keep-alive\r\nReferer: https://shop.example/search\r\nX-Api-Key: key-{key}\r\n"

const checkBody = `{"attributes": {"ip": "192.0.2.1", "header.x-api-key": "key-{key}", "method": "GET", "path": "/listings/42"}}`

var (
	// coldReads ask for no path twice, so that the hot-key cache saves nothing.
	coldReads   = load{"GET /listings/{n} HTTP/1.1\r\n" + usualFields + "\r\n", http.StatusOK}
	deniedReads = load{coldReads.request, http.StatusTooManyRequests}
	hotReads    = load{"GET /listings/42 HTTP/1.1\r\n" + usualFields + "\r\n", http.StatusOK}
	smallPosts  = load{"POST /orders HTTP/1.1\r\n" + usualFields + "Content-Length: 512\r\n\r\n" + strings.Repeat("1", 512), http.StatusOK}
	checks      = load{fmt.Sprintf("POST /v1/check HTTP/1.1\r\nHost: bench\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s",
		len(strings.Replace(checkBody, "{key}", "1000", 1)), checkBody), http.StatusOK}
	questions = load{"GET /v1/auth HTTP/1.1\r\n" + usualFields + "X-Forwarded-Method: GET\r\nX-Forwarded-Uri: /listings/{n}\r\n\r\n", http.StatusOK}

	// The fast path leaves these to net/http.
	oldReads     = load{"GET /listings/{n} HTTP/1.0\r\n" + usualFields + "\r\n", http.StatusOK}
	chunkedPosts = load{"POST /orders HTTP/1.1\r\n" + usualFields + "Transfer-Encoding: chunked\r\n\r\n200\r\n" + strings.Repeat("1", 512) + "\r\n0\r\n\r\n", http.StatusOK}
)

// An opener starts a server on an address.
type opener func(address string) server

// serving starts Headgate with its limits on a Redis of its own. Only the listener of that flag is on.
func serving(b *testing.B, program, policy, listener string, flags ...string) opener {
	return func(address string) server {
		args := []string{"serve", "--policy", tempFile(b, "policy.yaml", policy), "--redis", redistest.Start(b).URL(), listener, address}
		for _, other := range []string{"--api-listen", "--grpc-listen", "--admin-listen"} {
			if other != listener {
				args = append(args, other, "off")
			}
		}
		return start(b, address, exec.Command(program, append(args, flags...)...))
	}
}

func headgateProxy(b *testing.B, program, policy, backend string) opener {
	return serving(b, program, policy, "--listen", "--upstream", "http://"+backend)
}

// eachBuild enters this tree's Headgate, and the earlier one if there is one.
func eachBuild(b *testing.B, enter func(name, program string) contender) []contender {
	contenders := []contender{enter(ours, buildHeadgate(b))}
	if program := os.Getenv("BENCH_EARLIER"); program != "" {
		contenders = append(contenders, enter(earlier, program))
	}
	return contenders
}

// againstEarlier prints a ratio if there is an earlier build.
func (r race) againstEarlier(m metric) {
	if r.turns[earlier] != nil {
		r.report(m, ours, earlier)
	}
}

func BenchmarkProxy(b *testing.B) {
	for _, row := range []struct {
		name   string
		load   load
		policy string
		nginx  nginxProxy
	}{
		{"proxied", coldReads, everyLayer, nginxProxy{}},
		{"posted", smallPosts, everyLayer, nginxProxy{}},
		{"denied", deniedReads, keyUsedUp, nginxProxy{keyUsedUp: true}},
		{"cached", hotReads, everyLayer, nginxProxy{caches: true}},
	} {
		b.Run(row.name, func(b *testing.B) {
			backend := startBackend(b)
			contenders := eachBuild(b, func(name, program string) contender {
				return row.load.underWrk(b, name, connections, headgateProxy(b, program, row.policy, backend))
			})
			contenders = append(contenders, row.load.underWrk(b, nginx, connections, row.nginx.opener(b, backend)))
			r := run(b, []metric{perSecond, serverCPU, p99}, contenders...)
			r.atMost(1.5, serverCPU, ours, nginx)
			r.againstEarlier(serverCPU)
		})
	}
}

// BenchmarkProxyOnNetHTTP measures requests that the fast path hands on.
func BenchmarkProxyOnNetHTTP(b *testing.B) {
	const bare = "httputil.ReverseProxy"
	for _, row := range []struct {
		name string
		load load
	}{{"old", oldReads}, {"chunked", chunkedPosts}} {
		b.Run(row.name, func(b *testing.B) {
			backend := startBackend(b)
			contenders := eachBuild(b, func(name, program string) contender {
				return row.load.underWrk(b, name, connections, headgateProxy(b, program, everyLayer, backend))
			})
			contenders = append(contenders, row.load.underWrk(b, bare, connections, func(address string) server {
				return start(b, address, exec.Command(build(b, ".", "./bareproxy"), address, "http://"+backend))
			}))
			r := run(b, []metric{perSecond, serverCPU, p99}, contenders...)
			r.report(serverCPU, ours, bare)
			r.againstEarlier(serverCPU)
		})
	}
}

// BenchmarkDecisionAPI sets /v1/check and forward auth beside an nginx that only says 200.
func BenchmarkDecisionAPI(b *testing.B) {
	for _, row := range []struct {
		name string
		load load
	}{{"check", checks}, {"auth", questions}} {
		b.Run(row.name, func(b *testing.B) {
			contenders := eachBuild(b, func(name, program string) contender {
				return row.load.underWrk(b, name, connections, serving(b, program, everyLayer, "--api-listen"))
			})
			contenders = append(contenders, row.load.underWrk(b, nginx, connections, func(address string) server {
				return startNginx(b, address, fmt.Sprintf(`server { listen %s backlog=4096; %s return 200; }`, address, rateLimitHeaders))
			}))
			r := run(b, []metric{perSecond, serverCPU, p99}, contenders...)
			r.report(serverCPU, ours, nginx)
			r.againstEarlier(serverCPU)
		})
	}
}

// BenchmarkProxyLatency offers both proxies half of the greatest rate that nginx reaches.
func BenchmarkProxyLatency(b *testing.B) {
	backend := startBackend(b)
	peer := nginxProxy{}.opener(b, backend)
	flatOut := coldReads.underWrk(b, nginx, connections, peer)
	rate := max(flatOut.turn()[perSecond], flatOut.turn()[perSecond]) / 2
	r := run(b, []metric{perSecond, serverCPU, median, p99},
		coldReads.atRate(b, ours, rate, headgateProxy(b, buildHeadgate(b), everyLayer, backend)),
		coldReads.atRate(b, nginx, rate, peer))
	r.atMost(2, p99, ours, nginx)
}

// BenchmarkProxyIdle measures the memory of 10,000 connections that have each made one request.
func BenchmarkProxyIdle(b *testing.B) {
	backend := startBackend(b)
	r := run(b, []metric{resident}, eachBuild(b, func(name, program string) contender {
		return coldReads.leftIdle(b, name, 10_000, headgateProxy(b, program, everyLayer, backend))
	})...)
	r.againstEarlier(resident)
}
