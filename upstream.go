package headgate

import (
	"slices"

	"github.com/headgate-go/headgate/policy"
)

// Upstream returns the name of the entry of the policy's upstreams that the
// request matches, or "" if it matches none or has ended.
func (p Pass) Upstream() string {
	c := p.lock()
	if c == nil {
		return ""
	}
	defer c.mu.Unlock()
	return c.rules.upstreamName(c.class.Upstream)
}

// upstreamRule is one of the policy's upstreams.
type upstreamRule struct {
	name string
	// group is the index of its shedder in rules.groups, if there is shedding.
	group int
}

// setUpstreams follows the setting of r.groups.
func (r *rules) setUpstreams(upstreams []policy.Upstream) {
	for _, u := range upstreams {
		group := slices.IndexFunc(r.groups, func(g shedGroup) bool { return g.name == u.Name })
		r.upstreams = append(r.upstreams, upstreamRule{u.Name, group})
	}
}

func (r *rules) upstreamName(index int) string {
	if index < 0 {
		return ""
	}
	return r.upstreams[index].name
}

// warnIfUnrouted says that a policy's upstreams send no request anywhere.
func (g *Gate) warnIfUnrouted(r *rules) {
	if len(r.upstreams) > 0 && !g.options.Routes {
		g.options.Logger.Warn("the policy has upstreams, but no request is routed here; only the reverse proxy of headgate serve forwards to them")
	}
}
