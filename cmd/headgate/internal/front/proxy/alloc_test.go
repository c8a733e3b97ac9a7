//go:build !race

package proxy

import (
	"io"
	"net"
	"testing"
)

const everyLayer = `
costs: [{base: 1, per_kib: 0.25}]
limits:
  - {name: per-address, key: ip, rate: 1e9/s}
  - {name: budget, key: header.x-api-key, rate: 1e9/s, unit: request_units}
  - {name: closed, match: {path: /closed}, rate: 0/s}
shedding: {caller: header.x-api-key}
hot_keys: [{name: hot, match: {path: /hot}, shared: true, ttl: 1m}]
`

// What is left is the strings that anyone may keep: each head, and a denial's explanation.
func TestTheFastPathAllocatesLittle(t *testing.T) {
	listen := func() net.Listener {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { l.Close() })
		return l
	}
	upstream, front := listen(), listen()
	go func() {
		answer, request := []byte("HTTP/1.1 200 OK\r\nCache-Control: public\r\nContent-Length: 2\r\n\r\nok"), make([]byte, 4096)
		for conn, err := upstream.Accept(); err == nil; conn, err = upstream.Accept() {
			for _, err = conn.Read(request); err == nil; _, err = conn.Read(request) {
				_, _ = conn.Write(answer)
			}
			conn.Close()
		}
	}()
	p := newProxy(t, settings{policy: everyLayer}, "http://"+upstream.Addr().String(), nil)
	serve(t, front, p, p, true)
	client, err := net.Dial("tcp", front.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()

	answer := make([]byte, 4096)
	for path, want := range map[string]float64{"/cold": 2, "/closed": 2, "/hot": 1} {
		request := []byte("GET " + path + " HTTP/1.1\r\nHost: a\r\nAccept: */*\r\nX-Api-Key: k\r\n\r\n")
		got := testing.AllocsPerRun(2000, func() {
			_, _ = client.Write(request)
			if _, err := io.ReadAtLeast(client, answer, 1); err != nil {
				t.Fatal(err)
			}
		})
		if got > want {
			t.Errorf("%s: %v allocations, want %v", path, got, want)
		}
	}
}
