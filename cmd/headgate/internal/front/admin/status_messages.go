package admin

import (
	"time"

	"github.com/headgate-go/headgate/cmd/headgate/internal/node/summary"
	"github.com/headgate-go/headgate/policy"
)

// Status answers GET /v1/status. Counts are of the nodes in Scope, since each started.
type Status struct {
	Role  Role      `json:"role"`
	Now   time.Time `json:"now"`
	Node  Node      `json:"node"`
	Scope Scope     `json:"scope"`

	Limits   []LimitStatus     `json:"limits"`
	Classes  []summary.Class   `json:"classes"`
	Shedding *Shedder          `json:"shedding"`
	Groups   []Shedder         `json:"groups"`
	HotKeys  []HotKeyRule      `json:"hot_keys"`
	Backends []summary.Backend `json:"backends"`

	// Nodes is the whole fleet, whatever the Scope. If LastKnown is set, Redis does not
	// answer, and Nodes and other nodes' run-time changes are as they were at that time.
	Nodes     []Member     `json:"nodes"`
	LastKnown time.Time    `json:"last_known,omitzero"`
	Shards    []Shard      `json:"shards"`
	Modes     []ModeChange `json:"modes"`
	Overrides []Override   `json:"overrides"`
	Warnings  []string     `json:"warnings"`
}

// Node describes the node that answered.
type Node struct {
	Host       string    `json:"host"`
	Zone       string    `json:"zone"`
	Version    string    `json:"version"`
	Started    time.Time `json:"started"`
	PolicyPath string    `json:"policy_path"`
	PolicyHash string    `json:"policy_hash"`
	// Store is "redis" or "memory".
	Store    string `json:"store"`
	Degraded bool   `json:"degraded"`
	Keys     int    `json:"keys"`
	// Demo is "playing" or "ended" in `headgate demo`.
	Demo string `json:"demo,omitzero"`
}

// LimitStatus describes a limit. Mode is the one in force, and PolicyMode the policy's.
type LimitStatus struct {
	summary.Limit
	PolicyMode policy.Mode `json:"policy_mode"`
	Rule       string      `json:"rule"`
	Key        []string    `json:"key"`
	// WithoutRedis says what is enforced in Rule's place, while Redis cannot be reached.
	WithoutRedis string `json:"without_redis,omitzero"`
}

// Shedder describes a shedder.
type Shedder struct {
	summary.Shedder
	PolicyMode policy.Mode `json:"policy_mode"`
}

// HotKeyRule describes a hot_keys rule.
type HotKeyRule struct {
	summary.HotKeyRule
	PolicyMode policy.Mode `json:"policy_mode"`
}

// Member is a node of the fleet.
type Member struct {
	ID         string `json:"id"`
	Host       string `json:"host"`
	Zone       string `json:"zone"`
	PolicyHash string `json:"policy_hash"`
	// OtherPolicy and OtherSecret mean that it is known to differ from the node that answered.
	OtherPolicy bool `json:"other_policy"`
	OtherSecret bool `json:"other_secret"`
	Self        bool `json:"self"`
	// Report is nil if the node is not reporting.
	Report *Report `json:"report"`
}

// Report is what a node last said of itself.
type Report struct {
	AgeMS int64 `json:"age_ms"`
	// Late means that it is too old to describe the present.
	Late          bool    `json:"late"`
	Version       string  `json:"version"`
	PerSecond     float64 `json:"per_second"`
	Shedding      bool    `json:"shedding"`
	Degraded      bool    `json:"degraded"`
	PolicyRefused bool    `json:"policy_refused"`
}

// Shard is a Redis primary as this node sees it.
type Shard struct {
	Addr          string    `json:"addr"`
	Zone          string    `json:"zone"`
	Up            bool      `json:"up"`
	Slots         int       `json:"slots"`
	Replicas      []Replica `json:"replicas"`
	Calls         uint64    `json:"calls"`
	Failures      uint64    `json:"failures"`
	MeanLatencyMS float64   `json:"mean_latency_ms"`
}

// Replica is a copy of a shard.
type Replica struct {
	Addr string `json:"addr"`
	Zone string `json:"zone"`
}
