//go:build clients

package models

import (
	"bufio"
	"encoding/json"
	"os"
	"os/exec"
	"sync"
	"testing"
)

func TestTheNodeSDKsWorkThroughTheProxy(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS("node")); err != nil {
		t.Fatal(err)
	}
	install := exec.CommandContext(t.Context(), "npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund")
	install.Dir = dir
	if out, err := install.CombinedOutput(); err != nil {
		t.Fatalf("npm ci: %v\n%s", err, out)
	}

	// One process makes every call, since loading the SDKs takes a while.
	node := exec.CommandContext(t.Context(), "node", "client.mjs")
	node.Dir = dir
	node.Env = []string{"PATH=" + os.Getenv("PATH")} // The SDKs read settings and keys from the environment.
	node.Stderr = t.Output()
	calls, _ := node.StdinPipe() // These fail only after Start.
	results, _ := node.StdoutPipe()
	if err := node.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = node.Wait() }) // The test's context has killed it.
	lines := bufio.NewScanner(results)
	var mu sync.Mutex
	testSDK(t, func(t *testing.T, c call) (r result) {
		mu.Lock()
		defer mu.Unlock()
		if err := json.NewEncoder(calls).Encode(c); err != nil || !lines.Scan() {
			t.Fatalf("node has ended: %v", err)
		}
		if err := json.Unmarshal(lines.Bytes(), &r); err != nil {
			t.Fatal(err)
		}
		return r
	})
}
