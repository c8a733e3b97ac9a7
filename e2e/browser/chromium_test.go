//go:build tools

// Package browser opens Headgate's pages and denials in Chromium. It has only tests.
package browser

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"testing"
	"time"
)

// chromium returns a command for the Chromium on PATH, headless and with a new
// profile. It is killed after five minutes at the latest.
func chromium(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	profile, err := os.MkdirTemp("", "chromium-") //nolint:usetesting // Chromium's children may write to it as they end, which fails t.TempDir.
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(profile) })
	flags := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--user-data-dir=" + profile,
	}
	if os.Geteuid() == 0 {
		flags = append(flags, "--no-sandbox") // Chromium's sandbox refuses root.
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), 5*time.Minute)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, findChromium(t), append(flags, args...)...)
	cmd.WaitDelay = time.Second
	return cmd
}

func findChromium(t *testing.T) string {
	t.Helper()
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	t.Fatal("this test needs chromium on PATH")
	return ""
}

// dumpDOM returns the page at url as HTML, once it has loaded.
func dumpDOM(t *testing.T, url string) string {
	t.Helper()
	dom, err := chromium(t, "--dump-dom", url).Output()
	if err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		t.Fatal(err)
	}
	return string(dom)
}
