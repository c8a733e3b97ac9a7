// Package validate checks a policy and explains it in plain words, so that its
// author can see whether it means what they meant.
//
// describe.go writes each section, from the phrases of phrases.go. Errors and
// warnings are package policy's. It sees no traffic; replay does.
package validate

import (
	"context"
	"fmt"
	"io"

	"github.com/alecthomas/kong"

	"github.com/headgate-go/headgate/policy"
)

// Command holds the flags.
type Command struct {
	File   string `arg:"" help:"The policy, in YAML."`
	Strict bool   `help:"Fail on warnings too."`
	Quiet  bool   `short:"q" help:"Print only errors and warnings."`
}

// Help is the long description in --help.
func (*Command) Help() string {
	return "An error is printed as file:line:column: cause, and the exit status is 1. " +
		"Warnings point out rules that are valid but probably not meant. Values that may be secrets are not shown."
}

// Run runs the command.
func (c *Command) Run(_ context.Context, k *kong.Context) error { return c.run(k.Stdout, k.Stderr) }

func (c *Command) run(stdout, stderr io.Writer) error {
	p, err := policy.Load(c.File)
	if err != nil {
		return err
	}
	if err := checkKeyFiles(context.Background(), p); err != nil {
		return err
	}
	if !c.Quiet {
		if _, err := fmt.Fprintf(stdout, "%s is valid (hash %s).\n%s", c.File, p.Hash(), describe(p)); err != nil {
			return err
		}
	}
	warnings := p.Warnings()
	for _, w := range warnings {
		fmt.Fprintf(stderr, "%s:%d:%d: warning: %s\n", w.File, w.Line, w.Column, w.Cause)
	}
	if c.Strict && len(warnings) > 0 {
		return fmt.Errorf("%s has %s, which --strict does not allow", c.File, count(float64(len(warnings)), "warnings"))
	}
	return nil
}
