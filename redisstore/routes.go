package redisstore

import (
	"cmp"
	"math/rand/v2"
	"reflect"
	"slices"
	"time"

	"github.com/headgate-go/headgate/internal/redisnet"
	"github.com/headgate-go/headgate/internal/store"
)

// How often the layout is read.
const (
	// outageRefresh applies while a shard is down, to catch its failover, and
	// is the least time between two readings.
	outageRefresh = 200 * time.Millisecond
	// sentinelRefresh is short because a primary that Sentinel has replaced goes
	// on taking writes. It catches the promotions that watchReplica misses.
	sentinelRefresh = time.Second
	// normalRefresh only has to notice replicas and new shards.
	normalRefresh = 5 * time.Second
)

// redirectLife is how long a server that has no hash slots yet is kept after the
// last call that was redirected to it.
const redirectLife = 30 * time.Second

// routes is a layout and its servers. It is replaced whole, never changed.
type routes struct {
	layout redisnet.Layout
	shards []shard
	// owner gives each hash slot's index in shards plus one, or zero if nobody serves it.
	owner [redisnet.Slots]uint16
	// unservedSince is since when some hash slots have had no shard, or zero.
	unservedSince time.Time
}

type shard struct {
	*redisnet.Shard
	primary *server
	// replicas is empty unless the node has a zone.
	replicas []*server
}

// route queues j at the server for its hash slot.
func (b *backend) route(j job) error {
	r := b.routes.Load()
	for {
		if i := r.owner[j.hashSlot]; i != 0 && r.shards[i-1].enqueue(j, b.zone) {
			return nil
		}
		latest := b.routes.Load()
		if latest == r {
			return store.ErrDown
		}
		r = latest // the server may have refused because it was just replaced
	}
}

func (s *shard) enqueue(j job, zone string) bool {
	if j.call != nil && j.call.Op.Stale && (s.primary.zone() != zone || s.primary.down.Load()) {
		for _, replica := range s.replicas {
			if replica.zone() == zone && replica.enqueue(j) {
				return true
			}
		}
	}
	return s.primary.enqueue(j)
}

// redirect queues j at the server that another one named.
func (b *backend) redirect(j job, addr string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return false
	}
	s := b.serverLocked(serverID{addr: addr})
	s.redirected = time.Now()
	return s.enqueue(j)
}

func (b *backend) serverLocked(id serverID) *server {
	if b.servers[id] == nil {
		b.servers[id] = newServer(b, id)
	}
	return b.servers[id]
}

// refreshSoon asks for the layout to be read again.
func (b *backend) refreshSoon() { signal(b.outdated) }

// followLayout keeps the routes current. It calls connected when a server has
// accepted a login, and tried after each attempt.
func (b *backend) followLayout(connected, tried func()) {
	scout := redisnet.Scout{Deployment: b.deployment, Limit: b.giveUpTime(), Prefix: b.prefix, Connected: connected}
	lost := false
	for {
		layout, err := scout.Discover(b.ctx, b.routes.Load().candidates(b.deployment.Seeds))
		switch {
		case err == nil:
			b.install(layout)
			if lost {
				lost = false
				b.log.Info("Redis is reachable; limits are shared")
			}
		case !lost && b.routes.Load().shards == nil && b.ctx.Err() == nil:
			// Once there are shards, their breakers log outages.
			lost = true
			b.log.Warn("Redis is unreachable; limits follow on_store_failure until it answers", "error", err)
		}
		tried()
		if !sleep(b.ctx, outageRefresh, nil) {
			return
		}
		if r := b.routes.Load(); r.hasShardDown() {
			scout.Forget()
		} else if !sleep(b.ctx, r.refresh()-outageRefresh, b.outdated) {
			return
		}
	}
}

func (r *routes) refresh() time.Duration {
	if r.layout.Kind == redisnet.Sentinel {
		return sentinelRefresh
	}
	return normalRefresh
}

func (r *routes) hasShardDown() bool {
	return !r.unservedSince.IsZero() || slices.ContainsFunc(r.shards, func(s shard) bool { return s.primary.down.Load() })
}

func (b *backend) AllUp() bool { return !b.routes.Load().hasShardDown() }

// candidates lists whom to ask for the layout: in a cluster, first the
// primaries that answer. The order is random, to spread the asking and to get
// past a server whose view is stale.
func (r *routes) candidates(seeds []string) []string {
	var healthy []string
	others := slices.Clone(seeds)
	if r.layout.Kind == redisnet.Cluster {
		for _, s := range r.shards {
			others = append(others, s.Replicas...)
			if s.primary.down.Load() {
				others = append(others, s.Primary)
			} else {
				healthy = append(healthy, s.Primary)
			}
		}
	}
	slices.Sort(others)
	return append(shuffle(healthy), shuffle(slices.Compact(others))...)
}

func shuffle(addrs []string) []string {
	rand.Shuffle(len(addrs), reflect.Swapper(addrs))
	return addrs
}

// install routes by a new layout, and retires the servers that it leaves out.
func (b *backend) install(layout redisnet.Layout) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.installLocked(layout)
}

func (b *backend) installLocked(layout redisnet.Layout) {
	if b.closed {
		return
	}
	layout = b.applyPromotionLocked(layout)
	r := &routes{layout: layout}
	needed := map[*server]bool{}
	use := func(id serverID) *server {
		s := b.serverLocked(id)
		needed[s], s.redirected = true, time.Time{}
		return s
	}
	for i := range layout.Shards {
		s := shard{Shard: &layout.Shards[i]}
		s.primary = use(serverID{addr: s.Primary})
		if b.zone != "" {
			for _, addr := range s.Replicas {
				s.replicas = append(s.replicas, use(serverID{addr, true, layout.Kind == redisnet.Cluster}))
			}
		}
		r.shards = append(r.shards, s)
		for _, slots := range s.Ranges {
			for hashSlot := slots.First; hashSlot <= slots.Last; hashSlot++ {
				r.owner[hashSlot] = uint16(i + 1)
			}
		}
	}
	before := b.routes.Load()
	if layout.Unserved() > 0 {
		r.unservedSince = cmp.Or(before.unservedSince, time.Now())
	}
	if layout.Kind == redisnet.Sentinel && before.shards != nil && before.shards[0].primary != r.shards[0].primary {
		before.shards[0].primary.handOver(r.shards[0].primary, func() { b.routes.Store(r) })
	} else {
		b.routes.Store(r)
	}
	b.updateTimeout()
	b.watchReplicasLocked(layout)
	for _, old := range before.shards {
		if i := r.owner[old.Ranges[0].First]; !needed[old.primary] && i != 0 {
			r.shards[i-1].primary.reconnected.setNow()
			old.primary.redirected = time.Time{}
			old.primary.retire()
			old.primary.reportUp("primary", r.shards[i-1].Primary) // the failover ends its outage
		}
	}
	for id, s := range b.servers {
		if !needed[s] && time.Since(s.redirected) > redirectLife {
			delete(b.servers, id)
			s.retire()
		}
	}
}

// shardOf returns the shard whose primary s is, or nil.
func (b *backend) shardOf(s *server) *redisnet.Shard {
	b.mu.Lock() // a new server may ask while its routes are being made
	defer b.mu.Unlock()
	for _, shard := range b.routes.Load().shards {
		if shard.primary == s {
			return shard.Shard
		}
	}
	return nil
}

func (b *backend) Shards() []store.Shard {
	r := b.routes.Load()
	if r.shards == nil {
		seed := b.deployment.Seeds[0]
		return []store.Shard{{Addr: seed, Zone: b.deployment.MappedZone(seed)}}
	}
	shards := make([]store.Shard, len(r.shards))
	for i, s := range r.shards {
		shards[i] = s.primary.stats()
		shards[i].Slots = s.Slots()
		for j, addr := range s.Replicas {
			replica := store.Replica{Addr: addr, Zone: b.deployment.MappedZone(addr)}
			if s.replicas != nil {
				seen := s.replicas[j].stats()
				replica.Zone = seen.Zone
				replica.Reads = seen.Calls - seen.Failures
			}
			shards[i].Replicas = append(shards[i].Replicas, replica)
		}
	}
	return shards
}
