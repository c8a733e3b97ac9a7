package extproc

import (
	"net/textproto"
	"slices"
	"strings"

	corepb "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	extprocpb "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/headgate-go/headgate/internal/header"
)

// pseudoFields are what HTTP/2 and Envoy carry as headers whose names start with a colon.
type pseudoFields struct{ method, scheme, authority, path, status string }

// readFields returns Envoy's headers or trailers under their canonical names.
func (c *call) readFields(sent *corepb.HeaderMap) (h header.Map, pseudo pseudoFields) {
	all := sent.GetHeaders()
	h = make(header.Map, len(all))
	lines := make([]string, len(all)) // one array for all fields
	for i, field := range all {
		lines[i] = string(field.RawValue)
		if field.Value != "" {
			lines[i] = field.Value
			c.plainValues = true
		}
		switch field.Key {
		case ":method":
			pseudo.method = lines[i]
		case ":scheme":
			pseudo.scheme = lines[i]
		case ":authority":
			pseudo.authority = lines[i]
		case ":path":
			pseudo.path = lines[i]
		case ":status":
			pseudo.status = lines[i]
		default:
			name := textproto.CanonicalMIMEHeaderKey(field.Key)
			if earlier, repeated := h[name]; repeated {
				h[name] = append(earlier, lines[i])
			} else {
				h[name] = lines[i : i+1 : i+1]
			}
		}
	}
	return h, pseudo
}

// mutation returns what turns the fields before into those after, or nil if they are the same.
func (c *call) mutation(before, after header.Map) *extprocpb.HeaderMutation {
	var set []*corepb.HeaderValueOption
	var removed []string
	for name := range before {
		if len(after[name]) == 0 {
			removed = append(removed, strings.ToLower(name))
		}
	}
	for name, lines := range after {
		// Envoy lets no processor set its own headers, which a cached answer has.
		if slices.Equal(lines, before[name]) || strings.HasPrefix(name, "X-Envoy-") {
			continue
		}
		for i, line := range lines {
			set = append(set, c.headerOption(strings.ToLower(name), line, i > 0))
		}
	}
	if set == nil && removed == nil {
		return nil
	}
	return &extprocpb.HeaderMutation{SetHeaders: set, RemoveHeaders: removed}
}

// headerOption replaces a field, or adds a line to it. Envoy's ext_proc goes by
// append, which is off by default. Other proxies go by append_action, which adds by default.
func (c *call) headerOption(name, value string, add bool) *corepb.HeaderValueOption {
	option := &corepb.HeaderValueOption{Header: &corepb.HeaderValue{Key: name}}
	if c.plainValues {
		option.Header.Value = value
	} else {
		option.Header.RawValue = []byte(value)
	}
	if add {
		option.Append = wrapperspb.Bool(true) //nolint:staticcheck // See above.
	} else {
		option.AppendAction = corepb.HeaderValueOption_OVERWRITE_IF_EXISTS_OR_ADD
	}
	return option
}
