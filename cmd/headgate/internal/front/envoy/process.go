package envoy

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/http"
	"time"

	"google.golang.org/protobuf/types/known/anypb"

	"github.com/headgate-go/headgate/cmd/headgate/internal/node"
	"github.com/headgate-go/headgate/cmd/headgate/internal/node/certs"
	"github.com/headgate-go/headgate/cmd/headgate/internal/node/rlsgrpc"
	"github.com/headgate-go/headgate/internal/engine"
	"github.com/headgate-go/headgate/internal/filewatch"
	"github.com/headgate-go/headgate/limit"
	"github.com/headgate-go/headgate/redisstore"
)

const (
	// drainTimeout is for calls in flight, which wait on nothing slower than Redis.
	drainTimeout = 5 * time.Second
	// clientTimeout drops an HTTP client that stalls.
	clientTimeout = 30 * time.Second
	// firstSnapshotWait is how long start-up waits for a control plane that is silent.
	firstSnapshotWait = 3 * time.Second
)

// process is the service and its listeners, running on a node.
type process struct {
	*settings
	node       *node.Node
	service    *service
	grpcServer *rlsgrpc.Server
	// addresses holds each listener's address by the variable that sets it.
	addresses map[string]string
}

// start loads the rules, binds every listener and serves until n closes.
func (c *Command) start(n *node.Node, s *settings) (*process, error) {
	p := &process{settings: s, node: n, addresses: map[string]string{}}
	if err := p.openService(c); err != nil {
		return nil, err
	}
	if err := p.openGRPC(c.MaxRequests); err != nil {
		return nil, err
	}
	follow := p.followFiles
	if s.xds.on {
		follow = p.followControlPlane
	}
	if err := follow(); err != nil {
		return nil, err
	}
	if err := p.serveGRPC(); err != nil {
		return nil, err
	}
	if err := p.serveHTTP(); err != nil {
		return nil, err
	}
	return p, nil
}

func (p *process) followFiles() error {
	files := p.directory.read()
	if err := p.apply(p.load(files, p.node.Log)); err != nil {
		expectsRulesLater := p.startWithoutRules || p.healthyWithRules && errors.Is(err, fs.ErrNotExist)
		if !expectsRulesLater {
			return err
		}
		p.node.Log.Error("starting without rules; calls fail until some load", "error", err)
	}
	p.node.Go(func(ctx context.Context) { filewatch.Watch(ctx, files, p.directory.read, nil, p.reload) })
	return nil
}

// followControlPlane gives the first snapshot a moment to come, or else a new
// replica would pass its health check and then fail calls.
func (p *process) followControlPlane() error {
	if err := p.xds.check(); err != nil {
		return err
	}
	waiting, heard := context.WithTimeout(context.Background(), firstSnapshotWait)
	defer heard()
	client := &xdsClient{xdsSettings: &p.xds, log: p.node.Log, apply: p.applySnapshot, heard: heard}
	p.node.Go(client.run)
	<-waiting.Done()
	if p.service.rules.Load() == nil {
		p.node.Log.Warn("starting without rules; calls fail until the control plane sends some", "server", p.xds.server, "node_id", p.xds.nodeID)
	}
	return nil
}

func (p *process) applySnapshot(resources []*anypb.Any) error {
	rules, warnings, err := parseResources(resources, p.mergeDomains)
	for _, warning := range warnings {
		p.node.Log.Warn(warning)
	}
	if len(resources) == 0 {
		p.node.Log.Warn("the control plane has no rules, so nothing is limited")
	}
	return p.apply(rules, err)
}

func (p *process) openService(c *Command) error {
	address, redisOptions, err := p.redis.resolve(p.node.Log)
	if err != nil {
		return err
	}
	dir := p.node.OpenState(c.Node, node.Identity{
		Command: "envoy", Redis: address, Namespace: p.redis.namespace(),
		Rules: p.directory.path, Listeners: []string{p.http.String(), cmp.Or(p.grpcSocket, p.grpc.String()), p.debug.String()},
	})
	p.node.Log.Info("state directory", "state", dir.Path())

	options := engine.Options{Secret: c.Node.Secret, MinNodes: c.Node.MinNodes, MaxKeys: c.Node.MaxKeys, State: dir}
	if address != "" {
		redisOptions.Timeout = c.StoreTimeout
		redisOptions.FleetKey = dir.Key()
		redis, err := redisstore.Open(address, redisOptions)
		if err != nil {
			return fmt.Errorf("REDIS_URL: %w", err)
		}
		p.node.OnClose(func() { redis.Close() })
		options.Store = redis
	}
	counts, err := engine.NewNode(options)
	if err != nil {
		return err
	}
	p.node.OnClose(counts.Close)

	tracer, err := p.tracing.open(p.node.Log)
	if err != nil {
		return fmt.Errorf("setting up tracing: %w", err)
	}
	if tracer != nil {
		p.node.OnClose(tracer.Close)
	}

	stats := newStats(loadMapping(p.prometheus.mapping, p.node.Log))
	p.service = &service{answerSettings: p.answerSettings, counts: counts, stats: stats, tracer: tracer}
	// All rules share one name, as a count belongs to a descriptor and a window.
	p.service.limiterConfig = limit.Config{
		Name:           "envoy",
		Algorithm:      limit.FixedWindow,
		Consistency:    cmp.Or(limit.Consistency(c.Consistency), limit.Exact),
		OnStoreFailure: limit.Fallback(c.OnFailure),
		CountDenied:    true,
		EpochWeeks:     true,
	}
	if c.Leases && p.service.limiterConfig.Consistency == limit.Exact {
		p.service.limiterConfig.Consistency = limit.Leased
	}
	return nil
}

// load parses the files and logs their warnings.
func (s *settings) load(snapshot filewatch.Snapshot, log *slog.Logger) (*ruleSet, error) {
	if snapshot.Err != nil {
		return nil, snapshot.Err
	}
	rules, warnings, err := parse(snapshot.Files, s.mergeDomains)
	for _, warning := range warnings {
		log.Warn(warning)
	}
	if len(snapshot.Files) == 0 {
		log.Warn("there are no files of rules, so nothing is limited", "directory", s.directory.path)
	}
	return rules, err
}

// apply puts rules in force, unless they failed to load with err.
func (p *process) apply(rules *ruleSet, err error) error {
	if err == nil {
		err = p.service.use(rules)
	}
	p.grpcServer.SetHealthy(p.healthy())
	if err != nil {
		p.service.stats.loadErrors.Add(1)
		return err
	}
	p.service.stats.loads.Add(1)
	p.node.Log.Info("rules loaded", "domains", len(rules.domains), "rules", len(rules.rules))
	return nil
}

func (p *process) reload(files filewatch.Snapshot) {
	if err := p.apply(p.load(files, p.node.Log)); err != nil {
		p.node.Log.Error("rules not reloaded; the last good ones stay in force", "error", err)
	}
}

// healthy leaves Redis and the control plane out on purpose: a node can decide without them.
func (p *process) healthy() bool {
	rules := p.service.rules.Load()
	switch {
	case p.node.Draining():
		return false
	case p.healthyWithRules:
		return rules != nil && len(rules.domains) > 0
	}
	return rules != nil || p.startWithoutRules
}

// openGRPC prepares the gRPC server, whose health follows the rules from the first load.
func (p *process) openGRPC(maxCalls int) error {
	source, err := p.loadCertificates()
	if err != nil {
		return err
	}
	options := rlsgrpc.Options{
		MaxCalls: maxCalls, Logger: p.node.Log,
		MaxConnectionAge: p.maxConnectionAge, MaxConnectionAgeGrace: p.maxConnectionAgeGrace,
	}
	if source != nil {
		options.TLS = requireName(source.Config(true), p.grpcTLS.clientSAN)
		p.node.Go(func(ctx context.Context) { source.Watch(ctx, p.node.Log) })
	}
	p.grpcServer = rlsgrpc.NewServer(p.service, options)
	p.grpcServer.SetHealthy(p.healthy())
	p.node.OnClose(func() { _ = p.grpcServer.Shutdown(context.Background()) }) // in case it never serves
	return nil
}

func (p *process) serveGRPC() error {
	variable, network, address := "GRPC_PORT", "tcp", p.grpc.String()
	if p.grpcSocket != "" {
		variable, network, address = "GRPC_UDS", "unix", p.grpcSocket
	}
	l, err := p.listen(variable, network, address)
	if err == nil {
		p.node.Serve(l, p.grpcServer)
	}
	return err
}

// serveHTTP starts PORT last, so that a passing health check means that all is up.
func (p *process) serveHTTP() error {
	serve := func(variable, address string, handler http.Handler) error {
		l, err := p.listen(variable, "tcp", address)
		if err == nil {
			p.node.Serve(l, p.node.NewHTTPServer(handler, node.HTTPOptions{ClientTimeout: clientTimeout}))
		}
		return err
	}
	if p.prometheus.on {
		if err := serve("PROMETHEUS_ADDR", p.prometheus.addr, metricsHandler(p.service.stats, p.prometheus.path)); err != nil {
			return err
		}
	}
	if err := serve("DEBUG_PORT", p.debug.String(), debugHandler(p.service)); err != nil {
		return err
	}
	return serve("PORT", p.http.String(), publicHandler(p.service, p.healthy))
}

func (p *process) listen(variable, network, address string) (*node.Listener, error) {
	l, err := p.node.Listen(variable, network, address)
	if err != nil {
		return nil, err
	}
	p.addresses[variable] = l.Addr().String()
	p.node.Log.Info("listening", "for", variable, "address", l.Addr().String())
	return l, nil
}

// loadCertificates returns those of the gRPC listener, or nil if it has no TLS.
func (s *settings) loadCertificates() (*certs.Source, error) {
	t := s.grpcTLS
	switch {
	case !t.on:
		return nil, nil
	case t.cert == "" || t.key == "":
		return nil, errors.New("GRPC_SERVER_USE_TLS needs GRPC_SERVER_TLS_CERT and GRPC_SERVER_TLS_KEY")
	case t.clientSAN != "" && t.clientCA == "":
		return nil, errors.New("GRPC_CLIENT_TLS_SAN checks nothing without GRPC_CLIENT_TLS_CACERT")
	}
	return certs.Load(t.cert, t.key, t.clientCA)
}

// requireName makes config accept only clients whose certificate has the name, unless that is empty.
func requireName(config *tls.Config, name string) *tls.Config {
	if name != "" {
		verifyChain := config.VerifyConnection
		config.VerifyConnection = func(connection tls.ConnectionState) error {
			return errors.Join(verifyChain(connection), connection.PeerCertificates[0].VerifyHostname(name))
		}
	}
	return config
}
