package kv

import (
	"fmt"
	"testing"

	"github.com/headgate-go/headgate/internal/testkit/callertest"
	"github.com/headgate-go/headgate/internal/testkit/redistest"
)

func TestALookupGivesAUserItsPlan(t *testing.T) {
	t.Parallel()
	store, billing := redistest.Start(t), callertest.NewBilling(t)
	addUser(store, "checkout")
	billing.Set("checkout", `{"team": "shop", "rate": "3/hour"}`)
	node := gateway(t, fmt.Sprintf(`
lookups: [{name: owner, key: user, url: %q, timeout: 10s}]
limits: [{name: plan, key: owner.team, rate: 1/hour, rate_from: owner.rate}]`, billing.URL), store.URL())
	const denied = " => -THROTTLED by limit plan;..."
	dialAs(t, node.KV, "checkout").pipeline("INCR n => :1", "INCR n => :2", "INCR n => :3", "INCR n"+denied)
	dial(t, node.KV).pipeline("INCR n => :4", "INCR n"+denied)
}
