// Package accesslog reads the access logs of nginx, Apache, Caddy, Envoy, Traefik
// and Headgate itself.
//
// Every format is a way of naming fields. The text formats name theirs by
// position, JSON by key, and one table says which names mean the same, so each
// line may be in any format.
//
// lines.go cuts a log into lines, text.go and json.go read their fields into the
// columns of fields.go, and parser.go and attributes.go make a Request of those.
// headgate.go reads what only Headgate's own log has.
// It reads no server's log_format: a text format with its own order is unreadable.
package accesslog

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/headgate-go/headgate/limit"
	"github.com/headgate-go/headgate/policy"
)

// Request is what one line says.
type Request struct {
	Time time.Time
	// Status is zero, and Bytes and Duration are negative, if the line has none.
	Status   int
	Bytes    int64
	Duration time.Duration
	// Sent has an element for each of Config.Attributes.
	Sent []policy.Sent
	// Fields are those of Config.Fields that the line has, even if empty.
	Fields FieldSet
	// Logged is nil unless the line is from Headgate's own log.
	Logged *Logged
}

// Parser reads lines, on one goroutine.
type Parser struct {
	config   Config
	bindings bindings

	// The line being read.
	columns []string
	ranks   []int
	caddy   bool
	fields  FieldSet
	name    []byte
	sent    []policy.Sent
	logged  Logged

	// The JSON decoder, and its input both as text and as a buffer.
	decoder jsontext.Decoder
	line    string
	input   bytes.Buffer

	// Neighbouring lines often have the same time.
	lastTimestamp string
	lastTime      time.Time
}

// NewParser returns a Parser.
func NewParser(c Config) *Parser {
	n := len(c.Attributes)
	return &Parser{
		config:   c,
		bindings: bind(c),
		columns:  make([]string, int(fixedColumns)+n),
		ranks:    make([]int, int(fixedColumns)+n),
		sent:     make([]policy.Sent, n),
	}
}

// ErrBlank is the error for a line with nothing to replay on it.
var ErrBlank = errors.New("blank")

// AmountError is the error for a line in which one of Config.Amounts is no amount.
type AmountError struct{ Name, Field string }

func (e *AmountError) Error() string {
	return fmt.Sprintf("the field %q, which gives %s, is not a number from 0 to 1e15", e.Field, e.Name)
}

var (
	errTooLong   = errors.New("longer than 1 MiB")
	errFormat    = errors.New("not in the common, combined, Envoy or JSON format")
	errBareCR    = errors.New("lines end in a bare carriage return; convert them with tr '\\r' '\\n'")
	errArray     = errors.New("a JSON array, not one object on each line; convert it with jq -c '.[]'")
	errNoTime    = errors.New("no field holds a time; name one with --field time=FIELD")
	errNoRequest = errors.New("not about a request; if it is, name its fields as in --field ip=FIELD")
)

// Parse reads one line. The next call reuses the Request's Sent and Logged.
func (p *Parser) Parse(line string) (Request, error) {
	if len(line) > maxLine {
		return Request{}, errTooLong
	}
	// Logs that were joined have a byte order mark where each began.
	line = strings.TrimSpace(strings.TrimPrefix(line, "\ufeff"))
	clear(p.columns)
	p.caddy = false
	p.fields = 0
	p.logged.Rules = p.logged.Rules[:0]
	var err error
	switch {
	case line == "":
		err = ErrBlank
	case strings.Contains(line, "\r"):
		err = errBareCR
	case line == "[" || strings.HasPrefix(line, "[{"):
		err = errArray
	case strings.HasPrefix(line, "{"):
		err = p.readJSON(line)
	case strings.HasPrefix(line, "["):
		err = p.readEnvoy(line)
	default:
		err = p.readCommon(line)
	}
	if err != nil {
		return Request{}, err
	}
	return p.request()
}

// lookup finds the columns of a field whose name is already folded.
func (p *Parser) lookup(name string) []binding { return p.bindings[name] }

// set gives a field's value to its columns. A dash is how logs say "none", and
// REDACTED is what Caddy leaves of a credential.
func (p *Parser) set(to []binding, value string) {
	present := value != "" && value != "-" && value != "REDACTED"
	for _, b := range to {
		if b.rank < 0 {
			p.fields |= 1 << (-1 - b.rank)
		}
		if present && (p.columns[b.column] == "" || b.rank < p.ranks[b.column]) {
			p.columns[b.column] = value
			p.ranks[b.column] = b.rank
		}
	}
}

func (p *Parser) request() (Request, error) {
	s := p.columns
	if s[colTime] == "" {
		return Request{}, errNoTime
	}
	if s[colTime] != p.lastTimestamp {
		t, err := parseTime(s[colTime], p.config.Zone)
		if err != nil {
			return Request{}, err
		}
		p.lastTimestamp, p.lastTime = s[colTime], t
	}
	logged, err := p.readLogged()
	if err != nil {
		return Request{}, err
	}
	p.splitRequestLine()
	p.splitTarget()

	known := cmp.Or(s[colPeer], s[colMethod], s[colTarget], s[colStatus], s[colHeadgate])
	for i, name := range p.config.Attributes {
		sent := &p.sent[i]
		*sent = policy.Sent{Values: sent.Values[:0]}
		p.read(name, fixedColumns+column(i), sent)
		value, present := sent.First()
		if present && slices.Contains(p.config.Amounts, name) && amount(value) < 0 {
			return Request{}, &AmountError{Name: name, Field: cmp.Or(p.config.Fields[name], name)}
		}
		known = cmp.Or(known, value)
	}
	// Caddy logs a failed request twice: as an access and as an error.
	if known == "" || strings.HasPrefix(s[colLogger], "http.") && !strings.HasPrefix(s[colLogger], "http.log.access") {
		return Request{}, errNoRequest
	}

	r := Request{Time: p.lastTime, Bytes: count(s[colSent]), Duration: p.duration(), Sent: p.sent, Fields: p.fields, Logged: logged}
	if logged != nil && r.Duration > 0 {
		// A replay makes its own delays.
		r.Duration -= min(r.Duration, time.Duration(max(amount(s[colDelay]), 0)*float64(time.Millisecond)))
	}
	if received := count(s[colReceived]); received >= 0 {
		r.Bytes = max(r.Bytes, 0) + received
	}
	if status := count(s[colStatus]); status >= 100 && status <= 999 {
		r.Status = int(status)
	}
	return r, nil
}

// splitRequestLine reads "GET /a HTTP/1.1". What a scanner sent instead, such as
// a TLS greeting, is a request with no method or path.
func (p *Parser) splitRequestLine() {
	method, target, ok := strings.Cut(p.columns[colRequestLine], " ")
	if !ok {
		return
	}
	if end := strings.LastIndex(target, " HTTP/"); end >= 0 {
		target = target[:end]
	}
	p.columns[colMethod] = cmp.Or(p.columns[colMethod], method)
	// The line beats nginx's $uri, which has been rewritten and has no query.
	if p.columns[colTarget] == "" || p.ranks[colTarget] >= 0 {
		p.columns[colTarget] = target
	}
}

// maxDuration is longer than any request, and keeps a wild figure from
// overflowing.
const maxDuration = 30 * 24 * time.Hour

// duration does not guess: a bare "duration" is seconds from Caddy,
// milliseconds from Envoy, nanoseconds from Traefik, and unknown from anyone else.
func (p *Parser) duration() time.Duration {
	s := p.columns
	text := s[colDuration]
	var unit time.Duration
	switch {
	case s[colMillis] != "":
		text, unit = s[colMillis], time.Millisecond
	case s[colSeconds] != "":
		text, unit = s[colSeconds], time.Second
	case text == "":
		return -1
	case p.caddy:
		unit = time.Second
	case s[colEnvoy] != "":
		unit = time.Millisecond
	case s[colTraefik] != "":
		unit = time.Nanosecond
	}
	if n, err := strconv.ParseFloat(text, 64); err == nil {
		if d := n * float64(unit); unit != 0 && d >= 0 && d <= float64(maxDuration) {
			return time.Duration(d).Round(time.Microsecond)
		}
	} else if d, err := time.ParseDuration(text); err == nil && d <= maxDuration {
		return d
	}
	return -1
}

// count reads a whole number small enough to add to another, or returns -1. Some
// programs write every number as a float, such as 10240.0.
func count(text string) int64 {
	if n := amount(text); n == math.Trunc(n) {
		return int64(n)
	}
	return -1
}

// amount reads a number from 0 to limit.MaxAmount, or returns -1.
func amount(text string) float64 {
	if text == "" || text[0] < '0' || text[0] > '9' {
		return -1 // ParseFloat would allocate an error
	}
	n, err := strconv.ParseFloat(text, 64)
	if err != nil || n > limit.MaxAmount {
		return -1
	}
	return n
}
