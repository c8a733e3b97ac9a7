// Package callertest has stand-ins for an issuer of tokens and a billing service.
// It signs with the standard library, so it shares no code with what it tests.
package callertest

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// Audience is the aud of an Issuer's tokens.
const Audience = "shop"

// Claims are the payload of a token.
type Claims = map[string]any

// Encode returns one part of a token.
func Encode(part []byte) string { return base64.RawURLEncoding.EncodeToString(part) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Key is a private key.
type Key struct {
	ID, Algorithm string
	signer        crypto.Signer
}

// NewKey returns a key for RS256, PS256, ES256 or EdDSA.
func NewKey(id, algorithm string) Key {
	k := Key{ID: id, Algorithm: algorithm}
	switch algorithm {
	case "ES256":
		k.signer = must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	case "EdDSA":
		k.signer = ed25519.NewKeyFromSeed([]byte(rand.Text() + "padded"))
	default:
		k.signer = must(rsa.GenerateKey(rand.Reader, 2048))
	}
	return k
}

// Sign returns a token.
func (k Key) Sign(claims Claims) string {
	header := fmt.Sprintf(`{"alg":%q,"typ":"JWT","kid":%q}`, k.Algorithm, k.ID)
	text := Encode([]byte(header)) + "." + Encode(must(json.Marshal(claims)))
	digest := sha256.Sum256([]byte(text))
	var signature []byte
	switch k.Algorithm {
	case "ES256":
		r, s, _ := ecdsa.Sign(rand.Reader, k.signer.(*ecdsa.PrivateKey), digest[:])
		signature = append(r.FillBytes(make([]byte, 32)), s.FillBytes(make([]byte, 32))...)
	case "EdDSA":
		signature = must(k.signer.Sign(nil, []byte(text), crypto.Hash(0)))
	case "PS256":
		signature = must(k.signer.Sign(rand.Reader, digest[:], &rsa.PSSOptions{SaltLength: rsa.PSSSaltLengthEqualsHash, Hash: crypto.SHA256}))
	default:
		signature = must(k.signer.Sign(rand.Reader, digest[:], crypto.SHA256))
	}
	return text + "." + Encode(signature)
}

// PEM returns the public key.
func (k Key) PEM() string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: must(x509.MarshalPKIXPublicKey(k.signer.Public()))}))
}

// JWK returns the public key.
func (k Key) JWK() string {
	var members string
	switch public := k.signer.Public().(type) {
	case *ecdsa.PublicKey:
		point := must(public.Bytes())
		members = fmt.Sprintf(`"kty": "EC", "crv": "P-256", "x": %q, "y": %q`, Encode(point[1:33]), Encode(point[33:]))
	case ed25519.PublicKey:
		members = fmt.Sprintf(`"kty": "OKP", "crv": "Ed25519", "x": %q`, Encode(public))
	case *rsa.PublicKey:
		members = fmt.Sprintf(`"kty": "RSA", "e": "AQAB", "n": %q`, Encode(public.N.Bytes()))
	}
	return fmt.Sprintf(`{"kid": %q, "alg": %q, "use": "sig", %s}`, k.ID, k.Algorithm, members)
}

// JWKS returns the public keys as a set.
func JWKS(keys ...Key) string {
	var members []string
	for _, k := range keys {
		members = append(members, k.JWK())
	}
	return "{\"keys\": [\n" + strings.Join(members, ",\n") + "\n]}\n"
}

// Issuer serves a discovery document, and its keys at /jwks.json.
type Issuer struct {
	URL string
	// Key is the one that it starts with.
	Key Key
	// Down makes it answer 503.
	Down atomic.Bool
	// Fetches counts the requests for its keys.
	Fetches   atomic.Int64
	published atomic.Pointer[string]
}

// NewIssuer starts an issuer, which ends with the test.
func NewIssuer(t testing.TB) *Issuer {
	i := &Issuer{Key: NewKey("first", "ES256")}
	i.Publish(i.Key)
	server := httptest.NewServer(http.HandlerFunc(i.serve))
	t.Cleanup(server.Close)
	i.URL = server.URL
	return i
}

func (i *Issuer) serve(w http.ResponseWriter, r *http.Request) {
	switch {
	case i.Down.Load():
		w.WriteHeader(http.StatusServiceUnavailable)
	case r.URL.Path == "/.well-known/openid-configuration":
		fmt.Fprintf(w, `{"issuer": "http://%s", "jwks_uri": "http://%[1]s/jwks.json"}`, r.Host)
	case r.URL.Path == "/jwks.json":
		i.Fetches.Add(1)
		fmt.Fprint(w, *i.published.Load())
	default:
		http.NotFound(w, r)
	}
}

// Publish replaces the issuer's keys.
func (i *Issuer) Publish(keys ...Key) { i.published.Store(new(JWKS(keys...))) }

// Section returns a policy's jwt section for the issuer.
func (i *Issuer) Section() string {
	return fmt.Sprintf("jwt: [{issuer: %q, audience: %s}]\n", i.URL, Audience)
}

// Claims returns good claims for a subject, with any of them replaced.
func (i *Issuer) Claims(subject string, replaced Claims) Claims {
	claims := Claims{"iss": i.URL, "aud": Audience, "sub": subject, "exp": time.Now().Add(time.Hour).Unix()}
	maps.Copy(claims, replaced)
	return claims
}

// Token returns Claims, signed with Key.
func (i *Issuer) Token(subject string, replaced Claims) string {
	return i.Key.Sign(i.Claims(subject, replaced))
}
