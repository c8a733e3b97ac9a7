package admin

import (
	"time"

	"github.com/headgate-go/headgate/internal/control"
	"github.com/headgate-go/headgate/limit"
	"github.com/headgate-go/headgate/policy"
)

// ModeChange is a mode set at run time.
type ModeChange struct {
	control.Mode
	// Dormant says why the change has no effect on this node, if it has none.
	Dormant string `json:"dormant,omitzero"`
}

// Override is an override set at run time.
type Override struct {
	Limit string `json:"limit"`
	Identity
	control.Numbers
	Rule    string    `json:"rule"`
	Expires time.Time `json:"expires"`
	Dormant string    `json:"dormant,omitzero"`
}

// Identity says whose bucket is meant.
type Identity struct {
	// Fingerprint is left out of what is explained to a viewer.
	Fingerprint limit.Key `json:"fingerprint,omitzero"`
	// Key is empty if the limit has none, or if this node never saw the values.
	Key []KeyPart `json:"key"`
}

// KeyPart is one attribute of a key. Viewers get Masked for its value.
type KeyPart struct {
	Attribute string `json:"attribute"`
	Value     string `json:"value"`
}

// Overrides answers GET /v1/overrides.
type Overrides struct {
	Overrides []Override `json:"overrides"`
}

// Audit answers GET /v1/audit.
type Audit struct {
	Entries []control.Entry `json:"entries"`
}

// ExplainRequest is the body of POST /v1/explain.
type ExplainRequest struct {
	Attributes map[string]string `json:"attributes"`
}

// Explanation says what would happen to a request now.
type Explanation struct {
	// Allowed is false if an enforced limit would deny the request.
	Allowed bool             `json:"allowed"`
	Class   string           `json:"class"`
	Limits  []ExplainedLimit `json:"limits"`
	// Upstream is where the proxy would send it. It is empty if the policy has no upstreams.
	Upstream string `json:"upstream,omitempty"`
	// Skipped lists the limits that do not apply.
	Skipped  []Skipped `json:"skipped"`
	Warnings []string  `json:"warnings"`
}

// ExplainedLimit is a limit that applies, with the caller's numbers and balance.
type ExplainedLimit struct {
	Name string      `json:"name"`
	Mode policy.Mode `json:"mode"`
	Identity
	control.Numbers
	Rule string `json:"rule"`
	// Source says where the numbers come from.
	Source       string       `json:"source"`
	Allowed      bool         `json:"allowed"`
	Reason       limit.Reason `json:"reason,omitzero"`
	Remaining    int64        `json:"remaining"`
	RetryAfterMS int64        `json:"retry_after_ms"`
	ResetAfterMS int64        `json:"reset_after_ms"`
	Degraded     bool         `json:"degraded"`
}

// Skipped is a limit that does not apply, and why.
type Skipped struct {
	Name string `json:"name"`
	Why  string `json:"why"`
	// Needs lists the attributes that were not given, and with which it might apply.
	Needs []string `json:"needs,omitempty"`
}

// Target is the body of POST /v1/reset and /v1/overrides/remove. It names a
// bucket by its key's attributes or by their fingerprint, of which the first
// digits will do for a caller that the node knows.
type Target struct {
	Limit       string            `json:"limit"`
	Attributes  map[string]string `json:"attributes,omitzero"`
	Fingerprint string            `json:"fingerprint,omitzero"`
	Note        string            `json:"note,omitzero"`
}

// OverrideRequest is the body of POST /v1/overrides.
type OverrideRequest struct {
	Target
	control.Numbers
	TTLMS int64 `json:"ttl_ms"`
}

// ModeRequest is the body of POST /v1/mode.
type ModeRequest struct {
	Name string `json:"name"`
	// Mode is enforce, shadow or off, or "policy" to undo a change.
	Mode string `json:"mode"`
	Note string `json:"note,omitzero"`
}

// Problem is the body of every refusal.
type Problem struct {
	Error string `json:"error"`
}
