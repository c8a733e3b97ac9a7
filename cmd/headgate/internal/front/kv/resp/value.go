package resp

import (
	"bytes"
	"strconv"
)

// Value is the bytes of one whole reply, or of an element of one. Its methods
// give zero values for what is absent or of another type.
type Value []byte

// Text returns a string, a number or an error's message.
func (v Value) Text() string {
	if len(v) < 1+len(crlf) {
		return ""
	}
	switch v[0] {
	case '+', '-', ':', ',', '#', '(':
		return string(v[1 : len(v)-len(crlf)])
	case '$', '!', '=':
		length, n, _ := parseHeader(v)
		if length < 0 || length > int64(len(v)-n) {
			return ""
		}
		text := v[n : n+int(length)]
		if v[0] == '=' {
			text = text[min(len("txt:"), len(text)):]
		}
		return string(text)
	}
	return ""
}

// Int returns a number, which may have been sent as a string.
func (v Value) Int() int64 {
	n, _ := strconv.ParseInt(v.Text(), 10, 64)
	return n
}

// IsError reports whether the value is an error.
func (v Value) IsError() bool { return len(v) > 0 && (v[0] == '-' || v[0] == '!') }

// HasCode reports whether the value is an error that begins with a word, such as MOVED.
func (v Value) HasCode(code string) bool {
	return len(v) > len(code)+1 && v[0] == '-' && string(v[1:1+len(code)]) == code && v[1+len(code)] == ' '
}

// Contains reports whether text occurs anywhere in the value.
func (v Value) Contains(text string) bool { return bytes.Contains(v, []byte(text)) }

// IsArray reports whether the value has elements, even if none. A map's are its keys and values in turn.
func (v Value) IsArray() bool {
	return len(v) > 1 && v[1] != '-' && (v[0] == '*' || v[0] == '~' || v[0] == '>' || v[0] == '%')
}

// Elements returns the elements of an array, a set, a push or a map.
func (v Value) Elements() []Value {
	if !v.IsArray() {
		return nil
	}
	_, header, _ := parseHeader(v)
	var elements []Value
	var s Scanner
	for rest := v[header:]; len(rest) > 0; {
		n, done, _ := s.Scan(rest)
		if !done {
			break
		}
		elements = append(elements, rest[:n:n])
		rest = rest[n:]
	}
	return elements
}

// At returns one element.
func (v Value) At(i int) Value {
	if elements := v.Elements(); i < len(elements) {
		return elements[i]
	}
	return nil
}

// Field returns the value for a name in a map, or in the array that RESP2 sends for one.
func (v Value) Field(name string) Value {
	elements := v.Elements()
	for i := 0; i+1 < len(elements); i += 2 {
		if elements[i].Text() == name {
			return elements[i+1]
		}
	}
	return nil
}

// Strings returns the text of each element.
func (v Value) Strings() []string {
	var texts []string
	for _, element := range v.Elements() {
		texts = append(texts, element.Text())
	}
	return texts
}

// Rows counts the value's strings, numbers and nulls, as Scanner.Elements does.
func (v Value) Rows() int {
	var s Scanner
	_, _, _ = s.Scan(v) // a Value has been scanned before
	return s.Elements
}
