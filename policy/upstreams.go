package policy

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
	"golang.org/x/net/http/httpguts"

	"github.com/headgate-go/headgate/internal/upstreamurl"
)

// Upstream sends matching requests to a service of their own. Only the reverse
// proxy routes. With shedding, each upstream has its own shedder.
type Upstream struct {
	Name          string
	Match, Unless Match
	// URLs are the service's replicas: http://, https:// or h2c://, all with the same path.
	URLs []string
	// Host, if set, replaces the Host header of each request.
	Host string
}

// DefaultUpstream is the name, in metrics and reports, of the upstream that
// takes the requests which match none of the policy's.
const DefaultUpstream = "default"

// maxUpstreams is small because each has a shedder and its own metrics.
const maxUpstreams = 256

var upstreamKeys = keys[Upstream]{
	"name":   func(d *decoder, n *yaml.Node, u *Upstream) { u.Name = d.word(n) },
	"match":  func(d *decoder, n *yaml.Node, u *Upstream) { u.Match = d.match(n) },
	"unless": func(d *decoder, n *yaml.Node, u *Upstream) { u.Unless = d.match(n) },
	"urls":   func(d *decoder, n *yaml.Node, u *Upstream) { u.URLs = decodeList(d, n, (*decoder).word) },
	"host":   func(d *decoder, n *yaml.Node, u *Upstream) { u.Host = d.word(n) },
}

func cloneUpstreams(upstreams []Upstream) []Upstream {
	upstreams = slices.Clone(upstreams)
	for i := range upstreams {
		upstreams[i].URLs = slices.Clone(upstreams[i].URLs)
	}
	return upstreams
}

func (r *resolver) upstreams(at field, upstreams []Upstream) {
	r.require(len(upstreams) <= maxUpstreams, at, "upstreams has %d entries, and the most is %d", len(upstreams), maxUpstreams)
	taken := map[string]bool{}
	for i, u := range upstreams {
		at := at.item(i)
		r.name(at, u.Name, taken)
		r.require(!strings.EqualFold(u.Name, DefaultUpstream), at.key("name"), "%s is the name of --upstream in metrics; choose another", DefaultUpstream)
		r.require(len(u.URLs) > 0, at, "upstream %q needs urls, such as urls: [http://search-1:80, http://search-2:80]", u.Name)
		if _, bad, err := upstreamurl.ParseReplicas(u.URLs); err != nil {
			r.check(at.key("urls").item(bad), err)
		}
		r.require(httpguts.ValidHostHeader(u.Host), at.key("host"), "host is a name with an optional port, such as search.internal")
	}
}

// clientIPHeader checks the header's name, and gives it its canonical spelling.
func (r *resolver) clientIPHeader(s *Spec) {
	if s.ClientIPHeader == "" {
		return
	}
	at := field{"client_ip_header"}
	name := http.CanonicalHeaderKey(s.ClientIPHeader)
	r.require(httpguts.ValidHeaderFieldName(name) && !strings.HasPrefix(name, "Header."), at, "client_ip_header is the bare name of a header, such as CF-Connecting-IP")
	r.require(name != "Forwarded", at, "client_ip_header names a header that holds only an address, and Forwarded holds more; have the proxy send X-Forwarded-For")
	r.require(!strings.HasPrefix(name, "Headgate-"), at, "Headgate-* headers are dropped from requests, so this one is never present")
	r.require(len(s.TrustedProxies) > 0, at, "client_ip_header is believed only from trusted_proxies, and there are none; list the proxies that send it")
	s.ClientIPHeader = name
}

// routeID tells upstreams apart in the hot-key cache. It changes with an
// upstream's URLs, so that a reload cannot leave it with another service's answers.
// The default upstream has the zero routeID.
type routeID [16]byte

func (c *compiler) upstreams(upstreams []Upstream) {
	p := c.policy
	p.upstreams = compileList(upstreams, field{"upstreams"}, func(at field, u *Upstream) rule {
		sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q", u.Name, u.Host, slices.Sorted(slices.Values(u.URLs))))
		p.routeIDs = append(p.routeIDs, routeID(sum[:]))
		return c.rule(at, &u.Match, &u.Unless, nil)
	})
}

// route sets c.Upstream, and confines the request's Sharers to that upstream.
func (c *Classification) route(p *Policy) {
	c.Upstream = -1
	if len(p.routeIDs) == 0 {
		return
	}
	r := &c.request
	c.Upstream = p.findUpstream(r)
	if c.HotKey < 0 {
		return
	}
	var id routeID
	if c.Upstream >= 0 {
		id = p.routeIDs[c.Upstream]
	}
	start := len(r.scratch)
	r.scratch = append(r.scratch, id[:]...)
	r.scratch = append(r.scratch, c.Sharers...)
	c.Sharers = slices.Clip(r.scratch[start:])
}

// findUpstream returns the first upstream whose match holds under some reading of
// the request, and whose unless holds under none. So another spelling of a path,
// such as /Search//x, neither slips past its route nor into one that excludes it.
func (p *Policy) findUpstream(r *request) int {
	for _, i := range p.upstreams.index.candidates(r) {
		u := &p.upstreams.rules[i]
		if fitAll(u.match, r) != no && (len(u.unless) == 0 || fitAll(u.unless, r) == no) {
			return int(i)
		}
	}
	return -1
}
