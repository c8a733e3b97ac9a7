//go:build !race

package kv

import (
	"bytes"
	"io"
	"net"
	"testing"

	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/resp"
	"github.com/headgate-go/headgate/internal/testkit/redistest"
)

func TestQuickCommandsAllocateNothing(t *testing.T) {
	_, addr := start(t, redistest.Start(t).URL())
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	commands := bytes.Repeat(append(resp.Encode("SET", "k", "v"), resp.Encode("GET", "k")...), 8)
	want := bytes.Repeat([]byte("+OK\r\n$1\r\nv\r\n"), 8)
	got := make([]byte, len(want))
	exchange := func() {
		_, _ = conn.Write(commands)
		if _, err := io.ReadFull(conn, got); err != nil || !bytes.Equal(got, want) {
			t.Fatalf("got %q, %v", got, err)
		}
	}
	for range 100 {
		exchange()
	}
	if n := testing.AllocsPerRun(200, exchange); n > 0 {
		t.Errorf("a pipeline of 16 makes %v allocations", n)
	}
}
