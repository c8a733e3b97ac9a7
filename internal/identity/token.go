package identity

import (
	"context"
	"log/slog"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/go-json-experiment/json"

	"github.com/headgate-go/headgate/internal/bounded"
	"github.com/headgate-go/headgate/policy"
)

const (
	// maxTokenBytes is four times what most servers allow a header.
	maxTokenBytes = 32 << 10
	// validTokenBytes holds some 35,000 tokens of 1 KiB, with their claims.
	validTokenBytes    = 64 << 20
	rejectedTokenBytes = 4 << 20
	// recheckRejectedAfter is short, because a new key may make a token good.
	recheckRejectedAfter = time.Second
	// issuerClockAhead is allowed for, or a new token could be too new to count.
	issuerClockAhead = 30 * time.Second
)

// algorithms has neither "none" nor HMAC, with which a public key could be passed off as a secret.
var algorithms = []jose.SignatureAlgorithm{
	jose.RS256, jose.RS384, jose.RS512,
	jose.PS256, jose.PS384, jose.PS512,
	jose.ES256, jose.ES384, jose.ES512,
	jose.EdDSA,
}

var (
	notAToken     = result{why: "the token is not a JWT signed with RSA, ECDSA or EdDSA"}
	wrongIssuer   = result{why: "the token's iss is none of the policy's issuers"}
	wrongAudience = result{why: "the token's aud is not the policy's audience"}
	expired       = result{why: "the token has expired"}
	notYetValid   = result{why: "the token is not valid yet"}
	badSignature  = result{why: "none of the issuer's keys signed the token"}
	noKeys        = result{policy.Answer{Status: policy.Unavailable}, "the issuer's keys cannot be read, so the token itself is counted"}
)

type issuer struct {
	policy.JWT
	keys *keySource
}

// verifier checks the tokens that arrive in one attribute.
type verifier struct {
	from    string
	issuers []issuer
	now     func() time.Time
	log     *slog.Logger
	// Anybody can fill rejected, but only an issuer can fill valid.
	valid, rejected *bounded.Cache[checkedToken]
	counts          *tokenCounts
}

type tokenCounts struct{ valid, invalid, unchecked atomic.Uint64 }

// checkedToken is a result, and how long it holds.
type checkedToken struct {
	result
	// until is in seconds since the Unix epoch, as a token's times are.
	until float64
	// A valid token is checked again once source has other keys than these.
	source *keySource
	keys   *keySet
}

// newVerifier goes on with the counts of old, which may be nil.
func newVerifier(from string, issuers []issuer, old *verifier, o Options) *verifier {
	v := &verifier{
		from:     from,
		issuers:  issuers,
		now:      o.Now,
		log:      o.Logger,
		valid:    bounded.New[checkedToken](validTokenBytes),
		rejected: bounded.New[checkedToken](rejectedTokenBytes),
		counts:   new(tokenCounts),
	}
	if old != nil {
		v.counts = old.counts
	}
	return v
}

func (v *verifier) seconds() float64 { return float64(v.now().UnixMilli()) / 1000 }

// cached returns pending unless the token's result is known without work.
func (v *verifier) cached(token string) result {
	if len(token) > maxTokenBytes || strings.Count(token, ".") != 2 {
		return notAToken
	}
	if t, ok := v.valid.Get(token); ok && v.seconds() < t.until && t.source.current.Load() == t.keys {
		return t.result
	}
	if t, ok := v.rejected.Get(token); ok && v.seconds() < t.until {
		return t.result
	}
	return pending
}

// verify checks a token and keeps it. It may wait for an issuer's keys.
func (v *verifier) verify(ctx context.Context, token string) result {
	t := v.check(ctx, token)
	size := int(unsafe.Sizeof(t)) + fieldBytes(t.Fields)
	switch t.Status {
	case policy.Known:
		v.counts.valid.Add(1)
		v.valid.Put(token, t, size)
		return t.result
	case policy.Unavailable:
		v.counts.unchecked.Add(1)
	default:
		if v.counts.invalid.Add(1) == missesToWarn && v.counts.valid.Load() == 0 {
			v.log.Warn("no token has been valid yet, so limits on jwt attributes enforce nothing", "from", v.from, "last_cause", t.why)
		}
	}
	// A request that gave up waiting for keys says nothing about the next.
	if ctx.Err() == nil {
		t.until = v.seconds() + recheckRejectedAfter.Seconds()
		v.rejected.Put(token, t, size)
	}
	return t.result
}

// registeredClaims are those that decide whether a token is good.
type registeredClaims struct {
	Issuer    string       `json:"iss"`
	Audience  jwt.Audience `json:"aud"`
	Expires   *float64     `json:"exp"`
	NotBefore *float64     `json:"nbf"`
}

// check looks at the claims before the signature, which costs far more and may need a fetch.
func (v *verifier) check(ctx context.Context, text string) checkedToken {
	token, err := parseToken(text)
	var claims registeredClaims
	if err != nil || json.Unmarshal(token.UnsafePayloadWithoutVerification(), &claims) != nil {
		return checkedToken{result: notAToken}
	}
	closest := wrongIssuer
	for _, i := range v.issuers {
		if i.Issuer != claims.Issuer {
			continue
		}
		t := i.check(ctx, token, &claims, v.seconds())
		if t.Status == policy.Known {
			return t
		}
		if closest.Status != policy.Unavailable {
			closest = t.result
		}
	}
	return checkedToken{result: closest}
}

func (i issuer) check(ctx context.Context, token signedToken, claims *registeredClaims, now float64) checkedToken {
	until := math.Inf(1)
	if claims.Expires != nil {
		until = *claims.Expires + i.Leeway.Seconds()
	}
	switch {
	case len(i.Audience) > 0 && !slices.ContainsFunc(i.Audience, claims.Audience.Contains):
		return checkedToken{result: wrongAudience}
	case now >= until:
		return checkedToken{result: expired}
	case claims.NotBefore != nil && *claims.NotBefore > now+max(i.Leeway, issuerClockAhead).Seconds():
		return checkedToken{result: notYetValid}
	}
	keys, failure := i.checkSignature(ctx, token)
	if keys == nil {
		return checkedToken{result: failure}
	}
	fields, err := parseFields(token.UnsafePayloadWithoutVerification())
	if err != nil {
		return checkedToken{result: notAToken}
	}
	return checkedToken{result{Answer: policy.Answer{Status: policy.Known, Fields: fields}}, until, i.keys, keys}
}

// checkSignature returns the keys of which one signed the token, or else why there are none.
func (i issuer) checkSignature(ctx context.Context, token signedToken) (*keySet, result) {
	keys := i.keys.current.Load()
	signed, named := keys.verify(token)
	if signed {
		return keys, result{}
	}
	if named {
		return nil, badSignature
	}
	upToDate := i.keys.refresh(ctx)
	if newer := i.keys.current.Load(); newer != keys {
		if signed, _ := newer.verify(token); signed {
			return newer, result{}
		}
	}
	if upToDate {
		return nil, badSignature
	}
	return nil, noKeys
}
