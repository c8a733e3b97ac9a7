package headgate_test

import (
	"cmp"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/internal/testkit/redistest"
	"github.com/headgate-go/headgate/limit"
	"github.com/headgate-go/headgate/redisstore"
)

// numbersRig is a gate with one limit, "a", keyed by user.
type numbersRig struct {
	*rig
	options string
	// server is nil in memory.
	server *redistest.Server
}

var numbersRigs atomic.Int64

// numbersOptions are for a limit in memory, and on Redis leased, exact and packed.
var numbersOptions = []string{"", "consistency: leased,", "consistency: exact,", "expected_keys: 100,"}

// newNumbersRig takes the limit as the rest of a YAML mapping.
func newNumbersRig(t *testing.T, server *redistest.Server, options, limit string) *numbersRig {
	t.Helper()
	g := &numbersRig{options: options}
	var o headgate.Options
	if options != "" {
		namespace := fmt.Sprint("n", numbersRigs.Add(1))
		store, err := redisstore.Open(server.URL(), redisstore.Options{Namespace: namespace, Timeout: 10 * time.Second})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = store.Close() })
		o.Store, g.server = store, server
	}
	g.rig = newRig(t, nil, g.policy(limit), o)
	return g
}

// onEveryStore tells a story in real time, with each of numbersOptions.
func onEveryStore(t *testing.T, server *redistest.Server, limit string, story func(t *testing.T, g *numbersRig)) {
	for _, options := range numbersOptions {
		t.Run(cmp.Or(options, "memory"), func(t *testing.T) { story(t, newNumbersRig(t, server, options, limit)) })
	}
}

func (g *numbersRig) policy(limit string) string {
	return "limits: [{name: a, key: user, " + g.options + " " + limit + "}]"
}

func (g *numbersRig) reload(limit string) { g.update(g.policy(limit)) }

// override gives user=u other numbers at run time, or with none ends that.
func (g *numbersRig) override(overrides ...headgate.Override) {
	g.t.Helper()
	for i := range overrides {
		overrides[i].Limit, overrides[i].Key = "a", g.userKey()
	}
	if err := g.Steer(headgate.Controls{Overrides: overrides}); err != nil {
		g.t.Fatal(err)
	}
}

func (g *numbersRig) userKey() limit.Key {
	g.t.Helper()
	key, err := g.Key("a", attributes("user=u"))
	if err != nil {
		g.t.Fatal(err)
	}
	return key
}

// mustWait checks that user=u is denied, and for how long.
func (g *numbersRig) mustWait(least, most time.Duration) {
	g.t.Helper()
	if d := g.serve("user=u", headgate.Usage{}); d.Allowed || d.RetryAfter < least || d.RetryAfter > most {
		g.t.Fatalf("allowed is %v and the wait %v, want a wait of %v to %v", d.Allowed, d.RetryAfter, least, most)
	}
}

// In each of these, ten POSTs are allowed and many more GETs.
var overriddenLimits = map[string]string{
	"method":  "rate: 10/hour, overrides: [{match: {method: GET}, rate: 1000/s}]",
	"header":  "rate: 10/hour, overrides: [{match: {header.x-read: yes}, rate: 1000/s}]",
	"unless":  "rate: 10/hour, overrides: [{unless: {method: POST}, rate: 1000/hour}]",
	"reverse": "rate: 1000/min, overrides: [{match: {method: POST}, rate: 10/hour}]",
	"both":    "rate: 1/s, overrides: [{match: {method: POST}, rate: 10/hour}, {match: {method: GET}, rate: 1000/s}]",
	"fixed":   "rate: 10/12months, overrides: [{match: {method: GET}, rate: 1000/12months}]",
	"sliding": "rate: 10/hour, algorithm: sliding_window, overrides: [{match: {method: GET}, rate: 1000/hour}]",
}

func TestOverrideNeitherRefillsNorDrainsOtherRequests(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	const read, write = "user=u method=GET header.x-read=yes", "user=u method=POST"
	for name, limit := range overriddenLimits {
		t.Run(name, func(t *testing.T) {
			onEveryStore(t, server, limit, func(t *testing.T, g *numbersRig) {
				g.mustAdmit(read, 200, 200)
				for i := range 20 {
					g.mustAdmit(write, min(max(10-i, 0), 1), 1)
					time.Sleep(2 * time.Millisecond)
					g.mustAdmit(read, 3, 3)
				}
				if err := g.Reset(t.Context(), "a", g.userKey()); err != nil {
					t.Fatal(err)
				}
				g.mustAdmit(write, 10, 12)
			})
		})
	}
}

func TestCallerWhosePlanChangesKeepsWhatWasUsed(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	for _, period := range []string{"hour", "12months", "hour, algorithm: sliding_window"} {
		unit, _, _ := strings.Cut(period, ",")
		limit := fmt.Sprintf("rate: 10/%s, overrides: [{match: {header.x-plan: pro}, rate: 20/%s}, "+
			"{match: {header.x-plan: max}, rate: 50/%[2]s}, {match: {path: /health}, rate: 99/%[2]s}]", period, unit)
		t.Run(period, func(t *testing.T) {
			onEveryStore(t, server, limit, func(_ *testing.T, g *numbersRig) {
				g.mustAdmit("user=u", 10, 12)
				g.mustAdmit("user=u header.x-plan=pro", 10, 12)
				g.mustAdmit("user=u header.x-plan=max", 30, 32)

				g.mustAdmit("user=v header.x-plan=pro", 6, 6)
				g.mustAdmit("user=v", 4, 6)
			})
		})
	}
}

func TestAddingAndRemovingAnOverrideKeepsWhatWasUsed(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	for _, name := range []string{"method", "fixed", "sliding"} {
		with := overriddenLimits[name]
		without, _, _ := strings.Cut(with, ", overrides")
		t.Run(name, func(t *testing.T) {
			onEveryStore(t, server, without, func(_ *testing.T, g *numbersRig) {
				g.mustAdmit("user=u", 3, 3)
				g.reload(with)
				g.mustAdmit("user=u", 3, 3)
				g.reload(without)
				g.mustAdmit("user=u", 4, 6)
			})
		})
	}
}

func TestEndedOverrideLeavesAtMostAnEmptyBucket(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	for name, o := range map[string]headgate.Override{
		"rate":  {Rate: limit.Rate{N: 1000, Per: time.Hour}},
		"burst": {Burst: 500},
	} {
		t.Run(name, func(t *testing.T) {
			onEveryStore(t, server, "rate: 10/hour", func(_ *testing.T, g *numbersRig) {
				g.mustAdmit("user=u", 2, 2)
				g.override(o)
				g.mustAdmit("user=u", 498, 498)
				g.override()
				g.mustWait(5*time.Minute, 6*time.Minute)
			})
		})
	}
}

func TestDebtUnderUnchangedNumbersIsRepaid(t *testing.T) {
	t.Parallel()
	const limit = "rate: 10/hour, unit: tokens, overrides: [{match: {method: GET}, rate: 100/hour}]"
	onEveryStore(t, redistest.Start(t), limit, func(t *testing.T, g *numbersRig) {
		for request, wait := range map[string]time.Duration{"user=u": 49 * time.Hour, "user=u method=GET": 4 * time.Hour} {
			ticket, _ := g.Issue(t.Context(), requestOf(request), 0)
			if err := g.Redeem(t.Context(), ticket, headgate.Usage{Cost: map[string]float64{"tokens": 500}}); err != nil {
				t.Fatal(err)
			}
			g.reload(limit)
			d := g.serve(request, headgate.Usage{})
			if d.Allowed || d.RetryAfter < wait || d.RetryAfter > wait+2*time.Hour {
				t.Errorf("%s: allowed is %v and the wait %v, want over %v", request, d.Allowed, d.RetryAfter, wait)
			}
		}
	})
}

func TestDrainedBucketStaysDrainedUnderASlowerRate(t *testing.T) {
	t.Parallel()
	const fast = "rate: 10/s, burst: 20"
	slowDown := map[string]func(*numbersRig){
		"reload": func(g *numbersRig) { g.reload("rate: 1/min, burst: 20") },
		"override": func(g *numbersRig) {
			g.override(headgate.Override{Rate: limit.Rate{N: 1, Per: time.Minute}, Burst: 20})
		},
	}
	server := redistest.Start(t)
	var stories sync.WaitGroup
	for name, change := range slowDown {
		for _, options := range numbersOptions {
			stories.Go(func() {
				t.Run(name+" "+options, func(t *testing.T) {
					g := newNumbersRig(t, server, options, fast)
					for allowed := true; allowed; {
						allowed = g.serve("user=u", headgate.Usage{}).Allowed
					}
					change(g)
					time.Sleep(3500 * time.Millisecond)
					// Enough new keys to make a memory store drop the buckets that seem full.
					for i := 0; g.server == nil && i < 20_000; i++ {
						g.serve(fmt.Sprint("user=", i), headgate.Usage{})
					}
					// A busy machine may have let a few refill before the change.
					admitted := 0
					for g.serve("user=u", headgate.Usage{}).Allowed {
						admitted++
					}
					if admitted > 10 {
						t.Errorf("admitted %d, want none", admitted)
					}
				})
			})
		}
	}
	stories.Wait()
}

func TestNewRateAppliesFromTheReloadOnwards(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	onEveryStore(t, server, "rate: 1000/s, burst: 100", func(_ *testing.T, g *numbersRig) {
		g.mustAdmit("user=u", 100, 100)
		g.serve("user=u", headgate.Usage{Cost: map[string]float64{"requests": 80}})
		time.Sleep(250 * time.Millisecond)
		g.reload("rate: 60/hour")
		g.mustAdmit("user=u", 60, 70)
	})
	// These leave different amounts in a lease, none of which may refill the bucket.
	for _, used := range []int{500, 503, 507} {
		onEveryStore(t, server, "rate: 1000/hour", func(_ *testing.T, g *numbersRig) {
			g.mustAdmit("user=u", used, used)
			g.Explain(t.Context(), attributes("user=u")) // It follows any call in flight under the old numbers.
			g.reload("rate: 10/hour")
			g.mustWait(5*time.Minute, 6*time.Minute)
			g.reload("rate: 20/hour")
			g.mustAdmit("user=u", 10, 12)
		})
	}
}

func TestAnOverrideOnAModelOrACommandCountsApart(t *testing.T) {
	const rules = `
limits:
  - name: daily
    key: user
    rate: 1000/day
    overrides:
      - {match: {command: KEYS}, rate: 2/day}
      - {match: {body.model: large}, rate: 2/day}
      - {match: {kind: write}, rate: 2/day}
      - {match: {kind: trial}, rate: 2/day}`
	onBothStores(t, rules, func(t *testing.T, g *rig) {
		allowed := func(attribute string) bool {
			pass, d := g.Enter(t.Context(), headgate.Request{Attributes: attributes("user=ann " + attribute)})
			pass.Done(headgate.Usage{})
			return d.Allowed
		}
		for range 3 {
			allowed("command=GET")
		}
		for attribute, want := range map[string]bool{"command=KEYS": true, "body.model=large": true, "kind=write": true, "kind=trial": false} {
			if allowed(attribute) != want {
				t.Errorf("the first request with %s: allowed = %t", attribute, !want)
			}
		}
	})
}
