package server

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/cmd/headgate/internal/front/admin"
	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv"
	"github.com/headgate-go/headgate/cmd/headgate/internal/node"
	"github.com/headgate-go/headgate/cmd/headgate/internal/node/accesslog"
	"github.com/headgate-go/headgate/cmd/headgate/internal/node/build"
	"github.com/headgate-go/headgate/cmd/headgate/internal/node/certs"
	"github.com/headgate-go/headgate/cmd/headgate/internal/node/metrics"
	"github.com/headgate-go/headgate/cmd/headgate/internal/upstream"
	"github.com/headgate-go/headgate/internal/state"
	"github.com/headgate-go/headgate/internal/store"
	"github.com/headgate-go/headgate/policy"
)

// Server is a Gate and its fronts, running on a node.
type Server struct {
	// ProxyURL and AdminURL are base URLs. Each is empty if its listener is off.
	ProxyURL, AdminURL string
	// KVAddr is the host and port of the key-value gateway, if it is on.
	KVAddr string

	config Config
	node   *node.Node
	log    *slog.Logger
	gate   *headgate.Gate
	// fleet is nil without Redis, state if the node keeps none, and certs without TLS.
	fleet   store.Fleet
	state   *state.Dir
	certs   *certs.Source
	denials *admin.Denials
	// accessLog is nil without --access-log.
	accessLog *accesslog.Log
	reloads   metrics.Reloads
	// upstreams is nil if the proxy is off.
	upstreams *upstream.Router
	// kv is nil without --kv-upstream.
	kv *kv.Server
	// addresses are those of the listeners that are on, for the log.
	addresses []slog.Attr
}

// Start binds every listener and serves in the background until n closes. It
// does not wait for Redis. A signal on reload, which may be nil, reloads the policy.
func Start(n *node.Node, c Config, reload <-chan os.Signal) (*Server, error) {
	if err := c.check(); err != nil {
		return nil, err
	}
	p, err := policy.Load(c.Policy)
	if err != nil {
		return nil, err
	}
	s := &Server{config: c, node: n, log: n.Log, denials: admin.NewDenials(n.Log)}
	if err := s.checkPolicy(p); err != nil {
		return nil, err
	}
	if err := s.openUpstreams(p); err != nil {
		return nil, err
	}
	if err := s.openGate(p); err != nil {
		return nil, err
	}
	if err := s.serve(); err != nil {
		return nil, err
	}
	n.Go(func(ctx context.Context) { p.Watch(ctx, reload, s.apply) })
	s.logReady(p)
	return s, nil
}

func (s *Server) openGate(p *policy.Policy) error {
	c := &s.config
	listeners := []string{c.APIListen, c.GRPCListen, c.AdminListen}
	if s.upstreams != nil {
		listeners = append(listeners, c.Listen)
	}
	if c.KV.Upstream != "" {
		listeners = append(listeners, c.KV.Listen)
	}
	s.state = s.node.OpenState(c.Node, node.Identity{
		Command: "serve", Redis: c.Redis.Redis, Namespace: c.Redis.Namespace,
		Rules: c.Policy, Listeners: listeners, Upstream: strings.Join(c.upstreamURLs(), ","),
	})
	observer, err := s.openObserver()
	if err != nil {
		return err
	}
	options := headgate.Options{
		Observer: observer,
		State:    s.state,
		Secret:   c.Node.Secret,
		MinNodes: c.Node.MinNodes,
		MaxKeys:  c.Node.MaxKeys,
		Logger:   s.log,
		Routes:   s.upstreams != nil,
		OnDenial: s.denials.Observe,
	}
	redis, err := c.Redis.Open(s.state.Key(), s.log)
	if err != nil {
		return err
	}
	if redis != nil {
		s.node.OnClose(func() { redis.Close() })
		options.Store = redis
		s.fleet = store.Unwrap(redis).(store.Fleet)
	}
	if s.gate, err = headgate.New(p, options); err != nil {
		return fmt.Errorf("%s: %w", c.Policy, err)
	}
	s.node.OnClose(s.gate.Close) // It hands the leases back, so it closes before Redis does.
	s.announce(p)
	return nil
}

// apply takes the result of reading the policy again.
func (s *Server) apply(p *policy.Policy, err error) {
	if err == nil {
		err = s.install(p)
	}
	s.reloads.Record(err)
	if err != nil {
		s.log.Error("policy not reloaded; the last good one stays in force", "error", err)
		return
	}
	s.announce(p)
	s.log.Info("policy reloaded", "policy", p.Hash())
}

// announce tells the fleet that p is in force, and logs its warnings.
func (s *Server) announce(p *policy.Policy) {
	if s.fleet != nil {
		s.fleet.Announce(p.Hash())
	}
	s.warnOfAbsentAttributes(p)
	for _, warning := range p.Warnings() {
		s.log.Warn("the policy may have a mistake", "warning", warning.Error())
	}
}

func (s *Server) logReady(p *policy.Policy) {
	where := "memory"
	if s.fleet != nil {
		where = "redis"
	}
	fields := append(s.addresses, slog.String("store", where), slog.String("state", s.state.Path()),
		slog.String("policy", p.Hash()), slog.String("version", build.Version()))
	s.log.LogAttrs(context.Background(), slog.LevelInfo, "ready", fields...)
}
