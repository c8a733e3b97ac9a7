package kv

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/resp"
	"github.com/headgate-go/headgate/internal/redisnet"
	"github.com/headgate-go/headgate/internal/testkit/redistest"
	"github.com/headgate-go/headgate/policy"
)

const everyLayer = `
costs: [{base: 1, per_row: 0.1, per_kib: 0.25, per_ms: 1}]
limits:
  - {name: budget, key: user, rate: 1000000000/s, unit: request_units}
  - {name: no-keys, match: {command: KEYS}, rate: 0/s}
  - {name: slots, match: {kind: other}, concurrent: 100}
shedding: {caller: user, mode: shadow}
hot_keys: [{name: hot, match: {key: "*hot*"}, shared: true, threshold: 1/s}]
`

func start(t *testing.T, storeURL string) (server *Server, addr string) {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	log := slog.New(slog.DiscardHandler)
	p, err := policy.Parse("policy.yaml", []byte(everyLayer))
	must(err)
	gate, err := headgate.New(p, headgate.Options{Logger: log})
	must(err)
	t.Cleanup(gate.Close)
	upstream, err := redisnet.New(storeURL, redisnet.Options{})
	must(err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(err)
	server = New(Config{
		Gate: gate, Upstream: upstream, Logger: log,
		Timeout: time.Minute, ClientTimeout: time.Minute, MaxClients: 1000, MaxBytes: 1 << 24, MaxMemory: 1 << 28,
	})
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), 30*time.Second)
		defer cancel()
		if err := server.Shutdown(ctx); err != nil {
			t.Errorf("a session did not end: %v", err)
		}
		server.Close()
	})
	return server, listener.Addr().String()
}

// lastReplyIs reads until the input ends in a reply.
func lastReplyIs(conn net.Conn, want resp.Value) (received string, ok bool) {
	_ = conn.SetReadDeadline(time.Now().Add(30 * time.Second))
	buffer := make([]byte, 1<<16)
	for !strings.HasSuffix(received, string(want)) {
		n, err := conn.Read(buffer)
		if err != nil {
			return received, false
		}
		received += string(buffer[:n])
	}
	return received, true
}

// Clients mix every way through the gateway while their slot moves, and some leave halfway.
func TestUnrulyClientsLeaveNothingBehind(t *testing.T) {
	cluster := redistest.StartCluster(t, 3, 0)
	server, addr := start(t, cluster.URL())
	pieces := []string{
		"GET {b}hot", "GET {b}hot", "MGET {b}hot {a}hot", "SET {b}hot 1", "INCR {b}n", "KEYS *", "DBSIZE", "HELLO 3", "RESET", "LRANGE {b}l 0 -1",
		"GET {b}large", "EVAL return 1 {b}n", "MULTI\nINCR {b}n\nEXEC", "WATCH {b}n\nMULTI\nGET {b}hot\nEXEC", "MULTI\nKEYS *\nEXEC", "WAIT 0 0",
		"RPUSH {b}l x\nBLPOP {b}l 0.01", "SUBSCRIBE c\nUNSUBSCRIBE", "CLIENT SETNAME x", "CLIENT ID", "NOSUCH", "SETRANGE {b}large 1500000 x",
	}
	var clients sync.WaitGroup
	for seed := range uint64(6) {
		clients.Go(func() {
			random := rand.New(rand.NewPCG(seed, 0))
			for round := range 30 {
				conn, err := net.Dial("tcp", addr)
				if err != nil {
					t.Error(err)
					return
				}
				var script strings.Builder
				for range 1 + random.IntN(10) {
					fmt.Fprintln(&script, pieces[random.IntN(len(pieces))])
				}
				token := fmt.Sprint("token-", seed, "-", round)
				if random.IntN(4) == 0 {
					fmt.Fprint(conn, script.String(), []string{"BLPOP {b}none 0\nPING\n", "MULTI\nINCR {b}n\n", "*2\r\n$3"}[round%3])
				} else {
					fmt.Fprint(conn, script.String(), "ECHO ", token, "\n")
					if received, ok := lastReplyIs(conn, resp.Bulk(token)); !ok || strings.Count(received, "token-") != 1 {
						t.Errorf("%q got %.300q", script.String(), received)
					}
				}
				conn.Close()
			}
		})
	}
	const slotOfB = 3300
	for i := range 2 {
		redistest.Move{Slot: slotOfB, From: cluster.Primaries[i], To: cluster.Primaries[i+1]}.Run()
	}
	clients.Wait()

	redistest.Await(t, "every session ends", func() bool { return server.Stats().Clients == 0 })
	if held := server.Stats().BufferedBytes; held != 0 {
		t.Errorf("%d bytes are still counted", held)
	}
	for _, group := range server.config.Gate.Stats().Groups {
		if group.InFlight != 0 {
			t.Errorf("%d places are still held at %s", group.InFlight, group.Name)
		}
	}
}
