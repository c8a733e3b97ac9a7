package bench

import (
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/headgate-go/headgate/internal/testkit/redistest"
)

const twemproxy = "twemproxy"

// everyKVLayer is the manual's example, with a budget that is never spent.
const everyKVLayer = `
priorities:
  - {class: critical, match: {user: checkout}}
  - {class: low, match: {user: batch}}
costs: [{base: 1, per_row: 0.1, per_kib: 0.25, per_ms: 1}]
limits:
  - {name: budget, key: user, rate: 1000000000/s, unit: request_units}
  - {name: no-keys, match: {command: KEYS}, rate: 0/s}
shedding: {caller: user}
hot_keys: [{name: listings, match: {key: "listing:*"}, shared: true}]
`

// BenchmarkKV has 50 clients of redis-benchmark read a million keys at random.
// They match the hot-key rule but none is hot, so every GET reaches the store.
func BenchmarkKV(b *testing.B) {
	program := buildHeadgate(b)
	for _, row := range []struct {
		depth, reads int
		target       float64
	}{{1, 100_000, 1.5}, {16, 500_000, 1}} {
		b.Run(fmt.Sprint("depth-", row.depth), func(b *testing.B) {
			store := redistest.Start(b)
			reading := func(name, address string, proxy server) contender {
				host, port, _ := net.SplitHostPort(address)
				return contender{name, func() figures {
					before := proxy.micros()
					// It stops with a failure at the first error reply.
					out, err := exec.Command("redis-benchmark", "-h", host, "-p", port, "-q", "-c", "50", "-r", "1000000",
						"-n", strconv.Itoa(row.reads), "-P", strconv.Itoa(row.depth), "GET", "listing:__rand_int__").CombinedOutput()
					if err != nil {
						b.Fatalf("%s: %v\n%s", name, err, out)
					}
					return figures{serverCPU: (proxy.micros() - before) / float64(row.reads)}
				}}
			}
			gateway, peer := freeAddress(b), freeAddress(b)
			r := run(b, []metric{serverCPU},
				reading(ours, gateway, start(b, gateway, exec.Command(program, "serve", "--policy", tempFile(b, "policy.yaml", everyKVLayer),
					"--kv-upstream", store.URL(), "--kv-listen", gateway, "--api-listen", "off", "--grpc-listen", "off", "--admin-listen", "off"))),
				reading(twemproxy, peer, start(b, peer, nutcracker(b, peer, store.Addr()))))
			r.atMost(row.target, serverCPU, ours, twemproxy)
		})
	}
}

// nutcracker has the smallest buffers, which suit short commands best.
func nutcracker(b *testing.B, address, store string) *exec.Cmd {
	pool := fmt.Sprintf("pool:\n  listen: %s\n  redis: true\n  preconnect: true\n  servers:\n    - %s:1\n", address, store)
	return exec.Command("nutcracker", "--conf-file", tempFile(b, "pool.yml", pool), "--mbuf-size", "512", "--output", filepath.Join(b.TempDir(), "log"),
		"--stats-addr", "127.0.0.1", "--stats-port", strconv.Itoa(redistest.Port(b)))
}
