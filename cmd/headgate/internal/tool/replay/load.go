package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"os"
	"runtime"
	"strings"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate/cmd/headgate/internal/tool/replay/accesslog"
	"github.com/headgate-go/headgate/cmd/headgate/internal/tool/replay/timesort"
	"github.com/headgate-go/headgate/internal/httprules"
	"github.com/headgate-go/headgate/policy"
)

const (
	standardInput = "-"
	// maxParsers keep up with the one goroutine that reads and unzips.
	maxParsers = 4
	// excerptBytes of an unreadable line are enough to recognise it.
	excerptBytes = 200
)

// logSet is the requests of all the logs, and what reading them showed.
type logSet struct {
	config           accesslog.Config
	clients          *clients
	subtractDuration bool
	sorter           *timesort.Sorter

	lineStats
	// unitScopes lists, by unit, the logged limits that say what a request came to.
	unitScopes map[string][]string
	// late counts the lines that are earlier than one above them in their log,
	// and lateness is the largest such gap, in microseconds.
	late, lateness int64
	// damagedFiles says which compressed logs could not be read to their end.
	damagedFiles []string
}

// lineStats counts lines by what they hold.
type lineStats struct {
	lines, requests, unreadable int64
	firstUnreadable             *badLine

	// attributes has an element for each of the Config's.
	attributes                 []bool
	statuses, sizes, durations bool
	fields                     accesslog.FieldSet
	// fractions is whether any time is finer than a second.
	fractions bool
	// notAmount is the first field that should have been a number, and was not.
	notAmount *accesslog.AmountError

	// ownLines counts the requests from Headgate's own log, unsettled those of them
	// whose end it did not hear of, and scopes are those of the limits that they list.
	ownLines, unsettled int64
	scopes              map[string]bool
}

type badLine struct {
	File   string `json:"file"`
	Line   int64  `json:"line"`
	Reason string `json:"reason"`
	Text   string `json:"text,omitempty"`
}

func newLogSet(p *policy.Policy, c *Command, zone *time.Location) (*logSet, error) {
	clients := &clients{rules: httprules.NewProvider(slog.New(slog.DiscardHandler)).For(p)}
	config := accesslog.Config{Attributes: neededFields(p), Amounts: neededAmounts(p), Fields: c.Field, Zone: zone, Client: clients.address}
	for name := range c.Field {
		if !config.Knows(name) {
			return nil, fmt.Errorf("--field: %q is not time, ip, method, path, host, status, bytes, "+
				"request_time (seconds), duration_ms or anything that the policy reads", name)
		}
	}
	t := &logSet{config: config, clients: clients, subtractDuration: c.SubtractDuration, sorter: timesort.New(), unitScopes: map[string][]string{}}
	t.scopes = map[string]bool{}
	t.attributes = make([]bool, len(config.Attributes))
	return t, nil
}

func (t *logSet) load(ctx context.Context, names []string, progress *progress) error {
	// A misspelled name should not wait for the logs before it to be read.
	for _, name := range names {
		if _, err := os.Stat(name); err != nil && name != standardInput {
			return err
		}
	}
	for _, name := range names {
		if err := t.loadFile(ctx, name, progress); err != nil {
			return err
		}
	}
	if bad := t.firstUnreadable; t.requests == 0 && bad != nil {
		return fmt.Errorf("%s:%d: %s, and no other line is readable", printable(bad.File), bad.Line, bad.Reason)
	}
	if t.notAmount != nil && !t.has(t.notAmount.Name) {
		return t.notAmount
	}
	if t.requests == 0 && len(t.damagedFiles) > 0 {
		return errors.New(printable(t.damagedFiles[0]))
	}
	if missing := t.config.Missing(t.fields); t.requests > 0 && len(missing) > 0 {
		return fmt.Errorf("--field %s: no line has the field %q", missing[0], t.config.Fields[missing[0]])
	}
	progress.requests.Store(t.requests)
	return t.sorter.Sort()
}

func (t *logSet) loadFile(ctx context.Context, name string, progress *progress) (err error) {
	file := os.Stdin
	if name == standardInput {
		name = "standard input"
	} else {
		if file, err = os.Open(name); err != nil {
			return err
		}
		defer file.Close()
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	batches := make(chan *batch, 2*maxParsers)
	go t.read(ctx, file, batches)

	var latest int64
	linesBefore := t.lines
	for {
		var b *batch
		select {
		case b = <-batches:
			<-b.parsed
		case <-ctx.Done():
			return ctx.Err()
		}
		if bad := b.firstUnreadable; bad != nil {
			bad.File = name
			bad.Line = bad.Line + t.lines - linesBefore
		}
		t.merge(&b.lineStats)
		progress.lines.Store(t.lines)
		for _, r := range b.records {
			if r.at < latest {
				t.late = t.late + 1
				t.lateness = max(t.lateness, latest-r.at)
			}
			latest = max(latest, r.at)
			if err := t.sorter.Add(r.at, b.data[r.start:r.end]); err != nil {
				return err
			}
		}
		if b.err != nil {
			return t.ended(name, b.err)
		}
	}
}

// ended decides what the end of a log means. One that was copied while it was
// being compressed is still worth replaying.
func (t *logSet) ended(name string, err error) error {
	if _, unreadable := errors.AsType[*os.PathError](err); unreadable {
		return err
	}
	if !errors.Is(err, io.EOF) {
		t.damagedFiles = append(t.damagedFiles, fmt.Sprintf("%s is damaged (%v), and was read only that far.", name, err))
	}
	return nil
}

// A batch is a block of lines, on its way from text to records.
type batch struct {
	parsed chan struct{}
	err    error
	lineStats
	data    []byte
	records []span
}

type span struct {
	at         int64
	start, end int
}

// read sends a file's batches in order, and has them parsed side by side. The
// last has an error.
func (t *logSet) read(ctx context.Context, file io.Reader, batches chan<- *batch) {
	idle := make(chan *accesslog.Parser, min(runtime.GOMAXPROCS(0), maxParsers))
	for range cap(idle) {
		idle <- accesslog.NewParser(t.config)
	}
	lines := accesslog.NewLines(file)
	for {
		block, err := lines.Next()
		b := &batch{parsed: make(chan struct{}), err: err}
		parser := <-idle
		go func() {
			t.parse(parser, block, b)
			idle <- parser
			close(b.parsed)
		}()
		select {
		case batches <- b:
		case <-ctx.Done():
			return
		}
		if err != nil {
			return
		}
	}
}

func (t *logSet) parse(parser *accesslog.Parser, block string, b *batch) {
	b.attributes = make([]bool, len(t.config.Attributes))
	b.scopes = map[string]bool{}
	b.records = make([]span, 0, strings.Count(block, "\n")+1)
	b.data = make([]byte, 0, len(block)/4)
	for line := range strings.Lines(block) {
		b.lines++
		r, err := parser.Parse(line)
		switch {
		case errors.Is(err, accesslog.ErrBlank):
		case err != nil:
			b.unreadable++
			if b.notAmount == nil {
				b.notAmount, _ = errors.AsType[*accesslog.AmountError](err)
			}
			if b.firstUnreadable == nil {
				excerpt := strings.TrimSpace(line[:min(len(line), excerptBytes)])
				b.firstUnreadable = &badLine{Line: b.lines, Reason: err.Error(), Text: excerpt}
			}
		default:
			b.note(&r)
			start := len(b.data)
			b.data = appendRecord(b.data, &r)
			b.records = append(b.records, span{t.arrival(&r).UnixMicro(), start, len(b.data)})
		}
	}
}

func (t *logSet) arrival(r *accesslog.Request) time.Time {
	switch {
	case !t.subtractDuration || r.Duration <= 0 || r.Logged != nil:
		return r.Time
	case r.Time.Nanosecond() == 0:
		return r.Time.Add(-r.Duration.Truncate(time.Second)) // the time is no finer than that
	}
	return r.Time.Add(-r.Duration)
}

func (s *lineStats) note(r *accesslog.Request) {
	s.requests++
	for i := range r.Sent {
		s.attributes[i] = s.attributes[i] || len(r.Sent[i].Values) > 0
	}
	s.fields |= r.Fields
	s.statuses = s.statuses || r.Status != 0
	s.sizes = s.sizes || r.Bytes >= 0
	s.durations = s.durations || r.Duration >= 0
	s.fractions = s.fractions || r.Time.Nanosecond() != 0
	if r.Logged == nil {
		return
	}
	s.ownLines++
	if r.Logged.Unsettled {
		s.unsettled++
	}
	for _, rule := range r.Logged.Rules {
		s.scopes[rule.Scope] = true
	}
}

func (s *lineStats) merge(o *lineStats) {
	s.lines += o.lines
	s.requests += o.requests
	s.unreadable += o.unreadable
	if s.firstUnreadable == nil {
		s.firstUnreadable = o.firstUnreadable
	}
	for i, seen := range o.attributes {
		s.attributes[i] = s.attributes[i] || seen
	}
	s.fields |= o.fields
	s.statuses = s.statuses || o.statuses
	s.sizes = s.sizes || o.sizes
	s.durations = s.durations || o.durations
	s.fractions = s.fractions || o.fractions
	s.notAmount = cmp.Or(s.notAmount, o.notAmount)
	s.ownLines += o.ownLines
	s.unsettled += o.unsettled
	if len(s.scopes) < maxScopes {
		maps.Copy(s.scopes, o.scopes)
	}
}

// clients finds a request's ip as the proxy would have, under trusted_proxies.
type clients struct {
	rules *httprules.Rules
	// ignored is whether some X-Forwarded-For came from a peer that is not trusted.
	ignored atomic.Bool
}

func (c *clients) address(peer, forwardedFor string) string {
	if forwardedFor == "" {
		return cmp.Or(c.rules.ClientIP(peer, nil), peer) // Apache may log a name
	}
	// Envoy's default format has no peer, but Envoy appends it to the header.
	peer = cmp.Or(peer, strings.TrimSpace(forwardedFor[strings.LastIndexByte(forwardedFor, ',')+1:]))
	client := cmp.Or(c.rules.ClientIP(peer, []string{forwardedFor}), peer)
	if !c.ignored.Load() && !strings.Contains(forwardedFor, client) {
		c.ignored.Store(true)
	}
	return client
}
