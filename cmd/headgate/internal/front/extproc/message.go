package extproc

import (
	"bytes"
	"errors"
	"iter"

	extprocpb "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/headgate-go/headgate/internal/header"
)

// The fields of a ProcessingRequest. Each of the first six is a part of the request or response.
const (
	requestHeaders    = 2
	responseHeaders   = 3
	requestBody       = 4
	responseBody      = 5
	requestTrailers   = 6
	responseTrailers  = 7
	attributes        = 9
	observabilityMode = 10
	protocolConfig    = 11
)

// message is what we read of a ProcessingRequest. The generated type takes three
// allocations for each header and a dozen for an attribute, which came to as much CPU
// as the Gate. FuzzMessage holds this one to it.
type message struct {
	// part is one of requestHeaders to responseTrailers, or zero.
	part        protowire.Number
	endOfStream bool
	body        []byte
	// fields are the headers or trailers, under their canonical names.
	fields header.Map
	pseudo pseudoFields
	// plainValues means that they came in value, as they did before raw_value.
	plainValues bool

	// source is the attribute source.address.
	source     string
	observing  bool
	configured *extprocpb.ProtocolConfiguration

	malformed bool
}

// pseudoFields are the headers whose names start with a colon.
type pseudoFields struct{ method, scheme, authority, path, status string }

// UnmarshalWire reads an encoded ProcessingRequest, and keeps no reference to it.
func (m *message) UnmarshalWire(encoded []byte) error {
	*m = message{}
	for number, value := range m.walk(encoded) {
		switch number {
		case requestHeaders, responseHeaders, requestTrailers, responseTrailers:
			const headers, oldAttributes, endOfStream = 1, 2, 3
			m.part = number
			if number == requestHeaders { // Envoy's first attributes came here.
				m.readAttributes(m.find(m.find(value, oldAttributes), mapValue))
			}
			m.readFields(m.find(value, headers))
			m.endOfStream = number <= responseHeaders && toNumber(m.find(value, endOfStream)) != 0
		case requestBody, responseBody:
			const body, endOfStream = 1, 2
			m.part = number
			m.body = bytes.Clone(m.find(value, body))
			m.endOfStream = toNumber(m.find(value, endOfStream)) != 0
		case attributes:
			m.readAttributes(m.find(value, mapValue))
		case observabilityMode:
			m.observing = toNumber(value) != 0
		case protocolConfig:
			const requestBodyMode, responseBodyMode = 1, 2
			m.configured = &extprocpb.ProtocolConfiguration{
				RequestBodyMode:  bodyMode(toNumber(m.find(value, requestBodyMode))),
				ResponseBodyMode: bodyMode(toNumber(m.find(value, responseBodyMode))),
			}
		}
	}
	if m.malformed {
		return errors.New("the message is no ProcessingRequest")
	}
	return nil
}

// The fields of an entry in a protobuf map.
const mapKey, mapValue = 1, 2

// readAttributes reads one filter's attributes, which are a Struct.
func (m *message) readAttributes(encoded []byte) {
	const fields, stringValue = 1, 3
	for number, entry := range m.walk(encoded) {
		if number == fields && string(m.find(entry, mapKey)) == "source.address" {
			m.source = string(m.find(m.find(entry, mapValue), stringValue))
		}
	}
}

// readFields reads a HeaderMap. All its names and values share one string.
func (m *message) readFields(encoded []byte) {
	const headers, key, value, rawValue = 1, 1, 2, 3
	type sizes struct{ name, value int }
	text := make([]byte, 0, 2048) // Most headers stay on the stack.
	all := make([]sizes, 0, 48)
	for number, field := range m.walk(encoded) {
		if number != headers {
			continue
		}
		var name, line []byte
		for number, content := range m.walk(field) {
			switch number {
			case key:
				name = content
			case value:
				m.plainValues = true
				line = content
			case rawValue:
				line = content
			}
		}
		text = append(appendCanonical(text, name), line...)
		all = append(all, sizes{len(name), len(line)})
	}

	m.fields = make(header.Map, len(all))
	lines := make([]string, len(all))
	rest := string(text)
	for i, size := range all {
		lines[i] = rest[size.name:][:size.value]
		m.addField(rest[:size.name], lines[i:i+1:i+1])
		rest = rest[size.name+size.value:]
	}
}

func (m *message) addField(name string, line []string) {
	switch name {
	case ":method":
		m.pseudo.method = line[0]
	case ":scheme":
		m.pseudo.scheme = line[0]
	case ":authority":
		m.pseudo.authority = line[0]
	case ":path":
		m.pseudo.path = line[0]
	case ":status":
		m.pseudo.status = line[0]
	default:
		if earlier, repeated := m.fields[name]; repeated {
			line = append(earlier, line[0])
		}
		m.fields[name] = line
	}
}

// appendCanonical appends a name in the form X-Api-Key.
func appendCanonical(to, name []byte) []byte {
	startsWord := true
	for _, c := range name {
		if startsWord && 'a' <= c && c <= 'z' || !startsWord && 'A' <= c && c <= 'Z' {
			c ^= 'a' - 'A'
		}
		to = append(to, c)
		startsWord = c == '-'
	}
	return to
}

// walk yields the number and content of each field of an encoded message.
func (m *message) walk(encoded []byte) iter.Seq2[protowire.Number, []byte] {
	return func(yield func(protowire.Number, []byte) bool) {
		for rest := encoded; len(rest) > 0; {
			number, content, size := nextField(rest)
			if size < 0 {
				m.malformed = true
				return
			}
			if !yield(number, content) {
				return
			}
			rest = rest[size:]
		}
	}
}

// nextField returns a negative size if the field is malformed.
func nextField(encoded []byte) (_ protowire.Number, content []byte, size int) {
	number, kind, tagSize := protowire.ConsumeTag(encoded)
	if tagSize < 0 {
		return 0, nil, tagSize
	}
	rest := encoded[tagSize:]
	if kind == protowire.BytesType {
		content, size = protowire.ConsumeBytes(rest)
	} else {
		size = protowire.ConsumeFieldValue(number, kind, rest)
		content = rest[:max(size, 0)]
	}
	if size < 0 {
		return 0, nil, size
	}
	return number, content, tagSize + size
}

// find returns the content of a field, or nil if it is absent.
func (m *message) find(encoded []byte, wanted protowire.Number) []byte {
	for number, content := range m.walk(encoded) {
		if number == wanted {
			return content
		}
	}
	return nil
}

// toNumber takes an absent field for zero.
func toNumber(content []byte) uint64 {
	n, _ := protowire.ConsumeVarint(content)
	return n
}
