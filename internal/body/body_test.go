package body

import (
	"encoding/json"
	"mime/multipart"
	"net/url"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"

	"github.com/headgate-go/headgate/internal/header"
)

const (
	jsonType      = "application/json"
	formType      = "application/x-www-form-urlencoded"
	multipartType = "multipart/form-data; boundary=B"
)

func field(contentType, content, path string) Field {
	return Read(header.Map{"Content-Type": {contentType}}, []byte(content), []string{path})[0]
}

func encode(e encoding.Encoding, text string) string {
	encoded, _ := e.NewEncoder().String(text)
	return encoded
}

// parts makes a multipart body. Each part is what follows "form-data; ".
func parts(each ...string) string {
	const start = "--B\r\nContent-Disposition: form-data; "
	return start + strings.Join(each, "\r\n"+start) + "\r\n--B--\r\n"
}

func TestEverySpellingOfAFieldHasOneValue(t *testing.T) {
	const plain = `{"user":{"sk_id":42}}`
	for _, c := range []struct {
		contentType, content string
		optional             bool
	}{
		{jsonType, plain, false},
		{"", plain, false},
		{formType, plain, false},
		{"multipart/form-data", plain, false},
		{multipartType, plain, false},
		{"application/vnd.api+json; charset=UTF-8", "\ufeff \n" + plain, false},
		{"text/plain", encode(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), plain), false},
		{jsonType, encode(unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM), plain), false},
		{jsonType + "; charset=utf-16", encode(unicode.UTF16(unicode.BigEndian, unicode.UseBOM), plain), false},
		{jsonType, encode(utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM), plain), false},
		{jsonType, encode(utf32.UTF32(utf32.LittleEndian, utf32.UseBOM), plain), false},
		{jsonType, `{"pad":"` + strings.Repeat("x", 1<<20) + `","other":{"sk_id":1},"user":{"a":1,"a":2,"sk_id":"42"}}`, false},
		{jsonType, `{"\u0075ser":{"sk\u005fid":" \u0034\u0032\t"}}`, false},
		{jsonType, `{"user":{"sk_id":4.20e1}}`, false},
		{jsonType, `{"user":{"sk_id":42.00000000000000000001}}`, false},
		{jsonType, `{"user":{"sk_id":42,"skId":42}}`, false},
		{jsonType, `{"user":{"sk_id":42},"link":"/?a=1&user.sk_id=7"}`, false},
		{jsonType, `{"USER":{"ſ\u212a_ID":42}}`, true},
		{jsonType, `{"user":{"skId":42}}`, true},
		{jsonType, `{"user":{"sk_id\u0000x":42}}`, true},
		{formType, "a=100%&user[sk_id]=42", false},
		{formType, "a\x00=1&user[sk_id]=42", false},
		{formType, "\xff\xfe=1&user[sk_id]=42", false},
		{"text/plain", "%75ser.sk_id=+%342", false},
		{formType, "+user[sk.id]=42", true},
		{formType, "a=1&[user][sk_id]=42", true},
		{formType, "a=1;user[sk_id]=42", true},
		{formType, `{"a":"&user[sk_id]=42&"}`, true},
		{multipartType, parts("name=f; filename=\"a.txt\"\r\n\r\nuser.sk_id=7", "name=\"user[sk_id]\"\r\n\r\n42"), false},
		{multipartType + "=_Part_0.1", strings.ReplaceAll(parts("name=user.sk_id\r\n\r\n42"), "--B", "--B=_Part_0.1"), false},
		{"multipart/form-data; boundary===1==", strings.ReplaceAll(parts("name=user.sk_id\r\n\r\n42"), "--B", "--==1=="), false},
		{multipartType, parts("NAME=\"'User.sk_id'\"\r\n\r\n42"), true},
	} {
		got := field(c.contentType, c.content, "user.sk_id")
		if !slices.Equal(got.Values, []string{"42"}) || got.Optional != c.optional || got.Problem != "" {
			t.Errorf("%s %.80q: %+v", c.contentType, c.content, got)
		}
	}
}

func TestWhatServersReadDifferentlyIsAProblem(t *testing.T) {
	const good = "name=email\r\n\r\na"
	for _, c := range []struct{ contentType, content, problem string }{
		{jsonType, `{"email":"a","email":"a"}`, repeated},
		{jsonType, `{"email":"a","EMAIL":"b"}`, repeated},
		{jsonType, `{"email":"a","email":null}`, repeated},
		{jsonType, `{"email":["a"]}`, notScalar},
		{jsonType, `{"email":{"$gt":""}}`, notScalar},
		{jsonType, `[{"email":"a"},{"email":"b"}]`, inList},
		{jsonType, `{"email":"a"} {}`, "not valid JSON"},
		{jsonType, `{"email":"a",}`, "not valid JSON"},
		{jsonType, `email=a`, "not valid JSON"},
		{jsonType, `{"a":` + strings.Repeat("[", 100_000), "not valid JSON"},
		{"text/plain", `/**/{"email":"a"}`, "not valid JSON"},
		{"text/plain", "\f{'email':'a'}", "not valid JSON"},
		{jsonType + "; charset=utf-7", `{"+AGU-mail":"a"}`, "charset"},
		{formType + "; charset=utf-8; charset=ibm037", "a=b", "charset"},
		{formType, "email=a&Email=b", repeated},
		{formType, "email[]=a", notScalar},
		{formType, "email=a%zz", encoded},
		{multipartType, parts(good, good), repeated},
		{multipartType, parts("name=email; filename=a\r\n\r\na"), notScalar},
		{multipartType, parts("name=email\r\nContent-Transfer-Encoding: base64\r\n\r\nYQ=="), encoded},
		{multipartType, parts("name=email; name*=UTF-8''b\r\n\r\na"), "multipart"},
		{multipartType, parts("name=b; name=email\r\n\r\na"), "multipart"},
		{multipartType, parts("name=b\r\n\r\nb") + parts(good), "multipart"},
		{multipartType, parts("name=b\r\n\r\nb\n--B\nContent-Disposition: form-data; " + good), "multipart"},
		{multipartType, strings.TrimSuffix(parts(good), "--B--\r\n"), "multipart"},
		{multipartType + "=C", "--B=C\r\nContent-Disposition: form-data; name=b\r\n\r\n" + parts(good) + "--B=C--\r\n", "multipart"},
		{"multipart/form-data; xboundary=C; boundary=B", parts(good), "multipart"},
	} {
		if got := field(c.contentType, c.content, "email"); !strings.Contains(got.Problem, c.problem) {
			t.Errorf("%s %.80q: %+v, want %q", c.contentType, c.content, got, c.problem)
		}
	}
}

func TestOtherFieldsDoNotMatter(t *testing.T) {
	for _, c := range []struct{ contentType, content, path, want string }{
		{jsonType, `{"_id":{},"id":"a"}`, "id", "a"},
		{jsonType, `{"items":[{"id":"a"},{"id":true}]}`, "items.1.id", "true"},
		{jsonType, `{"id":null,"ids":[1]}`, "id", ""},
		{jsonType, `{"user":"a"}`, "user.id", ""},
		{jsonType, ``, "id", ""},
		{"image/png", "\x89PNG\r\n\x1a\n", "id", ""},
		{formType, "tags[]=1&tags[]=2&id.kind=b&id=%E9", "id", "é"},
	} {
		if got := field(c.contentType, c.content, c.path); strings.Join(got.Values, ",") != c.want || got.Problem != "" {
			t.Errorf("%q: %+v, want %q", c.content, got, c.want)
		}
	}
}

func TestNumbersHaveOneSpelling(t *testing.T) {
	for number, want := range map[string]string{
		"-0.0": "0", "1E+2": "100", "1200e-2": "12", "0.50": "0.5", "-5e-1": "-0.5", "1e999999999999": "+Inf", "1e100": "1e+100",
		"9007199254740993": "9007199254740993", "9007199254740993.0": "9007199254740993",
	} {
		if got := CanonicalNumber(number); got != want {
			t.Errorf("%s is %s, want %s", number, got, want)
		}
	}
}

// Whatever Go's own parsers find, Read finds too, or else refuses.
func FuzzNoServerSeesAnotherValue(f *testing.F) {
	for _, seed := range []string{`{"Key":"a"}`, `{"key":"a","x":"&key=b"}`, "k%65y=a&b=c;d", "\x00=&key=a", "\xff\xfe{\x00}\x00", parts("name=key\r\n\r\na")} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, content string) {
		check := func(contentType string, values ...string) {
			got := field(contentType, content, "key")
			for _, value := range values {
				value = trimPadding(value)
				if value != "" && utf8.ValidString(value) && got.Problem == "" && !slices.Contains(got.Values, value) {
					t.Errorf("%s: a server reads %q, and we read %+v", contentType, value, got)
				}
			}
		}
		var object struct{ Key string }
		_ = json.NewDecoder(strings.NewReader(content)).Decode(&object)
		for _, contentType := range []string{jsonType, formType, multipartType} {
			check(contentType, object.Key)
		}
		form, _ := url.ParseQuery(content)
		check(formType, form["key"]...)
		if form, err := multipart.NewReader(strings.NewReader(content), "B").ReadForm(1 << 30); err == nil {
			check(multipartType, form.Value["key"]...)
		}
	})
}
