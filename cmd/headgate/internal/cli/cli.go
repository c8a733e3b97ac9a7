// Package cli reads the command line and runs one of the binary's commands.
// Each command has its flags and its work in its own package; this one only lists
// them, handles signals, and turns errors into an exit status.
package cli

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"syscall"

	"github.com/alecthomas/kong"

	"github.com/headgate-go/headgate/cmd/headgate/internal/front/envoy"
	"github.com/headgate-go/headgate/cmd/headgate/internal/node/build"
	"github.com/headgate-go/headgate/cmd/headgate/internal/node/server"
	"github.com/headgate-go/headgate/cmd/headgate/internal/tool/calibrate"
	"github.com/headgate-go/headgate/cmd/headgate/internal/tool/ctl"
	"github.com/headgate-go/headgate/cmd/headgate/internal/tool/demo"
	"github.com/headgate-go/headgate/cmd/headgate/internal/tool/doctor"
	"github.com/headgate-go/headgate/cmd/headgate/internal/tool/plan"
	"github.com/headgate-go/headgate/cmd/headgate/internal/tool/replay"
	"github.com/headgate-go/headgate/cmd/headgate/internal/tool/validate"
)

type commands struct {
	Serve     server.Command    `cmd:"" help:"Enforce a policy: reverse proxy, key-value gateway, decision API and services for Envoy."`
	Demo      demo.Command      `cmd:"" help:"Watch Headgate handle five kinds of bad traffic, with no set-up."`
	Validate  validate.Command  `cmd:"" help:"Check a policy and explain each rule."`
	Envoy     envoy.Command     `cmd:"" help:"Stand in for envoyproxy/ratelimit, with its files and environment."`
	Ctl       ctl.Command       `cmd:"" help:"Inspect and control running nodes."`
	Replay    replay.Command    `cmd:"" help:"Rehearse a policy on access logs."`
	Calibrate calibrate.Command `cmd:"" help:"Fit request unit weights to load-test samples."`
	Plan      plan.Command      `cmd:"" help:"Estimate the Redis that a policy and its traffic need."`
	Doctor    doctor.Command    `cmd:"" help:"Check a Redis deployment and say how to fix it."`
	Version   versionCommand    `cmd:"" help:"Print the version."`
}

// Main runs the command that os.Args names and returns the exit status. The
// first SIGINT or SIGTERM cancels the command's context; a second one kills.
func Main() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)

	parser := kong.Must(&commands{},
		kong.Name("headgate"),
		kong.Description("Headgate protects a service from its traffic."),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, NoExpandSubcommands: true}),
		kong.BindTo(ctx, (*context.Context)(nil)),
	)
	args := os.Args[1:]
	if filepath.Base(os.Args[0]) == "ratelimit" { // Envoy Gateway runs /bin/ratelimit, whatever the image.
		args = append([]string{"envoy"}, args...)
	}
	if len(args) == 0 {
		args = []string{"--help"}
	}
	command, err := parser.Parse(args)
	if err != nil {
		parser.Errorf("%v (see --help)", err)
		return 2
	}
	if err := command.Run(); err != nil {
		// No prefix: editors look for file:line:column at the start of a line.
		_, _ = os.Stderr.WriteString(err.Error() + "\n")
		return 1
	}
	return 0
}

type versionCommand struct{}

func (versionCommand) Run(k *kong.Context) error {
	_, err := fmt.Fprintf(k.Stdout, "headgate %s (%s, %s/%s)\n", build.Version(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
	return err
}
