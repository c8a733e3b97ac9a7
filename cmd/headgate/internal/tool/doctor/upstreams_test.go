package doctor

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"time"

	"github.com/headgate-go/headgate/policy"
)

func TestUnreachableReplicaIsAWarningAndUnreachableUpstreamAFailure(t *testing.T) {
	up, untrusted := httptest.NewServer(http.NotFoundHandler()), httptest.NewTLSServer(http.NotFoundHandler())
	defer up.Close()
	defer untrusted.Close()
	p, err := policy.Parse("p.yaml", fmt.Appendf(nil, "upstreams: [{name: a, match: {path: /a}, urls: [%s, %s]}, {name: b, urls: %[2]s}]", up.URL, untrusted.URL))
	if err != nil {
		t.Fatal(err)
	}
	var r report
	if err := r.checkUpstreams(t.Context(), p, 10*time.Second); err != nil {
		t.Fatal(err)
	}
	if !slices.EqualFunc(r.Findings, []level{ok, warning, failure}, func(f finding, want level) bool { return f.Level == want }) {
		t.Errorf("%+v", r.Findings)
	}
}
