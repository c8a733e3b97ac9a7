package xds

import (
	"net/http"
	"strings"
	"testing"
	"time"

	rulespb "github.com/envoyproxy/go-control-plane/ratelimit/config/ratelimit/v3"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/headgate-go/headgate/internal/testkit/certtest"
	"github.com/headgate-go/headgate/internal/testkit/nodetest"
)

func TestNewRulesApplyWithinASecondAndKeepTheirCounts(t *testing.T) {
	t.Parallel()
	c, p := startBoth(t, 2)
	p.expect("ann", "OK 1 of 2", "OK 0 of 2", "OVER_LIMIT 0 of 2")

	published := time.Now()
	c.publish("2", perUser(10))
	c.awaitACK("2")
	took := time.Since(published)
	t.Logf("in force after %v", took)
	if took > time.Second {
		t.Error("that is more than a second")
	}
	p.expect("ann", "OK 6 of 10")

	c.publish("3")
	c.awaitACK("3")
	p.expect("ann", "OK 0 of 0")
	contains(t, p.log.String(), "the control plane has no rules")
}

func TestABadSnapshotChangesNothingAndItsNACKNamesTheFault(t *testing.T) {
	t.Parallel()
	c, p := startBoth(t, 3)
	p.expect("ann", "OK 2 of 3")

	unitless := &rulespb.RateLimitConfig{Name: "other", Domain: "mail", Descriptors: []*rulespb.RateLimitDescriptor{
		{Key: "fine"}, {Key: "sender", RateLimit: &rulespb.RateLimitPolicy{RequestsPerUnit: 5}},
	}}
	c.publish("2", perUser(100), unitless)
	nodetest.Eventually(t, "a NACK", func() bool {
		r, _ := c.last()
		return r.ErrorDetail != nil
	})
	nack, before := c.last()
	if want := `resource "other", descriptor "mail.sender": a rate limit needs a unit, or unlimited: true`; nack.ErrorDetail.Message != want || nack.VersionInfo != "1" {
		t.Errorf("got %v\nwant version 1 and %s", nack, want)
	}
	p.expect("ann", "OK 1 of 3")

	// The server answers each NACK with the same snapshot.
	began := time.Now()
	time.Sleep(time.Second)
	if _, after := c.last(); after-before > int(time.Since(began)/(300*time.Millisecond))+2 {
		t.Errorf("%d NACKs in %v", after-before, time.Since(began))
	}
	contains(t, p.scrape(), "ratelimit_service_config_load_error 1\n")
	if n := strings.Count(p.log.String(), "rejected the control plane's rules"); n != 1 {
		t.Errorf("the fault is logged %d times", n)
	}

	c.publish("3", perUser(100))
	c.awaitACK("3")
	p.expect("ann", "OK 97 of 100")
}

func TestLimitsHoldWhileTheControlPlaneIsAway(t *testing.T) {
	t.Parallel()
	c, p := startBoth(t, 2)
	c.stop()
	nodetest.Eventually(t, "the loss is logged", func() bool { return strings.Contains(p.log.String(), "no rules can come from the control plane") })
	p.expect("ann", "OK 1 of 2", "OK 0 of 2", "OVER_LIMIT 0 of 2")
	if status := p.health(); status != http.StatusOK {
		t.Errorf("the health check gives %d", status)
	}

	// It comes back under a new authority, and numbers its snapshots from 1 again.
	renewed := certtest.NewAuthority(t)
	p.mountSecret(renewed)
	c = startControlPlane(t, c.address, renewed)
	c.publish("1", perUser(10))
	c.awaitACK("1")
	nodetest.Eventually(t, "the listener has the new certificate", func() bool { return strings.HasPrefix(p.ask("bob"), "OK") })
	p.expect("ann", "OK 6 of 10")
}

func TestANodeWithoutRulesIsHealthyOnlyIfForced(t *testing.T) {
	t.Parallel()
	for forced, want := range map[string]int{"true": http.StatusOK, "false": http.StatusInternalServerError} {
		t.Run(forced, func(t *testing.T) {
			t.Parallel()
			ca := certtest.NewAuthority(t)
			address := freeAddress(t)
			p := startPod(t, address, ca, "FORCE_START_WITHOUT_INITIAL_CONFIG="+forced)
			if status := p.health(); status != want {
				t.Errorf("the health check gives %d, want %d", status, want)
			}
			contains(t, p.ask("ann"), "no rate limit configuration is loaded")

			c := startControlPlane(t, address, ca)
			c.publish("1", perUser(2))
			c.awaitACK("1")
			p.expect("ann", "OK 1 of 2")
			if status := p.health(); status != http.StatusOK {
				t.Errorf("with rules, the health check gives %d", status)
			}
		})
	}
}

func TestAControlPlaneOfAnotherNameIsNotBelieved(t *testing.T) {
	t.Parallel()
	ca := certtest.NewAuthority(t)
	c := startControlPlane(t, freeAddress(t), ca)
	c.publish("1", perUser(2))
	p := startPod(t, c.address, ca, "CONFIG_GRPC_XDS_SERVER_TLS_SAN=another")
	nodetest.Eventually(t, "the cause is logged", func() bool { return strings.Contains(p.log.String(), "not another") })
	contains(t, p.ask("ann"), "no rate limit configuration is loaded")
}

func TestTheNodeIntroducesItselfAsItsVariablesSay(t *testing.T) {
	t.Parallel()
	c, _ := startBoth(t, 2, "CONFIG_GRPC_XDS_NODE_METADATA=zone=a,tier=b=c", "CONFIG_GRPC_XDS_CLIENT_ADDITIONAL_HEADERS=authorization:Bearer t,x-b:2")
	r, _ := c.last()
	if got := r.Node.Metadata.AsMap(); got["zone"] != "a" || got["tier"] != "b=c" {
		t.Errorf("the node's metadata is %v", got)
	}
	if got := c.headers.Get("authorization"); len(got) != 1 || got[0] != "Bearer t" {
		t.Errorf("the stream's headers are %v", c.headers)
	}
}

func TestFieldsNewerThanTheGeneratedTypesAreReadOrReported(t *testing.T) {
	t.Parallel()
	c, p := startBoth(t, 2)
	rules := perUser(2)
	var newer []byte
	for _, field := range []protowire.Number{7, 99} { // quota_mode, and one yet to come
		newer = protowire.AppendVarint(protowire.AppendTag(newer, field, protowire.VarintType), 1)
	}
	rules.Descriptors[0].Descriptors[0].ProtoReflect().SetUnknown(newer)
	c.publish("2", rules)
	c.awaitACK("2")
	_, listed := get("http://" + p.debug + "/rlconfig")
	contains(t, listed, "quota_mode: true")
	nodetest.Eventually(t, "the other is logged", func() bool { return strings.Contains(p.log.String(), "ignoring field 99") })
}
