package http1

import "strconv"

// Framing follows the bytes of a request on their way to net/http, to find where
// the request ends. The zero Framing never finds an end.
type Framing struct {
	state framingState
	// left counts the bytes that pass unread: the head, the body, or a chunk's data.
	left int64
	// line is the size line that is being read, or the start of another line.
	line     [16]byte
	lineSize int
	afterCR  bool
}

// framingState says what comes after the bytes that are left.
type framingState uint8

const (
	lost framingState = iota
	requestEnd
	sizeLine
	chunkEnd
	trailerLine
)

// Framing returns the Framing of a Plain or a Framed request, from its first byte.
func (r *Request) Framing() Framing {
	if r.ContentLength < 0 {
		return Framing{state: sizeLine, left: int64(r.HeadSize)}
	}
	return Framing{state: requestEnd, left: int64(r.HeadSize) + r.ContentLength}
}

// Lost reports whether the request has left the strict grammar, so that all further
// bytes of the connection may be part of it.
func (f *Framing) Lost() bool { return f.state == lost }

// Ended reports whether the whole request has passed.
func (f *Framing) Ended() bool { return f.state == requestEnd && f.left == 0 }

// Take returns how many of the next bytes, p, belong to the request.
func (f *Framing) Take(p []byte) (n int) {
	for n < len(p) && !f.Ended() {
		switch {
		case f.Lost():
			return len(p)
		case f.left > 0:
			passed := min(f.left, int64(len(p)-n))
			f.left -= passed
			n += int(passed)
		default:
			f.takeLineByte(p[n])
			n++
		}
	}
	return n
}

func (f *Framing) takeLineByte(c byte) {
	switch {
	case f.afterCR != (c == '\n'):
		f.state = lost
	case c == '\n':
		f.endLine(f.line[:f.lineSize])
		f.lineSize = 0
	case c != '\r' && f.lineSize < len(f.line):
		f.line[f.lineSize] = c
		f.lineSize++
	}
	f.afterCR = c == '\r'
}

func (f *Framing) endLine(line []byte) {
	switch {
	case f.state == sizeLine:
		// A line that fills the array may have been cut. One with an extension does not parse.
		size, err := strconv.ParseUint(string(line), 16, 60)
		f.left = int64(size)
		f.state = chunkEnd
		if err != nil || len(line) == len(f.line) {
			f.state = lost
		} else if size == 0 {
			f.state = trailerLine
		}
	case f.state == chunkEnd && len(line) == 0:
		f.state = sizeLine
	case f.state == trailerLine && len(line) == 0:
		f.state = requestEnd
	case f.state == chunkEnd || !isToken[line[0]]:
		f.state = lost
	}
}
