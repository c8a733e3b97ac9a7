package server

import (
	"errors"
	"fmt"
	"net"
	"regexp"
	"strings"
	"time"

	"github.com/headgate-go/headgate/cmd/headgate/internal/front/proxy"
	"github.com/headgate-go/headgate/cmd/headgate/internal/node/proxyprotocol"
	"github.com/headgate-go/headgate/cmd/headgate/internal/upstream"
	"github.com/headgate-go/headgate/internal/httprules"
	"github.com/headgate-go/headgate/policy"
)

// proxyHeaderTimeout is as long as a request's header may take.
const proxyHeaderTimeout = 10 * time.Second

// urlSeparator is a comma or space before a scheme. Any other comma is part of a path.
var urlSeparator = regexp.MustCompile(`[,\s]+(\w+://)`)

// upstreamURLs returns the replicas of --upstream. One value may list several, as a variable must.
func (c *Config) upstreamURLs() (urls []string) {
	for _, value := range c.Upstream {
		for url := range strings.Lines(urlSeparator.ReplaceAllString(value, "\n$1")) {
			if url = strings.TrimSpace(url); url != "" {
				urls = append(urls, url)
			}
		}
	}
	return urls
}

// hasProxy reports whether a node that starts with p is a reverse proxy.
func (c *Config) hasProxy(p *policy.Policy) bool {
	return !isOff(c.Listen) && (len(c.upstreamURLs()) > 0 || len(p.Spec().Upstreams) > 0)
}

// checkPolicy refuses a policy with which the flags cannot work, at the start or at a reload.
func (s *Server) checkPolicy(p *policy.Policy) error {
	c := &s.config
	switch {
	case c.ProxyProtocol && len(p.Spec().TrustedProxies) == 0:
		return errors.New("--proxy-protocol is believed only from trusted_proxies, and the policy has none; list the load balancer's addresses there")
	case s.upstreams != nil && !c.hasProxy(p):
		return errors.New("the policy has no upstreams and there is no --upstream, so the proxy would have nowhere to send requests")
	}
	return nil
}

// openUpstreams leaves s.upstreams nil if the proxy is off.
func (s *Server) openUpstreams(p *policy.Policy) (err error) {
	c := &s.config
	if !c.hasProxy(p) {
		if c.KV.Upstream == "" && isOff(c.APIListen) && isOff(c.GRPCListen) && isOff(c.AdminListen) {
			return errors.New("nothing to serve: give --upstream, or turn a listener on")
		}
		return nil
	}
	if c.UpstreamHost != "" && len(c.upstreamURLs()) == 0 {
		return errors.New("--upstream-host applies only to --upstream; give the policy's upstreams a host instead")
	}
	s.upstreams, err = upstream.NewRouter(upstream.Options{
		URLs: c.upstreamURLs(), Host: c.UpstreamHost, Timeout: c.UpstreamTimeout, MaxAge: c.UpstreamMaxAge, Logger: s.log,
	})
	if err != nil {
		return fmt.Errorf("--upstream: %w", err)
	}
	s.node.OnClose(s.upstreams.Close)
	s.upstreams.Update(p)
	return nil
}

// install puts p in force. The upstreams go first, since the Gate names them for each request.
func (s *Server) install(p *policy.Policy) error {
	if err := s.checkPolicy(p); err != nil {
		return err
	}
	if s.upstreams == nil {
		return s.gate.Update(p)
	}
	s.upstreams.Update(p)
	err := s.gate.Update(p)
	if err != nil {
		s.upstreams.Update(s.gate.Policy())
	}
	return err
}

// newProxy returns nil if the proxy is off.
func (s *Server) newProxy() *proxy.Proxy {
	if s.upstreams == nil {
		return nil
	}
	c := &s.config
	p := proxy.New(proxy.Config{Gate: s.gate, Upstreams: s.upstreams, Timeout: c.UpstreamTimeout, Grace: c.UpstreamGrace, Logger: s.log})
	s.node.OnClose(p.Close)
	return p
}

// withProxyProtocol has l take the client's address from a trusted peer's PROXY header.
func (s *Server) withProxyProtocol(l net.Listener) net.Listener {
	provider := httprules.NewProvider(s.log)
	return proxyprotocol.Wrap(l, proxyprotocol.Options{
		Trusts:  func(peer string) bool { return provider.For(s.gate.Policy()).Trusts(peer) },
		Timeout: min(proxyHeaderTimeout, s.config.ClientTimeout),
		Logger:  s.log,
	})
}
