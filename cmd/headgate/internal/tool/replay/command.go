// Package replay is `headgate replay`, which rehearses a policy on access logs.
//
//   - load.go, record.go: read every log, and sort its requests by time
//   - fingerprints.go: key limits on the fingerprints in Headgate's own log
//   - coverage.go: drop the rules that need what the logs lack
//   - simulation.go: send the requests through a real Gate on the log's clock
//   - demand.go, meter.go, recent.go: measure demand, including what the Gate denies
//   - report.go: the results; text.go, page.go and chart.go show them
//
// It is one node in memory. It cannot replay shedding or hot keys, or know how
// a caller would have reacted to a denial.
package replay

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"github.com/headgate-go/headgate/cmd/headgate/internal/tool/output"
	"github.com/headgate-go/headgate/policy"
)

// Command holds the flags.
type Command struct {
	Policy string   `required:"" env:"HEADGATE_POLICY" placeholder:"FILE" help:"The policy to rehearse."`
	Logs   []string `arg:"" optional:"" name:"log" help:"Access logs in any order, plain or gzip. With none, or -, standard input."`

	Field            map[string]string `placeholder:"NAME=FIELD" help:"Say which field of the log holds an attribute, or the time, status, bytes or duration_ms."`
	TimeZone         string            `default:"UTC" help:"The zone of the report, and of logged times that state none, such as Europe/Paris or Local."`
	SubtractDuration bool              `help:"Date each request by its time less its duration, for nginx and Caddy, which log the end."`
	MaxKeys          int               `default:"1000000" env:"HEADGATE_MAX_KEYS" help:"The most buckets to keep, as in serve."`

	Headroom float64 `default:"20" help:"How far above peak demand a suggested value is, in percent."`
	Top      int     `default:"10" help:"How many of each limit's most limited callers to list."`
	Mask     bool    `help:"Show hashes instead of key values and no text from the logs, for a report that will be shared."`
	JSON     bool    `name:"json" help:"Print the report as JSON."`
	HTML     string  `name:"html" placeholder:"FILE" help:"Also write the report as a page with charts."`
	Quiet    bool    `help:"Show no progress."`
}

// Validate is called by kong.
func (c *Command) Validate() error {
	switch {
	case !(c.Headroom >= 0 && c.Headroom <= 1000):
		return errors.New("--headroom must be between 0 and 1000")
	case c.Top < 0 || c.Top > maxCallers/2:
		return fmt.Errorf("--top must be between 0 and %d", maxCallers/2)
	case c.HTML == "-":
		return errors.New("--html needs the name of a file")
	case c.MaxKeys < 1:
		return errors.New("--max-keys must be at least 1")
	}
	return c.checkPage()
}

// checkPage guards against `--html access.log.1 access.log`, with the page's
// name forgotten. A page is named as HTML, or starts like it.
func (c *Command) checkPage() error {
	info, err := os.Stat(c.HTML)
	if err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
		return nil
	}
	if file, err := os.Open(c.HTML); err == nil {
		defer file.Close()
		start, _ := io.ReadAll(io.LimitReader(file, 1))
		if string(start) == "<" || strings.HasSuffix(c.HTML, ".html") {
			return nil
		}
	}
	return fmt.Errorf("--html: %s exists and is not a page; choose another name", c.HTML)
}

// Run runs the command.
func (c *Command) Run(ctx context.Context, k *kong.Context) error {
	p, err := policy.Load(c.Policy)
	if err != nil {
		return err
	}
	if isTerminal(os.Stdin) && len(c.Logs) == 0 {
		return errors.New("name an access log, or pipe one in")
	}
	status := k.Stderr
	if c.Quiet {
		status = io.Discard
	}
	r, err := c.replay(ctx, p, status)
	if ctx.Err() != nil {
		return errors.New("interrupted")
	}
	if err != nil {
		return err
	}
	// The page comes first, since a reader such as head ends the process when it leaves.
	if c.HTML != "" {
		err = r.writePage(c.HTML)
	}
	return errors.Join(err, output.Write(k.Stdout, c.JSON, r, r.writeText))
}

func (c *Command) replay(ctx context.Context, p *policy.Policy, status io.Writer) (*report, error) {
	zone, err := time.LoadLocation(c.TimeZone)
	if err != nil {
		return nil, fmt.Errorf("--time-zone: %w", err)
	}
	logs, err := newLogSet(p, c, zone)
	if err != nil {
		return nil, err
	}
	defer logs.sorter.Close()
	progress := startProgress(status)
	defer progress.stop()

	// Requests of the same instant keep their order of loading, so that order
	// must not depend on how the logs were listed.
	names := slices.Compact(slices.Sorted(slices.Values(c.Logs)))
	if len(names) == 0 {
		names = []string{standardInput}
	}
	if err := logs.load(ctx, names, progress); err != nil {
		return nil, err
	}
	sim, err := newSimulation(p, logs, c.MaxKeys)
	if err != nil {
		return nil, err
	}
	defer sim.gate.Close()
	if err := sim.run(ctx, progress); err != nil {
		return nil, err
	}
	progress.finish()
	return sim.report(c, zone), nil
}
