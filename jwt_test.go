package headgate_test

import (
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/internal/testkit/callertest"
	"github.com/headgate-go/headgate/internal/testkit/logtest"
	"github.com/headgate-go/headgate/internal/testkit/redistest"
	"github.com/headgate-go/headgate/policy"
)

const perSubject = "limits: [{name: user, key: jwt.sub, rate: 100/hour}]\n"

func bearer(token string) string { return "header.authorization=" + token }

// movableClock is the real time plus an offset, for tests that also use sockets.
type movableClock struct{ offset atomic.Int64 }

func (c *movableClock) now() time.Time          { return time.Now().Add(time.Duration(c.offset.Load())) }
func (c *movableClock) advance(d time.Duration) { c.offset.Add(int64(d)) }

func newClockedRig(t *testing.T, text string) (*rig, *movableClock) {
	clock := new(movableClock)
	return newRig(t, nil, text, headgate.Options{Now: clock.now, Logger: slog.New(slog.DiscardHandler)}), clock
}

// balances describes a decision as in "user=99 plan=denied".
func balances(d headgate.Decision) string {
	var parts []string
	for _, l := range d.Limits() {
		if l.Denied {
			parts = append(parts, l.Name+"=denied")
		} else {
			parts = append(parts, fmt.Sprintf("%s=%d", l.Name, l.Remaining))
		}
	}
	return strings.Join(parts, " ")
}

// mustLeave serves a request, and checks the balances that it leaves.
func (g *rig) mustLeave(request, want string) {
	g.t.Helper()
	if got := balances(g.serve(request, headgate.Usage{})); got != want {
		g.t.Fatalf("%.60s left %q, want %q", request, got, want)
	}
}

func TestTokensOfEachAlgorithmIdentifyTheirUser(t *testing.T) {
	t.Parallel()
	issuer := callertest.NewIssuer(t)
	var keys []callertest.Key
	for _, algorithm := range []string{"RS256", "PS256", "ES256", "EdDSA"} {
		keys = append(keys, callertest.NewKey(algorithm, algorithm))
	}
	issuer.Publish(keys...)
	g, _ := newClockedRig(t, issuer.Section()+perSubject)
	for i, key := range keys {
		g.mustLeave(bearer(key.Sign(issuer.Claims("ann", nil))), fmt.Sprint("user=", 99-i))
	}
	g.mustLeave(bearer(keys[0].Sign(issuer.Claims("bob", nil))), "user=99")
}

func TestBadTokensGiveNoAttributes(t *testing.T) {
	t.Parallel()
	issuer := callertest.NewIssuer(t)
	g, _ := newClockedRig(t, issuer.Section()+perSubject)
	good := issuer.Token("ann", nil)
	g.mustLeave(bearer(good), "user=99")

	parts := strings.Split(good, ".")
	withHeader := func(header string) string { return callertest.Encode([]byte(header)) + "." + parts[1] }
	withHMAC := func(secret string) string {
		text := withHeader(`{"alg":"HS256","kid":"first"}`)
		mac := hmac.New(sha256.New, []byte(secret))
		mac.Write([]byte(text))
		return text + "." + callertest.Encode(mac.Sum(nil))
	}
	forger := callertest.NewKey("first", "ES256")
	for name, token := range map[string]string{
		"forged":              forger.Sign(issuer.Claims("ann", nil)),
		"forged, new key id":  callertest.NewKey("other", "ES256").Sign(issuer.Claims("ann", nil)),
		"forged, no key id":   callertest.NewKey("", "ES256").Sign(issuer.Claims("ann", nil)),
		"another algorithm":   callertest.NewKey("first", "EdDSA").Sign(issuer.Claims("ann", nil)),
		"another payload":     parts[0] + "." + strings.Split(issuer.Token("bob", nil), ".")[1] + "." + parts[2],
		"expired":             issuer.Token("ann", callertest.Claims{"exp": time.Now().Unix() - 1}),
		"expiry is no number": issuer.Token("ann", callertest.Claims{"exp": "never"}),
		"not yet valid":       issuer.Token("ann", callertest.Claims{"nbf": time.Now().Unix() + 120}),
		"wrong audience":      issuer.Token("ann", callertest.Claims{"aud": []string{"bank"}}),
		"no audience":         issuer.Token("ann", callertest.Claims{"aud": nil}),
		"wrong issuer":        issuer.Token("ann", callertest.Claims{"iss": issuer.URL + "/"}),
		"unsigned":            withHeader(`{"alg":"none"}`) + ".",
		"signature removed":   parts[0] + "." + parts[1] + ".",
		"PEM as a secret":     withHMAC(issuer.Key.PEM()),
		"JWK as a secret":     withHMAC(issuer.Key.JWK()),
		"longer signature":    good + "A",
		"a fourth part":       good + ".A",
		"no token":            "a.b.c",
	} {
		for range 2 { // The second answer is from the cache.
			if d := g.serve(bearer(token), headgate.Usage{}); !d.Allowed || len(d.Limits()) > 0 {
				t.Errorf("%s: allowed is %v, with %q", name, d.Allowed, balances(d))
			}
		}
	}
	g.mustLeave(bearer(good), "user=98")
}

func TestEverySpellingOfATokenIsItsUser(t *testing.T) {
	t.Parallel()
	issuer := callertest.NewIssuer(t)
	keys := []callertest.Key{issuer.Key, callertest.NewKey("rsa", "RS256")}
	issuer.Publish(keys...)
	g, _ := newClockedRig(t, issuer.Section()+perSubject)
	for _, key := range keys {
		token := key.Sign(issuer.Claims(key.ID, nil))
		dot := strings.LastIndex(token, ".") + 1
		signed, signature := "Bearer "+token[:dot], token[dot:]
		for i, sent := range []string{
			token, "Bearer " + token, "bearer \t " + token, "JWT " + token, "Bearer Bearer " + token,
			signed + signature + " more", signed + signature + "==", signed + signature + "==more", signed + signature + ",more",
			signed + "~" + signature[:40] + "=" + signature[40:],
			signed + strings.NewReplacer("-", "+", "_", "/").Replace(signature),
		} {
			d := stages["Enter"](g, headgate.Request{Attributes: policy.Map{"header.Authorization": sent}})
			if want := fmt.Sprint("user=", 99-i); balances(d) != want {
				t.Fatalf("%q left %q, want %q", sent, balances(d), want)
			}
		}
	}
}

func TestACachedTokenEndsAtItsExpiry(t *testing.T) {
	t.Parallel()
	issuer := callertest.NewIssuer(t)
	g, clock := newClockedRig(t, issuer.Section()+perSubject)
	request := bearer(issuer.Token("ann", callertest.Claims{"exp": time.Now().Unix() + 20}))
	g.mustLeave(request, "user=99")
	g.mustLeave(request, "user=98")
	if checked := g.Stats().Callers.Tokens.Valid; checked != 1 {
		t.Errorf("the token was checked %d times", checked)
	}
	clock.advance(20 * time.Second)
	g.mustLeave(request, "")
	g.update(strings.Replace(issuer.Section(), "}", ", leeway: 1m}", 1) + perSubject)
	g.mustLeave(request, "user=97")
}

func TestClaimsWorkWhereverAnAttributeDoes(t *testing.T) {
	t.Parallel()
	issuer := callertest.NewIssuer(t)
	g, _ := newClockedRig(t, issuer.Section()+`
priorities: [{class: high, match: {jwt.roles: admin}}]
costs: [{base: 5, match: {"jwt.https://shop.example/heavy": true}}]
limits:
  - {name: org, key: jwt.org.id, rate: 10/hour, overrides: [{match: {jwt.roles: admin}, rate: 50/hour}]}
  - {name: budget, key: ip, rate: 100/hour, unit: request_units}
  - {name: vip, match: {priority: high}, rate: 7/hour}`)
	roles := []string{}
	for i := range 300 {
		roles = append(roles, fmt.Sprint("role", i))
	}
	admin := issuer.Token("ann", callertest.Claims{
		"org": callertest.Claims{"id": uint64(9007199254740993)}, "roles": append(roles, "admin"), "https://shop.example/heavy": true,
	})
	g.mustLeave("ip=1.1.1.1 "+bearer(admin), "org=49 budget=95 vip=6")
	g.mustLeave("ip=2.2.2.2 "+bearer(issuer.Token("bob", callertest.Claims{"org": callertest.Claims{"id": "b"}, "roles": roles})), "org=9 budget=99")

	key, err := g.Key("org", attributes("jwt.org.id=9007199254740993"))
	if err != nil {
		t.Fatal(err)
	}
	if err := g.Steer(headgate.Controls{Overrides: []headgate.Override{{Limit: "org", Key: key, Unlimited: true}}}); err != nil {
		t.Fatal(err)
	}
	g.mustLeave("ip=1.1.1.1 "+bearer(admin), "budget=90 vip=5")
}

func TestARequestCannotStateAClaimOrAField(t *testing.T) {
	t.Parallel()
	issuer, billing := callertest.NewIssuer(t), callertest.NewBilling(t)
	limits := `
limits:
  - {name: user, key: jwt.sub, rate: 10/hour, overrides: [{match: {jwt.tier: pro}, unlimited: true}]}
  - {name: plan, key: customer.id, rate: 10/hour, rate_from: customer.rate}`
	g, _ := newClockedRig(t, issuer.Section()+billing.Section("")+limits)
	g.mustLeave("jwt.sub=ann customer.id=42", "")
	g.mustLeave("jwt.tier=pro customer.rate=1000/hour header.x-api-key=k "+bearer(issuer.Token("ann", nil)), "user=9 plan=9")
	g.mustHave("jwt.sub=ann", 9) // An operator can.

	// Without those sections they are names like any other.
	g.update(limits)
	g.mustLeave("jwt.sub=bob customer.id=42", "user=9 plan=9")
}

func TestRotatedKeysApplyAtOnce(t *testing.T) {
	t.Parallel()
	issuer := callertest.NewIssuer(t)
	g, _ := newClockedRig(t, issuer.Section()+perSubject)
	old := bearer(issuer.Token("ann", nil))
	g.mustLeave(old, "user=99")
	next := callertest.NewKey("second", "EdDSA")
	issuer.Publish(next)
	g.mustLeave(bearer(next.Sign(issuer.Claims("ann", nil))), "user=98")
	g.mustLeave(old, "") // It was cached, but its key is withdrawn.
}

func TestUnknownKeyIDsCannotHammerTheIssuer(t *testing.T) {
	t.Parallel()
	issuer := callertest.NewIssuer(t)
	g, _ := newClockedRig(t, issuer.Section()+perSubject)
	forger := callertest.NewKey("", "EdDSA")
	start := time.Now()
	for i := range 500 {
		forger.ID = fmt.Sprint("invented-", i)
		g.mustLeave(bearer(forger.Sign(issuer.Claims("ann", nil))), "")
	}
	if fetches, most := issuer.Fetches.Load(), 3+int64(time.Since(start)/(5*time.Second)); fetches > most {
		t.Errorf("the keys were fetched %d times, want at most %d", fetches, most)
	}
}

func TestKeysStayInUseWhileTheIssuerIsDown(t *testing.T) {
	t.Parallel()
	issuer := callertest.NewIssuer(t)
	g, _ := newClockedRig(t, issuer.Section()+perSubject)
	g.mustLeave(bearer(issuer.Token("ann", nil)), "user=99")
	issuer.Down.Store(true)
	unchecked := bearer(callertest.NewKey("second", "ES256").Sign(issuer.Claims("ann", nil)))
	g.mustLeave(unchecked, "user=99")
	g.mustLeave(unchecked, "user=98")
	g.mustLeave(bearer(issuer.Token("ann", callertest.Claims{"jti": "new"})), "user=98")
	if s := g.Stats().Callers.Issuers[0]; !s.Failing || s.Keys != 1 {
		t.Errorf("the issuer's stats are %+v", s)
	}
}

func TestATokenIsCountedByItselfUntilTheIssuerFirstAnswers(t *testing.T) {
	t.Parallel()
	issuer := callertest.NewIssuer(t)
	issuer.Down.Store(true)
	g, _ := newClockedRig(t, issuer.Section()+
		"limits: [{name: user, key: jwt.sub, rate: 2/hour, overrides: [{match: {jwt.tier: pro}, rate: 100/hour}]}]")
	request := bearer(issuer.Token("ann", callertest.Claims{"tier": "pro"}))
	g.mustAdmit(request, 2, 5)
	g.mustLeave(bearer(issuer.Token("ann", callertest.Claims{"exp": 1})), "")
	issuer.Down.Store(false)
	redistest.Await(t, "the token is verified", func() bool { return balances(g.serve(request, headgate.Usage{})) == "user=99" })
}

func TestAKeyFileIsFoundBesideThePolicyAndFollowed(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	write := func(name, text string) {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	write("policy.yaml", "jwt: {issuer: shop-login, keys: keys.pem, from: cookie.session}\n"+perSubject)
	p, err := policy.Load(filepath.Join(dir, "policy.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	if _, err := headgate.New(p, headgate.Options{}); err == nil || !strings.Contains(err.Error(), "keys.pem") {
		t.Fatalf("without the file: %v", err)
	}

	first, second := callertest.NewKey("a", "ES256"), callertest.NewKey("b", "EdDSA")
	write("keys.pem", first.PEM())
	gate, err := headgate.New(p, headgate.Options{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	defer gate.Close()
	g := &rig{Gate: gate, t: t}
	claims := callertest.Claims{"iss": "shop-login", "sub": "ann"}
	g.mustLeave("cookie.session="+first.Sign(claims), "user=99")
	write("keys.pem", first.PEM()+second.PEM())
	redistest.Await(t, "the file is read again", func() bool { return g.Stats().Callers.Issuers[0].Keys == 2 })
	g.mustLeave("cookie.session="+second.Sign(claims), "user=98")
}

func TestAnIssuerThatNoTokenFitsIsLogged(t *testing.T) {
	t.Parallel()
	issuer := callertest.NewIssuer(t)
	var log logtest.Buffer
	g := newRig(t, nil, issuer.Section()+perSubject, headgate.Options{Logger: slog.New(slog.NewTextHandler(&log, nil))})
	for range 10 {
		g.mustLeave(bearer(issuer.Token("ann", callertest.Claims{"aud": "bank"})), "")
	}
	if got := log.String(); !strings.Contains(got, "aud is not the policy's audience") {
		t.Errorf("the log does not name the cause:\n%s", got)
	}
}
