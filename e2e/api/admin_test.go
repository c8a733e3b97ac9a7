package api

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/headgate-go/headgate/internal/testkit/nodetest"
	"github.com/headgate-go/headgate/internal/testkit/redistest"
)

const adminPolicy = `
limits:
  - {name: monthly, key: user, rate: 2/month, keep_usage: true}
  - {name: misspelled, key: usre, rate: 1/s}
shedding: {groups: [{name: reports, match: {path: /reports}}]}
hot_keys: [{name: pages, shared: true}]`

func TestTheAdminAPIIsAsDescribed(t *testing.T) {
	t.Parallel()
	doc, err := openapi3.NewLoader().LoadFromFile(nodetest.Path(t, "docs/openapi.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	for _, schema := range doc.Components.Schemas {
		if len(schema.Value.Properties) > 0 {
			schema.Value.AdditionalProperties.Has = new(false) // so that a field cannot go undescribed
		}
	}
	upstream := httptest.NewServer(http.NotFoundHandler())
	defer upstream.Close()
	node := nodetest.Start(t, adminPolicy, "--redis", redistest.Start(t).URL(), "--store-timeout", "5s", "--upstream", upstream.URL)
	decisions := client{t: t, url: node.API, doc: doc, header: http.Header{}}
	for range 60 {
		decisions.call(http.MethodPost, "/v1/check", `{"attributes": {"user": "ann"}}`)
	}

	called := map[*openapi3.Operation]bool{}
	call := func(method, target, body string) string {
		t.Helper()
		path, _, _ := strings.Cut(target, "?")
		operation := doc.Paths.Find(path).GetOperation(method)
		called[operation] = true
		if body != "" {
			conforms(t, target, operation.RequestBody.Value.Content, body)
		}
		request, _ := http.NewRequestWithContext(t.Context(), method, node.Admin+target, strings.NewReader(body))
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		answer, _ := io.ReadAll(response.Body)
		conforms(t, target, operation.Responses.Status(http.StatusOK).Value.Content, string(answer))
		return string(answer)
	}
	const ann = `"limit": "monthly", "attributes": {"user": "ann"}`
	call(http.MethodPost, "/v1/overrides", `{`+ann+`, "rate": "9/month", "ttl_ms": 60000}`)
	call(http.MethodPost, "/v1/mode", `{"name": "pages", "mode": "shadow", "note": "trial"}`)
	nodetest.Eventually(t, "the history has the traffic", func() bool { return strings.Contains(call(http.MethodGet, "/v1/history?node=all", ""), "limited") })
	for _, target := range []string{"/v1/status?node=all", "/v1/top", "/v1/audit", "/v1/overrides"} {
		call(http.MethodGet, target, "")
	}
	call(http.MethodPost, "/v1/find", `{"text": "ann"}`)
	call(http.MethodPost, "/v1/explain", `{"attributes": {"user": "ann"}}`)
	call(http.MethodPost, "/v1/usage", `{"limit": "monthly", "callers": [{"user": "ann"}]}`)
	call(http.MethodPost, "/v1/restore", call(http.MethodGet, "/v1/backup", ""))
	call(http.MethodPost, "/v1/reset", `{`+ann+`}`)
	call(http.MethodPost, "/v1/overrides/remove", `{`+ann+`}`)

	for path, item := range doc.Paths.Map() {
		for method, operation := range item.Operations() {
			if slices.Contains(operation.Tags, "admin") && !called[operation] {
				t.Errorf("%s %s was not tried", method, path)
			}
		}
	}
}

func conforms(t *testing.T, target string, content openapi3.Content, text string) {
	t.Helper()
	var value any
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%s: %v in %s", target, err, text)
	}
	if err := content.Get("application/json").Schema.Value.VisitJSON(value); err != nil {
		t.Errorf("%s is not as described: %v", target, err)
	}
}
