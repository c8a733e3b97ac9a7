package plan

import (
	"fmt"
	"math"

	"github.com/headgate-go/headgate/cmd/headgate/internal/tool/output"
	"github.com/headgate-go/headgate/limit"
	"github.com/headgate-go/headgate/policy"
)

const (
	gib           = 1 << 30
	secondsAMonth = float64(limit.Month) / 1e9
	// headroom is a server's memory over its data. Tables double as they grow,
	// and a primary forks to bring a replica up.
	headroom = 1.5
	// minCluster is the fewest primaries that can vote on a failover.
	minCluster = 3
	// callBytes is a call and its answer, each in a TCP packet of its own, and
	// writeBytes is what a replica is sent for one.
	callBytes, writeBytes = 167 + 2*66, 110
)

// An estimate is for the peak, except for what is counted by the month.
type estimate struct {
	RequestsPerSecond float64 `json:"requests_per_second"`
	usage
	Nodes  int `json:"nodes"`
	Zones  int `json:"zones"`
	Shards int `json:"shards"`
	// Replicas counts all of them, not those of each shard.
	Replicas int `json:"replicas"`
	// ServerGiB is the memory to give each primary and replica.
	ServerGiB    float64 `json:"server_gib"`
	CrossZoneGB  float64 `json:"cross_zone_gb_per_month"`
	CostPerMonth *cost   `json:"cost_per_month,omitempty"`

	Limits      []limitEstimate `json:"limits"`
	Advice      []string        `json:"advice"`
	Assumptions []string        `json:"assumptions"`

	// boundBy says what set the number of shards.
	boundBy string
}

type usage struct {
	CallsPerSecond float64 `json:"redis_calls_per_second"`
	// MemoryBytes is one copy of the data.
	MemoryBytes float64 `json:"memory_bytes"`
}

type limitEstimate struct {
	Name              string  `json:"name"`
	Keys              float64 `json:"keys"`
	RequestsPerSecond float64 `json:"requests_per_second"`
	// Buckets is how many of the keys have state in Redis at once.
	Buckets float64 `json:"buckets"`
	usage
}

type cost struct {
	Nodes    float64 `json:"nodes"`
	Redis    float64 `json:"redis"`
	Transfer float64 `json:"transfer"`
	Total    float64 `json:"total"`
}

func (c *Command) plan(spec *policy.Spec) *estimate {
	e := &estimate{
		RequestsPerSecond: float64(c.RequestsPerDay*c.Peak) / secondsADay,
		Zones:             c.Zones, Limits: []limitEstimate{}, Advice: []string{},
	}
	e.Nodes = c.nodes(e.RequestsPerSecond)
	e.CallsPerSecond = heartbeats * float64(e.Nodes)
	meanCalls, copies := e.CallsPerSecond, 1
	var loads []load
	for _, l := range spec.Limits {
		if l.Mode == policy.Off {
			continue
		}
		d := c.loadOf(l, spec.Costs)
		loads = append(loads, d)
		buckets := d.buckets()
		u := usage{d.calls(d.peak, e.Nodes), math.Ceil(d.memory(buckets, e.Nodes))}
		e.Limits = append(e.Limits, limitEstimate{l.Name, d.keys, d.peak, math.Ceil(buckets), u})
		e.CallsPerSecond += u.CallsPerSecond
		e.MemoryBytes += u.MemoryBytes
		e.Advice = append(e.Advice, c.advise(&d, buckets, u, e.Nodes)...)
		meanCalls += d.calls(d.mean, e.Nodes)
		if l.Consistency == limit.Replicated {
			copies = 2 // so that one is left to acknowledge after a failover
		}
	}
	c.shard(e)
	e.Replicas = copies * e.Shards
	e.ServerGiB = math.Max(math.Ceil(e.MemoryBytes/float64(e.Shards)*headroom/gib), 1)
	if c.Zones > 1 {
		elsewhere := float64(c.Zones-1) / float64(c.Zones)
		e.CrossZoneGB = meanCalls * (elsewhere*callBytes + float64(copies)*writeBytes) * secondsAMonth / 1e9
	}
	e.CostPerMonth = c.price(e)
	e.Assumptions = c.assumptions(loads)
	return e
}

// nodes returns enough for the peak with one zone lost, and at least two.
func (c *Command) nodes(requests float64) int {
	if c.Nodes > 0 {
		return c.Nodes
	}
	inZone := math.Ceil(requests / float64(c.NodeRequests) / float64(max(c.Zones-1, 1)))
	return max(int(inZone)*c.Zones, 2)
}

// shard chooses one primary if that will do, and otherwise a cluster with the
// same number in each zone.
func (c *Command) shard(e *estimate) {
	forCalls := e.CallsPerSecond / float64(c.ShardCalls)
	forMemory := e.MemoryBytes / gib / float64(c.ShardGiB)
	e.Shards = int(math.Ceil(max(forCalls, forMemory)))
	e.boundBy = "calls"
	if forMemory > forCalls {
		e.boundBy = "memory"
	}
	if e.Shards > 1 {
		e.Shards = (max(e.Shards, minCluster) + c.Zones - 1) / c.Zones * c.Zones
	}
	if c.Zones == 2 {
		e.Advice = append(e.Advice, "With two zones, losing one can leave no majority to vote on a failover. Use three.")
	}
}

func (c *Command) price(e *estimate) *cost {
	if c.PriceNode+c.PriceServer+c.PriceMemory+c.PriceTransfer == 0 {
		return nil
	}
	p := &cost{
		Nodes:    float64(e.Nodes) * float64(c.PriceNode),
		Redis:    float64(e.Shards+e.Replicas) * (float64(c.PriceServer) + e.ServerGiB*float64(c.PriceMemory)),
		Transfer: e.CrossZoneGB * float64(c.PriceTransfer),
	}
	p.Total = p.Nodes + p.Redis + p.Transfer
	return p
}

// worthPacking is the memory from which expected_keys is worth a mention.
const worthPacking = gib / 4

func (c *Command) advise(d *load, buckets float64, u usage, nodes int) (advice []string) {
	say := func(format string, args ...any) { advice = append(advice, d.Name+": "+fmt.Sprintf(format, args...)) }
	if each := u.CallsPerSecond / d.keys; each > float64(c.ShardCalls)/2 {
		say("one key takes %s calls a second, and more shards cannot divide a key. "+
			"Lease it, with a tolerance of many requests for each node.", formatNumber(each))
	}
	if d.Concurrent > 0 || d.deniesAll() {
		return advice
	}
	if d.utilization() > 1 {
		say("the average key is over the limit. Denials are remembered, so there will be fewer calls than shown. Check --keys and --share.")
	}
	packed := *d
	packed.ExpectedKeys = int64(roundUp(buckets))
	if less := packed.memory(buckets, nodes); u.MemoryBytes > worthPacking && less < 0.7*u.MemoryBytes {
		say("expected_keys: %d would bring %s down to %s.", packed.ExpectedKeys, output.Bytes(u.MemoryBytes), output.Bytes(less))
	}
	return advice
}

// roundUp rounds to one significant digit.
func roundUp(n float64) float64 {
	unit := math.Pow(10, math.Floor(math.Log10(max(n, 1))))
	return math.Ceil(max(n, 1)/unit) * unit
}

func (c *Command) assumptions(loads []load) []string {
	all := []string{
		fmt.Sprintf("The peak is %g times the mean (--peak).", c.Peak),
		"A limit's keys are equally busy, and their requests come at random times to random nodes.",
		"Callers stay within their limits, and overrides are ignored.",
	}
	say := func(format string, args ...any) { all = append(all, fmt.Sprintf(format, args...)) }
	for _, d := range loads {
		if _, ok := c.Share[d.Name]; !ok && len(d.Match)+len(d.Unless) > 0 {
			say("%s matches every request (--share).", d.Name)
		}
		if _, ok := c.Keys[d.Name]; !ok && len(d.Key) > 0 {
			say("%s has a key for each user (--keys).", d.Name)
		}
		if _, ok := c.Amount[d.Name]; !ok && d.Unit != policy.Requests {
			say("%s charges a request %g (--amount).", d.Name, d.amount)
		}
		if len(d.CountStatus) > 0 {
			say("%s refunds every request, for calls, and none, for memory.", d.Name)
		}
		if d.Concurrent > 0 {
			say("%s is held for %g s by each request.", d.Name, requestSeconds)
		}
	}
	if c.Nodes == 0 {
		say("A node takes %s requests a second (--node-requests).", formatNumber(float64(c.NodeRequests)))
	}
	say("A primary takes %s calls a second (--shard-calls) and %g GiB of data (--shard-gib).", formatNumber(float64(c.ShardCalls)), c.ShardGiB)
	say("Sizes are those of %s (--server), and a server has %g times the memory of its data.", servers[c.Server].name, headroom)
	if c.Zones > 1 {
		say("A call is %d bytes, and %d to each replica, which is in another zone.", callBytes, writeBytes)
	}
	return all
}
