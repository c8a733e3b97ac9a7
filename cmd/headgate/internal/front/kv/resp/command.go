// Package resp reads and writes Redis's protocol, RESP2 and RESP3.
//
//	command.go, inline.go  a client's commands, parsed as their bytes arrive
//	scanner.go             where a reply ends, in constant memory, so that it can stream
//	value.go               a whole reply, for the few that the gateway looks into
//	append.go              encoding
//
// Client libraries decode every reply into values. A gateway only needs to know
// where each ends, which these parsers tell without allocating.
package resp

import (
	"bytes"
	"unsafe"
)

const (
	// MaxArgs bounds the words of one command.
	MaxArgs = 1 << 20
	// maxInline is Redis's own bound on an inline command.
	maxInline = 64 << 10
	// maxDigits keeps a number within an int64.
	maxDigits = 18
)

// ProtocolError means that a connection's bytes are not RESP, or pass a bound.
// Nothing after them can be read.
type ProtocolError string

func (e ProtocolError) Error() string { return "Protocol error: " + string(e) }

// ErrTooLarge is the error for a command longer than its Parser allows.
const ErrTooLarge = ProtocolError("the command is larger than the gateway allows")

// Command is a command's words. It owns its memory, and can be reused.
type Command struct {
	// Raw is the command as an array of bulk strings, in the one spelling that
	// every server reads as this package did.
	Raw  []byte
	args []span
}

type span struct{ start, end int32 }

// Len counts the words, the command's name included.
func (c *Command) Len() int { return len(c.args) }

// Arg returns a word without copying it, so the string is valid only until the
// Command is reused. Beyond the last word it returns "".
func (c *Command) Arg(i int) string {
	if i >= len(c.args) {
		return ""
	}
	word := c.Raw[c.args[i].start:c.args[i].end]
	return unsafe.String(unsafe.SliceData(word), len(word))
}

// Is reports whether a word is keyword in any letter case. The keyword must be in upper case.
func (c *Command) Is(i int, keyword string) bool {
	word := c.Arg(i)
	if len(word) != len(keyword) {
		return false
	}
	for j := range len(word) {
		if Upper(word[j]) != keyword[j] {
			return false
		}
	}
	return true
}

// Upper folds ASCII alone, as Redis does.
func Upper(b byte) byte {
	if 'a' <= b && b <= 'z' {
		return b - 'a' + 'A'
	}
	return b
}

// Words returns all words, which are valid as long as those of Arg.
func (c *Command) Words() []string {
	words := make([]string, len(c.args))
	for i := range words {
		words[i] = c.Arg(i)
	}
	return words
}

// Set replaces the command. The words may be its own.
func (c *Command) Set(words ...string) {
	raw := AppendArray(nil, len(words))
	c.args = c.args[:0]
	for _, word := range words {
		raw = AppendBulk(raw, word)
		end := len(raw) - len(crlf)
		c.args = append(c.args, span{int32(end - len(word)), int32(end)})
	}
	c.Raw = raw
}

// Parser reads one connection's commands. It remembers how far it has come, so
// a command that arrives in many pieces is still read once.
type Parser struct {
	// MaxBytes bounds a command. It must be below 2 GiB.
	MaxBytes int

	// words is how many the command in progress has, or zero between commands.
	words  int
	offset int
	args   []span
}

// Parse reads the command at the start of input into c, and returns its length.
// It returns zero if the command is incomplete: call it again with the same
// bytes and more. A blank line or an empty array is a command of no words.
func (p *Parser) Parse(input []byte, c *Command) (n int, err error) {
	if len(input) == 0 {
		return 0, nil
	}
	if input[0] != '*' {
		return parseInline(input, c)
	}
	if p.words == 0 {
		words, n, ok := parseHeader(input)
		switch {
		case !ok || words > MaxArgs:
			return 0, ProtocolError("invalid multibulk length")
		case n == 0:
			return 0, nil
		case words <= 0:
			c.args = c.args[:0]
			return n, nil
		}
		p.words = int(words)
		p.offset = n
		p.args = p.args[:0]
	}
	for len(p.args) < p.words {
		if complete, err := p.parseWord(input); !complete {
			return 0, err
		}
	}
	p.words = 0
	c.Raw = append(c.Raw[:0], input[:p.offset]...)
	c.args, p.args = p.args, c.args
	return p.offset, nil
}

func (p *Parser) parseWord(input []byte) (complete bool, err error) {
	rest := input[p.offset:]
	if len(rest) == 0 {
		return false, nil
	}
	if rest[0] != '$' {
		return false, ProtocolError("expected '$', got '" + string(rest[:1]) + "'")
	}
	length, n, ok := parseHeader(rest)
	switch {
	case !ok || length < 0:
		return false, ProtocolError("invalid bulk length")
	case n == 0:
		return false, nil
	case length > int64(p.MaxBytes-p.offset-n):
		return false, ErrTooLarge
	}
	start := p.offset + n
	end := start + int(length)
	if len(input) < end+len(crlf) {
		return false, nil
	}
	if input[end] != '\r' || input[end+1] != '\n' {
		return false, ProtocolError("a bulk string is longer than its stated length")
	}
	p.args = append(p.args, span{int32(start), int32(end)})
	p.offset = end + len(crlf)
	return true, nil
}

// parseHeader reads a type byte, a number and CRLF. n is zero if the line is
// incomplete. Like Redis, it takes no plus sign and no leading zero.
func parseHeader(b []byte) (number int64, n int, ok bool) {
	first := 1
	if len(b) > 1 && b[1] == '-' {
		first = 2
	}
	i := first
	for ; i < len(b) && '0' <= b[i] && b[i] <= '9'; i++ {
		if i-first == maxDigits {
			return 0, 0, false
		}
		number = number*10 + int64(b[i]-'0')
	}
	if len(b) < i+len(crlf) {
		return 0, 0, bytes.HasPrefix([]byte(crlf), b[i:])
	}
	if i == first || b[i] != '\r' || b[i+1] != '\n' || b[first] == '0' && i > 2 {
		return 0, 0, false
	}
	if first == 2 {
		number = -number
	}
	return number, i + len(crlf), true
}
