package observe

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/headgate-go/headgate/internal/testkit/nodetest"
)

func policyToReplay(t *testing.T, text string) (path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "policy.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestReplayWritesItsPageAlthoughNobodyReadsItsOutput(t *testing.T) {
	dir := t.TempDir()
	policy := policyToReplay(t, "limits: [{name: l, key: ip, rate: 1/hour}]")
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	reader.Close()
	defer writer.Close()

	replay := nodetest.Command(t, "replay", "--policy", policy, "--html", "report.html")
	replay.Dir = dir
	replay.Stdin = strings.NewReader(`192.0.2.1 - - [01/Mar/2026:12:00:00 +0000] "GET / HTTP/1.1" 200 100`)
	replay.Stdout = writer
	_ = replay.Run() // SIGPIPE ends it.
	if page, err := os.ReadFile(filepath.Join(dir, "report.html")); !strings.Contains(string(page), "</html>") {
		t.Errorf("the page has %d bytes: %v", len(page), err)
	}
}

type report struct {
	Requests, Denied int
	Limits           []struct {
		Name             string
		Replayed         bool
		Requests, Denied int
	}
	Unfed []struct{ Rule string }
}

func replay(t *testing.T, policy, log string) (r report) {
	t.Helper()
	command := nodetest.Command(t, "replay", "--json", "--quiet", "--policy", policyToReplay(t, policy), log)
	command.Stderr = t.Output()
	out, err := command.Output()
	check(t, err)
	check(t, json.Unmarshal(out, &r))
	return r
}

const replayedPolicy = `
costs: [{match: {path: /scan}, base: 2, per_row: 0.1}]
limits:
  - name: keys
    key: header.x-api-key
    rate: 60/hour
    overrides: [{match: {header.x-api-key: key0}, rate: 100/hour}, {match: {header.x-api-key: key1}, unlimited: true}]
  - {name: pages, match: {path: "/users/{id}", query.draft: "*"}, key: path.id, rate: 9/hour, algorithm: sliding_window}
  - {name: budget, match: {path: /scan}, key: header.x-api-key, rate: 150/hour, unit: request_units}
  - {name: credits, match: {path: /ask}, key: header.x-api-key, rate: 70/hour, unit: credits}
  - {name: logins, match: {path: /login}, key: cookie.user, rate: 4/hour, count_status: [401], on_missing_key: deny}
  - {name: addresses, key: ip, rate: 100000/hour}`

func TestReplayingTheLogGivesTheNodesDecisions(t *testing.T) {
	t.Parallel()
	n := startLogging(t, replayedPolicy)
	const requests = 1000
	random := rand.New(rand.NewPCG(1, 2))
	denied := 0
	for range requests {
		path := []string{"/", "/scan", "/ask", "/login", fmt.Sprint("/users/", random.IntN(5), "?draft=1")}[random.IntN(5)]
		status, _ := send(t, n.Proxy+path, "",
			"X-Api-Key", fmt.Sprint("key", random.IntN(8)), "Cookie", []string{"", "user=a", "user=b"}[random.IntN(3)],
			"Want-Rows", fmt.Sprint(random.IntN(100)), "Want-Units", fmt.Sprint("credits=", random.IntN(9)),
			"Want-Failure", []string{"", "", "yes"}[random.IntN(3)])
		if status == http.StatusTooManyRequests {
			denied++
		}
	}
	n.Stop()

	r := replay(t, replayedPolicy, n.file)
	t.Logf("the node denied %d of %d, and the replay %d", denied, requests, r.Denied)
	if r.Requests != requests || denied < requests/4 || math.Abs(float64(r.Denied-denied)) > float64(denied)/100 || len(r.Unfed) > 0 {
		t.Errorf("the node denied %d, and the replay says %+v", denied, r)
	}

	r = replay(t, `
limits:
  - {name: renamed-and-tighter, key: ip, rate: 10/hour}
  - {name: borrows-its-key, match: {path: /login}, key: ip, rate: 1000/hour}
  - {name: unknown-key, key: header.x-tenant, rate: 1/hour}
  - {name: query, match: {query.draft: "*"}, rate: 1/hour}
  - {name: masked, match: {path: "/users/{id}"}, key: path.id, rate: 1/hour}`, n.file)
	if r.Limits[0].Denied < requests-11 || r.Limits[1].Requests < requests/6 || r.Limits[1].Requests > requests/4 ||
		fmt.Sprint(r.Unfed) != "[{limit unknown-key} {limit query} {limit masked}]" {
		t.Errorf("got %+v", r)
	}
}

func TestReplayReadsFormat1(t *testing.T) {
	t.Parallel()
	r := replay(t, `limits: [{name: hourly, key: header.x-api-key, rate: 2/hour}]`, "testdata/format1.log")
	if r.Requests != 5 || r.Denied != 2 || len(r.Unfed) > 0 {
		t.Errorf("got %+v", r)
	}
}
