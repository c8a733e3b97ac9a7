package admin

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/headgate-go/headgate/limit"
	"github.com/headgate-go/headgate/policy"
)

const (
	// MaxUsageCallers is the most callers that one UsageRequest may name.
	MaxUsageCallers = 10_000
	// usageReaders is how many are read at once, which leaves the store's queue to requests.
	usageReaders = 128
)

// UsageRequest asks what callers have used of a window limit.
type UsageRequest struct {
	Limit string `json:"limit"`
	// Callers each have the attributes of the limit's key. A limit without a key needs none.
	Callers []map[string]string `json:"callers"`
}

// UsageReport answers a UsageRequest.
type UsageReport struct {
	Limit string `json:"limit"`
	Unit  string `json:"unit"`
	// Usage is in the order of the request's callers.
	Usage []CallerUsage `json:"usage"`
}

// CallerUsage is limit.Usage for one caller.
type CallerUsage struct {
	// Caller is as the request gave it.
	Caller map[string]string `json:"caller"`
	Used   float64           `json:"used"`
	// Previous and PreviousStart are absent without keep_usage.
	Previous      *float64  `json:"previous,omitempty"`
	PreviousStart time.Time `json:"previous_start,omitzero"`
	Start         time.Time `json:"start"`
	End           time.Time `json:"end"`
	Approximate   bool      `json:"approximate,omitempty"`
}

func (a *Admin) usage(c apiRequest) (report UsageReport, err error) {
	request, err := decode[UsageRequest](c)
	if err != nil {
		return report, err
	}
	r := a.rules()
	l, known := r.limit(request.Limit)
	if !known {
		return report, unknown("limit", request.Limit, slices.Collect(maps.Keys(r.limits)))
	}
	if len(l.Key) == 0 && len(request.Callers) == 0 {
		request.Callers = []map[string]string{{}}
	}
	callers, err := r.usageCallers(l, request.Callers)
	if err != nil {
		return report, err
	}

	report = UsageReport{Limit: l.Name, Unit: l.Unit, Usage: make([]CallerUsage, len(callers))}
	readers, ctx := errgroup.WithContext(c.Context())
	readers.SetLimit(usageReaders)
	for i := 0; i < len(callers) && ctx.Err() == nil; i++ {
		readers.Go(func() error {
			u, err := a.config.Gate.KeyUsage(ctx, l.Name, callers[i])
			report.Usage[i] = callerUsage(request.Callers[i], u)
			return err
		})
	}
	err = readers.Wait()
	if errors.Is(err, limit.ErrUsageUnknown) {
		return report, refuse(http.StatusServiceUnavailable, "Redis did not answer, so the usage of %q is unknown; try again when it is back", l.Name)
	}
	return report, errors.Join(err, c.Context().Err())
}

// usageCallers checks all that can be checked before anything is read.
func (r rules) usageCallers(l policy.Limit, given []map[string]string) ([]policy.Map, error) {
	switch {
	case l.Concurrent > 0:
		return nil, fmt.Errorf("limit %q counts requests in flight, so it has no usage", l.Name)
	case l.Algorithm == limit.TokenBucket:
		return nil, fmt.Errorf("limit %q is a token bucket, which refills and so has no usage; explain shows its balance, and algorithm: fixed_window counts by period", l.Name)
	case len(given) == 0:
		return nil, fmt.Errorf("name the callers, each as %s=VALUE; they cannot be listed, because only their fingerprints are stored", strings.Join(l.Key, "=VALUE "))
	case len(given) > MaxUsageCallers:
		return nil, fmt.Errorf("name at most %d callers at once", MaxUsageCallers)
	}
	callers := make([]policy.Map, len(given))
	for i := range given {
		var err error
		if callers[i], err = r.usageCaller(l, given[i]); err != nil {
			return nil, fmt.Errorf("caller %d: %w", i+1, err)
		}
	}
	return callers, nil
}

func (r rules) usageCaller(l policy.Limit, given map[string]string) (policy.Map, error) {
	attributes, err := canonicalAttributes(given)
	if err != nil {
		return nil, err
	}
	if len(l.Key) == 0 && len(attributes) > 0 {
		return nil, fmt.Errorf("limit %q has one bucket for all callers; leave the callers out to read it", l.Name)
	}
	if slices.Contains(l.Key, "ip") && r.requireOneCaller(attributes) != nil {
		return nil, errors.New("that network is many callers; name each address")
	}
	_, err = r.Key(r.limits[l.Name], attributes)
	return attributes, err
}

func callerUsage(caller map[string]string, u limit.Usage) CallerUsage {
	c := CallerUsage{Caller: caller, Used: u.Used, Approximate: u.Approximate}
	c.PreviousStart, c.Start, c.End = writable(u.PreviousStart), writable(u.Start), writable(u.End)
	if !u.PreviousStart.IsZero() {
		c.Previous = &u.Previous
	}
	return c
}

// writable returns t in UTC if RFC 3339 cannot state its zone's offset.
func writable(t time.Time) time.Time {
	_, seconds := t.Zone()
	if offset := time.Duration(seconds) * time.Second; offset%time.Minute != 0 || offset.Abs() >= limit.Day {
		return t.UTC()
	}
	return t
}
