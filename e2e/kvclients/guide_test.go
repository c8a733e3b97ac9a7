//go:build clients

package kvclients

import (
	"net"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/headgate-go/headgate/internal/testkit/nodetest"
	"github.com/headgate-go/headgate/internal/testkit/redistest"
)

var (
	codeBlock = regexp.MustCompile("(?s)```(yaml|console)\n(.*?)```")
	// variable is what redis-cli prints only on a terminal, and a wait.
	variable = regexp.MustCompile(`\(integer\) |"|\d+ ms`)
)

// reader follows the guide, on free ports.
type reader struct {
	t                 *testing.T
	node              *nodetest.Node
	policy, storePort string
	// functions are those that the guide has defined in its shell.
	functions string
}

func TestTheGuideThrottlesAndThenPacesABatchJob(t *testing.T) {
	t.Parallel()
	r := &reader{t: t, storePort: strconv.Itoa(redistest.Port(t))}
	var lastTook time.Duration
	for _, block := range codeBlock.FindAllStringSubmatch(nodetest.ReadFile(t, "docs/kv-guide.md"), -1) {
		if block[1] == "yaml" {
			r.save(block[2])
			continue
		}
		for _, step := range strings.Split("\n"+block[2], "\n$ ")[1:] {
			command, shown, _ := strings.Cut(step, "\n")
			began := time.Now()
			printed := r.enter(strings.ReplaceAll(command, "6390", r.storePort))
			lastTook = time.Since(began)
			if steady(printed) != steady(shown) {
				t.Fatalf("%s printed\n%s\nand the guide shows\n%s", command, printed, shown)
			}
		}
	}
	if lastTook < 2500*time.Millisecond {
		t.Errorf("the paced job took %v, and the guide says three seconds", lastTook)
	}
}

func steady(text string) string { return strings.TrimSpace(variable.ReplaceAllString(text, "")) }

func (r *reader) save(policy string) {
	r.policy = policy
	if r.node != nil {
		r.node.WritePolicy(policy)
		r.node.WaitLog("policy reloaded")
	}
}

// enter runs a line of the guide, and returns what it prints.
func (r *reader) enter(line string) string {
	t := r.t
	line, inBackground := strings.CutSuffix(line, " &")
	flags, isGateway := strings.CutPrefix(line, "headgate serve --policy policy.yaml ")
	switch {
	case isGateway:
		r.node = nodetest.Start(t, r.policy, strings.Fields(flags)...)
	case inBackground:
		store := exec.CommandContext(t.Context(), "sh", "-c", "exec "+line)
		store.Dir = t.TempDir()
		check(t, store.Start())
		t.Cleanup(func() { _ = store.Wait() }) // The test's context has killed it.
		nodetest.Eventually(t, "the store answers", func() bool {
			return exec.CommandContext(t.Context(), "redis-cli", "-p", r.storePort, "PING").Run() == nil
		})
	case strings.Contains(line, "() {"):
		_, port, _ := net.SplitHostPort(r.node.KV) // The node has printed it.
		r.functions += strings.ReplaceAll(line, "6380", port) + "\n"
	default:
		return output(t, exec.CommandContext(t.Context(), "sh", "-c", r.functions+line))
	}
	return ""
}
