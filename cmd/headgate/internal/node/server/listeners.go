package server

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strings"

	"github.com/headgate-go/headgate/cmd/headgate/internal/front/admin"
	"github.com/headgate-go/headgate/cmd/headgate/internal/front/api"
	"github.com/headgate-go/headgate/cmd/headgate/internal/front/auth"
	"github.com/headgate-go/headgate/cmd/headgate/internal/front/extproc"
	"github.com/headgate-go/headgate/cmd/headgate/internal/front/proxy"
	"github.com/headgate-go/headgate/cmd/headgate/internal/front/rls"
	"github.com/headgate-go/headgate/cmd/headgate/internal/node"
	"github.com/headgate-go/headgate/cmd/headgate/internal/node/certs"
	"github.com/headgate-go/headgate/cmd/headgate/internal/node/fastpath"
	"github.com/headgate-go/headgate/cmd/headgate/internal/node/metrics"
	"github.com/headgate-go/headgate/cmd/headgate/internal/node/rlsgrpc"
	"github.com/headgate-go/headgate/httpgate"
	"github.com/headgate-go/headgate/internal/header"
	"github.com/headgate-go/headgate/internal/httprules"
	"github.com/headgate-go/headgate/internal/nethttp"
	"github.com/headgate-go/headgate/internal/observe"
)

// listener is a bound address and its TLS, which is nil for plain text.
type listener struct {
	*node.Listener
	tls *tls.Config
	// address is a base URL, or for gRPC and the key-value gateway a host and port.
	address string
}

func (l *listener) isLoopback() bool { return l.Addr().(*net.TCPAddr).IP.IsLoopback() }

// bind returns nil for a listener that is off. The name is as in --tls-listeners.
func (s *Server) bind(name, flag, address string) (*listener, error) {
	if isOff(address) {
		return nil, nil
	}
	if _, port, err := net.SplitHostPort(address); err != nil || port == "" {
		return nil, fmt.Errorf("%s: expected HOST:PORT, :PORT or off, not %q", flag, address)
	}
	bound, err := s.node.Listen(flag, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another address, or off", err)
	}
	if s.config.ProxyProtocol && slices.Contains([]string{"proxy", "api", "grpc"}, name) {
		bound.Listener = s.withProxyProtocol(bound.Listener)
		s.node.OnClose(func() { bound.Close() })
	}
	l := &listener{Listener: bound, address: bound.Addr().String()}
	scheme := "http://"
	if s.certs != nil && slices.Contains(s.config.TLSListeners, name) {
		l.tls = s.certs.Config(slices.Contains(s.config.TLSClientListeners, name))
		scheme = "https://"
	}
	if name != "grpc" && name != "kv" {
		l.address = scheme + l.address
	}
	s.addresses = append(s.addresses, slog.String(name, l.address))
	return l, nil
}

// serve does all that can fail before it lets any listener accept a request.
func (s *Server) serve() error {
	c := &s.config
	forwarder := s.newProxy()
	var err error
	if s.certs, err = certs.Load(c.TLSCert, c.TLSKey, c.TLSClientCA); err != nil {
		return fmt.Errorf("--tls-cert, --tls-key or --tls-client-ca: %w", err)
	}
	var proxyListener *listener
	if forwarder != nil {
		if proxyListener, err = s.bind("proxy", "--listen", c.Listen); err != nil {
			return err
		}
	}
	apiListener, err := s.bind("api", "--api-listen", c.APIListen)
	if err != nil {
		return err
	}
	grpcListener, err := s.bind("grpc", "--grpc-listen", c.GRPCListen)
	if err != nil {
		return err
	}
	adminListener, err := s.bind("admin", "--admin-listen", c.AdminListen)
	if err != nil {
		return err
	}
	kvListener, err := s.openKV()
	if err != nil {
		return err
	}
	// It logs denials, so it is needed with no listener too.
	adminAPI, err := admin.New(admin.Config{
		Flags: c.Admin, Gate: s.gate, Fleet: s.fleet, Denials: s.denials, Logger: s.log,
		Zone: c.Redis.Zone, Loopback: adminListener == nil || adminListener.isLoopback(), PolicyPath: c.Policy, PolicyError: s.reloads.Err,
		Backends: s.backends,
	})
	if err != nil {
		return err
	}
	s.node.OnClose(adminAPI.Close)
	if s.certs != nil {
		s.node.Go(func(ctx context.Context) { s.certs.Watch(ctx, s.log) })
	}

	// A token that was read from a file ends in a newline that no header can carry.
	token := strings.TrimSpace(c.APIToken)
	if proxyListener != nil {
		gated := httpgate.New(s.gate, httpgate.Options{MaxBody: int64(c.MaxBody), Logger: s.log})(forwarder)
		s.node.Serve(proxyListener.Listener, s.newHTTPServer(forwarder.RefuseLoops(gated), forwarder, proxyListener.tls))
		s.ProxyURL = proxyListener.address
	}
	if apiListener != nil {
		s.warnIfOpen(apiListener)
		handler := api.New(s.gate, api.Options{Token: token, Auth: auth.Handler(s.gate, s.log), Logger: s.log})
		s.node.Serve(apiListener.Listener, s.newHTTPServer(handler, handler, apiListener.tls))
	}
	if grpcListener != nil {
		s.warnIfOpen(grpcListener)
		processor := extproc.New(s.gate, extproc.Options{Timeout: c.ExtProcTimeout, MaxBody: int64(c.MaxBody), MaxRequests: c.MaxRequests, Logger: s.log})
		options := rlsgrpc.Options{
			TLS: grpcListener.tls, Token: token, MaxCalls: c.MaxRequests, Logger: s.log,
			Processor: processor, MaxProcessorBytes: processor.MaxMessageBytes(),
		}
		s.node.Serve(grpcListener.Listener, rlsgrpc.NewServer(rls.New(s.gate, s.log), options))
	}
	if kvListener != nil {
		s.node.Serve(kvListener.Listener, s.kv)
	}
	if adminListener != nil {
		s.node.ServeUntilClose(adminListener.Listener, s.newHTTPServer(s.adminHandler(adminAPI, forwarder), nil, adminListener.tls))
		s.AdminURL = adminListener.address
	}
	return nil
}

func (s *Server) warnIfOpen(l *listener) {
	verifiesClients := l.tls != nil && l.tls.ClientAuth != tls.NoClientCert
	if !l.isLoopback() && s.config.APIToken == "" && !verifiesClients {
		s.log.Warn("whoever can reach this listener can spend any key's limit; consider --api-token", "listener", l.Setting)
	}
}

// newHTTPServer uses net/http alone if fast is nil.
func (s *Server) newHTTPServer(handler http.Handler, fast fastpath.Handler, config *tls.Config) node.Server {
	if s.config.NoFastPath {
		fast = nil
	}
	provider := httprules.NewProvider(s.log)
	return s.node.NewHTTPServer(handler, node.HTTPOptions{
		TLS:           config,
		Fast:          fast,
		ClientTimeout: s.config.ClientTimeout,
		MaxRequests:   s.config.MaxRequests,
		Refuse: func(w http.ResponseWriter, r *http.Request) {
			observe.Of(s.gate).Refuse(r.Method, header.Map(r.Header), http.StatusServiceUnavailable)
			nethttp.Fail(w, r, provider.For(s.gate.Policy()), http.StatusServiceUnavailable, "this node has too many requests in flight")
		},
	})
}

func (s *Server) adminHandler(adminAPI http.Handler, forwarder *proxy.Proxy) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/", adminAPI)
	mux.Handle("GET /metrics", metrics.Handler(metrics.Sources{Gate: s.gate, Fleet: s.fleet, Proxy: forwarder, KV: s.kv, Reloads: &s.reloads, AccessLog: s.accessLog}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") })
	// Redis is left out on purpose: its outage would take every node out of
	// service at once, and a node can decide without it.
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if s.node.Draining() {
			http.Error(w, "draining", http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "ok\n")
	})
	return mux
}
