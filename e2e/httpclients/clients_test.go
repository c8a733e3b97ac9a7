//go:build clients

package httpclients

import (
	"bufio"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"
)

func writeFile(t *testing.T, name string, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestCurlThroughTheProxy(t *testing.T) {
	large := content(20 << 20)
	file := writeFile(t, "large", large)
	withAndWithoutTLS(t, nil, func(t *testing.T, s stack) {
		// Without TLS, --http2 asks for an upgrade, which the proxy declines.
		for _, version := range []string{"--http1.1", "--http2", "--http1.0"} {
			expect := func(want string, args ...string) {
				t.Helper()
				options := []string{"-sS", version}
				if version == "--http1.0" {
					options = append(options, "--no-alpn") // Go's TLS refuses a client that offers only http/1.0.
				}
				if got := s.run(t, "curl", slices.Concat(options, args)...); got != want {
					t.Errorf("%s %q: got %d bytes: %.200q", version, args, len(got), got)
				}
			}
			expect("ahothothotb", s.url+"/say/{a,hot,hot,hot,b}")
			expect(digest([]byte("a=b")), "-d", "a=b", s.url+"/digest")
			expect(digest(large), "--data-binary", "@"+file, s.url+"/digest")
			expect(digest(large), "--data-binary", "@"+file, "-H", "Expect:", s.url+"/digest")
			expect("429", "--data-binary", "@"+file, "-H", "Expect:", "-o", os.DevNull, "-w", "%{http_code}", s.url+"/denied")
			expect(string(large), s.url+"/download/chunked/20971520")
			expect(string(large), "--limit-rate", "20M", s.url+"/download/sized/20971520")
			if version != "--http1.0" {
				expect(digest(large), "--data-binary", "@"+file, "-H", "Transfer-Encoding: chunked", s.url+"/digest")
			}
		}
		if got := s.run(t, "curl", "-sS", "--http1.1", "-w", " %{num_connects} ", s.url+"/say/{a,b,c}"); got != "a 1 b 0 c 0 " {
			t.Errorf("the connection was not kept: %q", got)
		}
		readEventsWithCurl(t, s)
	})
}

func readEventsWithCurl(t *testing.T, s stack) {
	cmd := s.command(t, "curl", "-sSN", "--http1.1", s.url+"/events/curl")
	out, err := cmd.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	events := bufio.NewReader(out)
	first, _ := events.ReadString('\n')
	s.run(t, "curl", "-sS", s.url+"/acknowledge/curl")
	rest, _ := io.ReadAll(events)
	if err := cmd.Wait(); err != nil || first+string(rest) != "data: first\n\ndata: second\n\n" {
		t.Errorf("got %q and %q: %v", first, rest, err)
	}
}

func runNode(t *testing.T, s stack) {
	if got := s.run(t, "node", "--experimental-websocket", "testdata/node.mjs", s.url); got != "passed\n" {
		t.Errorf("node printed %q", got)
	}
}

func runPython(t *testing.T, s stack) {
	if got := s.run(t, "python3", "testdata/client.py", s.url); got != "passed\n" {
		t.Errorf("python printed %q", got)
	}
}

func TestNodeThroughTheProxy(t *testing.T)   { withAndWithoutTLS(t, nil, runNode) }
func TestPythonThroughTheProxy(t *testing.T) { withAndWithoutTLS(t, nil, runPython) }

func TestChromiumThroughTheProxy(t *testing.T) {
	withAndWithoutTLS(t, nil, func(t *testing.T, s stack) {
		t.Run("HTTP1", func(t *testing.T) { runChromium(t, s, "--disable-http2") })
		if s.url[:len("https")] == "https" {
			t.Run("HTTP2", func(t *testing.T) { runChromium(t, s) })
		}
	})
}

func runChromium(t *testing.T, s stack, flags ...string) {
	profile, err := os.MkdirTemp("", "chromium-") //nolint:usetesting // Chromium's children may write to it as they end, which fails t.TempDir.
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(profile) })
	flags = append(flags, "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
		"--ignore-certificate-errors", "--remote-debugging-port=0", "--user-data-dir="+profile)
	if os.Geteuid() == 0 {
		flags = append(flags, "--no-sandbox") // Chromium's sandbox refuses root.
	}
	s.background(t, "chromium", append(flags, s.url+"/page.html")...)
	select {
	case result := <-s.site.results:
		if result != "passed" {
			t.Error(result)
		}
	case <-time.After(2 * time.Minute):
		t.Error("the page reported nothing")
	}
}
