package deploy

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/goccy/go-yaml"

	"github.com/headgate-go/headgate/internal/testkit/nodetest"
	"github.com/headgate-go/headgate/internal/testkit/redistest"
)

// everyFeature takes the URL of a server that answers everything with 404.
const everyFeature = `
jwt: [{issuer: "https://id.example", audience: shop, keys: "%[1]s/keys"}]
lookups: [{name: customer, key: header.x-api-key, url: "%[1]s/lookup"}]
limits:
  - {name: everyone, rate: 100/s}
  - {name: user, key: jwt.sub, rate: 100/s}
  - {name: plan, key: customer.id, rate: 100/s}
  - {name: retired, rate: 1/s, mode: "off"}
  - {name: keyless, key: header.x-never-sent, rate: 100/s}
shedding: {caller: [ip]}
hot_keys:
  - {name: all, shared: true}`

// requestsToFullNode is enough for a limit to be named as enforcing nothing.
const requestsToFullNode = 10

// fullNode starts a node that has every metric.
func fullNode(t *testing.T) *nodetest.Node {
	t.Helper()
	upstream := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(upstream.Close)
	node := nodetest.Start(t, fmt.Sprintf(everyFeature, upstream.URL), "--upstream", upstream.URL,
		"--redis", redistest.Start(t).URL(), "--zone=a", "--redis-zones=127.0.0.1=a",
		"--kv-upstream", redistest.Start(t).URL(), "--kv-listen", "127.0.0.1:0", "--access-log", filepath.Join(t.TempDir(), "access.log"))
	nodetest.Eventually(t, "the node has joined its fleet", func() bool { return node.Metrics()[`headgate_zone_nodes{zone="a"}`] == 1 })
	node.WaitLog("found the key-value store")
	for range requestsToFullNode {
		get(t, node.Proxy)
	}
	return node
}

// get returns status 0 if nothing listens yet.
func get(t *testing.T, url string) (status int, body []byte) {
	t.Helper()
	res, err := http.Get(url)
	if err != nil {
		return 0, nil
	}
	defer res.Body.Close()
	body, err = io.ReadAll(res.Body)
	check(t, err)
	return res.StatusCode, body
}

type query struct{ Expr, LegendFormat string }

// grafanaQueries includes the selectors that fill the dashboard's variables.
func grafanaQueries(t *testing.T) (queries []query) {
	t.Helper()
	var dashboard struct {
		Panels []struct {
			Type, Title string
			Targets     []query
		}
		Templating struct {
			List []struct{ Type, Query string }
		}
	}
	check(t, json.Unmarshal([]byte(nodetest.ReadFile(t, "deploy/grafana/headgate.json")), &dashboard))
	for _, panel := range dashboard.Panels {
		if queries = append(queries, panel.Targets...); len(panel.Targets) == 0 && panel.Type != "row" {
			t.Errorf("%s has no query", panel.Title)
		}
	}
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			queries = append(queries, query{
				found(t, `^label_values\((.*), \w+\)$`, variable.Query)[0],
				"{{" + found(t, `(\w+)\)$`, variable.Query)[0] + "}}",
			})
		}
	}
	return queries
}

type alert struct {
	Alert, Expr string
	Annotations map[string]string
}

func alerts(t *testing.T) []alert {
	t.Helper()
	var file struct{ Groups []struct{ Rules []alert } }
	check(t, yaml.Unmarshal([]byte(nodetest.ReadFile(t, "deploy/prometheus/alerts.yml")), &file))
	if len(file.Groups) != 1 || len(file.Groups[0].Rules) == 0 {
		t.Fatalf("got %+v", file)
	}
	return file.Groups[0].Rules
}

const metricName = `\b(?:up\b|(?:headgate|process|go)_\w+)`

func TestEveryQueryNamesAMetricThatExists(t *testing.T) {
	exists := map[string]bool{"up": true} // Prometheus's own
	for series := range fullNode(t).Metrics() {
		name, _, _ := strings.Cut(series, "{")
		exists[name] = true
	}
	queries := append(grafanaQueries(t), query{Expr: strings.Join(found(t, "`(headgate_[^`]*)`", nodetest.ReadFile(t, "docs/runbooks.md")), " ")})
	for _, a := range alerts(t) {
		queries = append(queries, query{Expr: a.Expr})
	}
	for _, q := range queries {
		for _, name := range found(t, "("+metricName+")", q.Expr) {
			if !exists[name] {
				t.Errorf("a node has no %s, which is in %s", name, q.Expr)
			}
		}
	}
}

func TestEveryAlertHasARunbookAndAUnitTest(t *testing.T) {
	runbooks, unitTests := nodetest.ReadFile(t, "docs/runbooks.md"), nodetest.ReadFile(t, "deploy/prometheus/alerts_test.yml")
	for _, a := range alerts(t) {
		if link := a.Annotations["runbook_url"]; !strings.HasSuffix(link, "/docs/runbooks.md#"+strings.ToLower(a.Alert)) {
			t.Errorf("%s links to %q", a.Alert, link)
		}
		if !strings.Contains(runbooks, "\n## "+a.Alert+"\n") {
			t.Errorf("%s has no runbook", a.Alert)
		}
		if !strings.Contains(unitTests, "alertname: "+a.Alert+"\n") {
			t.Errorf("%s has no unit test", a.Alert)
		}
	}
}
