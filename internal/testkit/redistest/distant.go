package redistest

import (
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// Distant is an address at which a server is far away.
type Distant struct {
	Addr      string
	roundTrip atomic.Int64
	testEnded <-chan struct{}
}

// Distant returns another address of s, with the given round trip.
func (s *Server) Distant(roundTrip time.Duration) *Distant {
	d := &Distant{testEnded: s.t.Context().Done()}
	d.Move(roundTrip)
	d.Addr = serve(s.t, func(client net.Conn) {
		server, err := net.Dial("tcp", s.Addr())
		if err != nil {
			return
		}
		var both sync.WaitGroup
		both.Go(func() { d.delay(server, client) })
		d.delay(client, server)
		both.Wait()
	})
	return d
}

// MoveAway returns distant addresses of one server, or of all a cluster's. A cluster
// announces them from then on, so that clients go to no other.
func MoveAway(servers []*Server, roundTrip time.Duration) (addrs []string) {
	var announced []string
	for _, s := range servers {
		addr := s.Distant(roundTrip).Addr
		addrs = append(addrs, addr)
		if _, port, _ := net.SplitHostPort(addr); len(servers) > 1 {
			s.Do("CONFIG", "SET", "cluster-announce-bus-port", strconv.Itoa(s.port+busOffset))
			s.Do("CONFIG", "SET", "cluster-announce-port", port)
			announced = append(announced, addr+"@")
		}
	}
	for _, s := range servers {
		for _, addr := range announced {
			Await(s.t, "the cluster to announce its new addresses", func() bool {
				nodes, _ := s.Do("CLUSTER", "NODES").ToString()
				return strings.Contains(nodes, addr)
			})
		}
	}
	return addrs
}

// URL returns what to pass to redisstore.Open.
func (d *Distant) URL() string { return "redis://" + d.Addr }

// Move changes the round trip, on open connections too.
func (d *Distant) Move(roundTrip time.Duration) { d.roundTrip.Store(int64(roundTrip)) }

// delay copies each piece half a round trip after it came, and then closes to.
func (d *Distant) delay(to, from net.Conn) {
	type piece struct {
		bytes []byte
		due   time.Time
	}
	pieces := make(chan piece, 1024)
	go func() {
		defer close(pieces)
		for buffer := make([]byte, 64<<10); ; {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			pieces <- piece{append([]byte(nil), buffer[:n]...), time.Now().Add(time.Duration(d.roundTrip.Load() / 2))}
		}
	}()
	for p := range pieces {
		select {
		case <-time.After(time.Until(p.due)):
		case <-d.testEnded:
		}
		_, _ = to.Write(p.bytes) // the reader of that side notices a failure
	}
	_ = to.Close()
}

// serve handles each connection to a new loopback address, until the test ends.
func serve(t testing.TB, handle func(net.Conn)) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go func() {
				defer client.Close()
				handle(client)
			}()
		}
	}()
	return listener.Addr().String()
}
