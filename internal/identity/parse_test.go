package identity

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/text/encoding/unicode"

	"github.com/headgate-go/headgate/internal/testkit/callertest"
	"github.com/headgate-go/headgate/policy"
)

func TestKeyFilesAreReadAsEditorsSaveThem(t *testing.T) {
	key := callertest.NewKey("a", "ES256")
	utf16 := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder()
	mixed := `{"keys": [{"kty": "future"}, {"kty": "oct", "k": "c2VjcmV0"}, ` + strings.Replace(key.JWK(), "{", `{"x5t": "a=", `, 1) + "]}"
	for _, text := range []string{key.PEM(), callertest.JWKS(key), key.JWK(), mixed} {
		wide, _ := utf16.String(text)
		for name, saved := range map[string]string{
			"plain":    text,
			"CRLF":     strings.ReplaceAll(text, "\n", "\r\n"),
			"BOM":      "\ufeff" + text,
			"UTF-16":   wide,
			"indented": "\n  " + strings.ReplaceAll(text, "\n", " \n  "),
		} {
			if set, err := parseKeys([]byte(saved)); err != nil || len(set.keys) != 1 {
				t.Errorf("%s, %.20q: %v", name, text, err)
			}
		}
	}
}

func TestBadKeyFilesNameTheCause(t *testing.T) {
	key := callertest.NewKey("a", "ES256")
	for text, want := range map[string]string{
		"":                       "expected a JWKS",
		"a shared secret":        "expected a JWKS",
		`{"keys": []}`:           "expected a JWKS",
		`{"keys": [`:             "not a valid JWKS",
		key.PEM()[:80]:           "damaged",
		key.PEM() + "-----BEGIN": "damaged",
		`{"keys": [{"kty": "oct", "k": "c2VjcmV0"}]}`:      "no shared secrets",
		strings.ReplaceAll(key.PEM(), "PUBLIC", "PRIVATE"): "private key",
		strings.ReplaceAll(key.JWK(), `"sig"`, `"enc"`):    `"use"`,
	} {
		if _, err := parseKeys([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.30q: got %v, want %q", text, err, want)
		}
	}
}

func TestObjectsAndListsBecomeFields(t *testing.T) {
	fields, err := parseFields([]byte(`{"n": 1.50, "b": [2, [1]], "a": {"x": true, "y": null, "z": ""}, "o": [{"id": "\u00e9"}, {"id": "b"}]}`))
	if got, want := fmt.Sprint(fields), "[{a.x true} {b 2} {b 1} {n 1.5} {n 1.50} {o.id é} {o.id b}]"; err != nil || got != want {
		t.Errorf("got %s and %v, want %s", got, err, want)
	}
	for _, text := range []string{"", "[]", "null", `{"a": 1} {}`, `{"a": 1, "a": 2}`, `{"a": [1`, "<html>"} {
		if _, err := parseFields([]byte(text)); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func FuzzParseFields(f *testing.F) {
	f.Add([]byte(`{"b": [1, {"c": "d"}], "a": null}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		fields, err := parseFields(text)
		value := jsontext.Value(strings.TrimPrefix(string(text), "\ufeff"))
		if isObject := value.IsValid() && value.Kind() == '{'; isObject != (err == nil) {
			t.Fatalf("being an object is %v, but the error is %v", isObject, err)
		}
		for _, field := range fields {
			if !slices.Contains(policy.Answer{Fields: fields}.Named(field.Name), field) {
				t.Fatalf("%q cannot be found", field.Name)
			}
		}
	})
}
