package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/headgate-go/headgate/internal/testkit/nodetest"
)

func TestReplayWritesItsPageAlthoughNobodyReadsItsOutput(t *testing.T) {
	dir := t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, "policy.yaml"), []byte("limits: [{name: l, key: ip, rate: 1/hour}]"), 0o600))
	reader, writer, err := os.Pipe()
	check(t, err)
	reader.Close()
	defer writer.Close()

	replay := nodetest.Command(t, "replay", "--policy", "policy.yaml", "--html", "report.html")
	replay.Dir = dir
	replay.Stdin = strings.NewReader(`192.0.2.1 - - [01/Mar/2026:12:00:00 +0000] "GET / HTTP/1.1" 200 100`)
	replay.Stdout = writer
	_ = replay.Run() // SIGPIPE ends it.
	if page, err := os.ReadFile(filepath.Join(dir, "report.html")); !strings.Contains(string(page), "</html>") {
		t.Errorf("the page has %d bytes: %v", len(page), err)
	}
}
