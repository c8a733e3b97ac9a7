package models

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/headgate-go/headgate/internal/testkit/nodetest"
)

// budgets has windows, whose usage the admin API tells exactly, and long ones, so that
// none ends during a test.
const budgets = `
limits:
  - {name: input, key: header.x-team, unit: input_tokens, rate: 1M/month}
  - {name: output, key: header.x-team, unit: output_tokens, rate: 1M/month}
  - {name: total, key: header.x-team, unit: total_tokens, rate: 1M/month}
  - {name: tiny, match: {header.x-team: "denied*"}, key: header.x-team, unit: total_tokens, rate: 100/month}
  - {name: paced, match: {header.x-team: "paced*"}, key: header.x-team, rate: 1/2s}
`

// gateway is a node in front of a stand-in.
type gateway struct {
	*nodetest.Node
	upstream *standIn
}

func startGateway(t *testing.T, policy string, flags ...string) gateway {
	t.Helper()
	upstream := newStandIn(t)
	return gateway{nodetest.Start(t, policy, append(flags, "--upstream="+upstream.URL)...), upstream}
}

func (g gateway) used(t *testing.T, limit, team string) float64 {
	t.Helper()
	request := fmt.Sprintf(`{"limit":%q,"callers":[{"header.x-team":%q}]}`, limit, team)
	res, err := http.Post(g.Admin+"/v1/usage", "application/json", strings.NewReader(request))
	if err != nil {
		t.Fatal(err)
	}
	defer res.Body.Close()
	var answer struct{ Usage []struct{ Used float64 } }
	if err := json.NewDecoder(res.Body).Decode(&answer); err != nil || len(answer.Usage) != 1 {
		t.Fatalf("usage: status %d, %v", res.StatusCode, err)
	}
	return answer.Usage[0].Used
}

type charge struct{ input, output, total float64 }

// awaitCharge waits for settlement, which may come just after the client has its answer.
func (g gateway) awaitCharge(t *testing.T, team string, want func(charge) bool) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); ; time.Sleep(20 * time.Millisecond) {
		got := charge{g.used(t, "input", team), g.used(t, "output", team), g.used(t, "total", team)}
		if want(got) {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("%s was charged %+v", team, got)
		}
	}
}

func exactly(input, output float64) func(charge) bool {
	return func(c charge) bool { return c == charge{input, output, input + output} }
}
