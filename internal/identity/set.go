// Package identity finds out who a caller is, for a policy's jwt and lookups: it
// verifies tokens, and asks services about keys.
//
// A request never waits for what is cached. What is cached for real callers is
// kept apart from what is cached for invented ones, and so are the calls that
// refresh it. When an issuer or a service is down, what it last said stays in use.
//
// # Parts
//
//	set.go        the verifiers and lookups of one policy, and what a reload keeps
//	request.go    one request's questions, and the wait for their answers
//	token.go      verifies tokens, and caches the results
//	signature.go  the spellings of a signature
//	keysource.go  keeps an issuer's keys fresh
//	keys.go       reads a JWKS or PEM
//	lookup.go     caches a service's answers, and shares calls for one key
//	service.go    calls a service, with a bound and a circuit breaker
//	fields.go     turns JSON into attributes
//
// Neither logs nor errors ever hold a token, a key or a field's value.
package identity

import (
	"cmp"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"time"

	"github.com/headgate-go/headgate/policy"
)

// Options are the surroundings of a Set.
type Options struct {
	Logger *slog.Logger
	// Now, if set, replaces the clock by which tokens and answers expire.
	Now func() time.Time
}

// Set is the verifiers and lookups of one policy. The nil Set has none.
type Set struct {
	keys      []*keySource
	verifiers []*verifier
	lookups   []*lookup
}

// New returns the Set for p, or nil if p needs none. It shares with old whatever
// is unchanged. It reads key files at once, and fetches other keys in the background.
func New(p *policy.Policy, old *Set, o Options) (*Set, error) {
	entries, lookups := p.Callers()
	if len(entries)+len(lookups) == 0 {
		return nil, nil
	}
	if o.Now == nil {
		o.Now = time.Now
	}
	old = cmp.Or(old, new(Set))
	s := new(Set)
	issuers := map[string][]issuer{}
	for _, j := range entries {
		keys, err := s.keysAt(locate(p, j), old, o.Logger)
		if err != nil {
			s.Close(old)
			return nil, fmt.Errorf("keys of issuer %s: %w", j.Issuer, err)
		}
		issuers[j.From] = append(issuers[j.From], issuer{j, keys})
	}
	for from, list := range issuers {
		v := old.verifier(from)
		if v == nil || !slices.EqualFunc(v.issuers, list, issuer.equal) {
			v = newVerifier(from, list, v, o)
		}
		s.verifiers = append(s.verifiers, v)
	}
	for _, l := range lookups {
		s.lookups = append(s.lookups, newLookup(l, p.FieldsRead(l.Name), old.lookup(l.Name), o))
	}
	return s, nil
}

func (i issuer) equal(other issuer) bool {
	return i.keys == other.keys && reflect.DeepEqual(i.JWT, other.JWT)
}

// keysAt adds a source of keys to s, unless it has that one.
func (s *Set) keysAt(at location, old *Set, log *slog.Logger) (keys *keySource, err error) {
	isWanted := func(k *keySource) bool { return k.location == at }
	if i := slices.IndexFunc(s.keys, isWanted); i >= 0 {
		return s.keys[i], nil
	}
	if i := slices.IndexFunc(old.keys, isWanted); i >= 0 {
		keys = old.keys[i]
	} else if keys, err = startKeySource(at, log); err != nil {
		return nil, err
	}
	s.keys = append(s.keys, keys)
	return keys, nil
}

func (s *Set) verifier(from string) *verifier {
	for _, v := range s.verifiers {
		if v.from == from {
			return v
		}
	}
	return nil
}

func (s *Set) lookup(name string) *lookup {
	for _, l := range s.lookups {
		if l.Name == name {
			return l
		}
	}
	return nil
}

// Close ends the goroutines of s, except those that it shares with kept, which may
// be nil. Requests that still use s get what it has cached.
func (s *Set) Close(kept *Set) {
	if s == nil {
		return
	}
	kept = cmp.Or(kept, new(Set))
	for _, keys := range s.keys {
		if !slices.Contains(kept.keys, keys) {
			keys.close()
		}
	}
	for _, l := range s.lookups {
		if other := kept.lookup(l.Name); other == nil || other.lookupState != l.lookupState {
			l.close()
		}
	}
}

// missesToWarn is how many credentials must all fail before that is logged as a likely mistake.
const missesToWarn = 10

// Stats is what a Set has done. It counts work, so not the requests that a cache answered.
type Stats struct {
	Tokens  TokenStats
	Issuers []IssuerStats
	Lookups []LookupStats
}

// TokenStats counts tokens by the result of their check.
type TokenStats struct {
	Valid, Invalid uint64
	// Unchecked counts those for which there were no keys.
	Unchecked uint64
}

// IssuerStats describes the keys of one issuer.
type IssuerStats struct {
	Issuer string
	// Keys is how many are in use.
	Keys int
	// Failing means that the last attempt to read them failed.
	Failing bool
}

// LookupStats counts one lookup's calls by their result.
type LookupStats struct {
	Name                   string
	Known, Unknown, Failed uint64
	// Skipped counts the calls not made, because too many were waiting or the breaker was open.
	Skipped uint64
	// Cached is how many known callers are in memory.
	Cached int
	// Failing means that the last five calls for new keys, or for known ones, failed.
	Failing bool
}

// Stats returns the counters, which keep counting across reloads.
func (s *Set) Stats() (stats Stats) {
	if s == nil {
		return stats
	}
	for _, v := range s.verifiers {
		stats.Tokens.Valid += v.counts.valid.Load()
		stats.Tokens.Invalid += v.counts.invalid.Load()
		stats.Tokens.Unchecked += v.counts.unchecked.Load()
	}
	for _, keys := range s.keys {
		i := slices.IndexFunc(stats.Issuers, func(x IssuerStats) bool { return x.Issuer == keys.issuer })
		if i < 0 {
			i = len(stats.Issuers)
			stats.Issuers = append(stats.Issuers, IssuerStats{Issuer: keys.issuer})
		}
		stats.Issuers[i].Keys += len(keys.current.Load().keys)
		stats.Issuers[i].Failing = stats.Issuers[i].Failing || keys.failing.Load()
	}
	for _, l := range s.lookups {
		stats.Lookups = append(stats.Lookups, l.stats())
	}
	return stats
}
