package extproc

import (
	"bytes"
	"cmp"
	"maps"
	"net/textproto"
	"slices"
	"strings"
	"testing"

	corepb "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	extprocpb "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"golang.org/x/net/http/httpguts"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
)

// FuzzMessage checks that no input causes a panic, and that a ProcessingRequest
// reads as it does with the generated type.
func FuzzMessage(f *testing.F) {
	for _, text := range []string{
		`request_headers {end_of_stream: true headers {
			headers {key: ":method" raw_value: "GET"} headers {key: ":path" raw_value: "/a?b"} headers {key: ":scheme" raw_value: "https"}
			headers {key: ":authority" raw_value: "shop"} headers {key: "x-api_key" raw_value: "\xff"} headers {key: "x-api_key"} headers {key: "te" raw_value: "x"}}}
		 attributes {key: "envoy.filters.http.ext_proc" value {
			fields {key: "source.port" value {number_value: 1}} fields {key: "source.address" value {string_value: "192.0.2.1:1"}}}}
		 protocol_config {request_body_mode: STREAMED response_body_mode: FULL_DUPLEX_STREAMED} metadata_context {}`,
		`response_headers {headers {headers {key: ":status" value: "200"} headers {key: "ETag" value: "1"}}} observability_mode: true`,
		`request_body {body: "text" end_of_stream: true}`,
		`response_body {body: "text"} protocol_config {}`,
		`request_headers {attributes {key: "a" value {fields {key: "source.address" value {string_value: "[::1]:1"}}}}}`,
		`request_trailers {}`,
		`response_trailers {trailers {headers {key: "grpc-status" raw_value: "` + strings.Repeat("0", 3000) + `"}}}`,
	} {
		var seed extprocpb.ProcessingRequest
		if err := prototext.Unmarshal([]byte(text), &seed); err != nil {
			f.Fatal(err)
		}
		encoded, _ := proto.Marshal(&seed)
		f.Add(encoded)
		f.Add(encoded[:len(encoded)-1])
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		var got message
		_ = got.UnmarshalWire(input)
		var want extprocpb.ProcessingRequest
		if (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(input, &want) != nil {
			return
		}
		encoded, _ := proto.Marshal(&want) // without repeats, which no encoder writes
		if err := got.UnmarshalWire(encoded); err != nil {
			t.Fatal(err)
		}
		clear(encoded)
		if !agrees(&got, &want) {
			t.Errorf("got %+v\nfrom %v", got, &want)
		}
	})
}

func agrees(got *message, want *extprocpb.ProcessingRequest) bool {
	reflected := want.ProtoReflect()
	if part := reflected.WhichOneof(reflected.Descriptor().Oneofs().ByName("request")); part != nil && part.Number() != got.part {
		return false
	}
	old := want.GetRequestHeaders().GetAttributes() //nolint:staticcheck // Old Envoys send it.
	all := slices.AppendSeq(slices.Collect(maps.Values(want.Attributes)), maps.Values(old))
	for _, attributes := range all {
		if len(all) == 1 && got.source != attributes.GetFields()["source.address"].GetStringValue() {
			return false
		}
	}
	headers := cmp.Or(want.GetRequestHeaders(), want.GetResponseHeaders())
	body := cmp.Or(want.GetRequestBody(), want.GetResponseBody())
	trailers := cmp.Or(want.GetRequestTrailers(), want.GetResponseTrailers())
	return got.endOfStream == (headers.GetEndOfStream() || body.GetEndOfStream()) &&
		bytes.Equal(got.body, body.GetBody()) &&
		got.observing == want.ObservabilityMode &&
		(got.configured == nil) == (want.ProtocolConfig == nil) &&
		got.configured.GetRequestBodyMode() == want.ProtocolConfig.GetRequestBodyMode() &&
		got.configured.GetResponseBodyMode() == want.ProtocolConfig.GetResponseBodyMode() &&
		fieldsAgree(got, cmp.Or(headers.GetHeaders(), trailers.GetTrailers()))
}

func fieldsAgree(got *message, sent *corepb.HeaderMap) bool {
	var pseudo pseudoFields
	byName := map[string]*string{":method": &pseudo.method, ":scheme": &pseudo.scheme, ":authority": &pseudo.authority, ":path": &pseudo.path, ":status": &pseudo.status}
	fields := map[string][]string{}
	plain := false
	for _, field := range sent.GetHeaders() {
		plain = plain || field.Value != ""
		value := cmp.Or(string(field.RawValue), field.Value)
		switch name := textproto.CanonicalMIMEHeaderKey(field.Key); {
		case byName[name] != nil:
			*byName[name] = value
		case httpguts.ValidHeaderFieldName(name):
			fields[name] = append(fields[name], value)
		default:
			return true // Such a name has no canonical form.
		}
	}
	return got.pseudo == pseudo && got.plainValues == plain && maps.EqualFunc(got.fields, fields, slices.Equal)
}
