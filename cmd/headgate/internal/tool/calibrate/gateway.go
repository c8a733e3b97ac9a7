package calibrate

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
)

// The key-value gateway measures each command's time in the store, so its access log
// is a file of samples in which that time is the cost.

const (
	// storeTime is the log's field for that time.
	storeTime = "backend_ms"
	// leastTime is the step of the store's clock, in milliseconds. No base is less, or
	// the commands that are too fast to be timed could be free.
	leastTime = 0.001
)

// isAccessLog reports whether t is what `headgate serve --access-log` writes.
func (t *table) isAccessLog() bool {
	return t.delimiter == 0 && slices.Contains(t.header, "headgate") && slices.Contains(t.header, "decision")
}

// forAccessLog returns c with the defaults for such a log.
func (c *Command) forAccessLog() *Command {
	changed := *c
	changed.Cost = cmp.Or(c.Cost, storeTime)
	changed.Latency = cmp.Or(c.Latency, "none") // It is the cost, and would explain all of it.
	return &changed
}

// keepTimedCommands drops the other lines of an access log, and returns a note of that.
func (t *table) keepTimedCommands() (note string, err error) {
	field := func(r row, name string) string { return r.cell(slices.Index(t.header, name)) }
	lines := len(t.rows)
	t.rows = slices.DeleteFunc(t.rows, func(r row) bool {
		took, _ := strconv.ParseFloat(field(r, storeTime), 64) // A line without it has zero.
		return field(r, "command") == "" || took == 0
	})
	const untimed = "HTTP requests, denials, cached replies and fast commands such as GET"
	if len(t.rows) == 0 {
		return "", fmt.Errorf("%s: too little data: the log has no command that the key-value gateway has timed; %s do not count", t.name, untimed)
	}
	t.fillWithZero("rows")
	t.fillWithZero("bytes")
	return fmt.Sprintf("%s: %d of its %d lines are timed commands; %s are not.", t.name, len(t.rows), lines, untimed), nil
}

// fillWithZero restores a field that the log leaves out when it is zero.
func (t *table) fillWithZero(name string) {
	if !slices.Contains(t.header, name) {
		t.header = append(t.header, name)
	}
	at := slices.Index(t.header, name)
	for i := range t.rows {
		r := &t.rows[i]
		r.cells = append(r.cells, make([]string, len(t.header)-len(r.cells))...)
		r.cells[at] = cmp.Or(r.cells[at], "0")
	}
}

// coverOtherCommands adds a last rule, fitted to all samples, for the commands that get
// none of their own. Real traffic always has some that are too rare to fit.
func (d *dataset) coverOtherCommands() {
	var all []sample
	for _, name := range slices.Sorted(maps.Keys(d.groups)) {
		all = append(all, d.groups[name]...)
		if len(d.groups[name]) < minSamples {
			delete(d.groups, name)
		}
	}
	d.groups[""] = all
}
