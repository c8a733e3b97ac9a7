package ctl

import (
	"encoding/binary"
	"encoding/csv"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/headgate-go/headgate/internal/testkit/nodetest"
	"github.com/headgate-go/headgate/internal/testkit/redistest"
)

const monthlyPolicy = `
limits:
  - name: monthly
    key: header.x-api-key
    rate: 20/month
    time_zone: %s
    keep_usage: true
    overrides:
      - {match: {header.x-api-key: enterprise}, unlimited: true}
      - {match: {header.x-api-key: hourly}, rate: 1000/hour}
      - {match: {path: /export}, rate: 2/month}
  - {name: burst, key: header.x-api-key, match: {path: /narrow}, rate: 1/hour}
`

type usageReport struct {
	Usage []struct {
		Used, Previous float64
		Start, End     time.Time
	}
}

func (r usageReport) String() string {
	var figures []string
	for _, u := range r.Usage {
		figures = append(figures, fmt.Sprintf("%v after %v", u.Used, u.Previous))
	}
	return strings.Join(figures, ", ")
}

// zoneWhoseMonthEnds writes a zone named Test, whose clocks are so far ahead that a
// month ends at the given second. It returns the environment in which to find it.
func zoneWhoseMonthEnds(t *testing.T, at time.Time) []string {
	year, month, _ := at.UTC().Date()
	offset := time.Date(year, month+1, 1, 0, 0, 0, 0, time.UTC).Unix() - at.Unix()
	// RFC 8536: a header, counts that say one offset and no changes, and that offset.
	file := append([]byte("TZif"), make([]byte, 16)...)
	for _, word := range []uint32{0, 0, 0, 0, 1, 4, uint32(offset)} {
		file = binary.BigEndian.AppendUint32(file, word)
	}
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "Test"), append(file, "\x00\x00TST\x00"...), 0o600); err != nil {
		t.Fatal(err)
	}
	return []string{"ZONEINFO=" + dir}
}

func TestUsageEqualsWhatThreeNodesAdmittedOverAMonthsEnd(t *testing.T) {
	t.Parallel()
	upstream := start(t, "{}", nil).Proxy // which also builds the binary, before the month runs out
	for left := 4 * time.Second; !checkUsageOverAMonthsEnd(t, upstream, left); left *= 3 {
		if left > time.Minute {
			t.Fatal("the machine is too slow to send the first month's traffic in time")
		}
	}
}

// checkUsageOverAMonthsEnd returns false if the month, of which so much is left, ended too soon.
func checkUsageOverAMonthsEnd(t *testing.T, upstream string, left time.Duration) bool {
	redis := redistest.Start(t)
	monthEnd := time.Now().Add(left).Truncate(time.Second)
	env := zoneWhoseMonthEnds(t, monthEnd)
	var nodes []node
	for range 3 {
		nodes = append(nodes, node{nodetest.StartEnv(t, fmt.Sprintf(monthlyPolicy, "Test"), env,
			"--upstream", upstream, "--admin-token", adminToken, "--redis", redis.URL(), "--store-timeout", "5s"), t})
	}
	callers := []string{"heavy", "routes", "enterprise", "hourly"}
	traffic := func(requests int) (served [4]int) {
		for _, n := range nodes {
			served[0] += n.send(requests, "/", "heavy")
			served[1] += n.send(1, "/", "routes") + n.send(1, "/export", "routes") + n.send(2, "/narrow", "routes")
			served[2] += n.send(requests, "/", "enterprise")
			served[3] += n.send(requests, "/", "hourly")
		}
		return served
	}
	before := traffic(9)
	if time.Now().After(monthEnd) {
		return false
	}
	time.Sleep(time.Until(monthEnd) + 50*time.Millisecond)
	after := traffic(4)
	if before != [4]int{20, 6, 27, 27} || after != [4]int{12, 5, 12, 12} {
		t.Fatalf("the nodes served %v and then %v", before, after)
	}

	args := []string{"usage", "monthly"}
	var want []string
	for i, caller := range callers {
		args = append(args, "header.x-api-key="+caller)
		want = append(want, fmt.Sprintf("%d after %d", after[i], before[i]))
	}
	for _, n := range nodes {
		report := ctlJSON[usageReport](n, args...)
		if report.String() != strings.Join(want, ", ") || !report.Usage[0].Start.Equal(monthEnd) {
			t.Errorf("got %v since %v, want %v since %v", report, report.Usage[0].Start, want, monthEnd)
		}
	}
	redis.Kill()
	nodes[0].refused("Redis did not answer", args...)
	return true
}

func TestUsageOutlastsARestartAndIsSafeInASpreadsheet(t *testing.T) {
	t.Parallel()
	const hostile = `=HYPERLINK("http://example.com","a")`
	n := start(t, fmt.Sprintf(monthlyPolicy, "Asia/Kathmandu"), nil)
	n.send(3, "/", hostile)
	n.send(25, "/", "enterprise")
	n.Stop()
	n.Node = n.Again()

	list := filepath.Join(t.TempDir(), "callers.csv")
	if err := os.WriteFile(list, []byte("header.x-api-key\nenterprise\n"+strings.Repeat("nobody\n", 1200)), 0o600); err != nil {
		t.Fatal(err)
	}
	output, ok := run(t, "--admin", n.Admin, "--token", viewerToken, "usage", "monthly", "header.x-api-key="+hostile, "--from", list, "--csv")
	records, err := csv.NewReader(strings.NewReader(output)).ReadAll()
	if !ok || err != nil || len(records) != 1203 {
		t.Fatalf("%v: %.500s", err, output)
	}
	for i, want := range [][]string{{"header.x-api-key", "used", "previous"}, {"'" + hostile, "3", "0"}, {"enterprise", "25", "0"}, {"nobody", "0", "0"}} {
		if !slices.Equal(records[i][:3], want) {
			t.Errorf("line %d is %q, want %q", i+1, records[i], want)
		}
	}
	expect(t, n.ctl("usage", "monthly", "header.x-api-key=enterprise"), "header.x-api-key=enterprise  25", "-01T00:00:00+05:45")
	n.refused("token bucket", "usage", "burst", "header.x-api-key=a")
	n.refused("name the callers", "usage", "monthly")
	n.refused("caller 1", "usage", "monthly", "user=a")
}
