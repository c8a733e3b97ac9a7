package admin

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/headgate-go/headgate/cmd/headgate/internal/node/fleetview"
	"github.com/headgate-go/headgate/cmd/headgate/internal/node/summary"
)

// The values of ?node=, besides a node's id or host.
const (
	AllNodes = "all"
	ThisNode = "self"
)

// Scope says whose figures an answer holds, and how old they are.
type Scope struct {
	// Node is AllNodes, ThisNode or another node's id, and Host that node's host.
	Node string `json:"node"`
	Host string `json:"host,omitzero"`
	// Nodes counts the nodes meant, Reporting those whose figures are included,
	// and Late those of them whose figures are out of date.
	Nodes     int `json:"nodes"`
	Reporting int `json:"reporting"`
	Late      int `json:"late"`
	// AgeMS is the age of the oldest figures.
	AgeMS int64 `json:"age_ms"`
	// Alone says that the node has no Redis, and so knows of no other.
	Alone bool `json:"alone"`
}

// scope is the nodes that a request asks about.
type scope struct {
	fleet fleetview.Fleet
	whole bool
	alone bool
	// nodes are those meant that have a summary, with this node first if it is one.
	nodes []fleetview.Node
}

// scope reads ?node=. Without it a request is about the node asked.
func (a *Admin) scope(c apiRequest) (scope, error) {
	return a.scopeOf(cmp.Or(c.URL.Query().Get("node"), ThisNode))
}

func (a *Admin) scopeOf(name string) (scope, error) {
	s := scope{fleet: a.view.Look(), whole: name == AllNodes, alone: a.config.Fleet == nil}
	for i := range s.fleet.Nodes {
		n := &s.fleet.Nodes[i]
		if n.Self { // Its description in Redis may be out of date, or missing.
			n.Host = a.host
			n.Zone = a.config.Zone
			n.PolicyHash = a.config.Gate.Policy().Hash()
		}
		switch {
		case !s.whole && !isNamed(n, name):
		case n.Self:
			s.nodes = slices.Insert(s.nodes, 0, *n)
		case !s.whole || n.Summary != nil:
			s.nodes = append(s.nodes, *n)
		}
	}
	switch {
	case s.whole:
	case len(s.nodes) == 0:
		return s, refuse(http.StatusNotFound, "no live node has the id or host %.100q; status lists them", name)
	case len(s.nodes) > 1:
		ids := mapSlice(s.nodes, func(n fleetview.Node) string { return n.ID })
		return s, refuse(http.StatusConflict, "%.100q names %d nodes; give one of their ids: %s", name, len(ids), strings.Join(ids, ", "))
	case s.nodes[0].Summary == nil:
		return s, refuse(http.StatusNotFound, "node %s is not reporting; if it is an older release, ask its own admin listener", s.nodes[0].ID)
	}
	return s, nil
}

func isNamed(n *fleetview.Node, name string) bool {
	if name == ThisNode {
		return n.Self
	}
	return n.ID == name || strings.EqualFold(n.Host, name)
}

func (s scope) describe() Scope {
	d := Scope{Node: AllNodes, Nodes: len(s.fleet.Nodes), Reporting: len(s.nodes), Alone: s.alone}
	if n := s.nodes[0]; !s.whole {
		d.Node = n.ID
		d.Host = n.Host
		d.Nodes = 1
		if n.Self {
			d.Node = ThisNode
		}
	}
	for _, n := range s.nodes {
		d.AgeMS = max(d.AgeMS, n.Age.Milliseconds())
		if n.Late {
			d.Late++
		}
	}
	return d
}

// totals adds up the nodes. A late one adds its counts, but nothing about the present.
func (s scope) totals() summary.Summary {
	return summary.Merge(mapSlice(s.nodes, func(n fleetview.Node) *summary.Summary {
		if n.Late {
			return n.Summary.CountsOnly()
		}
		return n.Summary
	}))
}

// callers returns the most denied first. The fleet's include those of nodes that have gone.
func (s scope) callers() []summary.Caller {
	summaries := mapSlice(s.nodes, func(n fleetview.Node) *summary.Summary { return n.Summary })
	if s.whole {
		summaries = append(summaries, s.fleet.Gone...)
	}
	return summary.MergeCallers(summaries, time.Now().Add(-summary.CallerWindow))
}

// fleetCallers returns the callers whom any node is known to have denied lately.
func (a *Admin) fleetCallers() []summary.Caller {
	all, _ := a.scopeOf(AllNodes) // Only a name can be wrong.
	return all.callers()
}

// count returns how many of the nodes in scope, late ones aside, have a property.
func (s scope) count(has func(fleetview.Node) bool) (n int) {
	for _, node := range s.nodes {
		if !node.Late && has(node) {
			n++
		}
	}
	return n
}
