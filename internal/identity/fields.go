package identity

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"unsafe"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/headgate-go/headgate/internal/body"
	"github.com/headgate-go/headgate/policy"
)

// maxFieldName is the longest name that a policy can ask for.
const maxFieldName = 128

// errNotObject replaces the decoder's errors, which may quote a value.
var errNotObject = errors.New("the answer is not one valid JSON object")

// parseFields turns a JSON object into fields. The names of nested objects are
// joined with dots, and each member of a list has the list's name. Null and ""
// count as absent.
func parseFields(object []byte) ([]policy.Field, error) {
	object = bytes.TrimPrefix(object, []byte("\ufeff")) // which .NET and PHP services may send
	p := fieldParser{decoder: jsontext.NewDecoder(bytes.NewReader(object))}
	if p.decoder.PeekKind() != '{' || p.value("") != nil {
		return nil, errNotObject
	}
	if _, err := p.decoder.ReadToken(); !errors.Is(err, io.EOF) {
		return nil, errNotObject
	}
	slices.SortStableFunc(p.fields, func(a, b policy.Field) int { return strings.Compare(a.Name, b.Name) })
	return slices.Clone(p.fields), nil
}

type fieldParser struct {
	decoder *jsontext.Decoder
	fields  []policy.Field
}

func (p *fieldParser) value(name string) error {
	if len(name) > maxFieldName {
		return p.decoder.SkipValue()
	}
	token, err := p.decoder.ReadToken()
	if err != nil {
		return err
	}
	switch token.Kind() {
	case '{':
		return p.members('}', func() error { return p.member(name) })
	case '[':
		return p.members(']', func() error { return p.value(name) })
	case 'n':
		return nil
	case '0':
		// As a key 42.0 is 42, and a pattern may have either spelling.
		if plain := body.CanonicalNumber(token.String()); plain != token.String() {
			p.fields = append(p.fields, policy.Field{Name: name, Value: plain})
		}
	}
	if text := token.String(); text != "" {
		p.fields = append(p.fields, policy.Field{Name: name, Value: text})
	}
	return nil
}

func (p *fieldParser) members(end jsontext.Kind, read func() error) error {
	for p.decoder.PeekKind() != end {
		if err := read(); err != nil {
			return err
		}
	}
	_, err := p.decoder.ReadToken()
	return err
}

func (p *fieldParser) member(parent string) error {
	name, err := p.decoder.ReadToken()
	switch {
	case err != nil:
		return err
	case parent == "":
		return p.value(name.String())
	}
	return p.value(parent + "." + name.String())
}

// fieldBytes returns the memory that fields hold.
func fieldBytes(fields []policy.Field) int {
	const rounding = 16 // of the two strings, by the allocator
	size := 0
	for _, f := range fields {
		size += int(unsafe.Sizeof(f)) + len(f.Name) + len(f.Value) + rounding
	}
	return size
}
