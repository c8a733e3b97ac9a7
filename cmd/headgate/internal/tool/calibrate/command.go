// Package calibrate fits the weights of a policy's costs to measurements.
//
// A file becomes a table of text (table.go). Its headings and numbers are
// recognised (columns.go, number.go), its rows become samples (samples.go), and
// each group of samples gets one fit (fit.go, nnls.go). The report is itself a
// policy, with its findings as comments. The fit is linear, as a policy's costs
// are, and all samples must fit in memory. gateway.go takes samples from the
// key-value gateway's access log.
package calibrate

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"

	"github.com/alecthomas/kong"

	"github.com/headgate-go/headgate/policy"
)

// maxGroups is more cost rules than anyone would keep; beyond it, --by names an ID.
const maxGroups = 200

// Command holds the flags.
type Command struct {
	Files []string `arg:"" name:"file" help:"Samples in CSV or JSON Lines, one request each, or the key-value gateway's access log; - for standard input."`

	Rows    string  `placeholder:"COLUMN" help:"The column of rows read, or none. Default: rows."`
	Bytes   string  `placeholder:"COLUMN" help:"The column of body sizes, or none. Default: bytes."`
	Latency string  `placeholder:"COLUMN" help:"The column of backend times, or none. Default: latency_ms."`
	Cost    string  `placeholder:"COLUMN" help:"The column of measured costs. Default: cost or cpu_ms."`
	By      string  `placeholder:"COLUMN" help:"Fit a rule for each value of this column, which is named as an attribute, such as method."`
	Unit    float64 `default:"1" help:"The measured cost of one request unit."`
	Decimal string  `enum:"auto,point,comma" default:"auto" help:"The decimal mark in CSV: auto, point or comma."`
}

// Help is the long description in --help.
func (*Command) Help() string {
	return "Finds the non-negative weights with which base + per_row x rows + per_kib x KiB + per_ms x ms best predicts a measured cost, " +
		"such as CPU time. Prints a costs block for a policy, with the quality of the fit and the worst misfits as comments. " +
		"Usual other names for the columns are understood, and so is a unit in a name, as in \"Latency (s)\". " +
		"In the key-value gateway's access log, the cost is each command's time in the store, in milliseconds."
}

// Run runs the command.
func (c *Command) Run(_ context.Context, k *kong.Context) error { return c.run(os.Stdin, k.Stdout) }

func (c *Command) run(stdin io.Reader, stdout io.Writer) error {
	if !(c.Unit >= 1/maxValue && c.Unit <= maxValue) {
		return fmt.Errorf("--unit must be from %g to %g", 1/maxValue, maxValue)
	}
	data := dataset{groups: map[string][]sample{}}
	for _, name := range c.Files {
		t, err := c.readFile(name, stdin)
		if err != nil {
			return err
		}
		if t.isAccessLog() {
			c = c.forAccessLog()
		}
		if err := data.add(t, c); err != nil {
			return err
		}
	}
	switch {
	case len(data.groups) == 0:
		return fmt.Errorf("too little data: no samples, and a fit needs at least %d", minSamples)
	case len(data.groups) > maxGroups:
		return fmt.Errorf("--by %s gives %d groups, and the most is %d", c.By, len(data.groups), maxGroups)
	}

	if data.fromGateway {
		data.coverOtherCommands()
	}

	var r report
	for _, note := range data.notes {
		r.comment("", "%s", note)
	}
	r.WriteString("costs:\n")
	// In reverse, so that the rule for samples without a value, which matches everything, is last.
	for _, group := range slices.Backward(slices.Sorted(maps.Keys(data.groups))) {
		f, err := fitSamples(data.groups[group], c.factors())
		// A command that is always alike, such as a script, has a flat price.
		if err == nil && f.flat && !data.fromGateway {
			err = errors.New("too little data: rows, bytes and latency are the same in every sample; measure requests of different sizes")
		}
		if err != nil && c.By != "" {
			return fmt.Errorf("%s %q: %w", c.By, group, err)
		}
		if err != nil {
			return err
		}
		if data.fromGateway {
			f.raiseBase(leastTime / c.Unit)
		}
		r.rule(c.By, group, f)
	}
	if _, err := policy.Parse("", r.Bytes()); err != nil {
		problem, _ := errors.AsType[*policy.Problem](err)
		return fmt.Errorf("the fit does not make a valid policy (check --by and --unit): %s", problem.Cause)
	}
	_, err := r.WriteTo(stdout)
	return err
}

func (c *Command) readFile(name string, stdin io.Reader) (*table, error) {
	if name == "-" {
		return readTable("standard input", stdin, c.factors())
	}
	f, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return readTable(name, f, c.factors())
}
