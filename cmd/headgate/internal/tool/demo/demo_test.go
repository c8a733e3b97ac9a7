package demo

import (
	"context"
	"io"
	"net"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/alecthomas/kong"

	"github.com/headgate-go/headgate/internal/testkit/redistest"
)

func play(ctx context.Context, t *testing.T, args ...string) string {
	t.Helper()
	var output strings.Builder
	var c Command
	k, err := kong.Must(&c, kong.Writers(&output, t.Output())).Parse(args)
	if err != nil {
		t.Fatal(err)
	}
	if err := c.Run(ctx, k); err != nil {
		t.Fatal(err)
	}
	return output.String()
}

func TestTheDemoPlaysFiveActsBesideATakenPortAndEnds(t *testing.T) {
	taken, err := net.Listen("tcp", anyPort)
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	dashboard := net.JoinHostPort("127.0.0.1", strconv.Itoa(redistest.Port(t)))
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	history := make(chan string, 1)
	go func() { history <- lastHistory(ctx, dashboard) }()
	output := play(ctx, t, "--duration=11s", "--listen", taken.Addr().String(), "--admin-listen", dashboard)
	stop()
	t.Log(output)

	figure := func(pattern string) int {
		t.Helper()
		match := regexp.MustCompile(pattern).FindStringSubmatch(output)
		if match == nil {
			t.Fatalf("nothing matches %s", pattern)
		}
		n, _ := strconv.Atoi(match[1])
		return n
	}
	if port := figure(`Proxy +http://127.0.0.1:(\d+)`); port == taken.Addr().(*net.TCPAddr).Port {
		t.Errorf("the proxy is said to be on the port that was taken")
	}
	// A figure is printed only if it is not zero.
	figure(`the script .* (\d+) limited`)
	figure(`the scans .* (\d+) limited`)
	figure(`recommendations .* (\d+) shed`)
	if served, fetched := figure(`the listing .* (\d+) served`), figure(`the backend +(\d+) reads`); fetched >= served {
		t.Errorf("%d reads of the listing reached the backend, for %d served", fetched, served)
	}
	if figure(`the batch job .* (\d+) limited with THROTTLED`) < figure(`the batch job .* (\d+) served`) || figure(`the store +(\d+)% busy`) > 75 {
		t.Error("the batch job was not held back")
	}
	if sent := figure(`the shop's GETs +(\d+) sent`); sent == 0 || figure(`the shop's GETs .* (\d+) served`) != sent {
		t.Error("not all of the shop's GETs were served")
	}
	if regexp.MustCompile(`(customers|checkouts) .* limited`).MatchString(output) || !strings.Contains(output, "The end.") {
		t.Error("the bystanders were limited, or the demo did not finish")
	}
	if seen := <-history; !strings.Contains(seen, `"A noisy caller"`) || !strings.Contains(seen, `"limited"`) || !strings.Contains(output, dashboard) {
		t.Errorf("the dashboard did not show the first act: %s", seen)
	}
}

// lastHistory watches the demo as the dashboard does, until ctx ends.
func lastHistory(ctx context.Context, address string) (history string) {
	for ; ctx.Err() == nil; time.Sleep(250 * time.Millisecond) {
		request, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+"/v1/history", nil)
		if response, err := http.DefaultClient.Do(request); err == nil {
			if body, err := io.ReadAll(response.Body); err == nil {
				history = string(body)
			}
			response.Body.Close()
		}
	}
	return history
}

func TestTheDemoStopsWhenInterrupted(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	if output := play(ctx, t, "--listen", anyPort, "--admin-listen", anyPort); strings.Contains(output, "Act 1") {
		t.Errorf("it went on:\n%s", output)
	}
}
