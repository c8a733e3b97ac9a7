package envoy

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/headgate-go/headgate/internal/yamlwalk"
)

// A rule is about five values, so there is room for 400,000 rules. Each level of
// descriptors is two levels of YAML.
var yamlLimits = yamlwalk.Limits{Depth: 200, Values: 2_000_000, Bytes: 4 * maxConfigBytes}

// The keys that mean something in each place.
var (
	rootKeys       = []string{"domain", "descriptors"}
	descriptorKeys = []string{"key", "value", "rate_limit", "descriptors", "shadow_mode", "quota_mode", "detailed_metric", "value_to_metric", "share_threshold", "metadata"}
	limitKeys      = []string{"unit", "requests_per_unit", "unlimited", "name", "replaces"}
	replacesKeys   = []string{"name"}
	allKeys        = slices.Concat(rootKeys, descriptorKeys, limitKeys)
)

// booleans are the spellings of YAML 1.1, which the original reads.
var booleans = map[string]bool{"true": true, "yes": true, "y": true, "on": true, "false": false, "no": false, "n": false, "off": false}

// reader reads the values of one document as the original would. It uses the same
// family of parser, so that files which load there load here. Its methods take
// nil for a value that is absent.
type reader struct {
	yamlwalk.Walker
	// source names the file, or the xDS resource.
	source  string
	fromXDS bool
	// descriptor is the path of the one being read. A resource has no lines, so this locates its faults.
	descriptor string
	set        *ruleSet // what the document adds to
	warnings   []string
}

// document returns the first document of text, or nil if it has none.
func (r *reader) document(text []byte) *yaml.Node {
	root, extra, err := yamlwalk.Parse(text, yamlLimits)
	if root == nil {
		r.Err = err
	}
	if extra != nil {
		r.warn(extra, "only the first YAML document of a file is read; give each domain its own file")
	}
	return root
}

func (r *reader) message(e *yamlwalk.Error) string {
	switch {
	case !r.fromXDS:
		return fmt.Sprintf("%s:%d:%d: %s", r.source, e.Line, e.Column, e.Cause)
	case r.descriptor != "":
		return fmt.Sprintf("%s, descriptor %q: %s", r.source, r.descriptor, e.Cause)
	}
	return r.source + ": " + e.Cause
}

func (r *reader) warn(n *yaml.Node, format string, args ...any) {
	r.warnings = append(r.warnings, r.message(yamlwalk.Errorf(n, format, args...)))
}

// fields returns a mapping's values by key. Of two with one key, the later wins.
func (r *reader) fields(n *yaml.Node, keys []string) map[string]*yaml.Node {
	fields := map[string]*yaml.Node{}
	for _, p := range r.Pairs(n) {
		name := r.text(p.Key)
		switch {
		case slices.Contains(keys, name):
			fields[name] = p.Value
		case slices.Contains(allKeys, name):
			r.warn(p.Key, "%q does nothing here; check its indentation", name)
		default:
			r.Fail(p.Key, "unknown key %q; expected one of %s", name, strings.Join(keys, ", "))
		}
	}
	return fields
}

func (r *reader) list(n *yaml.Node) []*yaml.Node {
	r.Require(yamlwalk.IsNull(n) || n.Kind == yaml.SequenceNode, n, `expected a list, with "-" before each item`)
	return yamlwalk.Items(n)
}

// text returns a scalar as it was typed, so that 007 and true are text.
func (r *reader) text(n *yaml.Node) string {
	if yamlwalk.IsNull(n) {
		return ""
	}
	r.Require(n.Kind == yaml.ScalarNode, n, "expected a single value")
	return n.Value
}

func (r *reader) boolean(n *yaml.Node) bool {
	text := r.text(n)
	b, ok := booleans[strings.ToLower(text)]
	if !ok && text != "" {
		r.Fail(n, "expected true or false, not %q", text)
	}
	return b
}

func (r *reader) count(n *yaml.Node) uint32 {
	text := r.text(n)
	count, err := strconv.ParseUint(strings.TrimPrefix(text, "+"), 0, 32)
	if err != nil && text != "" {
		r.Fail(n, "expected a whole number from 0 to %d, not %q", uint32(math.MaxUint32), text)
	}
	return uint32(count)
}

// structure reads a mapping of any content.
func (r *reader) structure(n *yaml.Node) *structpb.Struct {
	s := &structpb.Struct{Fields: map[string]*structpb.Value{}}
	for _, p := range r.Pairs(n) {
		s.Fields[r.text(p.Key)] = r.content(p.Value)
	}
	return s
}

func (r *reader) content(n *yaml.Node) *structpb.Value {
	if yamlwalk.IsNull(n) {
		return structpb.NewNullValue()
	}
	switch n.Kind {
	case yaml.MappingNode:
		return structpb.NewStructValue(r.structure(n))
	case yaml.SequenceNode:
		list := &structpb.ListValue{}
		for _, item := range n.Content {
			list.Values = append(list.Values, r.content(yamlwalk.Unalias(item)))
		}
		return structpb.NewListValue(list)
	}
	if b, ok := booleans[strings.ToLower(n.Value)]; ok && n.Style == 0 {
		return structpb.NewBoolValue(b)
	}
	var number float64
	isNumber := n.ShortTag() == "!!int" || n.ShortTag() == "!!float"
	if isNumber && n.Decode(&number) == nil && !math.IsInf(number, 0) && !math.IsNaN(number) {
		return structpb.NewNumberValue(number)
	}
	return structpb.NewStringValue(n.Value)
}
