package llm

import (
	"strings"
	"sync"

	"github.com/headgate-go/headgate/internal/header"
)

// format is told by a body's first byte, since servers label their streams loosely.
type format uint8

const (
	undecided format = iota
	jsonFormat
	eventFormat
	otherFormat
)

// Answer reads the body of a successful answer as it passes, in bounded memory.
type Answer struct {
	mu     sync.Mutex
	format format
	tally  tally
	// events has the scanner, which reads plain JSON too.
	events eventStream
	// inflater is nil unless the body is compressed.
	inflater *inflater
	// out is what the client gets, if the body is rewritten.
	out      []byte
	finished bool
}

// newAnswer edits the header of a stream whose usage event will be hidden. That
// changes its length, and it is sent on without compression.
func newAnswer(h header.Fields, hideUsage bool) *Answer {
	a := new(Answer)
	a.events.scanner.tally = &a.tally
	coding := normalCoding(strings.Join(h.Values("Content-Encoding"), ","))
	if !isReadable(coding) {
		a.format = otherFormat
		return a
	}
	if coding != "" {
		a.inflater = newInflater(coding, a.read)
	}
	if hideUsage && !strings.HasPrefix(strings.ToLower(header.Get(h, "Content-Type")), "application/json") {
		a.events.hides = true
		h.Del("Content-Length")
		h.Del("Content-Encoding")
	}
	return a
}

// Rewrites reports whether Filter may return other bytes than it is given.
func (a *Answer) Rewrites() bool { return a.events.hides }

// Filter takes the next bytes of the body, and returns those to send to the client.
// They are valid until the next call.
func (a *Answer) Filter(p []byte) []byte {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.out = a.out[:0]
	switch {
	case a.finished:
		return p
	case a.inflater != nil:
		a.inflater.write(p)
	default:
		a.read(p)
	}
	if a.Rewrites() {
		return a.out
	}
	return p
}

// Close returns the last bytes to send: those of an event that never ended.
func (a *Answer) Close() []byte {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.events.endEvent(nil)
}

// read takes text that is not compressed.
func (a *Answer) read(p []byte) {
	if a.format == undecided {
		start := a.decideFormat(p)
		a.pass(p[:start])
		p = p[start:]
	}
	switch a.format {
	case eventFormat:
		a.out = a.events.write(a.out, p)
	case jsonFormat:
		a.events.scanner.write(p)
		a.pass(p)
	default:
		a.pass(p)
	}
}

func (a *Answer) pass(p []byte) {
	if a.Rewrites() {
		a.out = append(a.out, p...)
	}
}

// decideFormat returns where p has more than white space and a byte order mark.
func (a *Answer) decideFormat(p []byte) (start int) {
	for i, c := range p {
		switch c {
		case ' ', '\t', '\r', '\n', 0xef, 0xbb, 0xbf:
			continue
		case '{':
			a.format = jsonFormat
		case 'd', 'e', 'i', 'r', ':': // data, event, id, retry or a comment
			a.format = eventFormat
		default:
			a.format = otherFormat
		}
		return i
	}
	return len(p)
}

// finish ends the reading.
func (a *Answer) finish() tally {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.finished = true
	if a.inflater != nil {
		a.inflater.stop()
	}
	a.events.count()
	if a.format == jsonFormat {
		a.tally.final = a.tally.reported
		a.tally.seen = 0
	}
	return a.tally
}
