package accesslog

import (
	"errors"
	"regexp"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

var errJSON = errors.New("not valid JSON")

// Logs hold whatever bytes and headers clients sent.
var jsonOptions = []jsontext.Options{jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true)}

// jsonScalar matches a string, or a bare word such as a number.
var jsonScalar = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|[-+.0-9a-zE]+`)

// readJSON reads a line that is one object. Unless told otherwise, nginx writes
// what is not quite JSON: \x22 in strings, a dash for a missing number, and the
// status 000. A line that fails is read again with such values quoted properly.
func (p *Parser) readJSON(line string) error {
	if p.decode(line) || p.decode(jsonScalar.ReplaceAllStringFunc(line, requote)) {
		return nil
	}
	return errJSON
}

func requote(written string) string {
	if jsontext.Value(written).IsValid(jsonOptions...) {
		return written
	}
	if written[0] == '"' {
		written = unescape(written[1 : len(written)-1])
	}
	quoted, _ := jsontext.AppendQuote(nil, written) // Bytes that are not UTF-8 become U+FFFD.
	return string(quoted)
}

// decode reports whether line is one valid object.
func (p *Parser) decode(line string) bool {
	clear(p.columns) // A failed reading may have left part of a value.
	p.line = line
	p.input.Reset()
	p.input.WriteString(line)
	p.decoder.Reset(&p.input, jsonOptions...)
	p.name = p.name[:0]
	return p.readObject() == nil && int(p.decoder.InputOffset()) == len(line)
}

// readObject reads an object whose fields' names begin with p.name.
func (p *Parser) readObject() error {
	prefix := len(p.name)
	_, err := p.decoder.ReadToken()
	for err == nil && p.decoder.PeekKind() != '}' {
		var key string
		if key, err = p.readText(); err == nil {
			p.name = appendFolded(p.name[:prefix], key)
			err = p.readField()
		}
	}
	if err == nil {
		_, err = p.decoder.ReadToken()
	}
	return err
}

// readField reads the value of the field p.name, and skips one that nothing wants.
func (p *Parser) readField() error {
	to := p.bindings[string(p.name)]
	p.name = append(p.name, '.')
	kind := p.decoder.PeekKind()
	switch {
	case kind == '{' && p.bindings[string(p.name)] != nil:
		p.caddy = p.caddy || string(p.name) == "request."
		return p.readObject()
	case len(to) == 0:
		_, err := p.decoder.ReadValue()
		return err
	case kind == '[' && to[0].column == colRules:
		return p.readRules()
	case kind == '[':
		return p.readList(to)
	}
	text, err := p.readText()
	p.set(to, text)
	return err
}

// readList reads a header as Caddy gives it. Lists of addresses and of cookies
// are joined, an attribute keeps every member, and anything else the first.
func (p *Parser) readList(to []binding) error {
	var members []string
	_, err := p.decoder.ReadToken()
	for err == nil && p.decoder.PeekKind() != ']' {
		var member string
		member, err = p.readText()
		members = append(members, member)
	}
	if err != nil {
		return err
	}
	switch {
	case to[0].column == colForwarded:
		p.set(to, strings.Join(members, ", "))
	case to[0].column == colCookies:
		p.set(to, strings.Join(members, "; "))
	case to[0].column >= fixedColumns || len(members) == 0:
		p.set(to, strings.Join(members, separator))
	default:
		p.set(to, members[0])
	}
	_, err = p.decoder.ReadToken()
	return err
}

// readText returns the next key or value as text. Null, an object and a list have none.
func (p *Parser) readText() (string, error) {
	value, err := p.decoder.ReadValue()
	if err != nil {
		return "", err
	}
	// A part of the line, unlike a copy of the value, needs no allocation.
	end := int(p.decoder.InputOffset())
	written := p.line[end-len(value) : end]
	switch written[0] {
	case 'n', '{', '[':
		return "", nil
	case '"':
		if !strings.Contains(written, `\`) {
			return written[1 : len(written)-1], nil
		}
		text, _ := jsontext.AppendUnquote(nil, value) // Bytes that are not UTF-8 become U+FFFD.
		return string(text), nil
	}
	return written, nil
}
