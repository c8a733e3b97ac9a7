package deploy

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/headgate-go/headgate/internal/testkit/nodetest"
	"github.com/headgate-go/headgate/internal/testkit/redistest"
)

// writeLogs logs an hour in which each of sixty clients searches every ten
// seconds, and one more scrapes for a few minutes. The first half is compressed.
func writeLogs(t *testing.T, dir string) {
	t.Helper()
	var halves [2]bytes.Buffer
	for second := range 3600 {
		at := time.Date(2026, 3, 2, 14, 0, second, 0, time.UTC).Format("02/Jan/2006:15:04:05 -0700")
		search := func(ip string) {
			fmt.Fprintf(&halves[second/1800], "%s - - [%s] \"GET /search?q=a HTTP/1.1\" 200 512 \"-\" \"curl\"\n", ip, at)
		}
		for client := second % 10; client < 60; client += 10 {
			search(fmt.Sprint("198.51.100.", client))
		}
		for i := 0; i < 4 && second >= 2220 && second < 2400; i++ {
			search("203.0.113.7")
		}
	}
	var older bytes.Buffer
	zip := gzip.NewWriter(&older)
	_, _ = halves[0].WriteTo(zip)
	check(t, zip.Close())
	check(t, os.WriteFile(filepath.Join(dir, "access.log.1.gz"), older.Bytes(), 0o600))
	check(t, os.WriteFile(filepath.Join(dir, "access.log"), halves[1].Bytes(), 0o600))
}

var (
	block = regexp.MustCompile("(?ms)^```(yaml|sh|console)\n(.*?)^```")
	// A command ends at a comment.
	command = regexp.MustCompile(`(?m)^(?:\$ )?headgate ([^#\n]*)`)
)

// Each yaml block becomes policy.yaml, and the first is the node's too. A console
// block is one command and whole lines of its output.
func TestTheCommandsInThePagesWork(t *testing.T) {
	for _, page := range []string{"rollout", "sizing", "deploying", "runbooks", "usage"} {
		t.Run(page, func(t *testing.T) {
			t.Parallel()
			text, dir, redis := nodetest.ReadFile(t, "docs/"+page+".md"), t.TempDir(), redistest.Start(t)
			writeLogs(t, dir)
			check(t, os.WriteFile(filepath.Join(dir, "customers.csv"), []byte("header.x-customer\n42\n"), 0o600))
			env := []string{"HEADGATE_REDIS=" + redis.URL(), "HEADGATE_STORE_TIMEOUT=30s"}
			var node *nodetest.Node
			ran := 0
			for _, b := range block.FindAllStringSubmatch(strings.ReplaceAll(text, "\\\n", ""), -1) {
				kind, body := b[1], b[2]
				if kind == "yaml" {
					check(t, os.WriteFile(filepath.Join(dir, "policy.yaml"), []byte(body), 0o600))
					if node == nil && strings.Contains(text, "headgate ctl") {
						node = nodetest.StartEnv(t, body, env)
						env = append(env, "HEADGATE_ADMIN="+node.Admin)
					}
					continue
				}
				for _, line := range command.FindAllStringSubmatch(body, -1) {
					args := strings.Fields(line[1])
					if args[0] == "ctl" && node == nil {
						t.Fatal("ctl comes before any policy, so there is no node to ask")
					}
					cmd := nodetest.Command(t, args...)
					cmd.Dir, cmd.Env, cmd.Stderr = dir, append(cmd.Env, env...), t.Output()
					out, err := cmd.Output()
					if _, shown, _ := strings.Cut(body, "\n"); err != nil || kind == "console" && !hasLines(string(out), shown) {
						t.Errorf("%s: %v, and it printed:\n%s", line[0], err, out)
					}
					ran++
				}
			}
			if ran == 0 {
				t.Error("no command was found")
			}
		})
	}
}

func hasLines(out, shown string) bool {
	for line := range strings.Lines(shown) {
		if line != "...\n" && !strings.Contains("\n"+out, "\n"+line) {
			return false
		}
	}
	return true
}
