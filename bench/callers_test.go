package bench

import (
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/internal/testkit/callertest"
	"github.com/headgate-go/headgate/policy"
)

const knownCallers = 1000

// The limits of the contenders in BenchmarkCallers, which differ in how they know the caller.
const (
	limitByHeader = `
limits:
  - {name: address, key: ip, rate: 1000000000/s}
  - {name: caller, key: header.x-api-key, rate: 1000000000/s}`
	limitByToken = `
limits:
  - {name: address, key: ip, rate: 1000000000/s}
  - {name: caller, key: jwt.sub, on_missing_key: deny, rate: 1/s, overrides: [{match: {jwt.tier: pro}, rate: 1000000000/s}]}`
	limitByLookup = `
limits:
  - {name: address, key: ip, rate: 1000000000/s}
  - {name: caller, key: customer.id, rate: 1/s, rate_from: customer.rate}`
)

// knownKey returns one of the keys that a load sends.
func knownKey(i int) string { return fmt.Sprint("key-", 1000+i%knownCallers) }

func billingWithCallers(b *testing.B) *callertest.Billing {
	billing := callertest.NewBilling(b)
	for i := range knownCallers {
		billing.Set(knownKey(i), fmt.Sprintf(`{"id": %d, "plan": "pro", "rate": "1000000000/s"}`, i))
	}
	return billing
}

const byHeader, byToken, byLookup = "by header", "by cached token", "by cached lookup"

// callerPolicies returns a policy for each way to know a caller, and the callers' tokens.
// A policy that failed to identify its callers would deny them, which fails a benchmark.
func callerPolicies(b *testing.B) (policies map[string]string, tokens []string) {
	issuer, key := callertest.NewIssuer(b), callertest.NewKey("rsa", "RS256")
	issuer.Publish(key)
	claims := callertest.Claims{"tier": "pro", "scope": "openid profile email", "roles": []string{"reader", "writer"}}
	for i := range knownCallers {
		tokens = append(tokens, key.Sign(issuer.Claims(fmt.Sprint("user-", i), claims)))
	}
	return map[string]string{
		byHeader: limitByHeader,
		byToken:  issuer.Section() + limitByToken,
		byLookup: billingWithCallers(b).Section("") + limitByLookup,
	}, tokens
}

// BenchmarkCallers sends the same requests through the proxy under each policy. Buckets
// are in memory, where a request is cheapest and so the difference is greatest.
func BenchmarkCallers(b *testing.B) {
	policies, tokens := callerPolicies(b)
	l := load{"GET /listings/{n} HTTP/1.1\r\n" + usualFields + "Authorization: Bearer {token}\r\n\r\n", http.StatusOK}
	script := `local tokens = {"` + strings.Join(tokens, `", "`) + `"}` + strings.Replace(l.script(), "{token}", `" .. tokens[1 + n % #tokens] .. "`, 1)
	program, backend := buildHeadgate(b), startBackend(b)
	enter := func(name string) contender {
		return l.underScript(b, name, script, connections, func(address string) server {
			return start(b, address, exec.Command(program, "serve", "--policy", tempFile(b, "policy.yaml", policies[name]), "--listen", address,
				"--upstream", "http://"+backend, "--api-listen", "off", "--grpc-listen", "off", "--admin-listen", "off"))
		})
	}
	r := run(b, []metric{perSecond, serverCPU, p99}, enter(byHeader), enter(byToken), enter(byLookup))
	r.atMost(1.1, serverCPU, byToken, byHeader)
	r.atMost(1.1, serverCPU, byLookup, byHeader)
}

// BenchmarkCallersInProcess measures the decisions of BenchmarkCallers alone.
func BenchmarkCallersInProcess(b *testing.B) {
	const decisions = 200_000
	policies, tokens := callerPolicies(b)
	requests := make([]headgate.Request, len(tokens))
	for i, token := range tokens {
		requests[i].Attributes = policy.Map{"ip": "192.0.2.1", "header.x-api-key": knownKey(i), "header.authorization": "Bearer " + token}
	}
	enter := func(name string) contender {
		gate := gateInMemory(b, policies[name], headgate.Options{})
		return contender{name, func() figures {
			start := time.Now()
			for i := range decisions {
				pass, d := gate.Enter(b.Context(), requests[i%len(requests)])
				pass.Done(headgate.Usage{})
				if !d.Allowed {
					b.Fatalf("%s denied a known caller", name)
				}
			}
			return figures{nanos: float64(time.Since(start)) / decisions}
		}}
	}
	run(b, []metric{nanos}, enter(byHeader), enter(byToken), enter(byLookup))
}

func gateInMemory(b *testing.B, text string, o headgate.Options) *headgate.Gate {
	p, err := policy.Parse("policy.yaml", []byte(text))
	must(b, err)
	gate, err := headgate.New(p, o)
	must(b, err)
	b.Cleanup(gate.Close)
	return gate
}
