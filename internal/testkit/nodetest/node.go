package nodetest

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/headgate-go/headgate/internal/testkit/logtest"
)

// Node is a running `headgate serve`. It is killed when its test ends.
type Node struct {
	// Proxy, API and Admin are base URLs, and GRPC and KV are hosts and ports. Each is
	// empty if its listener is off.
	Proxy, API, Admin, GRPC, KV string
	// PolicyPath is the file that Start wrote.
	PolicyPath string

	t      testing.TB
	cmd    *exec.Cmd
	log    logtest.Buffer
	exited chan struct{}
}

// Start serves the policy text on free loopback ports and waits until the node
// is ready. The flags win over those defaults.
func Start(t testing.TB, policy string, flags ...string) *Node {
	t.Helper()
	return StartEnv(t, policy, nil, flags...)
}

// StartEnv is Start with more environment variables, each as NAME=value.
func StartEnv(t testing.TB, policy string, env []string, flags ...string) *Node {
	t.Helper()
	n := &Node{
		PolicyPath: filepath.Join(t.TempDir(), "policy.yaml"),
		t:          t,
		cmd:        Command(t, append([]string{"serve"}, flags...)...),
	}
	n.WritePolicy(policy)
	n.cmd.Env = append(n.cmd.Env, "HEADGATE_POLICY="+n.PolicyPath, "HEADGATE_LOG_FORMAT=json")
	for _, listener := range []string{"LISTEN", "API_LISTEN", "GRPC_LISTEN", "ADMIN_LISTEN", "KV_LISTEN"} {
		n.cmd.Env = append(n.cmd.Env, "HEADGATE_"+listener+"=127.0.0.1:0")
	}
	n.cmd.Env = append(n.cmd.Env, env...)
	return n.start()
}

// Again runs the node's command again with any more flags, as a new process with
// the same policy file and state directory. Its free ports are new ones.
func (n *Node) Again(flags ...string) *Node {
	n.t.Helper()
	next := &Node{PolicyPath: n.PolicyPath, t: n.t, cmd: Command(n.t, slices.Concat(n.cmd.Args[1:], flags)...)}
	next.cmd.Env = n.cmd.Env
	return next.start()
}

func (n *Node) start() *Node {
	t := n.t
	t.Helper()
	n.exited = make(chan struct{})
	n.cmd.Stdout, n.cmd.Stderr = &n.log, &n.log
	if err := n.cmd.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		_ = n.cmd.Wait() // Wait reports the status.
		close(n.exited)
	}()
	t.Cleanup(n.cleanUp)
	Eventually(t, "the node is ready", n.readAddresses)
	return n
}

func (n *Node) readAddresses() bool {
	for line := range strings.Lines(n.Log()) {
		var ready struct{ Msg, Proxy, API, Admin, GRPC, KV string }
		if json.Unmarshal([]byte(line), &ready) == nil && ready.Msg == "ready" {
			n.Proxy, n.API, n.Admin, n.GRPC = ready.Proxy, ready.API, ready.Admin, ready.GRPC
			n.KV = ready.KV
			return true
		}
	}
	select {
	case <-n.exited:
		n.t.Fatalf("the node ended before it was ready: %v", n.cmd.ProcessState)
	default:
	}
	return false
}

func (n *Node) cleanUp() {
	n.Kill()
	if log := n.Log(); strings.Contains(log, "DATA RACE") || strings.Contains(log, "panic serving") {
		n.t.Error("the node raced or panicked")
	}
	if n.t.Failed() {
		n.t.Logf("log of node %d:\n%s", n.Pid(), n.Log())
	}
}

// WritePolicy replaces the policy file in one step. It does not wait for the reload.
func (n *Node) WritePolicy(policy string) {
	n.t.Helper()
	next := n.PolicyPath + ".next"
	if err := os.WriteFile(next, []byte(policy), 0o600); err != nil {
		n.t.Fatal(err)
	}
	if err := os.Rename(next, n.PolicyPath); err != nil {
		n.t.Fatal(err)
	}
}

// Log returns all that the node has printed, as JSON lines.
func (n *Node) Log() string { return n.log.String() }

// WaitLog waits until the log holds text.
func (n *Node) WaitLog(text string) {
	n.t.Helper()
	Eventually(n.t, "the log says "+text, func() bool { return strings.Contains(n.Log(), text) })
}

// Metrics scrapes a plain admin listener. Its keys are series as they are
// printed, such as `headgate_decisions_total{limit="a",result="denied"}`.
func (n *Node) Metrics() map[string]float64 {
	n.t.Helper()
	res, err := (&http.Client{Timeout: patience}).Get(n.Admin + "/metrics")
	if err != nil {
		n.t.Fatal(err)
	}
	defer res.Body.Close()
	text, err := io.ReadAll(res.Body)
	if err != nil || res.StatusCode != http.StatusOK {
		n.t.Fatalf("scraping: %s, %v: %s", res.Status, err, text)
	}
	series := map[string]float64{}
	for line := range strings.Lines(string(text)) {
		if i := strings.LastIndexByte(line, ' '); i > 0 && line[0] != '#' {
			if series[line[:i]], err = strconv.ParseFloat(strings.TrimSpace(line[i:]), 64); err != nil {
				n.t.Fatal(err)
			}
		}
	}
	return series
}

// Pid returns the process's id.
func (n *Node) Pid() int { return n.cmd.Process.Pid }

// Signal sends sig to the node.
func (n *Node) Signal(sig os.Signal) {
	n.t.Helper()
	if err := n.cmd.Process.Signal(sig); err != nil {
		n.t.Fatal(err)
	}
}

// Wait waits for the node to end, and returns its exit code and CPU times.
func (n *Node) Wait() *os.ProcessState {
	n.t.Helper()
	select {
	case <-n.exited:
	case <-time.After(patience):
		n.t.Fatal("the node did not end")
	}
	return n.cmd.ProcessState
}

// Stop drains the node with SIGTERM, and fails the test unless it ends well.
func (n *Node) Stop() {
	n.t.Helper()
	n.Signal(syscall.SIGTERM)
	if state := n.Wait(); !state.Success() {
		n.t.Errorf("the node ended with %v", state)
	}
}

// Kill ends the node as a crash would.
func (n *Node) Kill() {
	_ = n.cmd.Process.Kill() // It may have ended already.
	<-n.exited
}
