// Package doctor is `headgate doctor`, which checks a Redis deployment and a
// policy's upstreams, issuers and lookups, and says how to fix what it finds.
//
// It first visits every server the way a node would, and writes down what it
// sees. The checks then read only those notes. All that it writes to Redis is
// test keys in its own namespace, which are gone within seconds.
//
// inspect.go finds the servers and server.go visits each. The checks are in
// access.go, topology.go, memory.go and timing.go, and report.go lists and runs
// them. upstreams.go and callers.go have those of the policy. It samples
// for about a second, so it misses what happens only at a peak.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/alecthomas/kong"

	"github.com/headgate-go/headgate/cmd/headgate/internal/node/redisflags"
	"github.com/headgate-go/headgate/cmd/headgate/internal/tool/output"
	"github.com/headgate-go/headgate/policy"
)

// Command holds the flags.
type Command struct {
	Redis  redisflags.Flags `embed:""`
	Policy string           `placeholder:"FILE" help:"A policy, whose upstreams, issuers and lookups are checked too."`

	Timeout time.Duration `default:"3s" help:"How long a server may take to answer."`
	Sample  time.Duration `default:"1s" help:"How long to measure latency and load."`
	Strict  bool          `help:"Exit with 1 for a warning too, not only for a failure."`
	JSON    bool          `name:"json" help:"Print the findings as JSON."`
}

// Help is shown by --help.
func (*Command) Help() string {
	return `Takes the Redis flags and variables of serve. Run it where the nodes run, with their settings. For example:

    headgate doctor --redis redis://127.0.0.1:6379`
}

// Validate is called by kong.
func (c *Command) Validate() error {
	switch {
	case c.Redis.Redis == "" && c.Policy == "":
		return errors.New("say which Redis to check, with --redis URL or HEADGATE_REDIS, or which policy, with --policy FILE")
	case c.Timeout <= 0 || c.Sample <= 0 || c.Redis.StoreTimeout < 0:
		return errors.New("--timeout, --sample and --store-timeout must be more than zero")
	}
	return nil
}

// Run runs the command.
func (c *Command) Run(ctx context.Context, k *kong.Context) error {
	r, err := c.check(ctx)
	if err != nil {
		return err
	}
	if ctx.Err() != nil {
		return errors.New("interrupted")
	}
	err = output.Write(k.Stdout, c.JSON, r, r.writeText)
	if err == nil && (r.Failures > 0 || c.Strict && r.Warnings > 0) {
		return fmt.Errorf("this deployment needs attention: %s", r.totals())
	}
	return err
}

func (c *Command) check(ctx context.Context) (*report, error) {
	r := &report{Servers: []summary{}}
	if c.Redis.Redis != "" {
		s, err := c.inspect(ctx)
		if err != nil || ctx.Err() != nil {
			return nil, err
		}
		r = s.runChecks()
	}
	if c.Policy != "" {
		p, err := policy.Load(c.Policy)
		if err != nil {
			return nil, err
		}
		if err := r.checkUpstreams(ctx, p, c.Timeout); err != nil {
			return nil, err
		}
		r.checkCallers(ctx, p)
	}
	return r, nil
}
