package llm

import "bytes"

// maxHeld bounds how much of an event is held back while it may be the one to hide.
// That one has a few hundred bytes.
const maxHeld = 64 << 10

const (
	dataField = "data:"
	doneData  = "[DONE]"
)

// eventStream reads server-sent events.
//
// If it hides the usage event, it holds an event back only until that shows a choice
// or ends. No client can use an event before its end, so none is delayed.
type eventStream struct {
	scanner scanner
	hides   bool

	// start is the first bytes of the current line: enough for "data: [DONE]".
	start   []byte
	afterCR bool
	hasData bool

	// held is the part of the current event that has not been forwarded, and
	// forwarding is set once it is known not to be hidden.
	held       []byte
	forwarding bool
	// hidLast means that the last line ended a hidden event.
	hidLast bool
}

// write appends to out what the client should get, if the stream hides anything.
func (e *eventStream) write(out, p []byte) []byte {
	for len(p) > 0 {
		if e.afterCR && p[0] == '\n' {
			e.afterCR = false
			out = e.finishLineEnd(out)
			p = p[1:]
			continue
		}
		end := bytes.IndexAny(p, "\r\n")
		if end < 0 {
			e.afterCR = false
			e.readLine(p)
			return e.forward(out, p)
		}
		e.afterCR = p[end] == '\r'
		e.readLine(p[:end])
		out = e.endLine(e.forward(out, p[:end+1]))
		p = p[end+1:]
	}
	return out
}

// finishLineEnd sends the line feed of a CRLF where its carriage return went.
func (e *eventStream) finishLineEnd(out []byte) []byte {
	switch {
	case !e.hides || e.hidLast:
		return out
	case len(e.held) > 0:
		e.held = append(e.held, '\n')
		return out
	}
	return append(out, '\n')
}

// readLine takes the next part of the current line.
func (e *eventStream) readLine(p []byte) {
	inField := max(len(dataField)-len(e.start), 0)
	e.start = append(e.start, p[:min(len(p), len(dataField)+1+len(doneData)-len(e.start))]...)
	if bytes.HasPrefix(e.start, []byte(dataField)) {
		e.hasData = true
		e.scanner.write(p[inField:])
	}
}

func (e *eventStream) forward(out, p []byte) []byte {
	if !e.hides {
		return out
	}
	if e.forwarding || e.scanner.hasChoice || len(e.held)+len(p) > maxHeld {
		e.forwarding = true
		return append(e.release(out), p...)
	}
	e.held = append(e.held, p...)
	return out
}

// release appends what was held back.
func (e *eventStream) release(out []byte) []byte {
	out = append(out, e.held...)
	e.held = e.held[:0]
	return out
}

func (e *eventStream) endLine(out []byte) []byte {
	line := e.start
	e.start = e.start[:0]
	e.hidLast = false
	data, isData := bytes.CutPrefix(line, []byte(dataField))
	switch {
	case len(line) == 0:
		return e.endEvent(out)
	case isData && string(bytes.TrimSpace(data)) == doneData:
		e.scanner.tally.final = e.scanner.tally.reported
		return e.release(out)
	case line[0] == ':' && !e.hasData: // A comment keeps the connection alive.
		return e.release(out)
	}
	return out
}

func (e *eventStream) endEvent(out []byte) []byte {
	d := e.scanner.document
	e.count()
	e.hidLast = d.hasUsage && !e.forwarding
	if e.hidLast {
		e.held = e.held[:0]
	}
	e.hasData = false
	e.forwarding = false
	return e.release(out)
}

// count adds the current event to the tally.
func (e *eventStream) count() {
	d, t := e.scanner.document, e.scanner.tally
	if d.outputBytes > 0 {
		t.seen += max(1, float64(d.outputBytes)/bytesPerToken)
	}
	if d.hasUsage && !d.opening {
		t.hasOutput = true
		// Some servers put running totals beside each choice, or zeros in the first event.
		t.final = !d.hasChoice && t.output > 0
	}
	e.scanner.reset()
}
