package engine

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
	"time"

	"github.com/headgate-go/headgate/internal/bucket"
	"github.com/headgate-go/headgate/internal/store"
)

// Package limit documents these types, and repeats the fields of Config.

// Bounds of a Config.
const (
	MaxAmount = 1e15
	MinPeriod = time.Millisecond
	MaxPeriod = 120 * Month
)

type (
	// Algorithm says how a rate is counted.
	Algorithm string
	// Consistency says how closely nodes that share a store agree.
	Consistency string
	// Fallback says what a node does while it cannot reach the store.
	Fallback string
	// Tolerance is the most that all nodes together may hold in leases, or unreported.
	Tolerance = struct{ Percent, Units float64 }
)

// The choices of a Config, as policies spell them.
const (
	TokenBucket   Algorithm = "token_bucket"
	FixedWindow   Algorithm = "fixed_window"
	SlidingWindow Algorithm = "sliding_window"

	Eventual   Consistency = "eventual"
	Leased     Consistency = "leased"
	Exact      Consistency = "exact"
	Replicated Consistency = "replicated"

	FallbackLocal Fallback = "local"
	FallbackAllow Fallback = "allow"
	FallbackDeny  Fallback = "deny"
)

// Config describes a limit.
type Config struct {
	Name           string
	Rate           Rate
	Burst          float64
	Algorithm      Algorithm
	MaxDelay       time.Duration
	Concurrent     int64
	Consistency    Consistency
	Tolerance      Tolerance
	OnStoreFailure Fallback
	ExpectedKeys   int64
	CountDenied    bool
	EpochWeeks     bool
	TimeZone       string
	KeepUsage      bool
}

// Resolve returns c with its defaults filled in, or says what is wrong with it.
func (c Config) Resolve() (Config, error) {
	c.Consistency = cmp.Or(c.Consistency, c.defaultConsistency())
	c.OnStoreFailure = cmp.Or(c.OnStoreFailure, FallbackLocal)
	c.Tolerance = cmp.Or(c.Tolerance, Tolerance{Percent: 5})
	t := c.Tolerance
	switch {
	case !slices.Contains([]Consistency{Eventual, Leased, Exact, Replicated}, c.Consistency):
		return c, fmt.Errorf("unknown consistency %q", c.Consistency)
	case c.OnStoreFailure != FallbackLocal && c.OnStoreFailure != FallbackAllow && c.OnStoreFailure != FallbackDeny:
		return c, fmt.Errorf("unknown fallback %q", c.OnStoreFailure)
	case !validAmount(t.Units) || !validAmount(t.Percent) || t.Percent > 100 || t.Percent > 0 && t.Units > 0:
		return c, errors.New("tolerance must be either a percentage up to 100 or a number of units")
	case c.ExpectedKeys < 0:
		return c, errors.New("expected keys cannot be negative")
	case c.Concurrent != 0:
		return c, c.checkConcurrent()
	}
	return c.resolveRate()
}

func (c Config) defaultAlgorithm() Algorithm {
	if per := c.Rate.Per; per == Day || per == Week || per%Month == 0 {
		return FixedWindow
	}
	return TokenBucket
}

func (c Config) defaultConsistency() Consistency {
	isWindow := cmp.Or(c.Algorithm, c.defaultAlgorithm()) != TokenBucket
	if c.KeepUsage || isWindow && c.Rate.Per >= Day && c.Tolerance == (Tolerance{}) {
		return Exact
	}
	return Leased
}

func (c Config) checkConcurrent() error {
	switch {
	case !validAmount(float64(c.Concurrent)):
		return fmt.Errorf("concurrent must be between 1 and %g", MaxAmount)
	case c.Rate != Rate{} || c.Burst != 0 || c.Algorithm != "" || c.MaxDelay != 0 || c.ExpectedKeys != 0:
		return errors.New("a concurrency limit takes no rate, burst, algorithm, delay or expected keys")
	case c.Consistency == Eventual:
		return errors.New("a concurrency limit cannot be eventual, because a slot must be taken before it is used")
	case c.TimeZone != "" || c.KeepUsage:
		return errors.New("a concurrency limit has no time zone, and no usage to keep")
	}
	return nil
}

func (c Config) resolveRate() (Config, error) {
	c.Algorithm = cmp.Or(c.Algorithm, c.defaultAlgorithm())
	switch {
	case c.Rate == Rate{}:
		return c, errors.New("a limit needs a rate or a number of concurrent requests")
	case !validAmount(c.Rate.N) || !validAmount(c.Burst):
		return c, fmt.Errorf("rate and burst must be between 0 and %g", MaxAmount)
	case c.Rate.Per < MinPeriod || c.Rate.Per > MaxPeriod:
		return c, errors.New("a rate's period must be between a millisecond and ten years")
	case c.MaxDelay < 0:
		return c, errors.New("a delay cannot be negative")
	case c.Algorithm != FixedWindow && (c.TimeZone != "" || c.KeepUsage):
		return c, fmt.Errorf("only a fixed window has a time zone or keeps its usage, and this limit is a %s", c.Algorithm)
	case c.Algorithm == TokenBucket:
		c.Burst = cmp.Or(c.Burst, max(c.Rate.N, 1))
	case c.Algorithm != FixedWindow && c.Algorithm != SlidingWindow:
		return c, fmt.Errorf("unknown algorithm %q", c.Algorithm)
	case c.Burst != 0:
		return c, fmt.Errorf("only a token bucket has a burst, and this limit is a %s", c.Algorithm)
	}
	_, err := c.zone()
	return c, err
}

// zone returns nil for UTC.
func (c *Config) zone() (*bucket.Zone, error) {
	if c.TimeZone == "" || c.TimeZone == "UTC" {
		return nil, nil
	}
	return bucket.LoadZone(c.TimeZone)
}

// validAmount is false for NaN too.
func validAmount(v float64) bool { return v >= 0 && v <= MaxAmount }

// params is a Config in the form that the arithmetic needs. The state directory
// stores it by the names of its fields.
type params struct {
	// Identity is a hash of the name, algorithm, window and expected keys. If one
	// of those changes, the limit gets new buckets.
	Identity     uint64
	Rule         bucket.Rule
	Slots        int64
	ExpectedKeys int64
	// Tolerance is what all leases together may hold, or zero for no leases.
	Tolerance float64
	// Unreported is what all nodes together may admit before the store knows of it. It
	// is zero unless the limit is Eventual.
	Unreported float64
}

var paramsSeed = maphash.MakeSeed()

// paramsOf translates a resolved Config.
func paramsOf(c *Config) params {
	t := params{Slots: c.Concurrent, ExpectedKeys: c.ExpectedKeys}
	r := &t.Rule
	*r = bucket.Rule{N: c.Rate.N, Period: c.Rate.Per.Microseconds(), Capacity: c.Rate.N}
	window := r.Period
	switch c.Algorithm {
	case TokenBucket:
		r.Algorithm = bucket.TokenBucket
		r.Capacity = c.Burst
		window = 0
	case FixedWindow:
		r.Algorithm = bucket.FixedWindow
		r.Zone, _ = c.zone() // Resolve has loaded it
		r.KeepUsage = c.KeepUsage
		if c.Rate.Per%Month == 0 {
			r.Months = uint8(c.Rate.Per / Month)
		} else if c.Rate.Per%Week == 0 && !c.EpochWeeks {
			r.Origin = bucket.Monday
		}
	case SlidingWindow:
		r.Algorithm = bucket.SlidingWindow
	default:
		r.Capacity = float64(c.Concurrent)
	}

	// This text names the buckets in the store, so it can never change.
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %d %d %d %s", c.Algorithm, window, r.Origin, c.ExpectedKeys, c.Name))
	t.Identity = binary.LittleEndian.Uint64(sum[:])

	// With more than half held by nodes, the bucket would fill up, and waste its
	// refill, while a batch gathers.
	tolerance := min(c.Tolerance.Units+r.Capacity*c.Tolerance.Percent/100, r.Capacity/2)
	if c.Consistency == Eventual {
		t.Unreported = tolerance
	} else if c.Consistency == Leased && c.Algorithm != SlidingWindow && !c.KeepUsage {
		t.Tolerance = tolerance
	}
	return t
}

func (l *Limiter) id(k Key) store.ID {
	return store.ID{Limit: l.params.Identity, Hi: k.hi, Lo: k.lo, Quota: l.quota}
}

func (l *Limiter) rateOp(id store.ID) store.Op {
	return store.Op{Kind: store.Rate, ID: id, Rule: *l.rule, Previous: l.previous, ExpectedKeys: l.params.ExpectedKeys}
}
