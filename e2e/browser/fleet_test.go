//go:build tools

package browser

import (
	"fmt"
	"testing"
	"time"

	"github.com/headgate-go/headgate/internal/testkit/certtest"
	"github.com/headgate-go/headgate/internal/testkit/nodetest"
	"github.com/headgate-go/headgate/internal/testkit/redistest"
)

const perUser = "limits: [{name: per-user, key: user, rate: 6/h}]"

func startFleet(t *testing.T, size int, policy, redis string, flags ...string) (nodes []*nodetest.Node) {
	t.Helper()
	for range size {
		nodes = append(nodes, nodetest.Start(t, policy, append(flags, "--redis", redis, "--store-timeout", "2s")...))
	}
	return nodes
}

func TestAnIdleNodeShowsTheFleetsTotalsAndHeaviestCallers(t *testing.T) {
	t.Parallel()
	nodes := startFleet(t, 3, perUser, redistest.Start(t).URL())
	page := openDashboard(t, nodes[2].Admin)
	page.shows("#scope", "The fleet", "3 nodes", "s old")
	page.lacks("#scope", "not reporting")

	check(t, nodes[0], 30, "user", "ann")
	check(t, nodes[1], 40, "user", "ann")
	check(t, nodes[1], 10, "user", "bob")
	sent := time.Now()
	page.matches("#callers", `per-user · rate limited 64 .* 4 \d+ s ago`)
	page.matches("#tiles", `Allowed .* 12 in the time shown .* Limited .* 68 in the time shown`)
	t.Logf("the page had the totals and the callers after %v", time.Since(sent))
	page.lacks("#callers", "ann") // This node has never seen the value.

	page.search("ann")
	page.matches("#found", `user=ann .* per-user 6/hour.* 0 .*rate limited.* Last denied by per-user \d+ s ago on .*; 64 in 5 minutes`)
	page.screenshot("fleet")

	page.MustElement("#node").MustSelect("This node")
	page.shows("#callers", "Nobody has been limited")
	page.lacks("#tiles", "68")
}

func TestADashboardOpenedLaterHasTheFleetsPast(t *testing.T) {
	t.Parallel()
	nodes := startFleet(t, 2, perUser, redistest.Start(t).URL())
	check(t, nodes[0], 10, "user", "ann")
	check(t, nodes[1], 10, "user", "ann")
	time.Sleep(20 * time.Second) // longer than any summary reaches back
	page := openDashboard(t, nodes[0].Again("--state-dir", "off").Admin)
	page.MustElement(`[data-seconds="300"]`).MustClick()
	page.matches("#tiles", `Limited .* 14 in the time shown`)
}

func TestWithoutRedisThePageSaysThatItShowsOneNode(t *testing.T) {
	t.Parallel()
	authority := certtest.NewAuthority(t)
	pair := authority.Issue(t, "node")
	node := nodetest.Start(t, perUser, "--tls-cert", pair.CertFile, "--tls-key", pair.KeyFile, "--tls-listeners", "admin", "--admin-token", "admin-token")
	check(t, node, 9, "user", "ann")

	// The listener has TLS, too.
	page := openDashboard(t, node.Admin)
	if protocol := page.MustEval(`() => location.protocol`).Str(); protocol != "https:" {
		t.Fatalf("the page came over %s", protocol)
	}
	page.signIn("admin-token")
	page.shows("#scope", "Without Redis, this page shows one node")
	page.search("ann")
	page.shows("#found", "user=ann", "3 in 5 minutes")
}

func TestWhileRedisIsDownTheOtherNodesAreOnlyLastKnown(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	nodes := startFleet(t, 3, perUser, redis.URL())
	page := openDashboard(t, nodes[0].Admin)
	page.shows("#nodes-title", "Live nodes")
	page.matches("#nodes", `(\d s old.*){3}`)

	redis.Kill()
	nodes[2].Kill()
	for _, node := range nodes[:2] {
		node.WritePolicy("limits: [{name: per-user, key: user, rate: 90/h}]")
		node.WaitLog("policy reloaded")
	}
	page.matches("#nodes-title", `^Nodes ?last known, at \d\d:\d\d:\d\d`)
	page.matches("#nodes", `(last known \d+ s old.*){2}`)
	page.shows("#scope", "2 only as last known")
	page.shows("#identity", "Redis unreachable")
	page.shows("#limits", "90/hour", "Without Redis: each of 3 nodes allows only its share, about 30/hour")
	page.lacks("body", "same policy")
	page.lacks("body", "differs")
	page.screenshot("outage")

	redis.Restart()
	page.shows("#nodes-title", "Live nodes")
	page.matches("#scope", `The fleet ?2 nodes · at most`)
}

func TestAClusterWithOneShardDown(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3, 0)
	nodes := startFleet(t, 2, perUser, cluster.URL())
	page := openDashboard(t, nodes[0].Admin)
	page.matches("#shards", `( up .*){3}`)

	// One shard holds the fleet's key. Without another, the fleet can still be seen.
	var home, other *redistest.Server
	for _, server := range cluster.Primaries {
		if server.Int("DBSIZE") > 0 {
			home = server
		} else {
			other = server
		}
	}
	other.Kill()
	for i := range 20 {
		check(t, nodes[0], 1, "user", fmt.Sprint(i))
		check(t, nodes[1], 1, "user", fmt.Sprint(i))
	}
	page.shows("#identity", "Redis partly unreachable")
	page.shows("#shards", other.Addr()+" down", home.Addr()+" up")
	page.shows("#limits", "For keys whose shard is out of reach: each of 2 nodes")
	page.shows("#nodes-title", "Live nodes")
	page.matches("#tiles", `Allowed .* 40 in the time shown`)

	home.Kill()
	page.shows("#nodes-title", "last known")
}
