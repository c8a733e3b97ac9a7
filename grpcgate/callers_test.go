package grpcgate_test

import (
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/headgate-go/headgate/grpcgate"
	"github.com/headgate-go/headgate/internal/testkit/callertest"
)

func TestTokensAndLookupsComeFromMetadata(t *testing.T) {
	issuer, billing := callertest.NewIssuer(t), callertest.NewBilling(t)
	billing.Set("first", `{"id": 1, "rate": "2/hour"}`)
	billing.Set("second", `{"id": 1, "rate": "2/hour"}`)
	n := serve(t, issuer.Section()+billing.Section("timeout: 10s")+`
limits:
  - {name: user, key: jwt.sub, rate: 1/hour}
  - {name: plan, key: customer.id, rate: 1/hour, rate_from: customer.rate}`, grpcgate.Options{})
	n.expect(codes.OK, "Get", "", "authorization", "Bearer "+issuer.Token("ann", nil))
	n.expect(codes.ResourceExhausted, "Get", "", "authorization", "Bearer "+issuer.Token("ann", nil))
	n.expect(codes.OK, "Get", "", "authorization", "Bearer "+issuer.Token("bob", nil))
	n.expect(codes.OK, "Get", "", "x-api-key", "first")
	n.expect(codes.OK, "Get", "", "x-api-key", "second")
	n.expect(codes.ResourceExhausted, "Get", "", "x-api-key", "first")
}
