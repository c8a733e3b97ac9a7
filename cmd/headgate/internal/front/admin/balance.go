package admin

import (
	"cmp"
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/headgate-go/headgate/cmd/headgate/internal/node/summary"
	"github.com/headgate-go/headgate/limit"
	"github.com/headgate-go/headgate/policy"
)

const (
	// A search reads at most maxBalances buckets of each caller, balancesAtOnce at a time.
	maxBalances, balancesAtOnce = 100, 16
	balanceTimeout              = 2 * time.Second
)

// Balance is how a caller stands under one limit.
type Balance struct {
	ExplainedLimit
	// Uncertain means that the policy may give the caller other numbers, by attributes besides its key.
	Uncertain bool `json:"uncertain"`
}

func (b Balance) used() bool {
	capacity := cmp.Or(float64(b.Concurrent), b.Burst, b.Rate.N)
	return !b.Unlimited && b.Remaining >= 0 && b.Remaining < int64(capacity)
}

func (s *search) balances(ctx context.Context, c *candidate) []Balance {
	balances := make([]Balance, min(len(c.limits), maxBalances))
	var reads errgroup.Group
	reads.SetLimit(balancesAtOnce)
	for i := range balances {
		reads.Go(func() error {
			balances[i] = s.balance(ctx, c, c.limits[i])
			return nil
		})
	}
	_ = reads.Wait() // No read returns an error.
	return slices.DeleteFunc(balances, func(b Balance) bool { return b.Name == "" })
}

// balance returns the zero value if the limit has just left the policy.
func (s *search) balance(ctx context.Context, c *candidate, l policy.Limit) Balance {
	override, certain := s.policyOverride(l, c.values)
	certain = certain && (l.RateFrom == "" || override >= 0)
	var rate string
	last, denied := s.lastDenial(l.Name, c.key)
	recalled := !certain && denied
	if recalled {
		override, rate = numbersOf(l, last)
	}
	explained, err := s.admin.config.Gate.Balance(ctx, l.Name, c.key, override, rate)
	if err != nil {
		return Balance{}
	}
	explained.Values = c.values
	b := Balance{ExplainedLimit: s.explainLimit(s.role, explained)}
	switch {
	case explained.Steered:
	case recalled:
		b.Source += ", as at the last denial"
	default:
		b.Uncertain = !certain
	}
	return b
}

func (s *search) lastDenial(limitName string, key limit.Key) (last summary.Caller, denied bool) {
	for _, c := range s.denied {
		if c.Limit == limitName && c.Fingerprint == key && c.LastDenied.After(last.LastDenied) {
			last = c
			denied = true
		}
	}
	return last, denied
}

// numbersOf returns the override, or else the value of rate_from, that gives a denial's numbers.
func numbersOf(l policy.Limit, denial summary.Caller) (override int, rate string) {
	if denial.Rate == l.Rate && denial.Concurrent == l.Concurrent {
		return -1, ""
	}
	override = slices.IndexFunc(l.Overrides, func(o policy.Override) bool {
		return !o.Unlimited && o.Rate == denial.Rate && o.Concurrent == denial.Concurrent
	})
	return override, denial.Rate.String()
}

// policyOverride returns the index of the override that a key's values select, or
// -1. It is not certain if the rest of a request could select other numbers.
func (r rules) policyOverride(l policy.Limit, values []string) (index int, certain bool) {
	if len(l.Overrides) == 0 || len(values) != len(l.Key) {
		return -1, len(l.Overrides) == 0
	}
	certain = true
	for _, o := range l.Overrides {
		for _, conditions := range []policy.Match{o.Match, o.Unless} {
			for name := range conditions {
				certain = certain && slices.Contains(l.Key, name)
			}
		}
	}
	// Match with a policy of this one limit, without its conditions.
	l.Match = nil
	l.Unless = nil
	spec := r.spec
	spec.Limits = []policy.Limit{l}
	p, err := policy.New(spec)
	if err != nil {
		return -1, false
	}
	var c policy.Classification
	p.ClassifyGiven(keyAttributes(l, values), &c)
	if len(c.Limits) == 0 {
		return -1, false
	}
	return c.Limits[0].Override, certain
}
