//go:build tools

package browser

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"

	"github.com/headgate-go/headgate/internal/testkit/nodetest"
	"github.com/headgate-go/headgate/internal/testkit/redistest"
)

func TestLookupsAndTokenKeysAreShownForTheFleet(t *testing.T) {
	t.Parallel()
	billing := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/lookup" {
			w.WriteHeader(http.StatusInternalServerError)
		}
		fmt.Fprint(w, `{"id": "42", "rate": "2/h", "tier": "pro"}`)
	}))
	defer billing.Close()
	nodes := startFleet(t, 2, fmt.Sprintf(`
jwt: [{issuer: "https://id.example", audience: shop, keys: "%[1]s/keys"}]
lookups: [{name: customer, key: header.x-api-key, url: "%[1]s/lookup"}]
limits:
  - {name: user, key: jwt.sub, rate: 10/s, consistency: eventual}
  - {name: plan, key: customer.id, rate: 60/h, rate_from: customer.rate}
  - {name: monthly, key: customer.id, rate: 1M/month, time_zone: Asia/Tokyo, overrides: [{match: {customer.id: "42"}, rate: 2M/month}]}
  - {name: budget, key: customer.id, rate: 8000/min, unit: total_tokens}`, billing.URL), redistest.Start(t).URL())
	check(t, nodes[0], 5, "header.x-api-key", "sk_acme")

	page := openDashboard(t, nodes[1].Admin)
	page.matches("#backends", `customer lookup up .*1 .*https://id.example token keys down`)
	page.shows("#warnings", "The key set of https://id.example is down for 2 nodes")
	page.shows("#limits", "eventual", "or customer.rate", "Asia/Tokyo", "in total_tokens")
	page.search("42")
	page.matches("#found", `customer.id=42 .* plan 2/hour from: .*, as at the last denial 0 .*rate limited.* monthly .* from: policy override 1 1,999,998 `)
	page.search("43")
	page.shows("#found", "jwt.sub or customer.id=43", "uncertain", "other numbers")
	page.screenshot("backends")
}

func TestTheKeyValueGatewaysShardsAreShownWithOneDown(t *testing.T) {
	t.Parallel()
	store := redistest.StartCluster(t, 3, 0)
	address := net.JoinHostPort("127.0.0.1", strconv.Itoa(redistest.Port(t)))
	node := nodetest.Start(t, "shedding: {caller: user}", "--kv-upstream", store.URL(), "--kv-listen", address)
	client, err := net.Dial("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	readKeys := func() {
		for i := range 20 {
			fmt.Fprintf(client, "GET key-%d\r\n", i)
		}
	}
	page := openDashboard(t, node.Admin)
	page.shows("#backends", "cluster key-value store · 1 client up")
	readKeys()
	lost := store.Primaries[0]
	page.shows("#groups", lost.Addr())

	lost.Kill()
	readKeys()
	page.shows("#backends", lost.Addr()+" key-value shard down", store.Primaries[1].Addr()+" key-value shard up")
	page.shows("#warnings", "Key-value shard at "+lost.Addr()+" is down")
	page.screenshot("kv")
}
