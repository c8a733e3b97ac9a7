//go:build chaos

package extproc

import (
	"context"
	"net"
	"sync/atomic"
	"testing"

	extprocpb "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/headgate-go/headgate/internal/testkit/nodetest"
)

func TestAHundredThousandStreamsThatEndAtAnyPointLeakNothing(t *testing.T) {
	endStreamsAtEveryPoint(t, 100_000)
}

// mutedConn is a connection that stays open, but sends nothing while it is muted.
type mutedConn struct {
	net.Conn
	muted *atomic.Bool
}

func (c mutedConn) Write(p []byte) (int, error) {
	if c.muted.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func TestAnEnvoyThatHangsLosesItsSlotsAndAQuietOneKeepsThem(t *testing.T) {
	t.Parallel()
	n := nodetest.Start(t, "limits: {name: one, key: path, concurrent: 1}")
	var muted atomic.Bool
	conn, err := grpc.NewClient(n.GRPC, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			c, err := new(net.Dialer).DialContext(ctx, "tcp", address)
			return mutedConn{c, &muted}, err
		}))
	must(t, err)
	defer conn.Close()
	admits := func(client extprocpb.ExternalProcessorClient, path string) bool {
		_, status, err := play(t.Context(), client, requestHeaders("GET", path))
		must(t, err)
		return status == 0
	}
	other := dial(t, n)
	if !admits(dial(t, n), "/quiet") || !admits(extprocpb.NewExternalProcessorClient(conn), "/hung") || admits(other, "/hung") {
		t.Fatal("the slots are not taken")
	}
	muted.Store(true)
	nodetest.Eventually(t, "the slot is free", func() bool { return admits(other, "/hung") })
	if admits(other, "/quiet") {
		t.Error("a long request lost its slot")
	}
}
