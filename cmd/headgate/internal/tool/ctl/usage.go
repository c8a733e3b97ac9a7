package ctl

import (
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"github.com/headgate-go/headgate/cmd/headgate/internal/front/admin"
)

// usageBatch callers go in one call, which keeps it under the API's bound on a body.
const usageBatch = 1000

type usageCommand struct {
	Limit      string   `arg:"" help:"The name of a limit with a window."`
	Attributes []string `arg:"" optional:"" name:"attr=value" help:"The callers, by the attributes of the limit's key. Repeating an attribute starts the next caller."`
	From       string   `placeholder:"FILE" help:"Read callers from a CSV file whose first line names the attributes, or - for standard input."`
	CSV        bool     `name:"csv" help:"Print CSV instead of a table."`
}

func (u *usageCommand) Run(ctx context.Context, k *kong.Context, c *Command) error {
	if u.CSV && c.JSON {
		return errors.New("give --csv or --json, not both")
	}
	callers, err := u.callers()
	if err != nil {
		return err
	}
	report, err := fetchUsage(ctx, c, u.Limit, callers)
	if err != nil {
		return err
	}
	if u.CSV {
		return csv.NewWriter(k.Stdout).WriteAll(usageRecords(report))
	}
	return write(k, c, report, printUsage)
}

// fetchUsage returns every caller's usage, or an error: a part would pass for the whole.
func fetchUsage(ctx context.Context, c *Command, limit string, callers []map[string]string) (admin.UsageReport, error) {
	var all []admin.CallerUsage
	for done := 0; ; done += usageBatch {
		batch := callers[done:min(done+usageBatch, len(callers))]
		report, err := fetch[admin.UsageReport](ctx, c, "usage", admin.UsageRequest{Limit: limit, Callers: batch})
		if err != nil && done > 0 {
			return report, fmt.Errorf("after the first %d callers: %w", done, err)
		}
		all = append(all, report.Usage...)
		if err != nil || done+len(batch) == len(callers) {
			report.Usage = all
			return report, err
		}
	}
}

func (u *usageCommand) callers() (callers []map[string]string, err error) {
	for i, arg := range u.Attributes {
		name, value, ok := strings.Cut(arg, "=")
		if !ok || name == "" {
			return nil, fmt.Errorf("attribute %d is not written as ATTR=VALUE, such as customer.id=42", i+1)
		}
		if len(callers) == 0 || hasKey(callers[len(callers)-1], name) {
			callers = append(callers, map[string]string{})
		}
		callers[len(callers)-1][name] = value
	}
	if u.From == "" {
		return callers, nil
	}
	file := os.Stdin
	if u.From != "-" {
		if file, err = os.Open(u.From); err != nil {
			return nil, err
		}
		defer file.Close()
	}
	listed, err := readCallers(file)
	if err != nil {
		return nil, fmt.Errorf("--from %s: %w", u.From, err)
	}
	return append(callers, listed...), nil
}

func hasKey(caller map[string]string, name string) bool {
	_, ok := caller[name]
	return ok
}

func readCallers(r io.Reader) (callers []map[string]string, err error) {
	records, err := csv.NewReader(r).ReadAll()
	if err != nil {
		return nil, err
	}
	if len(records) < 2 {
		return nil, errors.New("expected a line that names the attributes, such as customer.id, and then a line for each caller")
	}
	names := records[0]
	names[0] = strings.TrimPrefix(names[0], "\ufeff") // Spreadsheets start a file with it.
	for _, record := range records[1:] {
		caller := map[string]string{}
		for i, name := range names {
			caller[strings.TrimSpace(name)] = record[i]
		}
		callers = append(callers, caller)
	}
	return callers, nil
}

// attributeNames returns the names that any of the callers has, sorted.
func attributeNames(usage []admin.CallerUsage) []string {
	names := map[string]string{}
	for _, u := range usage {
		maps.Copy(names, u.Caller)
	}
	return slices.Sorted(maps.Keys(names))
}

func usageRecords(report admin.UsageReport) [][]string {
	names := attributeNames(report.Usage)
	var heading []string
	for _, name := range names {
		heading = append(heading, spreadsheetText(name))
	}
	records := [][]string{append(heading, "used", "previous", "unit", "previous_start", "start", "end", "approximate")}
	for _, u := range report.Usage {
		var record []string
		for _, name := range names {
			record = append(record, spreadsheetText(u.Caller[name]))
		}
		records = append(records, append(record, exactAmount(&u.Used), exactAmount(u.Previous), spreadsheetText(report.Unit),
			exactTime(u.PreviousStart), exactTime(u.Start), exactTime(u.End), strconv.FormatBool(u.Approximate)))
	}
	return records
}

// formula matches text that a spreadsheet would run, even in quotes.
var formula = regexp.MustCompile(`^\s*[-+=@－＋＝＠]`)

// spreadsheetText keeps a caller's text from being run by a spreadsheet or a terminal.
func spreadsheetText(text string) string {
	if formula.MatchString(text) {
		text = "'" + text
	}
	return escapeUnprintable(text)
}

// exactAmount and exactTime are empty for what is absent.
func exactAmount(amount *float64) string {
	if amount == nil {
		return ""
	}
	return strconv.FormatFloat(*amount, 'f', -1, 64)
}

func exactTime(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Format(time.RFC3339Nano)
}

func printUsage(p *page, report admin.UsageReport) {
	names := attributeNames(report.Usage)
	p.section("Usage of %s, in %s", report.Limit, report.Unit)
	table(p, row{"CALLER", "USED", "PREVIOUS", "FROM", "UNTIL"}, report.Usage, func(u admin.CallerUsage) row {
		var caller []string
		for _, name := range names {
			if hasKey(u.Caller, name) {
				caller = append(caller, name+"="+u.Caller[name])
			}
		}
		return row{strings.Join(caller, " "), exactAmount(&u.Used), exactAmount(u.Previous), u.Start.Format(time.RFC3339), u.End.Format(time.RFC3339)}
	})
	if slices.ContainsFunc(report.Usage, func(u admin.CallerUsage) bool { return u.Previous == nil }) {
		p.section("The previous window is not kept; keep_usage: true keeps it.")
	}
	if slices.ContainsFunc(report.Usage, func(u admin.CallerUsage) bool { return u.Approximate }) {
		p.section("These figures are approximate: other nodes may hold leases, or a node without Redis ran out of --max-keys.")
	}
}
