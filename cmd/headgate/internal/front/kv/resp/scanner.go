package resp

import "bytes"

// maxPending keeps the count of a reply's elements from overflowing.
const maxPending = 1 << 60

const errReply = ProtocolError("the store's reply is not RESP")

// Scanner finds the end of one reply after another. It only counts the values
// that are still to come, so neither size nor nesting costs it memory.
type Scanner struct {
	// Elements counts the strings, numbers and nulls in the latest reply, at any
	// depth. A reply that is only a null has none.
	Elements int

	// pending counts the values whose first byte has not been seen.
	pending int64
	// body is what is left of a bulk string, with its CRLF.
	body int64
	// inLine is set within a value that runs to the end of its line.
	inLine bool
}

// Idle reports whether the scanner is between replies.
func (s *Scanner) Idle() bool { return s.pending == 0 && s.body == 0 && !s.inLine }

// Scan consumes input up to the end of the current reply. Unless it is done,
// what it leaves is part of a header: call it again with that and more.
func (s *Scanner) Scan(input []byte) (n int, done bool, err error) {
	first := s.Idle()
	for n < len(input) {
		rest := input[n:]
		switch {
		case s.body > 0:
			taken := min(s.body, int64(len(rest)))
			s.body -= taken
			n += int(taken)
		case s.inLine:
			end := bytes.IndexByte(rest, '\n')
			if end < 0 {
				return len(input), false, nil
			}
			s.inLine = false
			n += end + 1
		default:
			taken, err := s.begin(rest, first)
			if taken == 0 {
				return n, false, err
			}
			first = false
			n += taken
		}
		if s.Idle() {
			return n, true, nil
		}
	}
	return n, false, nil
}

// begin consumes the header of a value. It returns zero if that is incomplete.
func (s *Scanner) begin(input []byte, first bool) (n int, err error) {
	kind := input[0]
	var length int64
	switch kind {
	case '+', '-', ':', ',', '#', '(', '_':
		n = 1
		s.inLine = true
	case '$', '=', '!', '*', '~', '>', '%', '|':
		var ok bool
		length, n, ok = parseHeader(input)
		if !ok || length < -1 || s.pending > maxPending {
			return 0, errReply
		}
		if n == 0 {
			return 0, nil
		}
	default:
		return 0, errReply
	}
	if first {
		s.pending = 1
		s.Elements = 0
	}
	s.pending--
	switch {
	case kind == '_' || length < 0:
		if !first {
			s.Elements++
		}
	case s.inLine:
		s.Elements++
	case kind == '$' || kind == '=' || kind == '!':
		s.Elements++
		s.body = length + int64(len(crlf))
	case kind == '%':
		s.pending += 2 * length
	case kind == '|': // attributes come before the value that they describe
		s.pending += 2*length + 1
	default:
		s.pending += length
	}
	return n, nil
}
