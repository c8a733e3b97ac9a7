package envoy

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	rlspb "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"go.yaml.in/yaml/v4"

	"github.com/headgate-go/headgate/cmd/headgate/internal/node/rlsgrpc"
	"github.com/headgate-go/headgate/internal/filewatch"
	"github.com/headgate-go/headgate/internal/yamlwalk"
)

// parse builds the rules of files. Errors and warnings start with file:line:column.
func parse(files []filewatch.File, merge bool) (_ *ruleSet, warnings []string, _ error) {
	b := newBuilder(merge)
	for _, f := range files {
		r := &reader{source: f.Path}
		if err := b.add(r, r.document(f.Text)); err != nil {
			return nil, nil, err
		}
	}
	return b.set, b.warnings, nil
}

// builder checks documents, from files or from xDS, and makes one ruleSet of them.
type builder struct {
	set *ruleSet
	// With merge, several documents may add to one domain.
	merge bool
	// owners holds the source of each domain's first document.
	owners   map[string]string
	warnings []string
}

func newBuilder(merge bool) *builder {
	return &builder{set: &ruleSet{domains: map[string]*treeNode{}}, merge: merge, owners: map[string]string{}}
}

func (b *builder) add(r *reader, root *yaml.Node) error {
	r.set = b.set
	fields := r.fields(root, rootKeys)
	domain := r.text(fields["domain"])
	owner, taken := b.owners[domain]
	switch {
	case domain == "" && r.fromXDS:
		r.Fail(root, "it has no domain")
	case domain == "":
		r.Fail(root, "the file has no domain; every file in this directory is read as rules")
	case !taken:
		b.owners[domain] = r.source
		b.set.domains[domain] = &treeNode{path: domain}
	case !b.merge:
		r.Fail(fields["domain"], "the domain %q is also in %s; set MERGE_DOMAIN_CONFIG=true to combine them", domain, owner)
	}
	r.descriptors(b.set.domains[domain], fields["descriptors"])
	if r.Err != nil {
		return errors.New(r.message(r.Err))
	}
	b.warnings = append(b.warnings, r.warnings...)
	return nil
}

func (r *reader) descriptors(parent *treeNode, list *yaml.Node) {
	for _, item := range r.list(list) {
		if r.Err != nil {
			return
		}
		fields := r.fields(item, descriptorKeys)
		n := &treeNode{
			name:           joinEntry(r.text(fields["key"]), r.text(fields["value"])),
			shareThreshold: r.boolean(fields["share_threshold"]),
			valueToMetric:  r.boolean(fields["value_to_metric"]),
		}
		n.path = parent.path + "." + n.name
		r.descriptor = n.path
		if strings.Contains(n.name, "*") {
			n.pattern = strings.Split(n.name, "*")
			parent.wildcards = append(parent.wildcards, n)
		}
		switch {
		case r.text(fields["key"]) == "":
			r.Fail(item, "a descriptor needs a key")
		case parent.children[n.name] != nil:
			r.Fail(item, "duplicate descriptor: an earlier one at this level has the same key and value")
		case n.shareThreshold && n.pattern == nil:
			r.Fail(fields["share_threshold"], `share_threshold needs a value with "*" in it`)
		case parent.children == nil:
			parent.children = map[string]*treeNode{n.name: n}
		default:
			parent.children[n.name] = n
		}
		n.rule = r.rule(fields)
		if n.rule != nil {
			n.rule.path = n.path
			r.set.rules = append(r.set.rules, n.rule)
		}
		r.descriptors(n, fields["descriptors"])
	}
}

// rule returns the limit among a descriptor's fields, or nil if it has none.
func (r *reader) rule(descriptor map[string]*yaml.Node) *rule {
	found := &rule{
		shadow:         r.boolean(descriptor["shadow_mode"]),
		quota:          r.boolean(descriptor["quota_mode"]),
		detailedMetric: r.boolean(descriptor["detailed_metric"]),
		metadata:       r.structure(descriptor["metadata"]),
	}
	at := descriptor["rate_limit"]
	if yamlwalk.IsNull(at) {
		return nil
	}
	fields := r.fields(at, limitKeys)
	unit := r.text(fields["unit"])
	found.unlimited = r.boolean(fields["unlimited"])
	found.limit = &rlsgrpc.Limit{
		Name:            r.text(fields["name"]),
		RequestsPerUnit: r.count(fields["requests_per_unit"]),
		Unit:            rlsgrpc.Unit(rlspb.RateLimitResponse_RateLimit_Unit_value[strings.ToUpper(unit)]),
	}
	known := rlsgrpc.Length(found.limit.Unit) != 0
	switch {
	case found.unlimited && known:
		r.Fail(fields["unit"], "an unlimited rate limit takes no unit")
	case found.unlimited:
	case unit == "":
		r.Fail(at, "a rate limit needs a unit, or unlimited: true")
	case !known:
		r.Fail(fields["unit"], "unknown unit %q; expected second, minute, hour, day, week, month or year", unit)
	case yamlwalk.IsNull(fields["requests_per_unit"]):
		r.warn(at, "without requests_per_unit, this limit denies every hit")
	}
	for _, item := range r.list(fields["replaces"]) {
		name := r.text(r.fields(item, replacesKeys)["name"])
		switch name {
		case "":
			r.Fail(item, "an entry of replaces needs a name")
		case found.limit.Name:
			r.Fail(item, "the limit %q cannot replace itself", name)
		}
		found.replaces = append(found.replaces, name)
	}
	return found
}

// maxConfigBytes bounds all files together. A ConfigMap holds 1 MiB.
const maxConfigBytes = 32 << 20

// directory is where the rules are.
type directory struct {
	path           string
	ignoreDotFiles bool
}

// read returns every file under d, whatever its extension, in order of name.
func (d directory) read() filewatch.Snapshot {
	var files []filewatch.File
	var size int64
	// The final separator makes the walk follow a link to the directory.
	root := d.path + string(filepath.Separator)
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || path == root:
			return err
		case d.hides(entry.Name()) && entry.IsDir():
			return fs.SkipDir
		case d.hides(entry.Name()):
			return nil
		}
		info, err := os.Stat(path)
		if os.IsNotExist(err) {
			return nil // a link to a file that was removed
		}
		if err != nil || !info.Mode().IsRegular() {
			return err
		}
		size += info.Size()
		if size > maxConfigBytes {
			return fmt.Errorf("%s brings the files to more than %d MiB", path, maxConfigBytes>>20)
		}
		text, err := os.ReadFile(path)
		files = append(files, filewatch.File{Path: path, Text: text})
		return err
	})
	if err != nil {
		return filewatch.Snapshot{Err: fmt.Errorf("reading the rules in RUNTIME_ROOT/RUNTIME_SUBDIRECTORY/RUNTIME_APPDIRECTORY: %w", err)}
	}
	return filewatch.Snapshot{Files: files}
}

// hides always covers Kubernetes's "..data" and its targets, which would give
// every file of a ConfigMap twice.
func (d directory) hides(name string) bool {
	return strings.HasPrefix(name, "..") || d.ignoreDotFiles && strings.HasPrefix(name, ".")
}
