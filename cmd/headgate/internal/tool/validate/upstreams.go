package validate

import "github.com/headgate-go/headgate/policy"

func (d *description) upstreams(s policy.Spec) {
	if len(s.Upstreams) == 0 {
		return
	}
	d.heading("Upstreams (the first match wins, otherwise --upstream or 404; only the reverse proxy routes)")
	for _, u := range s.Upstreams {
		d.line(1, "%s: %s.", u.Name, d.selection(u.Match, u.Unless, "all other requests"))
		d.line(2, "Sent to %s.", series(u.URLs, "or"))
		if u.Host != "" {
			d.line(2, "The Host header becomes %s.", u.Host)
		}
		if s.Shedding != nil {
			d.line(2, "It has its own shedder.")
		}
	}
}
