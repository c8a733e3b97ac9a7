package backend

import (
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/resp"
	"github.com/headgate-go/headgate/internal/redisnet"
)

// Layout says which server has which keys. It is never modified.
type Layout struct {
	redisnet.Layout
	// guessed means that the store would not say, and that the only shard is just a server that answered.
	guessed bool
	// former are the primaries that were demoted last. A session may still connect to one, by its earlier layout.
	former []string
	// owners has the index of each slot's shard. Unserved slots go to the first, for its error.
	owners [redisnet.Slots]uint16
}

func newLayout(found redisnet.Layout) *Layout {
	l := &Layout{Layout: found}
	for i, shard := range found.Shards {
		for _, r := range shard.Ranges {
			for slot := int(r.First); slot <= int(r.Last); slot++ {
				l.owners[slot] = uint16(i)
			}
		}
	}
	return l
}

// IsCluster reports whether keys are divided into hash slots.
func (l *Layout) IsCluster() bool { return l.Kind == redisnet.Cluster }

// ShardOf returns the index of the shard that has a key.
func (l *Layout) ShardOf(key string) int {
	if len(l.Shards) == 1 {
		return 0
	}
	return int(l.owners[Slot(key)])
}

// Primaries returns the address of each shard.
func (l *Layout) Primaries() (addrs []string) {
	for _, shard := range l.Shards {
		addrs = append(addrs, shard.Primary)
	}
	return addrs
}

// isPrimary may be called on nil.
func (l *Layout) isPrimary(addr string) bool {
	return l != nil && slices.ContainsFunc(l.Shards, func(s redisnet.Shard) bool { return s.Primary == addr })
}

// Slot returns a key's hash slot. Only its hash tag counts, if it has one.
func Slot(key string) uint16 {
	if _, after, opens := strings.Cut(key, "{"); opens {
		if tag, _, closes := strings.Cut(after, "}"); closes && tag != "" {
			key = tag
		}
	}
	return redisnet.Slot(unsafe.Slice(unsafe.StringData(key), len(key)))
}

// Redirection is a cluster's word that a command did not run, and where it would.
type Redirection struct {
	Addr string
	// Ask means that the slot is being moved, and only this command is to go there.
	Ask bool
}

// ParseRedirection reads MOVED or ASK from the server at an address.
func ParseRedirection(reply resp.Value, from string) (r Redirection, ok bool) {
	r.Ask = reply.HasCode("ASK")
	if !r.Ask && !reply.HasCode("MOVED") {
		return r, false
	}
	words := strings.Fields(reply.Text())
	if len(words) != 3 {
		return r, false
	}
	colon := strings.LastIndexByte(words[2], ':')
	if _, err := strconv.ParseUint(words[2][colon+1:], 10, 16); colon < 0 || err != nil {
		return r, false
	}
	addr := words[2]
	if host := addr[:colon]; strings.Contains(host, ":") && !strings.HasPrefix(host, "[") {
		addr = "[" + host + "]" + addr[colon:] // Redis gives IPv6 addresses without brackets
	}
	r.Addr = redisnet.Resolve(addr, from)
	return r, true
}
