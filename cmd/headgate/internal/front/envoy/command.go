// Package envoy is `headgate envoy`, which stands in for envoyproxy/ratelimit
// ("the original"): its files, environment, ports, answers and metric names.
//
// A descriptor is matched in a tree of rules and becomes a charge on a fixed
// window of the limit engine, which adds remembered denials and a local share of
// each limit while Redis is away.
//
//   - command.go, settings.go, redis.go: flags and environment variables
//   - process.go: start-up, listeners and reloads
//   - load.go, yaml.go: from files to the tree in rules.go
//   - xds.go, xds_rules.go: from a control plane to that tree
//   - service.go, count.go, metadata.go: one call, from matching to its answer
//   - http.go, stats.go: the HTTP ports and the counters
//   - mapping.go, tracing.go: metric names from a mapping file, and spans
//
// It uses no Gate, so it has no shedding, hot keys, admin API or dashboard.
package envoy

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"math"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/alecthomas/kong"

	"github.com/headgate-go/headgate/cmd/headgate/internal/node"
)

// Command holds the flags, which are what Headgate adds to the original's settings.
type Command struct {
	Leases       bool          `env:"HEADGATE_LEASES" help:"Decide busy descriptors from leases, with few calls to Redis. Remaining counts become approximate."`
	Consistency  string        `default:"exact" enum:"exact,leased,eventual" env:"HEADGATE_CONSISTENCY" help:"How closely nodes agree: exact, leased (as --leases), or eventual, which admits first and tells Redis afterwards, and can go over a limit by 5% or one call for each node."`
	StoreTimeout time.Duration `placeholder:"DURATION" env:"HEADGATE_STORE_TIMEOUT" help:"How long a call waits for Redis before it is decided locally. By default, six times the measured round trip, from 50ms to 500ms."`
	OnFailure    string        `name:"on-store-failure" default:"local" enum:"local,allow,deny" env:"HEADGATE_ON_STORE_FAILURE" help:"Without Redis: local (a share of each limit), allow or deny."`
	Node         node.Flags    `embed:""`
	MaxRequests  int           `default:"10000" env:"HEADGATE_MAX_REQUESTS" help:"The most gRPC calls in flight; more get UNAVAILABLE. 0 is no bound."`
	DrainDelay   time.Duration `default:"1s" env:"HEADGATE_DRAIN_DELAY" help:"After SIGTERM, keep serving this long with health checks failing."`
	Check        bool          `help:"Check the environment and the files, list the rules, and exit."`
}

// Help is shown by --help.
func (*Command) Help() string {
	return `Reads envoyproxy/ratelimit's environment variables and configuration files, and serves its ports: ` +
		`HTTP on 8080, gRPC on 8081 and debug pages on 6070. For example, with rules in /data/ratelimit/config:

    RUNTIME_ROOT=/data RUNTIME_SUBDIRECTORY=ratelimit REDIS_SOCKET_TYPE=tcp REDIS_URL=redis:6379 headgate envoy

With CONFIG_TYPE=GRPC_XDS_SOTW the rules come from a control plane, such as Envoy Gateway. ` +
		`Under the name "ratelimit", as in the image's /bin/ratelimit, the binary is this command.`
}

// Run serves until ctx ends, and then drains.
func (c *Command) Run(ctx context.Context, k *kong.Context) error {
	if c.StoreTimeout < 0 || c.MaxRequests < 0 {
		return errors.New("--store-timeout and --max-requests cannot be negative")
	}
	if err := c.Node.Check(); err != nil {
		return err
	}
	env := newEnvironment(os.Environ())
	s, err := readSettings(env)
	if err != nil {
		return err
	}
	if c.Check {
		s.logLevel = min(s.logLevel, slog.LevelWarn)
	}
	log := node.NewLogger(k.Stderr, s.logLevel, s.logFormat)
	env.warnOfIgnored(log)
	if c.Check {
		return s.check(k.Stdout, log)
	}

	// Changed files load by themselves, but a SIGHUP meant as a reload must not end the process.
	signal.Ignore(syscall.SIGHUP)
	n := node.New(log)
	defer n.Close()
	if _, err := c.start(n, s); err != nil {
		return err
	}
	return n.Run(ctx, c.DrainDelay, drainTimeout)
}

// check finds what would stop start-up, without connecting or listening, and lists the rules.
func (s *settings) check(out io.Writer, log *slog.Logger) error {
	_, _, redisErr := s.redis.resolve(log)
	_, tlsErr := s.loadCertificates()
	loadMapping(s.prometheus.mapping, log)
	var err error
	rules := new(ruleSet) // A control plane is not asked for its own.
	if s.xds.on {
		err = s.xds.check()
	} else {
		rules, err = s.load(s.directory.read(), log)
	}
	if max(s.http.port, s.grpc.port, s.debug.port) > math.MaxUint16 {
		err = errors.Join(err, errors.New("PORT, GRPC_PORT and DEBUG_PORT are at most 65535"))
	}
	err = errors.Join(err, redisErr, tlsErr)
	if err == nil {
		rules.print(out)
	}
	return err
}
