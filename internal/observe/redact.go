package observe

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/headgate-go/headgate/internal/header"
	"github.com/headgate-go/headgate/limit"
	"github.com/headgate-go/headgate/policy"
)

// The most bytes that are recorded of a path, and of any other text from a client.
const (
	maxPath = 1024
	maxText = 128
)

// Redactor reads from a request's attributes what a policy does not treat as a key.
type Redactor struct {
	hidesHost, hidesRequestID, hidesPath bool
	// finder has a limit for each of captures, keyed on it, so that the policy's own
	// reading of paths finds them in every spelling. It is nil if there are none.
	finder   *policy.Policy
	captures []capture
}

// capture is a {name} in a path pattern.
type capture struct{ pattern, name string }

var captureName = regexp.MustCompile(`\{([\w-]+)\}`)

func newRedactor(p *policy.Policy) *Redactor {
	spec, keys := p.Spec(), p.KeyAttributes()
	for _, lookup := range spec.Lookups {
		keys = append(keys, lookup.Key)
	}
	x := &Redactor{
		hidesHost:      slices.Contains(keys, "host") || slices.Contains(keys, "header.host"),
		hidesRequestID: slices.Contains(keys, "header.x-request-id"),
		hidesPath: spec.Shedding != nil && slices.Contains(spec.Shedding.Caller, "path") ||
			slices.ContainsFunc(spec.Lookups, func(l policy.Lookup) bool { return l.Key == "path" }),
	}
	var finder policy.Spec
	for _, pattern := range p.CapturingPaths() {
		for _, found := range captureName.FindAllStringSubmatch(pattern, -1) {
			x.captures = append(x.captures, capture{pattern, found[1]})
			finder.Limits = append(finder.Limits, policy.Limit{
				Config: limit.Config{Name: "c" + strconv.Itoa(len(x.captures)), Concurrent: 1},
				Match:  policy.Match{"path": {pattern}},
				Key:    []string{"path." + found[1]},
			})
		}
	}
	if len(x.captures) > 0 {
		var err error
		x.finder, err = policy.New(finder)
		x.hidesPath = x.hidesPath || err != nil // more captures than a policy can have limits
	}
	return x
}

// commandChecker is attributes that can tell a command from other text in its place,
// such as a password pasted at a prompt, or a line of a value.
type commandChecker interface{ IsUnknownCommand() bool }

// Describe fills in what r may say of a request. Its header may be nil.
func (x *Redactor) Describe(r *Record, a policy.Attributes, h header.Fields) {
	read := func(name string) string {
		value, _ := a.Attribute(name)
		return value
	}
	r.Method = appendPrintable(r.Method, read("method"), maxText)
	if c, ok := a.(commandChecker); !ok || !c.IsUnknownCommand() {
		r.Command = appendPrintable(r.Command, read("command"), maxText)
	}
	if !x.hidesHost {
		r.Host = appendPrintable(r.Host, read("host"), maxText)
	}
	if !x.hidesRequestID {
		var id string
		if h != nil {
			id = header.Get(h, RequestIDHeader)
		}
		if id == "" {
			id = read("header.x-request-id")
		}
		r.RequestID = appendPrintable(r.RequestID, id, maxText)
	}
	if !x.hidesPath {
		r.Path = appendPrintable(r.Path, x.mask(r, a, read("path")), maxPath)
	}
}

// mask returns path without its query, its ;parameters and what rules capture.
func (x *Redactor) mask(r *Record, a policy.Attributes, path string) string {
	if strings.Contains(path, "://") && !strings.HasPrefix(path, "/") {
		return "" // A program has given a whole URL, which no pattern would mask.
	}
	if end := strings.IndexAny(path, "?#;"); end >= 0 {
		path = path[:end]
	}
	if x.finder == nil || path == "" {
		return path
	}
	x.finder.ClassifyUnshared(a, &r.captures)
	if len(r.captures.Limits) == 0 {
		return path
	}
	segments := strings.Split(path, "/")
	names := map[string]string{}
	for _, hit := range r.captures.Limits {
		c := x.captures[hit.Limit]
		values := policy.KeyValues(hit.Key)
		if hit.Ambiguous != "" || len(values) == 0 || !slices.Contains(segments, values[0]) {
			return c.pattern // The path is spelled oddly, and the value could be anywhere in it.
		}
		names[values[0]] = c.name
	}
	for i, segment := range segments {
		if name, captured := names[segment]; captured {
			segments[i] = "{" + name + "}"
		}
	}
	return strings.Join(segments, "/")
}

// appendPrintable appends up to most bytes of text. It percent-encodes those that
// are not printable ASCII, so that none can act on a terminal.
func appendPrintable(b []byte, text string, most int) []byte {
	const digits = "0123456789ABCDEF"
	for i := range min(len(text), most) {
		if c := text[i]; c < ' ' || c > '~' {
			b = append(b, '%', digits[c>>4], digits[c&15])
		} else {
			b = append(b, c)
		}
	}
	return b
}
