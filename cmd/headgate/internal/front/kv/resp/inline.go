package resp

import (
	"bytes"
	"strconv"
	"strings"
)

const (
	blanks = " \t\r\n\v\f"

	errQuotes = ProtocolError("unbalanced quotes in request")
)

// parseInline reads a line of words, as typed into telnet.
func parseInline(input []byte, c *Command) (n int, err error) {
	end := bytes.IndexByte(input[:min(len(input), maxInline)], '\n')
	if end < 0 {
		if len(input) >= maxInline {
			return 0, ProtocolError("too big inline request")
		}
		return 0, nil
	}
	var words []string
	line := strings.TrimLeft(string(input[:end]), blanks)
	for line != "" {
		word, rest, err := cutWord(line)
		if err != nil {
			return 0, err
		}
		words = append(words, word)
		line = strings.TrimLeft(rest, blanks)
	}
	c.Set(words...)
	return end + 1, nil
}

// cutWord reads one word by Redis's rules: a quote may open anywhere in it, and
// the closing quote must end it.
func cutWord(line string) (word, rest string, err error) {
	i := strings.IndexAny(line, blanks+`"'`)
	if i < 0 {
		return line, "", nil
	}
	quote := line[i]
	if quote != '"' && quote != '\'' {
		return line[:i], line[i:], nil
	}
	text := []byte(line[:i])
	for rest = line[i+1:]; rest != ""; {
		if rest[0] == quote {
			if len(rest) > 1 && !strings.Contains(blanks, rest[1:2]) {
				return "", "", errQuotes
			}
			return string(text), rest[1:], nil
		}
		b, n := unescape(rest, quote)
		text = append(text, b)
		rest = rest[n:]
	}
	return "", "", errQuotes
}

// unescape returns the first character of quoted text, and how many bytes spell it.
func unescape(text string, quote byte) (b byte, n int) {
	if text[0] != '\\' || len(text) == 1 || quote == '\'' && text[1] != '\'' {
		return text[0], 1
	}
	if text[1] == 'x' && len(text) >= 4 {
		if code, err := strconv.ParseUint(text[2:4], 16, 8); err == nil {
			return byte(code), 4
		}
	}
	if i := strings.IndexByte("nrtba", text[1]); i >= 0 {
		return "\n\r\t\b\a"[i], 2
	}
	return text[1], 2
}
