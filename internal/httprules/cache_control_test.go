package httprules

import (
	"net/http"
	"testing"
	"time"

	"github.com/headgate-go/headgate/internal/header"
)

func TestHeadersBoundHowLongAResponseIsShared(t *testing.T) {
	now := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	in := func(d time.Duration) []string { return []string{now.Add(d).Format(http.TimeFormat)} }
	for _, tc := range []struct {
		header http.Header
		want   time.Duration
	}{
		{nil, unbounded},
		{http.Header{"Cache-Control": {`public,MAX-AGE="5"`}}, 5 * time.Second},
		{http.Header{"Cache-Control": {"max-age=60, s-maxage=2"}}, 2 * time.Second},
		{http.Header{"Cache-Control": {"s-maxage=60", "max-age=2"}}, time.Minute},
		{http.Header{"Cache-Control": {`max-age=2, x="a, s-maxage=60"`}}, 2 * time.Second},
		{http.Header{"Cache-Control": {"max-age=60"}, "Cdn-Cache-Control": {"max-age=2"}}, 2 * time.Second},
		{http.Header{"Cache-Control": {"max-age=99999999999999999999"}}, (1<<31 - 1) * time.Second},
		{http.Header{"Cache-Control": {"max-age=60"}, "Age": {"58"}}, 2 * time.Second},
		{http.Header{"Cache-Control": {"max-age=60"}, "Age": {"61"}}, 0},
		{http.Header{"Cache-Control": {"max-age=-1"}}, 0},
		{http.Header{"Cache-Control": {"max-age=soon"}}, 0},
		{http.Header{"Cache-Control": {`private="Set-Cookie, X"`}}, 0},
		{http.Header{"cache-control": {"public; no-store"}}, 0},
		{http.Header{"Pragma": {"no-cache"}}, 0},
		{http.Header{"Expires": {"0"}}, 0},
		{http.Header{"Expires": in(-time.Hour)}, 0},
		{http.Header{"Expires": in(2 * time.Second)}, 2 * time.Second},
		{http.Header{"Expires": in(time.Hour + time.Second), "Date": in(time.Hour)}, time.Second},
		{http.Header{"Expires": {"0"}, "Cache-Control": {"max-age=5"}}, 5 * time.Second},
	} {
		if got := max(ShareFor(http.StatusOK, header.Map(tc.header), now), 0); got != tc.want {
			t.Errorf("%v: %v, want %v", tc.header, got, tc.want)
		}
	}
}

func TestRequestsThatTheUpstreamCanTellApartAreDifferentVariants(t *testing.T) {
	seen := map[string]int{}
	for i, r := range []struct {
		header http.Header
		peer   string
	}{
		{nil, "192.0.2.1:1"},
		{nil, "192.0.2.2:1"},
		{http.Header{"A": {""}}, "192.0.2.1:1"},
		{http.Header{"A": {"x"}}, "192.0.2.1:1"},
		{http.Header{"B": {"x"}}, "192.0.2.1:1"},
		{http.Header{"A": {"x", "y"}}, "192.0.2.1:1"},
		{http.Header{"A": {`x""y`}}, "192.0.2.1:1"},
		{http.Header{"A": {"x"}, "B": {"y"}}, "192.0.2.1:1"},
		{http.Header{"A": {"x"}, "Connection": {"a"}}, "192.0.2.1:1"},
	} {
		v := (&Request{Rules: new(Rules), Header: header.Map(r.header), Peer: r.peer}).Variant("A,B,X-Forwarded-For")
		if j, ok := seen[v]; ok {
			t.Errorf("requests %d and %d are both %q", j, i, v)
		}
		seen[v] = i
	}
}

func TestEncodedBodyVariesByAcceptEncoding(t *testing.T) {
	if got := varyFields(header.Map{"Content-Encoding": {"gzip"}}); len(got) != 1 || got[0] != "Accept-Encoding" {
		t.Errorf("got %q", got)
	}
}

func FuzzNothingAroundPrivateMakesAResponseShareable(f *testing.F) {
	f.Add(`max-age=5, x="`, `", public`, "7")
	f.Fuzz(func(t *testing.T, before, after, age string) {
		h := header.Map{"Cache-Control": {before + ",private," + after}, "Age": {age}}
		if got := ShareFor(http.StatusOK, h, time.Now()); got > 0 {
			t.Errorf("shared for %v", got)
		}
		h.Set("Cache-Control", before+",max-age=5,"+after)
		if got := ShareFor(http.StatusOK, h, time.Now()); got > 5*time.Second && !hasDirective(h, "s-maxage") {
			t.Errorf("max-age=5 is shared for %v", got)
		}
	})
}
