package resp

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
)

// parseAll reads commands from input, which arrives step bytes at a time.
func parseAll(input []byte, step int) (commands [][]string, err error) {
	p := Parser{MaxBytes: 1 << 10}
	for start, end := 0, 0; ; {
		c := new(Command)
		n, err := p.Parse(input[start:end], c)
		switch {
		case err != nil || n == 0 && end == len(input):
			return commands, err
		case n == 0:
			end = min(end+step, len(input))
		case c.Len() > 0 && !bytes.Equal(c.Raw, Encode(c.Words()...)):
			panic(fmt.Sprintf("%q is not the one spelling of %q", c.Raw, c.Words()))
		case c.Len() > 0:
			commands = append(commands, c.Words())
		}
		start += n
	}
}

var commandCases = map[string]string{
	"*2\r\n$3\r\nGET\r\n$0\r\n\r\n":           `[["GET" ""]]`,
	"*0\r\n*-1\r\n\r\n  \nPING\n":             `[["PING"]]`,
	"*1\r\n$2\r\n\r\n\r\n*1\r\n$1":            `[["\r\n"]]`,
	`set a"b c" 'd\'\n' "\x41\n\q" ""` + "\n": `[["set" "ab c" "d'\\n" "A\nq" ""]]`,
	"get \"a\"b\n":                            "unbalanced quotes",
	"*+1\r\n":                                 "invalid multibulk length",
	"*01\r\n":                                 "invalid multibulk length",
	"*1\n":                                    "invalid multibulk length",
	"*1048577\r\n":                            "invalid multibulk length",
	"*1\r\n*1\r\n":                            "expected '$', got '*'",
	"*1\r\n$-1\r\n":                           "invalid bulk length",
	"*1\r\n$-0\r\n":                           "invalid bulk length",
	"*1\r\n$18446744073709551617\r\n":         "invalid bulk length",
	"*1\r\n$1024\r\n":                         "larger than",
	"*1\r\n$1\r\nabc":                         "longer than its stated length",
}

func TestParser(t *testing.T) {
	for input, want := range commandCases {
		commands, err := parseAll([]byte(input), 1)
		got := fmt.Sprintf("%q", commands)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%q: got %s, want %s", input, got, want)
		}
	}
	if _, err := parseAll(bytes.Repeat([]byte("a"), maxInline), maxInline); err == nil {
		t.Error("an endless line is not refused")
	}
}

// FuzzParser checks that the store is sent exactly the words that the policy saw,
// however the input is cut into reads.
func FuzzParser(f *testing.F) {
	for input := range commandCases {
		f.Add([]byte(input), uint8(1))
	}
	f.Fuzz(func(t *testing.T, input []byte, step uint8) {
		whole, wholeErr := parseAll(input, len(input))
		pieces, piecesErr := parseAll(input, int(step)+1)
		if !slices.EqualFunc(whole, pieces, slices.Equal) || fmt.Sprint(wholeErr) != fmt.Sprint(piecesErr) {
			t.Errorf("at once %q, %v; in pieces %q, %v", whole, wholeErr, pieces, piecesErr)
		}
	})
}

// scanAll returns where each reply ends and its elements, from input that arrives step bytes at a time.
func scanAll(input []byte, step int) (replies [][2]int, failed bool) {
	var s Scanner
	for start, end := 0, 0; ; {
		n, done, err := s.Scan(input[start:end])
		start += n
		switch {
		case done:
			replies = append(replies, [2]int{start, s.Elements})
		case err != nil || end == len(input):
			return replies, err != nil
		default:
			end = min(end+step, len(input))
		}
	}
}

var replyCases = map[string]int{
	"+OK\r\n": 1, "-ERR no\r\n": 1, "$-1\r\n": 0, "_\r\n": 0, "*-1\r\n": 0, "*0\r\n": 0, "$0\r\n\r\n": 1, "=7\r\ntxt:\r\n*\r\n": 1,
	"*3\r\n$-1\r\n*1\r\n:1\r\n*0\r\n": 2, "%1\r\n,1.5\r\n~2\r\n#t\r\n(1\r\n": 3, "|1\r\n+a\r\n+b\r\n!1\r\nx\r\n": 3,
}

func TestScanner(t *testing.T) {
	for reply, elements := range replyCases {
		got, failed := scanAll([]byte(reply+reply), 1)
		if want := [][2]int{{len(reply), elements}, {2 * len(reply), elements}}; failed || !slices.Equal(got, want) {
			t.Errorf("%q: got %v, want %v", reply, got, want)
		}
	}
}

func FuzzScanner(f *testing.F) {
	for reply := range replyCases {
		f.Add([]byte(reply), uint8(1))
	}
	f.Fuzz(func(t *testing.T, input []byte, step uint8) {
		whole, wholeFailed := scanAll(input, len(input))
		pieces, piecesFailed := scanAll(input, int(step)+1)
		if !slices.Equal(whole, pieces) || wholeFailed != piecesFailed {
			t.Errorf("at once %v, in pieces %v", whole, pieces)
		}
		if len(whole) > 0 {
			v := Value(input[:whole[0][0]])
			if v.Rows() != whole[0][1] || len(v.Text()) > len(v) || len(v.Strings()) != len(v.Elements()) {
				t.Errorf("%q is read wrongly", v)
			}
		}
	})
}
