// Package server is `headgate serve`: it joins one Gate and its fronts to a node.
//
// command.go has the flags, server.go opens the Gate and reloads its policy, and
// listeners.go puts each front on its listener. proxy.go sets up the upstreams, kv.go
// the key-value gateway, and observer.go the access log and traces. Only the policy
// and the certificates change while it runs; other settings need a restart.
package server

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/alecthomas/kong"

	"github.com/headgate-go/headgate/cmd/headgate/internal/front/admin"
	"github.com/headgate-go/headgate/cmd/headgate/internal/node"
	"github.com/headgate-go/headgate/cmd/headgate/internal/node/redisflags"
)

// Command holds the flags.
type Command struct {
	Config

	DrainDelay   time.Duration `default:"0s" env:"HEADGATE_DRAIN_DELAY" group:"Process" help:"After SIGTERM, keep serving this long with /readyz failing, so that load balancers notice."`
	DrainTimeout time.Duration `default:"20s" env:"HEADGATE_DRAIN_TIMEOUT" group:"Process" help:"Then wait this long for requests in flight."`
	LogLevel     slog.Level    `default:"info" env:"HEADGATE_LOG_LEVEL" group:"Process" help:"One of debug, info, warn and error."`
	LogFormat    string        `default:"text" enum:"text,json" env:"HEADGATE_LOG_FORMAT" group:"Process" help:"Either text or json."`
}

// Help is shown by --help.
func (*Command) Help() string {
	return `Serves the decision API, Envoy's rate limit service and external processor, and the admin pages; with --upstream, a reverse proxy too, and with --kv-upstream a gateway to Redis. ` +
		`Limits are kept in memory, or with --redis shared by all nodes. For example:

    headgate serve --policy policy.yaml --upstream http://127.0.0.1:3000`
}

// Run serves until ctx ends, and then drains.
func (c *Command) Run(ctx context.Context, k *kong.Context) error {
	if c.DrainDelay < 0 || c.DrainTimeout < 0 {
		return errors.New("--drain-delay and --drain-timeout cannot be negative")
	}
	n := node.New(node.NewLogger(k.Stderr, c.LogLevel, c.LogFormat))
	defer n.Close()
	reload := make(chan os.Signal, 1)
	signal.Notify(reload, syscall.SIGHUP)
	if _, err := Start(n, c.Config, reload); err != nil {
		return err
	}
	return n.Run(ctx, c.DrainDelay, c.DrainTimeout)
}

// Config describes a node. Its defaults are in its tags, for kong to fill in.
type Config struct {
	Policy string `required:"" env:"HEADGATE_POLICY" placeholder:"FILE" help:"The policy; reloaded when it changes and on SIGHUP."`

	Upstream        []string      `sep:"none" env:"HEADGATE_UPSTREAM" placeholder:"URL" group:"Reverse proxy" help:"The service to protect: http://, https:// or h2c://. For replicas, repeat it or put commas between URLs. This, or upstreams in the policy, turns the proxy on."`
	Listen          string        `default:"127.0.0.1:8080" env:"HEADGATE_LISTEN" group:"Reverse proxy" help:"Address of the proxy, or off."`
	UpstreamHost    string        `env:"HEADGATE_UPSTREAM_HOST" placeholder:"HOST" group:"Reverse proxy" help:"Host header for --upstream, instead of the client's."`
	UpstreamTimeout time.Duration `default:"60s" env:"HEADGATE_UPSTREAM_TIMEOUT" group:"Reverse proxy" help:"How long the upstream may take to start its response before the client gets 504."`
	MaxBody         byteSize      `default:"16MiB" env:"HEADGATE_MAX_BODY" group:"Reverse proxy" help:"The largest request body that is read. A larger one gets 413 if a rule reads body.PATH from it."`
	UpstreamMaxAge  time.Duration `default:"1m" env:"HEADGATE_UPSTREAM_MAX_AGE" group:"Reverse proxy" help:"The age from which a connection to an upstream gets no new request, so that new replicas behind one address get traffic."`
	UpstreamGrace   time.Duration `default:"30s" env:"HEADGATE_UPSTREAM_GRACE" group:"Reverse proxy" help:"The longest that the upstream may work on a request whose client has left or that has timed out, while it holds a concurrency slot, may report usage or has no status yet for count_status. Once its response has begun it gets at most 4s. Other requests are cancelled at once."`

	APIListen      string        `default:"127.0.0.1:8081" env:"HEADGATE_API_LISTEN" group:"Listeners" help:"Address of the decision API and forward auth, or off."`
	GRPCListen     string        `default:"127.0.0.1:8082" env:"HEADGATE_GRPC_LISTEN" group:"Listeners" help:"Address of Envoy's rate limit service and external processor, or off."`
	ExtProcTimeout time.Duration `default:"30s" env:"HEADGATE_EXT_PROC_TIMEOUT" group:"Listeners" help:"How long Envoy's ext_proc filter can be made to wait: its max_message_timeout, or else its message_timeout. Longer waits are denials."`
	AdminListen    string        `default:"127.0.0.1:9090" env:"HEADGATE_ADMIN_LISTEN" group:"Listeners" help:"Address of health checks, metrics, the dashboard and the admin API, or off."`
	ClientTimeout  time.Duration `default:"60s" env:"HEADGATE_CLIENT_TIMEOUT" group:"Listeners" help:"How long a client may stall while it sends a request or takes a response."`
	MaxRequests    int           `default:"10000" env:"HEADGATE_MAX_REQUESTS" group:"Listeners" help:"The most requests in flight on each listener, besides WebSockets and event streams; more get 503. 0 is no bound."`
	ProxyProtocol  bool          `env:"HEADGATE_PROXY_PROTOCOL" group:"Listeners" help:"On the proxy, api and grpc listeners, take the client's address from a PROXY header (v1 or v2) that one of trusted_proxies sends."`
	NoFastPath     bool          `env:"HEADGATE_NO_FAST_PATH" group:"Listeners" help:"Serve every request with Go's net/http, at several times the CPU. By default it gets only those that are not plain HTTP/1.1."`
	APIToken       string        `env:"HEADGATE_API_TOKEN" placeholder:"TOKEN" group:"Listeners" help:"Bearer token that the decision API and the gRPC service require."`

	TLSCert            string   `env:"HEADGATE_TLS_CERT" placeholder:"FILE" group:"TLS" help:"PEM certificate chain; reloaded when it changes. Turns TLS on."`
	TLSKey             string   `env:"HEADGATE_TLS_KEY" placeholder:"FILE" group:"TLS" help:"PEM private key."`
	TLSListeners       []string `default:"proxy,api,grpc,admin,kv" enum:"proxy,api,grpc,admin,kv" env:"HEADGATE_TLS_LISTENERS" group:"TLS" help:"The listeners that use TLS."`
	TLSClientCA        string   `name:"tls-client-ca" env:"HEADGATE_TLS_CLIENT_CA" placeholder:"FILE" group:"TLS" help:"Require client certificates from these PEM authorities."`
	TLSClientListeners []string `default:"proxy,api,grpc,admin,kv" enum:"proxy,api,grpc,admin,kv" env:"HEADGATE_TLS_CLIENT_LISTENERS" group:"TLS" help:"Those among the TLS listeners that require them."`

	AccessLog string `env:"HEADGATE_ACCESS_LOG" placeholder:"FILE" group:"Process" help:"Write a JSON line for each request to this file, or with - to standard output."`

	KV    KVFlags          `embed:"" group:"Key-value gateway"`
	Redis redisflags.Flags `embed:""`
	Node  node.Flags       `embed:"" group:"Limits"`
	Admin admin.Flags      `embed:""`
}

func (c *Config) check() error {
	switch {
	case c.UpstreamGrace < 0:
		return errors.New("--upstream-grace cannot be negative")
	case c.UpstreamTimeout <= 0:
		return errors.New("--upstream-timeout must be more than zero")
	case c.UpstreamMaxAge <= 0:
		return errors.New("--upstream-max-age must be more than zero")
	case c.ClientTimeout <= 0:
		return errors.New("--client-timeout must be more than zero")
	case c.ExtProcTimeout < time.Millisecond && !isOff(c.GRPCListen):
		return errors.New("--ext-proc-timeout must be at least 1ms")
	case c.MaxRequests < 0:
		return errors.New("--max-requests cannot be negative")
	case c.APIToken != "" && strings.TrimSpace(c.APIToken) == "":
		return errors.New("--api-token is only white space")
	case len(c.upstreamURLs()) > 0 && isOff(c.Listen):
		return errors.New("--upstream needs the proxy, but --listen is off")
	}
	return c.Node.Check()
}

func isOff(address string) bool { return strings.EqualFold(address, "off") }
