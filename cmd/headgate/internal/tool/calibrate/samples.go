package calibrate

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// sample is one request: its rows, KiB, milliseconds and cost in request units.
type sample struct {
	values [numFactors]float64
	file   string
	line   int
}

// dataset is the samples of all files, by the value of the --by column.
type dataset struct {
	groups map[string][]sample
	// notes tell the user how the files were read.
	notes []string
	// costUnit is that of the first file, in which all costs are counted.
	costUnit *string
	// fromGateway means that a file was the key-value gateway's access log.
	fromGateway bool
}

var (
	noValue    = regexp.MustCompile(`(?i)^(?:|-|null|none|#?n/?a)$`)
	summaryRow = regexp.MustCompile(`(?i)^\s*(?:(?:grand |sub)?totals?|sum|average|mean|median):?\s*$`)
)

func (d *dataset) add(t *table, c *Command) error {
	if t.isAccessLog() {
		note, err := t.keepTimedCommands()
		if err != nil {
			return err
		}
		d.notes = append(d.notes, note)
		d.fromGateway = true
	}
	r, err := newSampleReader(t, c)
	if err != nil {
		return err
	}
	if d.costUnit == nil {
		d.costUnit = &r.columns[cost].unit
	}
	if unit := r.columns[cost].unit; inMS[unit] != inMS[*d.costUnit] {
		return fmt.Errorf("%s: the cost is not in the same unit as in the first file", t.name)
	}
	d.notes = append(d.notes, r.describe())

	var incomplete int
	var firstGap string
	for _, row := range t.rows {
		gap := slices.IndexFunc(r.columns[:], func(c column) bool { return c.index >= 0 && noValue.MatchString(row.cell(c.index)) })
		switch {
		case r.isNotSample(row):
		case gap >= 0:
			incomplete++
			if incomplete == 1 {
				firstGap = fmt.Sprintf("line %d has no %s", row.line, r.factors[gap].name)
			}
		default:
			s, err := r.sample(row)
			if err != nil {
				return fmt.Errorf("%s:%d: %w", t.name, row.line, err)
			}
			s.values[cost] /= c.Unit
			group := row.cell(r.by)
			d.groups[group] = append(d.groups[group], s)
		}
	}
	if incomplete > 0 && len(d.groups) == 0 {
		return fmt.Errorf("%s: too little data: every row lacks a value (%s)", t.name, firstGap)
	} else if incomplete > 0 {
		d.notes = append(d.notes, fmt.Sprintf("Left out for lack of a value: %d of its rows (%s).", incomplete, firstGap))
	}
	return nil
}

// sampleReader reads the rows of one table.
type sampleReader struct {
	table    *table
	factors  [numFactors]factor
	columns  [numFactors]column
	by       int // -1 for none
	notation notation
}

func newSampleReader(t *table, c *Command) (r sampleReader, err error) {
	r = sampleReader{table: t, factors: c.factors(), by: -1}
	for i, f := range r.factors {
		if r.columns[i], err = f.locate(t.header); err != nil {
			return r, fmt.Errorf("%s:%d: %w", t.name, t.headerLine, err)
		}
	}
	if c.By != "" {
		by, err := factor{name: "by", chosen: c.By, names: rowNames}.locate(t.header)
		r.by = by.index
		if err != nil {
			return r, fmt.Errorf("%s:%d: %w", t.name, t.headerLine, err)
		}
	}
	r.notation, err = t.notation(r.columns, c.Decimal)
	return r, err
}

func (r *sampleReader) describe() string {
	var sources []string
	for i, c := range r.columns {
		if c.index < 0 {
			continue
		}
		source := fmt.Sprintf("%s from %q", r.factors[i].name, strings.TrimSpace(r.table.header[c.index]))
		if i == latency && c.unit == "" {
			source += " (taken as ms)"
		} else if i == latency && c.unit == "s" {
			source += " (in seconds)"
		}
		sources = append(sources, source)
	}
	return fmt.Sprintf("%s: %s.", r.table.name, strings.Join(sources, ", "))
}

// isNotSample recognises what spreadsheets hold besides samples: empty rows,
// remarks, totals, and the header again where two files were joined.
func (r *sampleReader) isNotSample(row row) bool {
	if r.table.delimiter == 0 {
		return false
	}
	filled := 0
	for i := range row.cells {
		if row.cell(i) != "" {
			filled++
		}
	}
	isRemark := filled == 1 && !r.notation.syntax.MatchString(strings.TrimSpace(strings.Join(row.cells, "")))
	// The header of a file that was appended still has its byte order mark.
	at := r.columns[cost].index
	isHeader := strings.TrimPrefix(row.cell(at), "\ufeff") == strings.TrimSpace(r.table.header[at])
	return filled == 0 || isRemark || isHeader || summaryRow.MatchString(row.cells[0])
}

func (r *sampleReader) sample(row row) (sample, error) {
	s := sample{file: r.table.name, line: row.line}
	for i := len(r.table.header); i < len(row.cells); i++ {
		if row.cell(i) != "" {
			return s, fmt.Errorf("%d values under %d headings; quote a number that holds a comma", len(row.cells), len(r.table.header))
		}
	}
	for i, c := range r.columns {
		if c.index < 0 {
			continue
		}
		units := r.factors[i].units
		cell := row.cell(c.index)
		value, unit, err := r.notation.parse(cell)
		if err == nil && units[unit] == 0 {
			err = errors.New("has an unknown unit")
		}
		if err != nil {
			return s, fmt.Errorf("%s %.40q %w", r.factors[i].name, cell, err)
		}
		s.values[i] = value * units[cmp.Or(unit, c.unit)]
	}
	// A cost stays in the unit of its column.
	s.values[cost] /= inMS[r.columns[cost].unit]
	return s, nil
}
