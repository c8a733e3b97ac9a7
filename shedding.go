package headgate

import (
	"cmp"
	"slices"

	"github.com/headgate-go/headgate/policy"
	"github.com/headgate-go/headgate/shed"
)

// GroupStats describes the shedder of one of the policy's groups or upstreams.
type GroupStats struct {
	Name string
	// Mode is the mode in force.
	Mode policy.Mode
	shed.Stats
}

// shedGroup is a shedder in force. The one for requests of no group has no name.
type shedGroup struct {
	name    string
	mode    policy.Mode
	shedder *shed.Shedder
}

// shedGroupsLocked configures a shedder for each group of s and each upstream,
// and closes those that are gone.
func (g *Gate) shedGroupsLocked(s *policy.Shedding, upstreams []policy.Upstream) (groups []shedGroup) {
	old := g.shedders
	g.shedders = map[string]*shed.Shedder{}
	if s != nil && g.options.Now == nil {
		for _, group := range g.backends.addTo(allGroups(s, upstreams)) {
			mode := g.groupMode(s, &group)
			// Shadow also serves for off: it lets those who still wait go.
			config := shed.Config{MaxInFlight: cmp.Or(group.MaxInFlight, s.MaxInFlight), Shadow: mode != policy.Enforce, Nodes: g.fleetSize}
			shedder := old[group.Name]
			if shedder == nil {
				shedder = shed.New(config)
			}
			shedder.Configure(config)
			delete(old, group.Name)
			g.shedders[group.Name] = shedder
			groups = append(groups, shedGroup{group.Name, mode, shedder})
		}
	}
	for _, shedder := range old {
		shedder.Close()
	}
	g.backends.index(groups)
	return groups
}

// allGroups returns the unnamed group, the policy's groups, and one for each
// upstream. An upstream that is named after a group shares that group's shedder.
func allGroups(s *policy.Shedding, upstreams []policy.Upstream) []policy.Group {
	groups := append([]policy.Group{{}}, s.Groups...)
	for _, u := range upstreams {
		if !slices.ContainsFunc(s.Groups, func(g policy.Group) bool { return g.Name == u.Name }) {
			groups = append(groups, policy.Group{Name: u.Name})
		}
	}
	return groups
}

// groupMode returns a group's mode in force. An operator's switch for all
// shedding reaches every group, but never makes one stricter than its own mode.
func (g *Gate) groupMode(s *policy.Shedding, group *policy.Group) policy.Mode {
	own, all := g.controls.Modes[group.Name], g.controls.Modes[sheddingName]
	switch {
	case own != "":
		return own
	case group.Mode == "":
		return cmp.Or(all, s.Mode)
	case all == policy.Off || all == policy.Shadow && group.Mode == policy.Enforce:
		return all
	}
	return group.Mode
}

func (g *Gate) fleetSize() int { return max(g.node.Peers(), g.options.MinNodes) }

// shedder returns the shedder of a request's group, or else of its upstream, or
// else that of all other requests. It is nil where shedding is off.
func (r *rules) shedder(c *policy.Classification) *shed.Shedder {
	if len(r.groups) == 0 {
		return nil
	}
	group := &r.groups[c.Group+1]
	if c.Group < 0 && c.Upstream >= 0 {
		group = &r.groups[r.upstreams[c.Upstream].group]
	}
	if group.mode == policy.Off {
		return nil
	}
	return group.shedder
}

func (s *Stats) addShedders(groups []shedGroup) {
	for _, group := range groups {
		if group.name == "" {
			s.Shedding, s.SheddingMode = new(group.shedder.Stats()), group.mode
		} else {
			s.Groups = append(s.Groups, GroupStats{group.name, group.mode, group.shedder.Stats()})
		}
	}
}
