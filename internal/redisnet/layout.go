package redisnet

import (
	"cmp"
	"errors"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/valkey-io/valkey-go"
)

// Kind is the kind of a deployment.
type Kind string

// The kinds of deployment.
const (
	Standalone Kind = "standalone"
	Cluster    Kind = "cluster"
	Sentinel   Kind = "sentinel"
)

// Layout says which server has which keys. Outside a cluster there is one
// shard, with every slot.
type Layout struct {
	Kind   Kind
	Shards []Shard
	// Whole means that one server has been seen to have every key, so a script
	// may touch any of them. A proxy may send a script to the server of its first key.
	Whole bool
}

// Shard is a primary and its replicas. It has at least one slot.
type Shard struct {
	Primary  string
	Replicas []string
	Ranges   []Range
}

// Range is the slots from First to Last, inclusive.
type Range struct{ First, Last uint16 }

// Has reports whether a slot is the shard's.
func (s *Shard) Has(slot uint16) bool {
	return slices.ContainsFunc(s.Ranges, func(r Range) bool { return r.First <= slot && slot <= r.Last })
}

// Slots counts the shard's slots.
func (s *Shard) Slots() (n int) {
	for _, r := range s.Ranges {
		n += int(r.Last-r.First) + 1
	}
	return n
}

// Unserved counts the slots that no shard has.
func (l *Layout) Unserved() int {
	n := Slots
	for i := range l.Shards {
		n -= l.Shards[i].Slots()
	}
	return n
}

func single(kind Kind, primary string, replicas []string, whole bool) Layout {
	slices.Sort(replicas)
	return Layout{kind, []Shard{{primary, replicas, []Range{{0, Slots - 1}}}}, whole}
}

// describe asks one server for the layout.
func (s *Scout) describe(c *Conn) (Layout, error) {
	d, limit := s.Deployment, s.Limit
	if d.masterSet != "" {
		return d.askSentinel(c, limit)
	}
	self, err := c.identify(limit)
	switch {
	case err != nil:
		return Layout{}, err
	case self.mode == "cluster":
		return askCluster(c, limit)
	case self.mode == "sentinel":
		return Layout{}, errors.New("this is a Sentinel; add ?master_set=NAME to the URL")
	case !self.primary && len(d.Seeds) > 1:
		return Layout{}, errors.New("this is a replica")
	}
	info, _ := c.Info(limit, "replication") // a forbidden INFO only hides the replicas
	return single(Standalone, c.Addr, listedReplicas(info), !s.Passive && !self.proxy && c.holdsEveryKey(limit, s.Prefix)), nil
}

func text(m valkey.ValkeyMessage) string {
	s, _ := m.ToString()
	return s
}

// listedReplicas reads the lines "slave0:ip=HOST,port=PORT,state=online,...".
func listedReplicas(info map[string]string) (addrs []string) {
	for i := 0; ; i++ {
		line, ok := info["slave"+strconv.Itoa(i)]
		if !ok {
			return addrs
		}
		if f := strings.Split(line, ","); len(f) > 2 && f[2] == "state=online" {
			addrs = append(addrs, net.JoinHostPort(strings.TrimPrefix(f[0], "ip="), strings.TrimPrefix(f[1], "port=")))
		}
	}
}

var errSlots = errors.New("CLUSTER SLOTS gave a malformed answer")

// askCluster reads CLUSTER SLOTS: for each range, its first and last slot, its
// primary and then its replicas.
func askCluster(c *Conn, limit time.Duration) (Layout, error) {
	entries, err := c.Do(limit, "CLUSTER", "SLOTS").ToArray()
	if err != nil {
		return Layout{}, err
	}
	if len(entries) == 0 {
		return Layout{}, errors.New("no slots are assigned in this cluster")
	}
	layout := Layout{Kind: Cluster}
	for _, entry := range entries {
		r, servers, err := readRange(entry, c.Addr)
		if err != nil {
			return Layout{}, err
		}
		i := slices.IndexFunc(layout.Shards, func(s Shard) bool { return s.Primary == servers[0] })
		if i < 0 {
			i = len(layout.Shards)
			slices.Sort(servers[1:])
			layout.Shards = append(layout.Shards, Shard{Primary: servers[0], Replicas: servers[1:]})
		}
		layout.Shards[i].Ranges = append(layout.Shards[i].Ranges, r)
	}
	slices.SortFunc(layout.Shards, func(a, b Shard) int { return cmp.Compare(a.Ranges[0].First, b.Ranges[0].First) })
	return layout, nil
}

func readRange(entry valkey.ValkeyMessage, asked string) (r Range, servers []string, err error) {
	parts, _ := entry.ToArray()
	if len(parts) < 3 {
		return r, nil, errSlots
	}
	first, _ := parts[0].AsInt64()
	last, _ := parts[1].AsInt64()
	if first < 0 || last < first || last >= Slots {
		return r, nil, errSlots
	}
	for _, part := range parts[2:] {
		server, _ := part.ToArray()
		if len(server) < 2 {
			return r, nil, errSlots
		}
		port, _ := server[1].AsInt64()
		servers = append(servers, Resolve(net.JoinHostPort(text(server[0]), strconv.FormatInt(port, 10)), asked))
	}
	return Range{uint16(first), uint16(last)}, servers, nil
}

// Resolve completes an address that a server gave. One without a host is at
// the host by which that server was reached.
func Resolve(addr, from string) string {
	if port, bare := strings.CutPrefix(addr, ":"); bare {
		return net.JoinHostPort(hostOf(from), port)
	}
	return addr
}

// Slots is the number of parts into which a cluster divides its keys.
const Slots = 16384

// crcTable is for CRC-16/XMODEM, by which a cluster places keys.
var crcTable = func() (table [256]uint16) {
	const polynomial = 0x1021
	for i := range table {
		crc := uint16(i) << 8
		for range 8 {
			crc = crc<<1 ^ crc>>15*polynomial
		}
		table[i] = crc
	}
	return table
}()

// Slot returns the slot of a key that has no braces.
func Slot(key []byte) uint16 {
	var crc uint16
	for _, b := range key {
		crc = crc<<8 ^ crcTable[byte(crc>>8)^b]
	}
	return crc % Slots
}
