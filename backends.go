package headgate

import (
	"slices"
	"sync/atomic"

	"github.com/headgate-go/headgate/policy"
)

// backends are the servers that a front has named with SetBackends.
type backends struct {
	// names is guarded by the gate's mu.
	names  []string
	groups atomic.Pointer[map[string]*shedGroup]
}

// SetBackends gives each name a shedder of its own, for a front that learns of
// its backends while it runs, such as the shards of a cluster. They appear in
// Stats as groups. A name that stays keeps what its shedder has learned.
func (g *Gate) SetBackends(names []string) {
	names = slices.Sorted(slices.Values(names))
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed || slices.Equal(names, g.backends.names) {
		return
	}
	g.backends.names = names
	if err := g.installLocked(g.Policy()); err != nil {
		g.options.Logger.Error("cannot give the backends their shedders", "error", err)
	}
}

// SetBackend says which of the gate's backends will do the work, unless the
// policy gives the request a shedding group. Call it before Admit.
func (h Call) SetBackend(name string) {
	c := h.undecided()
	if c == nil || c.class.Group >= 0 || c.nested {
		return
	}
	if group := (*c.gate.backends.groups.Load())[name]; group != nil {
		c.shedder = nil
		if group.mode != policy.Off {
			c.shedder = group.shedder
		}
	}
}

// addTo returns groups with one more for each backend.
func (b *backends) addTo(groups []policy.Group) []policy.Group {
	for _, name := range b.names {
		if !slices.ContainsFunc(groups, func(g policy.Group) bool { return g.Name == name }) {
			groups = append(groups, policy.Group{Name: name})
		}
	}
	return groups
}

// index finds the backends among the groups in force.
func (b *backends) index(groups []shedGroup) {
	byName := map[string]*shedGroup{}
	for i := range groups {
		if slices.Contains(b.names, groups[i].name) {
			byName[groups[i].name] = &groups[i]
		}
	}
	b.groups.Store(&byName)
}
