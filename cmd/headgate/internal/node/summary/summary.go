// Package summary is what a node tells the others about its traffic, and the
// arithmetic that joins several nodes' summaries into one.
//
// A summary is stored in Redis, so no type here has a field for a key value:
// callers and hot keys are fingerprints.
//
//	summary.go  the figures, with the names that the admin API also uses
//	sample.go   one second of traffic, for charts
//	merge.go    the sum over nodes
//	format.go   the stored format, and its bounds
package summary

import (
	"time"

	"github.com/headgate-go/headgate/limit"
	"github.com/headgate-go/headgate/policy"
)

// CallerWindow is how long denials count: long enough to be paged and look.
const CallerWindow = 5 * time.Minute

// Summary describes one node, or several. Counts are since each started.
type Summary struct {
	// At is when it was made. It and every other time are by the node's clock.
	At      time.Time `json:"at"`
	Release string    `json:"release,omitzero"`
	// Degraded means that the node cannot reach all of Redis, and PolicyRefused
	// that its policy file is bad.
	Degraded      bool `json:"degraded,omitzero"`
	PolicyRefused bool `json:"policy_refused,omitzero"`

	Limits      []Limit      `json:"limits,omitempty"`
	Classes     []Class      `json:"classes,omitempty"`
	Shedders    []Shedder    `json:"shedders,omitempty"`
	HotKeyRules []HotKeyRule `json:"hot_key_rules,omitempty"`
	HotKeys     []HotKey     `json:"hot_keys,omitempty"`
	Backends    []Backend    `json:"backends,omitempty"`
	// Truncated means that some of the limits, shedders, rules or backends did not fit.
	Truncated bool `json:"truncated,omitzero"`

	// Callers has the most denied first. If MoreCallers, the node knows of others,
	// but of none with a tag in Answered.
	Callers     []Caller `json:"callers,omitempty"`
	MoreCallers bool     `json:"more_callers,omitzero"`
	Answered    []Tag    `json:"answered,omitempty"`

	// Samples are the last few seconds, the oldest first.
	Samples []Sample `json:"samples,omitempty"`
}

// Limit counts a limit's verdicts.
type Limit struct {
	Name         string      `json:"name"`
	Mode         policy.Mode `json:"mode"`
	Allowed      uint64      `json:"allowed"`
	Denied       uint64      `json:"denied"`
	ShadowDenied uint64      `json:"shadow_denied"`
	Degraded     uint64      `json:"degraded"`
	Gaps         []Gap       `json:"gaps"`
}

// Gap is a way in which a limit is not being enforced.
type Gap struct {
	Cause  string `json:"cause"`
	Detail string `json:"detail"`
}

// Class counts the requests of a priority class. Failed is a part of Allowed.
type Class struct {
	Name    string `json:"name"`
	Allowed uint64 `json:"allowed"`
	Limited uint64 `json:"limited"`
	Shed    uint64 `json:"shed"`
	Failed  uint64 `json:"failed"`
}

// Shedder describes the shedder of a group, an upstream or a shard. The one for
// all other requests has no name.
type Shedder struct {
	Name string      `json:"name,omitzero"`
	Mode policy.Mode `json:"mode"`
	// Active says that it is shedding, and ActiveNodes on how many nodes.
	Active      bool `json:"active"`
	ActiveNodes int  `json:"active_nodes"`
	// State is what the shedder makes of its backend, and Reason why its limit last moved.
	State  string `json:"state"`
	Reason string `json:"reason"`
	Shed   uint64 `json:"shed"`
	Load
}

// Load is what a shedder sees at one moment. Over several nodes the latency
// ratio is the worst, and the rest are sums.
type Load struct {
	Limit        int     `json:"limit"`
	InFlight     int     `json:"in_flight"`
	Queued       int     `json:"queued"`
	LatencyRatio float64 `json:"latency_ratio"`
}

// HotKeyRule describes a hot_keys rule.
type HotKeyRule struct {
	Name string      `json:"name"`
	Mode policy.Mode `json:"mode"`
	// Hot is the most keys that are hot on any one node.
	Hot int `json:"hot"`
	Reads
	// Separated is those of Fetched that only their credentials kept from sharing an answer.
	Separated uint64 `json:"separated"`
}

// Reads counts the reads of hot keys that reached the backend, those that did
// not, and those that would not have but for shadow mode.
type Reads struct {
	Fetched     uint64 `json:"fetched"`
	Saved       uint64 `json:"saved"`
	ShadowSaved uint64 `json:"shadow_saved"`
}

// HotKey is a key that is hot now.
type HotKey struct {
	Rule        string    `json:"rule"`
	Fingerprint limit.Key `json:"fingerprint"`
	PerSecond   float64   `json:"per_second"`
}

// Backend is a server that nodes depend on, other than the Redis of the limits.
type Backend struct {
	Kind BackendKind `json:"kind"`
	Name string      `json:"name"`
	// Address is a host and port, never a URL, which could hold a credential.
	Address string `json:"address"`
	// Up and Down count the nodes that find it so.
	Up       int    `json:"up"`
	Down     int    `json:"down"`
	InFlight int    `json:"in_flight"`
	Requests uint64 `json:"requests"`
	Failures uint64 `json:"failures"`
	// Clients counts the connections to the key-value gateway.
	Clients int `json:"clients,omitzero"`
}

// Found returns b as one node finds it.
func (b Backend) Found(up bool) Backend {
	if up {
		b.Up = 1
	} else {
		b.Down = 1
	}
	return b
}

// BackendKind says what a Backend is for.
type BackendKind string

// The kinds of backend.
const (
	Upstream      BackendKind = "upstream"
	KeyValueStore BackendKind = "kv_store"
	KeyValueShard BackendKind = "kv_shard"
	Lookup        BackendKind = "lookup"
	TokenKeys     BackendKind = "token_keys"
)

// Caller is someone whom a limit has denied within CallerWindow.
type Caller struct {
	Limit       string       `json:"limit"`
	Fingerprint limit.Key    `json:"fingerprint"`
	Reason      limit.Reason `json:"reason"`
	Shadow      bool         `json:"shadow,omitzero"`
	Denials     uint64       `json:"denials"`
	LastDenied  time.Time    `json:"last_denied"`
	// Rate or Concurrent is what the limit allowed the caller at the last denial.
	Rate       limit.Rate `json:"rate,omitzero"`
	Concurrent int64      `json:"concurrent,omitzero"`
	// Node is the id of the node that denied last. It is not stored.
	Node string `json:"-"`
}

// Shift moves every time in s, to put them on another node's clock.
func (s *Summary) Shift(by time.Duration) {
	s.At = s.At.Add(by)
	for i := range s.Callers {
		s.Callers[i].LastDenied = s.Callers[i].LastDenied.Add(by)
	}
	for i := range s.Samples {
		s.Samples[i].At = s.Samples[i].At.Add(by)
	}
}

// From names the node that denied the callers of s, and returns s.
func (s *Summary) From(node string) *Summary {
	for i := range s.Callers {
		s.Callers[i].Node = node
	}
	return s
}
