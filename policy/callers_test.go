package policy

import (
	"fmt"
	"strings"
	"testing"
)

const (
	someIssuer = "jwt: {issuer: https://id.example}\n"
	someLookup = "lookups: {name: customer, key: header.x-api-key, url: http://billing}\n"
)

func TestMistakesAboutCallersAreErrors(t *testing.T) {
	for text, want := range map[string]string{
		"jwt: {audience: shop}":                                             "has no issuer",
		"jwt: {issuer: login}":                                              "add keys",
		"jwt: {issuer: login, keys: 'ftp://a/b'}":                           "keys must be",
		"jwt: {issuer: login, jwks_uri: a}":                                 `did you mean "keys"`,
		"jwt: {issuer: login, keys: a, from: jwt.inner}":                    "not known yet",
		"lookups: {name: customer, key: ip}":                                "needs a url",
		"lookups: {name: customer, url: http://a}":                          "has no key",
		"lookups: {name: Body, key: ip, url: http://a}":                     "choose another name",
		"lookups: {name: a.b, key: ip, url: http://a}":                      "a lookup's name",
		"lookups: {name: a, key: a.id, url: http://a}":                      "not known yet",
		"lookups: {name: a, key: ip, url: http://a, ttl: 0s}":               "above zero",
		someLookup + "limits: {name: a, key: custmer.id, rate: 1/s}":        "did you mean customer.id?",
		someLookup + "limits: {name: a, key: customer, rate: 1/s}":          "name a field",
		someIssuer + "limits: {name: a, match: {JWT.sub: a}, rate: 1/s}":    "did you mean jwt.sub?",
		"limits: {name: a, key: ip, rate: 1/s, rate_from: 600/min}":         "a rate itself goes in rate",
		"limits: {name: a, key: ip, concurrent: 1, rate_from: plan}":        "does not go with concurrent",
		"limits: {name: a, rate: 1/s, rate_from: plan}":                     "needs a key",
		"limits: {name: a, rate: 1/s, match: {user: a}, ignore_case: true}": "has none",
	} {
		if _, err := Parse("p.yaml", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\ngot %v, want %q", text, err, want)
		}
	}
}

func TestRulesOnUndeclaredCallersGetWarnings(t *testing.T) {
	for text, want := range map[string]string{
		"limits: {name: a, key: jwt.sub, rate: 1/s}":                                "add a jwt section",
		someLookup + "limits: {name: a, key: [customer.id, billing.id], rate: 1/s}": "no lookup is called billing",
		someLookup: "no rule reads this lookup",
		someIssuer: "no rule reads a claim",
		"limits: {name: a, key: ip, rate: 1/s, rate_from: header.x-rate}":                                      "choose its own rate",
		"limits: {name: a, key: tenant.id, rate: 1/s}":                                                         "[]",
		"lookups: {name: user, key: user, url: http://a}\nlimits: {name: a, key: [user, user.org], rate: 1/s}": "[]",
	} {
		p, err := Parse("p.yaml", []byte(text))
		if err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(p.Warnings()); !strings.Contains(got, want) {
			t.Errorf("%s\ngot %s, want %q", text, got, want)
		}
	}
}
