package admin

import (
	"fmt"
	"slices"
	"time"

	"github.com/headgate-go/headgate/cmd/headgate/internal/node/fleetview"
	"github.com/headgate-go/headgate/cmd/headgate/internal/node/summary"
	"github.com/headgate-go/headgate/internal/control"
)

// Failures earn a warning if they end half of the requests admitted in recentWindow.
const (
	recentWindow = 10 * time.Second
	fewFailures  = 3
)

// warnings are what the person on call should read first.
type warnings []string

func (w *warnings) add(format string, args ...any) { *w = append(*w, fmt.Sprintf(format, args...)) }

func (a *Admin) warnings(s *Status, scope scope, state control.State) []string {
	w := warnings{}
	recent := recentTraffic(scope)
	w.addTraffic(s, recent.Total)
	w.addGaps(s, scope)
	if recent.Degraded > 0 && !s.Node.Degraded {
		w.add("In the last %v, %d of %d requests were decided without Redis, so their limits followed on_store_failure.",
			recentWindow, recent.Degraded, recent.Total.Requests())
	}
	w.addRedis(s, scope, state)
	w.addFleet(s, scope)
	if err := a.policyError(); err != nil {
		// The cause can quote the file, and so a key value.
		w.add("The policy file was refused, and the last good one stays in force: %s", s.Role.reveal(err.Error()))
	}
	return w
}

// recentTraffic adds up the samples of the last recentWindow.
func recentTraffic(scope scope) (recent summary.Sample) {
	for _, n := range scope.nodes {
		for i := range n.Summary.Samples {
			if sample := &n.Summary.Samples[i]; time.Since(sample.At) < recentWindow {
				recent.Add(sample)
			}
		}
	}
	return recent
}

func (w *warnings) addTraffic(s *Status, recent summary.Counts) {
	if admitted := recent.Allowed + recent.Shadow; recent.Failed >= fewFailures && 2*recent.Failed >= admitted {
		w.add("The backend is failing: %d of the %d requests admitted in the last %v ended in an error, such as 502.",
			recent.Failed, max(admitted, recent.Failed), recentWindow)
	}
	for _, b := range s.Backends {
		if b.Down > 0 {
			w.add("%s is down for %s.", describeBackend(b), countNodes(b.Down))
		}
	}
}

// addGaps says so if only some nodes have a gap, as a new one may until it meets the limit's key.
func (w *warnings) addGaps(s *Status, scope scope) {
	for _, l := range s.Limits {
		for _, gap := range l.Gaps {
			var where string
			if n := countWithGap(scope, l.Name, gap); n < len(scope.nodes) {
				where = fmt.Sprintf(", on %d of %d nodes", n, len(scope.nodes))
			}
			w.add("Limit %s%s: %s.", l.Name, where, gap.Detail)
		}
	}
}

func countWithGap(scope scope, limit string, gap summary.Gap) (n int) {
	hasGap := func(l summary.Limit) bool { return l.Name == limit && slices.Contains(l.Gaps, gap) }
	for _, node := range scope.nodes {
		if slices.ContainsFunc(node.Summary.Limits, hasGap) {
			n++
		}
	}
	return n
}

func (w *warnings) addRedis(s *Status, scope scope, state control.State) {
	if s.Node.Degraded {
		w.add("This node cannot reach all of Redis, so some limits follow their on_store_failure.")
	}
	if n := scope.count(func(n fleetview.Node) bool { return !n.Self && n.Summary.Degraded }); n > 0 {
		w.add("Redis is partly out of reach for %s besides this one.", countNodes(n))
	}
	if !s.LastKnown.IsZero() && len(s.Nodes) > 1 {
		w.add("Nothing has been heard of the other nodes for %v. What is shown of them is the last known, and rates since then are this node's alone.",
			s.Now.Sub(s.LastKnown).Round(time.Second))
	}
	if state.Problem != nil {
		w.add("This node may lack the fleet's latest run-time changes: %v.", state.Problem)
	}
	if state.Problem != nil && state.Unshared > 0 {
		w.add("Changes that apply to this node only, until Redis is back: %d.", state.Unshared)
	}
}

func (w *warnings) addFleet(s *Status, scope scope) {
	if slices.ContainsFunc(s.Nodes, func(m Member) bool { return m.OtherPolicy }) {
		w.add("The live nodes do not all serve the same policy.")
	}
	if slices.ContainsFunc(s.Nodes, func(m Member) bool { return m.OtherSecret }) {
		w.add("The live nodes do not all have the same --secret, so they count callers apart and each limit is multiplied.")
	}
	if n := scope.count(func(n fleetview.Node) bool { return !n.Self && n.Summary.PolicyRefused }); n > 0 {
		w.add("The policy file was refused on %s besides this one, where the last good one stays in force.", countNodes(n))
	}
	if n := scope.count(func(n fleetview.Node) bool { return n.Summary.Truncated }); n > 0 {
		w.add("The summaries of %s had no room for their quietest rules, whose counts here are too low.", countNodes(n))
	}
}

func countNodes(n int) string {
	if n == 1 {
		return "1 node"
	}
	return fmt.Sprintf("%d nodes", n)
}

var backendKinds = map[summary.BackendKind]string{
	summary.Upstream:      "Upstream",
	summary.KeyValueStore: "Key-value store",
	summary.KeyValueShard: "Key-value shard",
	summary.Lookup:        "Lookup",
	summary.TokenKeys:     "The key set of",
}

// describeBackend names a backend in words.
func describeBackend(b summary.Backend) string {
	text := backendKinds[b.Kind]
	if b.Name != "" {
		text += " " + b.Name
	}
	if b.Address != "" {
		text += " at " + b.Address
	}
	return text
}
