package envoy

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	rulespb "github.com/envoyproxy/go-control-plane/ratelimit/config/ratelimit/v3"
	"go.yaml.in/yaml/v4"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
)

// quotaModeField is a descriptor's quota_mode, which is newer than the last
// release of the generated types.
const quotaModeField = 7

// parseResources builds the rules of an xDS snapshot. It restates each resource
// as the document that a file would hold, so that both meet the same checks.
func parseResources(resources []*anypb.Any, merge bool) (_ *ruleSet, warnings []string, _ error) {
	configs := make([]*rulespb.RateLimitConfig, len(resources))
	for i, resource := range resources {
		configs[i] = new(rulespb.RateLimitConfig)
		if err := anypb.UnmarshalTo(resource, configs[i], proto.UnmarshalOptions{RecursionLimit: yamlLimits.Depth / 2}); err != nil {
			return nil, nil, fmt.Errorf("resource %d of the snapshot: %w", i+1, err)
		}
	}
	// They come in no order, and in a merged domain the first wildcard wins.
	slices.SortStableFunc(configs, func(a, b *rulespb.RateLimitConfig) int { return cmp.Compare(a.Name, b.Name) })

	b := newBuilder(merge)
	for _, config := range configs {
		r := &reader{source: fmt.Sprintf("resource %q", config.Name), fromXDS: true}
		root := mapping(
			textNode("domain"), textNode(config.Domain),
			textNode("descriptors"), r.restate(config.Descriptors))
		if err := b.add(r, root); err != nil {
			return nil, nil, err
		}
	}
	return b.set, b.warnings, nil
}

func (r *reader) restate(descriptors []*rulespb.RateLimitDescriptor) *yaml.Node {
	list := &yaml.Node{Kind: yaml.SequenceNode}
	for _, d := range descriptors {
		item := mapping(
			textNode("key"), textNode(d.Key),
			textNode("value"), textNode(d.Value),
			textNode("shadow_mode"), booleanNode(d.ShadowMode),
			textNode("quota_mode"), booleanNode(r.quotaMode(d)),
			textNode("detailed_metric"), booleanNode(d.DetailedMetric),
			textNode("descriptors"), r.restate(d.Descriptors))
		if d.RateLimit != nil {
			item.Content = append(item.Content, textNode("rate_limit"), r.restateLimit(d))
		}
		list.Content = append(list.Content, item)
	}
	return list
}

func (r *reader) restateLimit(d *rulespb.RateLimitDescriptor) *yaml.Node {
	l := d.RateLimit
	if len(l.ProtoReflect().GetUnknown()) > 0 {
		r.warn(nil, "ignoring fields that this version does not know, in the limit of %q", d.Key)
	}
	replaces := &yaml.Node{Kind: yaml.SequenceNode}
	for _, replaced := range l.Replaces {
		replaces.Content = append(replaces.Content, mapping(textNode("name"), textNode(replaced.Name)))
	}
	unit := ""
	if l.Unit != rulespb.RateLimitUnit_UNKNOWN {
		unit = l.Unit.String()
	}
	return mapping(
		textNode("unit"), textNode(unit),
		textNode("requests_per_unit"), textNode(strconv.FormatUint(uint64(l.RequestsPerUnit), 10)),
		textNode("unlimited"), booleanNode(l.Unlimited),
		textNode("name"), textNode(l.Name),
		textNode("replaces"), replaces)
}

// quotaMode finds that field among those which the generated type does not know,
// and warns of the others.
func (r *reader) quotaMode(d *rulespb.RateLimitDescriptor) (on bool) {
	// Unmarshal has checked that they are well formed.
	for unknown := d.ProtoReflect().GetUnknown(); len(unknown) > 0; {
		number, kind, size := protowire.ConsumeField(unknown)
		if number == quotaModeField && kind == protowire.VarintType {
			value, _ := protowire.ConsumeVarint(unknown[protowire.SizeTag(number):])
			on = value != 0
		} else {
			r.warn(nil, "ignoring field %d of the descriptor %q, which this version does not know", number, d.Key)
		}
		unknown = unknown[size:]
	}
	return on
}

func mapping(keysAndValues ...*yaml.Node) *yaml.Node {
	return &yaml.Node{Kind: yaml.MappingNode, Content: keysAndValues}
}

func textNode(s string) *yaml.Node { return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: s} }

func booleanNode(b bool) *yaml.Node { return textNode(strconv.FormatBool(b)) }
