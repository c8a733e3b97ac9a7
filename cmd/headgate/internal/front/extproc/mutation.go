package extproc

import (
	"slices"
	"strings"

	corepb "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	extprocpb "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/headgate-go/headgate/internal/header"
)

// mutation returns what turns the fields before into those after, or nil if they are the same.
func (c *call) mutation(before, after header.Map) *extprocpb.HeaderMutation {
	var set []*corepb.HeaderValueOption
	kept := 0
	for name, lines := range after {
		earlier := before[name]
		if len(earlier) > 0 && len(lines) > 0 {
			kept++
		}
		// Envoy lets no processor set its own headers, which a cached answer has.
		if slices.Equal(lines, earlier) || strings.HasPrefix(name, "X-Envoy-") {
			continue
		}
		for i, line := range lines {
			set = append(set, c.headerOption(strings.ToLower(name), line, i > 0))
		}
	}
	var removed []string
	if kept < len(before) {
		for name := range before {
			if len(after[name]) == 0 {
				removed = append(removed, strings.ToLower(name))
			}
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
