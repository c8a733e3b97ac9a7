package resp

import (
	"strconv"
	"strings"
)

const crlf = "\r\n"

// OK is the usual reply. Do not modify it.
var OK = Value("+OK\r\n")

func appendHeader(b []byte, kind byte, n int64) []byte {
	return append(strconv.AppendInt(append(b, kind), n, 10), crlf...)
}

// AppendInt appends a number.
func AppendInt(b []byte, n int64) []byte { return appendHeader(b, ':', n) }

// AppendArray appends the header of an array of n elements.
func AppendArray(b []byte, n int) []byte { return appendHeader(b, '*', int64(n)) }

// AppendMap appends the header of a map of n pairs, in a version of the protocol.
func AppendMap(b []byte, protocol, n int) []byte {
	if protocol == 2 {
		return AppendArray(b, 2*n)
	}
	return appendHeader(b, '%', int64(n))
}

// AppendBulk appends a string.
func AppendBulk(b []byte, text string) []byte {
	return append(append(appendHeader(b, '$', int64(len(text))), text...), crlf...)
}

// Encode returns an array of strings, which is what a command is.
func Encode(words ...string) []byte {
	b := AppendArray(nil, len(words))
	for _, word := range words {
		b = AppendBulk(b, word)
	}
	return b
}

// Array returns an array of values.
func Array(elements ...Value) Value {
	b := AppendArray(nil, len(elements))
	for _, element := range elements {
		b = append(b, element...)
	}
	return b
}

// Bulk returns a string.
func Bulk(text string) Value { return AppendBulk(nil, text) }

// Int returns a number.
func Int(n int64) Value { return AppendInt(nil, n) }

// Verbatim returns text for people, as INFO sends it.
func Verbatim(protocol int, text string) Value {
	if protocol == 2 {
		return Bulk(text)
	}
	v := Bulk("txt:" + text)
	v[0] = '='
	return v
}

// Null returns the absence of a string.
func Null(protocol int) Value {
	if protocol == 2 {
		return Value("$-1\r\n")
	}
	return Value("_\r\n")
}

// NullArray returns the absence of an array.
func NullArray(protocol int) Value {
	if protocol == 2 {
		return Value("*-1\r\n")
	}
	return Null(protocol)
}

var oneLine = strings.NewReplacer("\r", " ", "\n", " ")

// Error returns an error. Its message begins with a code, such as ERR, and may
// quote users' text.
func Error(message string) Value { return Value("-" + oneLine.Replace(message) + crlf) }
