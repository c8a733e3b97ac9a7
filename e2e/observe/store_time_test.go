package observe

import (
	"bufio"
	"bytes"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/headgate-go/headgate/internal/testkit/nodetest"
	"github.com/headgate-go/headgate/internal/testkit/redistest"
	"github.com/headgate-go/headgate/policy"
)

func TestCalibrateFitsCostsToTheGatewaysLog(t *testing.T) {
	t.Parallel()
	const longest = 20_000
	store := redistest.Start(t)
	store.Do(append([]string{"RPUSH", "list"}, slices.Repeat([]string{"x"}, longest)...)...)
	log := filepath.Join(t.TempDir(), "access.log")
	n := nodetest.Start(t, "limits: [{name: all, rate: 1000000/s}]", "--kv-upstream", store.URL(), "--access-log", log)
	conn, err := net.Dial("tcp", n.KV)
	check(t, err)
	defer conn.Close()
	for rows := longest / 100; rows <= longest; rows += longest / 100 {
		fmt.Fprintf(conn, "LRANGE list 0 %d\r\nGET missing\r\n", rows-1)
	}
	fmt.Fprint(conn, "QUIT\r\n")
	for replies := bufio.NewScanner(conn); replies.Text() != "+OK"; {
		if !replies.Scan() {
			t.Fatalf("the gateway hung up: %v", replies.Err())
		}
	}
	n.Stop()

	shown := regexp.MustCompile(`access.log \| headgate (calibrate .*)`).FindStringSubmatch(nodetest.ReadFile(t, "docs/request-units.md"))
	if shown == nil {
		t.Fatal("the manual no longer shows the command")
	}
	lines, err := os.ReadFile(log)
	check(t, err)
	calibrate := nodetest.Command(t, strings.Fields(shown[1])...)
	calibrate.Stdin = bytes.NewReader(lines)
	report, err := calibrate.CombinedOutput()
	t.Logf("%s", report)
	check(t, err)
	fitted, err := policy.Parse("report", report)
	check(t, err)
	// The store's own figure is the yardstick. It includes the pauses of a busy machine, which the fit discounts.
	var calls, microseconds float64
	_, err = fmt.Sscanf(store.Info("cmdstat_lrange"), "calls=%g,usec=%g", &calls, &microseconds)
	check(t, err)
	const meanRows, bytesEach = longest / 2, float64(len("$1\r\nx\r\n"))
	cost := fitted.Spec().Costs[0]
	const microsecondsPerUnit = 10
	priced := microsecondsPerUnit * (cost.Base + meanRows*(cost.PerRow+cost.PerKiB*bytesEach/1024))
	if mean := microseconds / calls; priced > 2*mean || priced < mean/100 || cost.PerRow+cost.PerKiB == 0 {
		t.Errorf("the mean range took %.0f µs, and is priced at %.0f", mean, priced)
	}
	if !strings.Contains(string(report), "100 of its 200 lines") {
		t.Error("want every LRANGE as a sample, and no GET")
	}
}

func TestReplayPricesTheBackendsOwnTime(t *testing.T) {
	t.Parallel()
	const perMillisecond = `
costs: [{base: 0.1, per_ms: 1}]
limits: [{name: time, rate: 100/day, unit: request_units}]`
	// Ten commands that each waited 90 ms in all.
	for backend, anyDenied := range map[string]bool{`,"backend_ms":0`: false, `,"backend_ms":2`: false, `,"backend_ms":40`: true, ``: true} {
		var lines strings.Builder
		for second := range 10 {
			fmt.Fprintf(&lines, `{"headgate":1,"time":"2026-03-02T03:12:0%dZ","command":"EVAL","duration_ms":90,"decision":"allowed"%s,"rules":[]}`+"\n", second, backend)
		}
		log := filepath.Join(t.TempDir(), "access.log")
		check(t, os.WriteFile(log, []byte(lines.String()), 0o600))
		if r := replay(t, perMillisecond, log); r.Requests != 10 || (r.Denied > 0) != anyDenied {
			t.Errorf("with %q, got %+v", backend, r)
		}
	}
}
