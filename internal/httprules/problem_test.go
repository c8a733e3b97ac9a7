package httprules

import (
	"encoding/json"
	"testing"
)

func FuzzTextIsWrittenAsEncodingJSONWritesIt(f *testing.F) {
	for _, seed := range []string{"", `"`, `the limit "a" is "b"`, `a"<\\`, "\u2028\xff\n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		want, _ := json.Marshal(text)
		if got := AppendJSON([]byte("["), text); string(got) != "["+string(want) {
			t.Errorf("got %s, want [%s", got, want)
		}
	})
}
