package identity

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"encoding/base64"
	"strings"

	"github.com/go-jose/go-jose/v4"
)

// signedToken is a token that has been parsed, but not verified.
//
// A signature does not cover its own spelling, and many JWT libraries decode it
// leniently. A spelling that a service accepts must not make its caller anonymous.
type signedToken struct {
	*jose.JSONWebSignature
	// signature is as it was sent.
	signature string
}

// parseToken takes a text with two dots. It skips leading words, such as a second "Bearer".
func parseToken(text string) (signedToken, error) {
	end := strings.LastIndexByte(text, '.') + 1
	start := strings.LastIndexAny(text[:end], " \t") + 1
	parsed, err := jose.ParseSignedCompact(text[start:end], algorithms)
	return signedToken{parsed, text[end:]}, err
}

func (t signedToken) isSignedBy(key crypto.PublicKey) bool {
	t.Signatures[0].Signature = decodeSignature(t.signature, signatureSize(key))
	_, err := t.Verify(key)
	return err == nil
}

// decodeSignature takes both of base64's alphabets, and skips any other character. Such
// a character after a whole signature, as padding is, ends it.
func decodeSignature(text string, size int) []byte {
	whole := base64.RawURLEncoding.EncodedLen(size)
	digits := make([]byte, 0, whole)
	for _, c := range []byte(text) {
		if digit, ok := base64Digit(c); ok {
			digits = append(digits, digit)
		} else if len(digits) == whole {
			break
		}
	}
	signature, err := base64.RawURLEncoding.AppendDecode(nil, digits)
	if err != nil {
		return nil
	}
	return signature
}

func base64Digit(c byte) (digit byte, ok bool) {
	switch c {
	case '+', '-':
		return '-', true
	case '/', '_':
		return '_', true
	}
	return c, 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9'
}

// signatureSize is in bytes.
func signatureSize(key crypto.PublicKey) int {
	switch key := key.(type) {
	case *rsa.PublicKey:
		return key.Size()
	case *ecdsa.PublicKey:
		return 2 * ((key.Params().BitSize + 7) / 8)
	}
	return ed25519.SignatureSize
}
