package plan

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headgate-go/headgate/internal/testkit/simstore"
	"github.com/headgate-go/headgate/limit"
)

// Real gates in virtual time hold the model of leases to package limit.
func TestCallsAreWithin20PercentFromQuietKeysToBusyOnes(t *testing.T) {
	const requests = 4000
	for _, c := range []struct {
		limit string
		// perSecond is for each user on each node.
		perSecond float64
		users     int
	}{
		{"rate: 1000/s", 0.05, 20},
		{"rate: 1000/s", 0.5, 20},
		{"rate: 1000/s", 2, 10},
		{"rate: 1000/s", 50, 1},
		{"rate: 200/s", 10, 3},
		{"rate: 100/s", 5, 3},
		{"rate: 1000/s, consistency: exact", 50, 1},
		{"rate: 1000/s, algorithm: sliding_window", 50, 1},
		{"rate: 5000/s, algorithm: fixed_window", 20, 2},
		{"rate: 5000/s, unit: request_units", 0.05, 20},
		{"rate: 5000/s, unit: request_units", 50, 1},
		{"rate: 50k/s, unit: request_units", 5, 10},
		{"rate: 2000/s, unit: request_units", 20, 2},
		{"rate: 10/s, count_status: [401]", 0.5, 20},
		{"rate: 1000/s, consistency: eventual", 0.05, 20},
		{"rate: 1000/s, consistency: eventual", 2, 10},
		{"rate: 1000/s, consistency: eventual", 100, 1},
		{"rate: 100/s, consistency: eventual", 5, 3},
		{"rate: 200/s, consistency: eventual", 5, 3},
		{"rate: 10k/10s, consistency: eventual, algorithm: fixed_window", 2, 10},
		{"rate: 1000/s, consistency: eventual, algorithm: sliding_window", 2, 10},
		{"rate: 60k/min, consistency: eventual, algorithm: sliding_window", 2, 10},
		{"rate: 5000/s, consistency: eventual, unit: request_units", 0.05, 20},
		{"rate: 5000/s, consistency: eventual, unit: request_units", 20, 2},
		{"rate: 10/s, consistency: eventual, count_status: [401]", 0.5, 20},
		{"concurrent: 20", 0.5, 20},
		{"concurrent: 5000", 2, 10},
		{"concurrent: 5000", 50, 1},
		{"concurrent: 200", 50, 1},
		{"concurrent: 5000, consistency: exact", 500, 1},
	} {
		t.Run(fmt.Sprint(c.limit, " at ", c.perSecond), func(t *testing.T) {
			policy := "costs: [{base: 2, per_row: 1}]\nlimits: [{name: l, key: [user], " + c.limit + "}]"
			perSecond := c.perSecond * nodes * float64(c.users)
			args := fmt.Sprintf("--users %d --requests-per-day %f --peak 1 --nodes %d", c.users, perSecond*secondsADay, nodes)
			if strings.Contains(c.limit, "request_units") {
				args += " --amount l=2.5" // a request has half a row, on average
			}
			e := planned(t, policy, args)
			synctest.Test(t, func(t *testing.T) {
				store := simstore.New(1)
				store.Delay = time.Duration(roundTrip / 2 * float64(time.Second))
				f := newFleet(t, policy, nodes, c.users, func() limit.Store {
					link := store.Link()
					t.Cleanup(link.Close)
					return link
				})
				length := time.Duration(requests / perSecond * float64(time.Second))
				f.send(t, perSecond, length/4)
				before := store.Calls()
				f.send(t, perSecond, length)
				within20Percent(t, "calls", e.Limits[0].CallsPerSecond*length.Seconds(), float64(store.Calls()-before))
			})
		})
	}
}
