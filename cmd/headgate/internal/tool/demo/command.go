// Package demo is `headgate demo`: a real node in front of a built-in backend,
// with traffic that shows the kinds of trouble that Headgate is for.
//
// command.go starts the node, backend.go is the service, store.go stands for Redis,
// acts.go is the script, and traffic.go and storeclient.go are the clients. The numbers
// that it prints are measured as it plays, so they differ from run to run.
package demo

import (
	"context"
	_ "embed"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/alecthomas/kong"

	"github.com/headgate-go/headgate/cmd/headgate/internal/front/admin"
	"github.com/headgate-go/headgate/cmd/headgate/internal/node"
	"github.com/headgate-go/headgate/cmd/headgate/internal/node/server"
)

//go:embed policy.yaml
var policyText []byte

const (
	anyPort = "127.0.0.1:0"
	// minDuration gives each act about a second, which its limit needs to act.
	minDuration = 5 * time.Second
	// maxDuration bounds the latencies that the results keep.
	maxDuration = time.Hour
	// lingerTime lets the node take its last sample, and an open dashboard fetch it.
	lingerTime = 3500 * time.Millisecond
)

// Command holds the flags.
type Command struct {
	Duration    time.Duration `default:"55s" help:"How long the demo plays."`
	Listen      string        `default:"127.0.0.1:8080" help:"Address of the proxy. If it is taken, a free port is used."`
	AdminListen string        `default:"127.0.0.1:9090" help:"Address of the dashboard. If it is taken, a free port is used."`
}

// Run plays the demo to its end, or until ctx ends.
func (c *Command) Run(ctx context.Context, k *kong.Context) error {
	if c.Duration < minDuration || c.Duration > maxDuration {
		return fmt.Errorf("--duration must be between %v and %v", minDuration, maxDuration)
	}
	dir, err := os.MkdirTemp("", "headgate-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	policyPath := filepath.Join(dir, "policy.yaml")
	if err := os.WriteFile(policyPath, policyText, 0o600); err != nil {
		return err
	}

	n := node.New(node.NewLogger(k.Stderr, slog.LevelError, "text"))
	defer n.Close()
	upstream, err := n.Listen("the demo's backend", "tcp", anyPort)
	if err != nil {
		return err
	}
	b := newBackend()
	n.ServeUntilClose(upstream, n.NewHTTPServer(b, node.HTTPOptions{ClientTimeout: clientTimeout}))

	storeListener, err := net.Listen("tcp", anyPort)
	if err != nil {
		return err
	}
	kv := new(store)
	n.Go(func(ctx context.Context) { kv.serve(ctx, storeListener) })

	marks := make(chan string, len(acts))
	// The settings are spelled out so that no HEADGATE_ variable can join the
	// demo to a real fleet.
	s, err := server.Start(n, server.Config{
		Policy: policyPath, Upstream: []string{"http://" + upstream.Addr().String()},
		Listen: orFreePort(c.Listen), AdminListen: orFreePort(c.AdminListen), APIListen: "off", GRPCListen: "off",
		UpstreamTimeout: clientTimeout, UpstreamMaxAge: time.Minute, ClientTimeout: clientTimeout,
		KV: server.KVFlags{
			Upstream: "redis://" + storeListener.Addr().String(), Listen: anyPort, Timeout: clientTimeout,
			MaxClients: 2 * maxInFlight, MaxClientBytes: 1 << 20, MaxTotalBytes: 64 << 20,
		},
		Node:  node.Flags{MinNodes: 1, MaxKeys: 100_000, StateDir: "off"},
		Admin: admin.Flags{Marks: marks},
	}, nil)
	if err != nil {
		return err
	}

	fmt.Fprintf(k.Stdout, "Headgate is protecting a small backend: %d workers, %v a request, %d requests a second at most.\n", workers, workTime, capacity)
	fmt.Fprintln(k.Stdout, "It also protects a built-in stand-in for Redis, which runs one command at a time.")
	fmt.Fprintf(k.Stdout, "The demo takes %v. Its results are measured as it plays.\n\n", c.Duration)
	fmt.Fprintf(k.Stdout, "  Dashboard  %s   <- open this now\n  Proxy      %s\n  Policy     %s\n", s.AdminURL, s.ProxyURL, policyPath)

	// The node runs until the last act ends, and the acts stop if the node does.
	playing, stop := context.WithCancel(ctx)
	defer stop()
	played, finish := context.WithCancel(context.Background())
	go func() {
		defer finish()
		clients := newClients(s.ProxyURL, s.KVAddr)
		defer clients.close()
		playActs(playing, k.Stdout, marks, clients, b, kv, c.Duration)
		close(marks)
		select {
		case <-playing.Done():
		case <-time.After(lingerTime):
		}
	}()
	err = n.Run(played, 0, time.Second)
	stop()
	<-played.Done()
	return err
}

// orFreePort returns address, or any free port on loopback if it cannot be had.
func orFreePort(address string) string {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return anyPort
	}
	listener.Close()
	return address
}
