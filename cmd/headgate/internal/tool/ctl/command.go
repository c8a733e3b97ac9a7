// Package ctl is the command-line client of the admin API.
//
// command.go, fleet.go, usage.go and backup.go have the subcommands, client.go calls
// the API, and the print files lay its answers out on the page of page.go. It talks to
// one node, never to Redis, and sees the fleet through that node.
package ctl

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"github.com/headgate-go/headgate/cmd/headgate/internal/front/admin"
	"github.com/headgate-go/headgate/internal/control"
	"github.com/headgate-go/headgate/limit"
)

// Command holds the flags that every subcommand takes.
type Command struct {
	Admin string `default:"http://127.0.0.1:9090" env:"HEADGATE_ADMIN" placeholder:"URL" help:"A node's admin listener (default: ${default})."`
	Token string `env:"HEADGATE_TOKEN,HEADGATE_ADMIN_TOKEN" placeholder:"TOKEN" help:"The node's admin or viewer token."`
	JSON  bool   `name:"json" help:"Print JSON instead of tables."`

	CA   string `name:"ca" env:"HEADGATE_ADMIN_CA" placeholder:"FILE" group:"TLS" help:"Trust these PEM authorities instead of the system's."`
	Cert string `env:"HEADGATE_ADMIN_CERT" placeholder:"FILE" and:"pair" group:"TLS" help:"PEM client certificate, for a node with --tls-client-ca."`
	Key  string `env:"HEADGATE_ADMIN_KEY" placeholder:"FILE" and:"pair" group:"TLS" help:"Its PEM private key."`

	Status   statusCommand  `cmd:"" help:"Show the fleet's limits, shedders, upstreams and nodes, and the run-time changes."`
	Top      topCommand     `cmd:"" help:"Show the fleet's most limited callers and its hot keys."`
	Find     findCommand    `cmd:"" help:"Find one caller by key value or fingerprint: its balances, last denials and overrides."`
	Explain  explainCommand `cmd:"" help:"Show the limits, numbers and balances that a request would meet. Spends nothing."`
	Usage    usageCommand   `cmd:"" help:"Show what callers have used of a window limit, as for an invoice."`
	Reset    resetCommand   `cmd:"" help:"Forget what one caller has used of a limit."`
	Override struct {
		Set    overrideCommand `cmd:"" default:"withargs" help:"Give one caller other numbers for a while. The word set may be left out."`
		List   listCommand     `cmd:"" aliases:"ls" help:"List the overrides in force."`
		Remove removeCommand   `cmd:"" aliases:"rm" help:"End an override early."`
	} `cmd:"" help:"Give one caller other numbers for a while, or list or remove overrides."`
	Mode    modeCommand    `cmd:"" help:"Switch a limit, a hot-key rule or shedding to enforce, shadow or off."`
	Audit   auditCommand   `cmd:"" help:"Show the latest run-time changes, and who made them."`
	Backup  backupCommand  `cmd:"" help:"Save the policy and the run-time changes."`
	Restore restoreCommand `cmd:"" help:"Add a backup's run-time changes to a fleet, and write out its policy."`
}

type auditCommand struct {
	Count int `short:"n" default:"20" help:"How many changes to show."`
}

func (a *auditCommand) Run(ctx context.Context, k *kong.Context, c *Command) error {
	return show(ctx, k, c, "audit?count="+strconv.Itoa(a.Count), nil, printAudit)
}

type explainCommand struct {
	Attributes []string             `arg:"" optional:"" name:"attr=value" help:"The request, such as header.x-api-key=abc path=/orders."`
	request    admin.ExplainRequest // set by Validate
}

// Validate is called by kong.
func (e *explainCommand) Validate() (err error) {
	e.request.Attributes, err = parseAttributes(e.Attributes)
	return err
}

func (e *explainCommand) Run(ctx context.Context, k *kong.Context, c *Command) error {
	return show(ctx, k, c, "explain", e.request, printExplanation)
}

type noteFlag struct {
	Note string `placeholder:"TEXT" help:"Why, for the audit trail. Redis and viewers see it."`
}

// targetArgs name one caller's bucket.
type targetArgs struct {
	Limit       string   `arg:"" help:"The limit's name."`
	Attributes  []string `arg:"" optional:"" name:"attr=value" help:"The caller: every attribute of the limit's key."`
	Fingerprint string   `placeholder:"HEX" help:"The caller as top, the dashboard or the log gives it, in place of attributes."`
	noteFlag
	target admin.Target // set by Validate
}

// Validate is called by kong.
func (t *targetArgs) Validate() error {
	attributes, err := parseAttributes(t.Attributes)
	t.target = admin.Target{Limit: t.Limit, Attributes: attributes, Fingerprint: t.Fingerprint, Note: t.Note}
	return err
}

type resetCommand struct{ targetArgs }

func (r *resetCommand) Run(ctx context.Context, k *kong.Context, c *Command) error {
	return show(ctx, k, c, "reset", r.target, printOutcome)
}

type removeCommand struct{ targetArgs }

func (r *removeCommand) Run(ctx context.Context, k *kong.Context, c *Command) error {
	return show(ctx, k, c, "overrides/remove", r.target, printOutcome)
}

type listCommand struct{}

func (listCommand) Run(ctx context.Context, k *kong.Context, c *Command) error {
	return show(ctx, k, c, "overrides", nil, func(p *page, list admin.Overrides) { printOverrides(p, list.Overrides) })
}

type overrideCommand struct {
	targetArgs
	Rate       limit.Rate `placeholder:"RATE" help:"The caller's rate, such as 500/s. 0/s blocks the caller."`
	Burst      float64    `placeholder:"N" help:"The caller's burst. The default is N of the rate."`
	Concurrent int64      `placeholder:"N" help:"The caller's requests at once, for a concurrency limit."`
	Unlimited  bool       `help:"Exempt the caller from the limit."`
	TTL        ttlFlag    `name:"ttl" default:"1h" help:"How long the override lasts, such as 30m, 12h or 7d."`
}

func (o *overrideCommand) Run(ctx context.Context, k *kong.Context, c *Command) error {
	numbers := control.Numbers{Rate: o.Rate, Burst: o.Burst, Concurrent: o.Concurrent, Unlimited: o.Unlimited}
	request := admin.OverrideRequest{Target: o.target, Numbers: numbers, TTLMS: time.Duration(o.TTL).Milliseconds()}
	return show(ctx, k, c, "overrides", request, printOutcome)
}

// ttlFlag is a Go duration, or any period that a rate may have, such as 7d.
type ttlFlag time.Duration

func (l *ttlFlag) UnmarshalText(text []byte) error {
	if d, err := time.ParseDuration(string(text)); err == nil {
		*l = ttlFlag(d)
		return nil
	}
	rate, err := limit.ParseRate("1/" + string(text))
	if err != nil {
		return errors.New("give a number and a unit, such as 30m, 12h or 7d")
	}
	*l = ttlFlag(rate.Per)
	return nil
}

type modeCommand struct {
	Name string `arg:"" help:"A limit, a hot-key rule, or shedding."`
	Mode string `arg:"" help:"enforce, shadow or off; or policy, to follow the policy file again."`
	noteFlag
}

func (m *modeCommand) Run(ctx context.Context, k *kong.Context, c *Command) error {
	return show(ctx, k, c, "mode", admin.ModeRequest{Name: m.Name, Mode: m.Mode, Note: m.Note}, printOutcome)
}

// parseAttributes never repeats an argument in an error: it may be a secret.
func parseAttributes(args []string) (map[string]string, error) {
	attributes := map[string]string{}
	for i, arg := range args {
		name, value, ok := strings.Cut(arg, "=")
		if !ok || name == "" {
			return nil, fmt.Errorf("attribute %d is not written as ATTR=VALUE, such as header.x-api-key=abc", i+1)
		}
		if old, repeated := attributes[name]; repeated && old != value {
			return nil, fmt.Errorf("%q is given twice", name)
		}
		attributes[name] = value
	}
	return attributes, nil
}
