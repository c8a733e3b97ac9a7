package limit

import (
	"time"

	"github.com/headgate-go/headgate/internal/engine"
)

// Config describes a limit. It needs either Rate or Concurrent.
type Config struct {
	// Name is the limit's identity in the store. Limiters with the same name,
	// algorithm, window and ExpectedKeys share their buckets, whatever their
	// other numbers. Without a store it may be empty, for buckets of its own.
	Name string

	Rate Rate
	// Burst is the size of a token bucket. The default is Rate.N, and at least 1.
	Burst float64
	// Algorithm defaults to FixedWindow for a Day, a Week or whole Months, and
	// to TokenBucket otherwise.
	Algorithm Algorithm
	// MaxDelay is how long a request may wait for its units before it is denied.
	MaxDelay time.Duration

	// Concurrent limits the requests in flight instead of their rate.
	Concurrent int64

	// Consistency defaults to Leased. For a window of a day or more that is given
	// no Tolerance it defaults to Exact, since a lease that is lost in a crash
	// would be missed until the window ends.
	Consistency Consistency
	Tolerance   Tolerance
	// OnStoreFailure defaults to FallbackLocal.
	OnStoreFailure Fallback
	// ExpectedKeys, if set, packs buckets in Redis into small hashes sized for
	// that many keys, which takes a fraction of the memory.
	ExpectedKeys int64

	// CountDenied charges denied requests too, as some other limiters do.
	CountDenied bool
	// EpochWeeks starts weekly windows at multiples of the period since the
	// Unix epoch, a Thursday, instead of on Monday.
	EpochWeeks bool

	// TimeZone is the IANA name of the zone by whose clocks a FixedWindow starts, such
	// as "Asia/Tokyo". The default is UTC. Changing it keeps what keys have used. A
	// program that runs without the system's zone files must import time/tzdata.
	TimeZone string `json:",omitzero"`
	// KeepUsage keeps a FixedWindow's usage readable through the next window: see
	// Limiter.Usage. Such a limit takes no leases.
	KeepUsage bool `json:",omitzero"`
}

// Resolve returns c with its defaults filled in, or says what is wrong with it.
func (c Config) Resolve() (Config, error) {
	resolved, err := engine.Config(c).Resolve()
	return Config(resolved), err
}

// Bounds of a Config. Within them the arithmetic is exact to the unit.
const (
	// MaxAmount, 1e15, is the largest rate, burst, number of slots or amount.
	MaxAmount = engine.MaxAmount
	// MinPeriod and MaxPeriod, a millisecond and ten years, bound Rate.Per.
	MinPeriod = engine.MinPeriod
	MaxPeriod = engine.MaxPeriod
)

// Periods longer than an hour. As fixed windows they follow the calendar:
// a week starts on Monday, and a month on the first.
const (
	Day  = engine.Day
	Week = engine.Week
	// Month is the mean Gregorian month, which is its length in a token bucket
	// or a sliding window.
	Month = engine.Month
)

// Rate is N units every Per. An N of zero denies everything. Its fields are:
//
//	N   float64
//	Per time.Duration
//
// It prints and marshals as text that ParseRate reads, such as "100/s".
type Rate = engine.Rate

// ParseRate reads a rate as people write it, in any letter case: "100/s",
// "100r/s", "100 requests per second", "100 rps", "1.5/min", "5/15m",
// "1,000/1h30m", "10k/day", "2M/month". In a period, m always means minutes.
// It refuses a count such as 1,5 or 1.000, whose meaning depends on the reader.
func ParseRate(s string) (Rate, error) { return engine.ParseRate(s) }

// Algorithm is a string that says how a rate is counted.
type Algorithm = engine.Algorithm

const (
	// TokenBucket ("token_bucket") refills steadily and allows a burst.
	TokenBucket Algorithm = engine.TokenBucket
	// FixedWindow ("fixed_window") allows N in each period, aligned to Config.TimeZone.
	FixedWindow Algorithm = engine.FixedWindow
	// SlidingWindow ("sliding_window") allows N in any period.
	SlidingWindow Algorithm = engine.SlidingWindow
)

// Consistency is a string that says how closely nodes that share a store agree.
type Consistency = engine.Consistency

const (
	// Eventual ("eventual") lets a node admit first, on what it last knew, and tell the
	// store within two seconds. A key can exceed its limit by Tolerance or by one request
	// for each node, whichever is more, and then repays that. It is for rates only.
	Eventual Consistency = engine.Eventual
	// Leased ("leased") lets a node take units in batches and spend them locally.
	Leased Consistency = engine.Leased
	// Exact ("exact") has the store's primary decide each admission.
	Exact Consistency = engine.Exact
	// Replicated ("replicated") is Exact, and waits until a replica has the debit.
	Replicated Consistency = engine.Replicated
)

// Tolerance is the most that all nodes together may hold in leases, or admit
// unreported under Eventual: a Percent of the burst, window or slots, or a number
// of Units. Zero means 5%; for none, use Exact.
type Tolerance = struct{ Percent, Units float64 }

// Fallback is a string that says what a node does while it cannot reach the store.
type Fallback = engine.Fallback

const (
	// FallbackLocal ("local") enforces the node's share of the limit.
	FallbackLocal Fallback = engine.FallbackLocal
	// FallbackAllow ("allow") admits everything.
	FallbackAllow Fallback = engine.FallbackAllow
	// FallbackDeny ("deny") denies everything, with the reason StoreUnavailable.
	FallbackDeny Fallback = engine.FallbackDeny
)
