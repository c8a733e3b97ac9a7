// Package command knows what a store's commands do and where their keys are. It
// learns that from the store's own reply to COMMAND, so new versions and modules
// need no change here.
package command

import (
	"errors"
	"slices"
	"strings"

	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/resp"
)

// maxName is longer than any command's name.
const maxName = 64

// Kind is the attribute of that name.
type Kind string

// The kinds. A script that may write is a Write.
const (
	Read  Kind = "read"
	Write Kind = "write"
	Other Kind = "other"
)

// Info describes a command or a subcommand. It is never modified.
type Info struct {
	// Name and Subcommand are in upper case.
	Name, Subcommand string
	Kind             Kind
	// Unknown means that the store has not described the command, which may then do anything.
	Unknown bool
	// Cacheable marks a read whose reply depends on its arguments and its keys' values alone.
	Cacheable bool
	// Quick marks a command whose time in the store does not depend on the data.
	Quick bool
	// Script marks EVAL and its relatives.
	Script bool
	// AllShards marks a command that sets something on every server of a cluster.
	AllShards bool

	blocking bool
	// memberWords is how many words spell one member in a write to a collection, or zero.
	memberWords int
	keys        []keySpec
	// askForKeys means that only the store can find the keys.
	askForKeys  bool
	subcommands map[string]*Info
}

// Table is a store's commands. The nil Table knows none.
type Table struct{ commands map[string]*Info }

// The positions in an entry of COMMAND's reply. Redis 6 ends at categories.
const (
	nameAt = iota
	arityAt
	flagsAt
	firstKeyAt
	lastKeyAt
	keyStepAt
	categoriesAt
	tipsAt
	keySpecsAt
	subcommandsAt
	entryLength
)

// NewTable reads the reply to COMMAND.
func NewTable(reply resp.Value) (*Table, error) {
	if reply.IsError() {
		return nil, errors.New(reply.Text())
	}
	t := &Table{commands: map[string]*Info{}}
	for _, entry := range reply.Elements() {
		info := newInfo(entry)
		for _, entry := range entry.At(subcommandsAt).Elements() {
			if info.subcommands == nil {
				info.subcommands = map[string]*Info{}
			}
			sub := newInfo(entry)
			info.subcommands[sub.Subcommand] = sub
		}
		t.commands[info.Name] = info
	}
	if len(t.commands) == 0 {
		return nil, errors.New("the reply to COMMAND lists no commands")
	}
	return t, nil
}

var (
	collections = []string{"@hash", "@list", "@set", "@sortedset", "@geo"}
	dataTypes   = append([]string{"@string", "@bitmap", "@hyperloglog", "@stream", "@keyspace", "@json"}, collections...)
	// unrepeatable are the traits of a read that another run could answer
	// differently though nothing was written. Redis 6 says random.
	unrepeatable = []string{"nondeterministic_output", "random", "@blocking", "@scripting", "@dangerous"}
)

func newInfo(entry resp.Value) *Info {
	fields := make([]resp.Value, entryLength)
	copy(fields, entry.Elements())
	traits := slices.Concat(fields[flagsAt].Strings(), fields[categoriesAt].Strings(), fields[tipsAt].Strings())
	has := func(wanted ...string) bool {
		return slices.ContainsFunc(wanted, func(trait string) bool { return slices.Contains(traits, trait) })
	}

	info := &Info{Kind: Other}
	info.Name, info.Subcommand, _ = strings.Cut(strings.ToUpper(fields[nameAt].Text()), "|")
	info.Script = has("@scripting") && has("movablekeys")
	switch {
	case has("readonly"):
		info.Kind = Read
	case has("write") || info.Script:
		info.Kind = Write
	}
	info.Quick = has("fast") || has("@string") && has("write")
	info.blocking = has("blocking", "@blocking")
	info.AllShards = has("request_policy:all_nodes", "request_policy:all_shards") && has("response_policy:all_succeeded")
	info.readKeySpecs(fields, has("movablekeys"))
	if arity := int(fields[arityAt].Int()); arity < 0 && info.Kind == Write && has(collections...) {
		info.memberWords = max(-arity-2, 0)
	}
	// COMMAND does not say that TOUCH is run for its effect, nor that HTTL counts down.
	info.Cacheable = info.Kind == Read && has(dataTypes...) && !has(unrepeatable...) && !info.askForKeys &&
		info.Subcommand == "" && !strings.HasSuffix(info.Name, "TTL") && !slices.Contains([]string{"TOUCH", "OBJECT"}, info.Name)
	return info
}

// Find describes a command, which has at least one word.
func (t *Table) Find(c *resp.Command) *Info {
	var info *Info
	if t != nil {
		info = find(t.commands, c.Arg(0))
	}
	switch {
	case info == nil:
		return unknown(c)
	case info.subcommands == nil || c.Len() == 1:
		return info
	}
	if sub := find(info.subcommands, c.Arg(1)); sub != nil {
		return sub
	}
	return unknown(c)
}

func find(infos map[string]*Info, name string) *Info {
	var upper [maxName]byte
	if len(name) > len(upper) {
		return nil
	}
	for i := range len(name) {
		upper[i] = resp.Upper(name[i])
	}
	return infos[string(upper[:len(name)])]
}

func unknown(c *resp.Command) *Info {
	name := c.Arg(0)
	upper := []byte(name[:min(len(name), maxName)])
	for i, b := range upper {
		upper[i] = resp.Upper(b)
	}
	return &Info{Name: string(upper), Kind: Write, Unknown: true}
}

// Blocks reports whether the store may make c wait for another client.
func (i *Info) Blocks(c *resp.Command) bool {
	if !i.blocking || !strings.HasPrefix(i.Name, "XREAD") {
		return i.blocking
	}
	for word := 1; word < c.Len(); word++ {
		if c.Is(word, "BLOCK") {
			return true
		}
	}
	return false
}

// Written estimates how many keys or members c writes, given how many keys it has.
func (i *Info) Written(c *resp.Command, keys int) int {
	switch {
	case i.Kind != Write:
		return 0
	case keys == 1 && i.memberWords > 0:
		return (c.Len() - 2) / i.memberWords
	}
	return keys
}
