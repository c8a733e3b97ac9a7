package bench

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/policy"
)

// BenchmarkInventedKeys puts a million invented keys to a gate, each of which it
// asks a billing service about, while known callers go on. It stores only a few
// buckets, so that what grows is the lookup's own memory.
func BenchmarkInventedKeys(b *testing.B) {
	const (
		invented = 1_000_000
		flooders = 64
		// mostGrowth is the 8 MiB of unknown keys, and room for the buckets and connections.
		mostGrowth = 16 << 20
	)
	section := fmt.Sprintf("lookups: [{name: customer, key: header.x-api-key, url: %q, ttl: 10s}]", startQuickBilling(b))
	gate := gateInMemory(b, section+limitByLookup, headgate.Options{MaxKeys: 10_000, Logger: slog.New(slog.DiscardHandler)})
	decide := func(key string) headgate.Decision {
		pass, d := gate.Enter(b.Context(), headgate.Request{Attributes: policy.Map{"header.x-api-key": key}})
		pass.Done(headgate.Usage{})
		return d
	}
	// timeKnownCallers asks for one known caller each millisecond.
	timeKnownCallers := func(goesOn func(i int) bool) (micros series) {
		for i := 0; goesOn(i); i++ {
			key := knownKey(i)
			start := time.Now()
			d := decide(key)
			micros = append(micros, float64(time.Since(start))/float64(time.Microsecond))
			if !d.Allowed || d.Limits()[0].Rate.N == 1 {
				b.Errorf("%s lost its plan", key)
				break
			}
			time.Sleep(time.Millisecond)
		}
		return micros
	}
	for i := range knownCallers {
		decide(knownKey(i))
	}
	calm := timeKnownCallers(func(i int) bool { return i < knownCallers })
	before := liveHeap()

	var sent atomic.Int64
	var flood sync.WaitGroup
	start := time.Now()
	for range flooders {
		flood.Go(func() {
			for i := sent.Add(1); i <= invented; i = sent.Add(1) {
				decide(fmt.Sprintf("sk_live_%032d", i))
			}
		})
	}
	flooded := timeKnownCallers(func(int) bool { return sent.Load() < invented })
	flood.Wait()
	took := time.Since(start)
	growth := liveHeap() - before

	b.ReportMetric(0, "ns/op")
	fmt.Printf("\n%s\n  %d keys were looked up in %.0f s, and the heap grew by %.1f MiB\n",
		b.Name(), gate.Stats().Callers.Lookups[0].Unknown, took.Seconds(), growth/(1<<20))
	fmt.Printf("  a known caller took %.1f µs at the median and %.0f µs at p99; before the flood, %.1f and %.0f\n",
		flooded.median(), flooded.quantile(0.99), calm.median(), calm.quantile(0.99))
	if growth > mostGrowth {
		b.Errorf("the heap may grow by %d MiB", mostGrowth>>20)
	}
}

// startQuickBilling returns the URL of a service that knows each knownKey. It parses
// no HTTP, since it shares the CPU with what is measured.
func startQuickBilling(b *testing.B) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(b, err)
	b.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go answerLookups(conn)
		}
	}()
	return "http://" + listener.Addr().String()
}

func answerLookups(conn net.Conn) {
	defer conn.Close()
	requests := bufio.NewReader(conn)
	for {
		request, err := requests.ReadSlice('}') // the end of its body
		if err != nil {
			return
		}
		answer := "HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n"
		if _, id, known := bytes.Cut(request, []byte(`"key-`)); known {
			body := `{"rate": "1000000000/s", "id": "` + string(id)
			answer = fmt.Sprintf("HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
		}
		if _, err := io.WriteString(conn, answer); err != nil {
			return
		}
	}
}
