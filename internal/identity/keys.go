package identity

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxKeys bounds the work for a token that names no key, which is tried against all.
const maxKeys = 128

var (
	errNotKeys    = errors.New(`expected a JWKS, which is {"keys": [...]}, or public keys in PEM, which start with -----BEGIN`)
	errPrivateKey = errors.New("this is a private key; give only the public one, as printed by: openssl pkey -pubout -in FILE")
	errKeyType    = errors.New("only RSA, ECDSA and Ed25519 public keys are supported, and no shared secrets")
)

// keySet is an issuer's public keys at one time. It is never modified.
type keySet struct {
	keys []jose.JSONWebKey
	// text is what they were read from.
	text []byte
}

// parseKeys reads a JWKS, a single JWK, or PEM, in UTF-8 or in UTF-16 with a byte order mark.
func parseKeys(text []byte) (*keySet, error) {
	decoded, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	if err != nil {
		return nil, errNotKeys
	}
	parse := parsePEM
	if bytes.HasPrefix(bytes.TrimSpace(decoded), []byte("{")) {
		parse = parseJWKS
	}
	keys, err := parse(decoded)
	switch {
	case err != nil:
		return nil, err
	case len(keys) > maxKeys:
		return nil, fmt.Errorf("there are %d keys, and the most is %d", len(keys), maxKeys)
	}
	return &keySet{keys, text}, nil
}

// parseJWKS leaves out the keys that cannot verify a signature, as RFC 7517 asks.
func parseJWKS(text []byte) (keys []jose.JSONWebKey, err error) {
	var set struct {
		Keys []jsontext.Value `json:"keys"`
		Type string           `json:"kty"`
	}
	if err := json.Unmarshal(text, &set); err != nil {
		return nil, fmt.Errorf("not a valid JWKS: %w", err)
	}
	if set.Type != "" {
		set.Keys = []jsontext.Value{text}
	}
	var unusable error
	for _, member := range set.Keys {
		if key, err := parseJWK(member); err != nil {
			unusable = fmt.Errorf("no key in the JWKS is usable: %w", err)
		} else {
			keys = append(keys, key)
		}
	}
	if len(keys) == 0 {
		return nil, cmp.Or(unusable, errNotKeys)
	}
	return keys, nil
}

func parseJWK(text []byte) (key jose.JSONWebKey, err error) {
	var members map[string]jsontext.Value
	if json.Unmarshal(text, &members) != nil {
		return key, errNotKeys
	}
	// Certificates add nothing to a key that is trusted already, and the library
	// refuses a key whose thumbprint is spelled as some issuers spell it.
	for _, name := range []string{"x5c", "x5t", "x5t#S256", "x5u"} {
		delete(members, name)
	}
	if text, err = json.Marshal(members); err != nil {
		return key, err
	}
	switch err := key.UnmarshalJSON(text); {
	case err != nil:
		return key, err
	case members["d"] != nil:
		return key, errPrivateKey
	case key.Use != "" && key.Use != "sig":
		return key, errors.New(`its "use" is not "sig"`)
	}
	return key, checkKeyType(key.Key)
}

func parsePEM(text []byte) (keys []jose.JSONWebKey, err error) {
	// A key that was pasted from YAML or from mail is often indented.
	var lines []byte
	for line := range bytes.Lines(text) {
		lines = append(append(lines, bytes.TrimSpace(line)...), '\n')
	}
	for block, rest := pem.Decode(lines); block != nil; block, rest = pem.Decode(rest) {
		key, err := parseBlock(block)
		if err == nil {
			err = checkKeyType(key)
		}
		if err != nil {
			return nil, fmt.Errorf("PEM block %d: %w", len(keys)+1, err)
		}
		keys = append(keys, jose.JSONWebKey{Key: key})
	}
	switch {
	case len(keys) < bytes.Count(lines, []byte("-----BEGIN")):
		return nil, errors.New("a PEM block is damaged; it needs its BEGIN and END lines, with only base64 between them")
	case len(keys) == 0:
		return nil, errNotKeys
	}
	return keys, nil
}

func parseBlock(block *pem.Block) (crypto.PublicKey, error) {
	switch {
	case strings.Contains(block.Type, "PRIVATE"):
		return nil, errPrivateKey
	case block.Type == "RSA PUBLIC KEY":
		return x509.ParsePKCS1PublicKey(block.Bytes)
	case block.Type == "CERTIFICATE":
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, err
		}
		return certificate.PublicKey, nil
	}
	return x509.ParsePKIXPublicKey(block.Bytes)
}

func checkKeyType(key crypto.PublicKey) error {
	switch key.(type) {
	case *rsa.PublicKey, *ecdsa.PublicKey, ed25519.PublicKey:
		return nil
	}
	return errKeyType
}

// verify reports whether one of the keys signed the token, and whether the token
// names one of them. If it does neither, the issuer may have a new key.
func (s *keySet) verify(token signedToken) (signed, named bool) {
	header := token.Signatures[0].Header
	for _, key := range s.keys {
		if key.KeyID != "" && header.KeyID != "" {
			if key.KeyID != header.KeyID {
				continue
			}
			named = true
		}
		if key.Algorithm != "" && key.Algorithm != header.Algorithm {
			continue
		}
		if token.isSignedBy(key.Key) {
			return true, named
		}
	}
	return false, named
}
