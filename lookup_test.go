package headgate_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"
	"unsafe"

	"go.uber.org/goleak"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/hotkey"
	"github.com/headgate-go/headgate/internal/testkit/callertest"
	"github.com/headgate-go/headgate/internal/testkit/logtest"
	"github.com/headgate-go/headgate/internal/testkit/redistest"
	"github.com/headgate-go/headgate/policy"
)

// perCustomer refills too slowly for a test to notice.
const perCustomer = "limits: [{name: plan, key: customer.id, rate: 3/year, algorithm: token_bucket, rate_from: customer.rate}]\n"

// patient is a timeout that a busy machine does not reach.
const patient = "timeout: 10s"

func apiKey(key string) string { return "header.x-api-key=" + key }

// awaitRate waits until a node has heard of a changed plan. It charges nothing.
func (g *rig) awaitRate(request string, want float64) {
	g.t.Helper()
	redistest.Await(g.t, "the plan changes", func() bool { return g.Explain(g.t.Context(), attributes(request)).Limits[0].Rate.N == want })
}

func TestACustomersKeysShareItsPlan(t *testing.T) {
	t.Parallel()
	billing := callertest.NewBilling(t)
	billing.Set("a", `{"id": 42, "rate": "50/year"}`)
	billing.Set("b", `{"id": "42", "rate": "50 per year"}`)
	billing.Set("float", `{"id": 4.2E1, "rate": "50/year"}`)
	billing.Set("marked", "\ufeff"+`{"id": 42, "rate": "50/year"}`)
	billing.Set("no-rate", `{"id": 1, "rate": null}`)
	billing.Set("bad-rate", `{"id": 2, "rate": "plenty"}`)
	billing.Set("suspended", `{"id": 3, "rate": "0/s"}`)
	g, _ := newClockedRig(t, billing.Section(patient)+perCustomer)
	g.mustLeave(apiKey("a"), "plan=49")
	g.mustLeave(apiKey("b"), "plan=48")
	g.mustLeave(apiKey("float"), "plan=47")
	g.mustLeave(apiKey("marked"), "plan=46")
	g.mustLeave(apiKey("no-rate"), "plan=2")
	g.mustLeave(apiKey("bad-rate"), "plan=2")
	g.mustAdmit(apiKey("suspended"), 0, 2)
	g.mustLeave("ip=1.1.1.1", "")
}

func TestMissesShareOneCallAndAnswersLastForTheirTTL(t *testing.T) {
	t.Parallel()
	billing := callertest.NewBilling(t)
	billing.Set("known", `{"id": 42}`)
	g, clock := newClockedRig(t, billing.Section(patient)+perCustomer)
	burst := func(wantCalls int64) {
		t.Helper()
		var requests sync.WaitGroup
		for range 50 {
			requests.Go(func() { g.serve(apiKey("known"), headgate.Usage{}) })
			requests.Go(func() { g.serve(apiKey("unknown"), headgate.Usage{}) })
		}
		requests.Wait()
		redistest.Await(t, "the calls arrive", func() bool { return billing.Calls.Load() >= wantCalls })
		if calls := billing.Calls.Load(); calls != wantCalls {
			t.Fatalf("billing had %d calls, want %d", calls, wantCalls)
		}
	}
	burst(2)
	clock.advance(30 * time.Second)
	g.update(billing.Section(patient) + perCustomer + "headers: none")
	burst(2)
	clock.advance(31 * time.Second)
	burst(4)
}

func TestAnUnknownKeyCannotReachACustomersBucket(t *testing.T) {
	t.Parallel()
	billing := callertest.NewBilling(t)
	billing.Set("real", `{"id": 42}`)
	billing.Set("no-id", `{}`)
	g, _ := newClockedRig(t, billing.Section(patient)+`
limits:
  - {name: plan, key: customer.id, rate: 3/hour, on_missing_key: deny, overrides: [{unless: {customer.id: 42}, unlimited: true}]}`)
	g.mustAdmit(apiKey("42"), 3, 5)
	g.mustLeave(apiKey("real"), "plan=2")

	// Nor can a customer whose id is spelled as the unknown key's bucket is shown.
	shown := g.Explain(t.Context(), attributes(apiKey("42"))).Limits[0].Values[0]
	billing.Set("mimic", fmt.Sprintf(`{"id": %q}`, shown))
	g.update(billing.Section(patient) + "limits: [{name: plan, key: customer.id, rate: 3/hour}]")
	g.mustLeave(apiKey("42"), "plan=denied")
	g.mustLeave(apiKey("mimic"), "plan=2")

	g.mustAdmit(apiKey("no-id"), 3, 5)
	g.mustAdmit(apiKey(strings.Repeat("long", 5000)), 3, 5)
	g.mustAdmit(apiKey("\xff"), 3, 5)
}

func TestKnownCallersKeepTheirPlansWhileBillingIsDown(t *testing.T) {
	t.Parallel()
	billing := callertest.NewBilling(t)
	billing.Set("old", `{"id": 1, "rate": "50/year"}`)
	billing.Set("new", `{"id": 2, "rate": "50/year"}`)
	g, clock := newClockedRig(t, billing.Section(patient)+perCustomer)
	g.mustLeave(apiKey("old"), "plan=49")

	billing.Down.Store(true)
	clock.advance(time.Hour)
	g.mustLeave(apiKey("old"), "plan=48")
	g.mustAdmit(apiKey("new"), 3, 10)
	start := time.Now()
	for i := range 200 {
		g.mustLeave(apiKey(fmt.Sprint("invented", i)), "plan=2")
	}
	if calls, most := billing.Calls.Load(), 8+int64(time.Since(start)/time.Second); calls > most || !g.Stats().Callers.Lookups[0].Failing {
		t.Errorf("the breaker let %d calls through, want at most %d", calls, most)
	}
	g.mustLeave(apiKey("old"), "plan=47")

	billing.Down.Store(false)
	billing.Delete("old")
	g.awaitRate(apiKey("new"), 50)
	g.awaitRate(apiKey("old"), 3)
}

func TestLimitsThatMatchAPlanApplyWhileBillingIsDownFromTheStart(t *testing.T) {
	t.Parallel()
	billing := callertest.NewBilling(t)
	billing.Down.Store(true)
	text := billing.Section(patient) + "limits:\n  - {name: banned, match: {customer.banned: true}, rate: 0/s}\n"
	for i := range 10 { // enough for an index
		text += fmt.Sprintf("  - {name: plan%d, match: {customer.plan: p%[1]d}, key: customer.id, rate: %d/hour}\n", i, 4+i)
	}
	g, _ := newClockedRig(t, text)
	g.mustAdmit(apiKey("k"), 4, 20)
}

func TestAHangingServiceHasBoundedCallsAndDelaysNoKnownCaller(t *testing.T) {
	t.Parallel()
	billing := callertest.NewBilling(t)
	billing.Set("known", `{"id": 1, "rate": "50/year"}`)
	g, clock := newClockedRig(t, billing.Section("timeout: 1m")+perCustomer)
	g.mustLeave(apiKey("known"), "plan=49")

	billing.Hangs.Store(true)
	gone, leave := context.WithCancel(t.Context())
	leave()
	for i := range 2000 {
		pass, _ := g.Enter(gone, requestOf(apiKey(fmt.Sprint("invented", i))))
		pass.Done(headgate.Usage{})
	}
	redistest.Await(t, "the calls arrive", func() bool { return billing.InFlight.Load() >= 64 })
	billing.Hangs.Store(false)
	if inFlight, skipped := billing.InFlight.Load(), g.Stats().Callers.Lookups[0].Skipped; inFlight != 64 || skipped != 2000-64-1024 {
		t.Errorf("%d calls are in flight, and %d were skipped", inFlight, skipped)
	}

	// The caller does not wait for its refresh, which does not queue behind them.
	billing.Set("known", `{"id": 1, "rate": "70/year"}`)
	clock.advance(time.Hour)
	g.mustLeave(apiKey("known"), "plan=48")
	g.awaitRate(apiKey("known"), 70)
}

func TestAnAnswerAfterTheTimeoutServesTheNextRequest(t *testing.T) {
	t.Parallel()
	billing := callertest.NewBilling(t)
	billing.Delay = 500 * time.Millisecond
	billing.Set("k", `{"id": 1, "rate": "50/year"}`)
	g, _ := newClockedRig(t, billing.Section("timeout: 10ms")+perCustomer)
	g.mustLeave(apiKey("k"), "plan=2")
	g.awaitRate(apiKey("k"), 50)
}

func TestInventedKeysDoNotEvictKnownCallers(t *testing.T) {
	t.Parallel()
	billing := callertest.NewBilling(t)
	billing.Set("known", `{"id": 1, "rate": "50/year"}`)
	g, _ := newClockedRig(t, billing.Section("max_bytes: 16KiB, "+patient)+perCustomer)
	g.mustLeave(apiKey("known"), "plan=49")
	for i := range 300 {
		g.mustLeave(apiKey(fmt.Sprint("invented", i)), "plan=2")
	}
	billing.Down.Store(true)
	g.mustLeave(apiKey("known"), "plan=48")
}

// stages are the ways to put a request to a gate.
var stages = map[string]func(*rig, headgate.Request) headgate.Decision{
	"Enter": func(g *rig, r headgate.Request) headgate.Decision {
		pass, d := g.Enter(g.t.Context(), r)
		pass.Done(headgate.Usage{})
		return d
	},
	"Limit and Admit": func(g *rig, r headgate.Request) headgate.Decision {
		call := g.Begin(r)
		defer call.Done(headgate.Usage{})
		if d := call.Limit(g.t.Context()); !d.Allowed {
			return d
		}
		return call.Admit(g.t.Context())
	},
	"Issue": func(g *rig, r headgate.Request) headgate.Decision {
		_, d := g.Issue(g.t.Context(), r, 0)
		return d
	},
	"Check": func(g *rig, r headgate.Request) headgate.Decision { return g.Check(g.t.Context(), nil, r)[0] },
	"Check of three": func(g *rig, r headgate.Request) headgate.Decision {
		return g.Check(g.t.Context(), nil, requestOf("ip=1.1.1.1"), r, r)[1]
	},
}

func TestLimitsThatNeedNoLookupAreChargedFirstAndOnce(t *testing.T) {
	t.Parallel()
	for name, decide := range stages {
		t.Run(name, func(t *testing.T) {
			billing := callertest.NewBilling(t)
			for _, key := range []string{"a", "b", "c"} {
				billing.Set(key, `{"id": 42}`)
			}
			g, _ := newClockedRig(t, billing.Section(patient)+`
limits:
  - {name: plan, key: customer.id, rate: 2/hour}
  - {name: address, key: ip, rate: 5/hour}
  - {name: unknown, match: {header.x-api-key: "invented*"}, unless: {customer.id: "*"}, rate: 0/s}`)
			expect := func(key, want string) {
				t.Helper()
				if got := balances(decide(g, requestOf("ip=1.1.1.1 "+apiKey(key)))); got != want {
					t.Fatalf("%s left %q, want %q", key, got, want)
				}
			}
			expect("a", "plan=1 address=4")
			expect("b", "plan=0 address=3")
			expect("c", "plan=denied address=3") // A real customer's denial is refunded as usual.
			for i := range 50 {
				if decide(g, requestOf(fmt.Sprint("ip=1.1.1.1 ", apiKey("invented"), i))).Allowed {
					t.Fatal("an invented key was allowed")
				}
			}
			if calls := billing.Calls.Load(); calls != 6 {
				t.Errorf("billing had %d calls, want 3 for real keys and 3 for invented ones", calls)
			}
			if s := g.Stats().Limits[1]; s.Allowed != 2 || s.Denied != 47 {
				t.Errorf("the address limit counted %+v", s)
			}
		})
	}
}

func TestForgedTokensPayForTheirSignatureChecks(t *testing.T) {
	t.Parallel()
	issuer := callertest.NewIssuer(t)
	g, _ := newClockedRig(t, issuer.Section()+`
limits:
  - {name: address, key: ip, rate: 5/hour}
  - {name: user, key: jwt.sub, rate: 5/hour, on_missing_key: deny}`)
	g.mustLeave("ip=2.2.2.2 "+bearer(issuer.Token("ann", nil)), "address=4 user=4")
	forger := callertest.NewKey("first", "ES256")
	for range 30 {
		g.mustAdmit("ip=1.1.1.1 "+bearer(forger.Sign(issuer.Claims("ann", nil))), 0, 1)
	}
	if checked := g.Stats().Callers.Tokens.Invalid; checked != 5 {
		t.Errorf("%d forged tokens were checked, want 5", checked)
	}
}

func TestEarlyChargesAreSettledLikeAnyOther(t *testing.T) {
	t.Parallel()
	billing := callertest.NewBilling(t)
	g := newRig(t, nil, billing.Section(patient)+`
limits:
  - {name: failures, key: ip, rate: 2/hour, count_status: 401}
  - {name: tokens, key: ip, rate: 1000/day, unit: tokens, algorithm: sliding_window}
  - {name: slots, key: ip, concurrent: 1}
  - {name: plan, key: customer.id, rate: 9/hour}`, headgate.Options{})
	for i, status := range []int{200, 200, 200, 401, 401} {
		if d := g.serve(fmt.Sprint("ip=1.1.1.1 ", apiKey("k"), i), headgate.Usage{Status: status, Cost: map[string]float64{"tokens": 100}}); !d.Allowed {
			t.Fatalf("request %d was denied by %s", i, d.Limit)
		}
	}
	g.mustAdmit("ip=1.1.1.1 "+apiKey("another"), 0, 1)
	g.mustHave("ip=1.1.1.1", 0, 500, 1)
	if calls := billing.Calls.Load(); calls != 5 {
		t.Errorf("billing had %d calls, want 5", calls)
	}
}

func TestOnlyAMatchingRuleCausesALookupAndBeginNever(t *testing.T) {
	t.Parallel()
	billing := callertest.NewBilling(t)
	g, _ := newClockedRig(t, billing.Section(patient)+"limits: [{name: plan, match: {customer.plan: free, path: /api/*, method: GET}, rate: 3/hour}]")
	g.mustLeave("method=GET path=/health "+apiKey("a"), "")
	g.mustLeave("method=PUT path=/api/a "+apiKey("a"), "")
	g.Begin(requestOf("method=GET path=/api/a " + apiKey("a"))).Done(headgate.Usage{})
	if calls := billing.Calls.Load(); calls != 0 {
		t.Errorf("billing had %d calls", calls)
	}
}

func TestALookupMayBeKeyedOnAClaim(t *testing.T) {
	t.Parallel()
	issuer, billing := callertest.NewIssuer(t), callertest.NewBilling(t)
	billing.Set("ann", `{"id": 42, "rate": "50/year"}`)
	text := issuer.Section() + strings.Replace(billing.Section(patient), "header.x-api-key", "jwt.sub", 1) + perCustomer
	g, _ := newClockedRig(t, text)
	token := bearer(issuer.Token("ann", nil))
	g.mustLeave(token, "plan=49")
	g.mustLeave("jwt.sub=ann", "")

	issuer.Down.Store(true)
	g, _ = newClockedRig(t, text)
	g.mustAdmit(token, 3, 5)
	if calls := billing.Calls.Load(); calls != 1 {
		t.Errorf("billing had %d calls, want none for the unchecked token", calls)
	}
}

func TestHotAnswersAreSharedOnlyWithinAVerifiedTenant(t *testing.T) {
	t.Parallel()
	issuer := callertest.NewIssuer(t)
	g := newRig(t, nil, issuer.Section()+"hot_keys: [{key: jwt.tenant, ignore: header.authorization, threshold: 1/min, ttl: 1m}]", headgate.Options{})
	cache := hotkey.New(hotkey.Config{}, func(s string) int { return len(s) })
	defer cache.Close()
	read := func(request, fresh string) string {
		r := requestOf(request)
		r.Item = "/report"
		got, _, _ := headgate.Do(t.Context(), g.Gate, cache, r, func(context.Context) (string, headgate.Usage, error) {
			return fresh, headgate.Usage{}, nil
		})
		return got
	}
	acme := callertest.Claims{"tenant": "acme"}
	ann := bearer(issuer.Token("ann", acme))
	redistest.Await(t, "the item is cached", func() bool { return read(ann, "acme's") == "acme's" && read(ann, "acme's again") == "acme's" })
	for request, want := range map[string]string{
		bearer(issuer.Token("bob", acme)):                                         "acme's",
		bearer(issuer.Token("eve", callertest.Claims{"tenant": "other"})):         "own",
		bearer(callertest.NewKey("first", "ES256").Sign(issuer.Claims("", acme))): "own",
		"jwt.tenant=acme": "own",
	} {
		if got := read(request, "own"); got != want {
			t.Errorf("%.40s got %q, want %q", request, got, want)
		}
	}
}

func TestAChangedPlanKeepsWhatWasUsed(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ limit, before, after string }{
		{"rate: 1/hour", "10/day", "30/week"},
		{"rate: 1/hour", "100/week", "30/day"},
		{"rate: 1/hour, algorithm: sliding_window", "10/hour", "30/day"},
		{"rate: 1/year", "10/year", "30/2years"},
		{"rate: 1/year", "10/2years", "30/year"},
	} {
		billing := callertest.NewBilling(t)
		billing.Set("k", fmt.Sprintf(`{"id": 1, "rate": %q}`, c.before))
		g, clock := newClockedRig(t, billing.Section(patient)+"limits: [{name: plan, key: customer.id, rate_from: customer.rate, "+c.limit+"}]")
		g.mustAdmit(apiKey("k"), 8, 8)
		billing.Set("k", fmt.Sprintf(`{"id": 1, "rate": %q}`, c.after))
		clock.advance(time.Minute)
		g.awaitRate(apiKey("k"), 30)
		g.mustAdmit(apiKey("k"), 22, 40)
	}
}

func TestOverridesWinOverRateFrom(t *testing.T) {
	onBothStores(t, "limits: [{name: a, key: user, rate: 3/hour, rate_from: rate, overrides: [{match: {user: bob}, rate: 5/hour}]}]", func(_ *testing.T, g *rig) {
		g.mustAdmit("user=ann rate=10/hour", 10, 20)
		g.mustAdmit("user=bob rate=10/hour", 5, 20)
		g.mustAdmit("user=eve rate=1e99/s", 3, 20)
	})
}

// reusedBuffer is attributes whose text is overwritten after each request, as a front's may be.
type reusedBuffer struct{ key, rate []byte }

func (b *reusedBuffer) Attribute(name string) (string, bool) {
	text := map[string][]byte{"header.x-api-key": b.key, "rate": b.rate}[name]
	return unsafe.String(unsafe.SliceData(text), len(text)), text != nil
}

func TestNothingPointsIntoAFrontsBuffer(t *testing.T) {
	t.Parallel()
	billing := callertest.NewBilling(t)
	g, _ := newClockedRig(t, billing.Section(patient)+"limits: [{name: plan, key: customer.id, rate: 3/hour, rate_from: rate}]")
	buffer := &reusedBuffer{make([]byte, 2), make([]byte, 6)}
	for round := range 2 {
		for i := 2; i < 9; i++ {
			billing.Set(fmt.Sprint("k", i), fmt.Sprintf(`{"id": %d}`, i))
			copy(buffer.key, fmt.Sprint("k", i))
			copy(buffer.rate, fmt.Sprint(i, "/hour"))
			if got, want := balances(stages["Enter"](g, headgate.Request{Attributes: buffer})), fmt.Sprint("plan=", i-1-round); got != want {
				t.Fatalf("got %s, want %s", got, want)
			}
		}
	}
	if calls := billing.Calls.Load(); calls != 7 {
		t.Errorf("billing had %d calls for 7 keys", calls)
	}
}

func TestLogsHoldNoKeyOrFieldAndNameAMisspeltField(t *testing.T) {
	t.Parallel()
	billing := callertest.NewBilling(t)
	var log logtest.Buffer
	section := strings.Replace(billing.Section(patient), "/lookup", "/lookup?token=SECRET", 1)
	g := newRig(t, nil, section+perCustomer, headgate.Options{Logger: slog.New(slog.NewTextHandler(&log, nil))})
	billing.Set("SECRET", `{"id": SECRET}`)
	g.mustLeave(apiKey("SECRET"), "plan=2")
	for i := range 10 {
		billing.Set(fmt.Sprint("SECRET", i), `{"ID": "SECRET", "rate": "SECRET"}`)
		g.mustLeave(apiKey(fmt.Sprint("SECRET", i)), "plan=2")
	}
	for _, want := range []string{"a lookup failed", "field=id", "is not a rate"} {
		if got := log.String(); !strings.Contains(got, want) || strings.Contains(got, "SECRET") {
			t.Errorf("the log should have %q and no secret:\n%s", want, got)
		}
	}
}

func TestCloseAndReloadEndTheGoroutinesOfIssuersAndLookups(t *testing.T) {
	issuer, billing := callertest.NewIssuer(t), callertest.NewBilling(t)
	billing.Hangs.Store(true)
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	g, _ := newClockedRig(t, "version: 1")
	defer g.Close()
	for _, settings := range []string{"max_bytes: 1MB", "max_bytes: 2MB"} {
		g.update(issuer.Section() + billing.Section("timeout: 1h, "+settings) + "limits: [{name: a, key: [jwt.sub, customer.id], rate: 9/s}]")
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		g.Check(ctx, nil, requestOf(apiKey("k")+" "+bearer(issuer.Token("ann", nil))))
		cancel()
		g.update("version: 1")
	}
	g.update(issuer.Section() + perSubject)
}

func TestIgnoreCaseJoinsTheSpellingsOfAKey(t *testing.T) {
	onBothStores(t, `
limits:
  - name: logins
    key: email
    ignore_case: true
    rate: 5/hour
    overrides: [{match: {email: Root@*}, rate: 1/hour}]
  - {name: exact, key: email, rate: 50/hour}`, func(t *testing.T, g *rig) {
		for i, email := range []string{"sök@x.example", "SÖK@X.example", " Sök@x.example\t", "ſö\u212a@x.example", "\uff53o\u0308k@x.example" + strings.Repeat(" ", 2000)} {
			d := stages["Enter"](g, headgate.Request{Attributes: policy.Map{"email": email}})
			if got, want := balances(d), fmt.Sprintf("logins=%d exact=49", 4-i); got != want {
				t.Errorf("%q left %q, want %q", email, got, want)
			}
		}
		g.mustAdmit("email=rOOt@x.example", 1, 3)
		key, err := g.Key("logins", attributes("email=Sök@X.EXAMPLE"))
		if err != nil || g.Reset(t.Context(), "logins", key) != nil {
			t.Fatal(err)
		}
		g.mustAdmit("email=sök@x.example", 5, 9)
	})
}
