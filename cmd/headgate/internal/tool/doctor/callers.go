package doctor

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/headgate-go/headgate/internal/identity"
	"github.com/headgate-go/headgate/policy"
)

// checkCallers adds what a policy's issuers and lookups answer.
func (r *report) checkCallers(ctx context.Context, p *policy.Policy) {
	spec := p.Spec()
	for _, j := range spec.JWT {
		r.add("jwt", checkIssuer(ctx, p, j))
	}
	for _, l := range spec.Lookups {
		r.add("lookups", checkLookup(ctx, l))
	}
	if len(r.Findings) == 0 {
		r.add("policy", finding{Level: ok, Text: "The policy is valid, and needs no issuer or lookup."})
	}
}

func (r *report) add(check string, f finding) {
	f.Check = check
	switch f.Level {
	case failure:
		r.Failures++
	case warning:
		r.Warnings++
	}
	r.Findings = append(r.Findings, f)
}

func checkIssuer(ctx context.Context, p *policy.Policy, j policy.JWT) finding {
	keys, err := identity.CountKeys(ctx, p, j)
	if err != nil {
		return finding{
			Level: failure,
			Text:  fmt.Sprintf("The keys of %s cannot be read: %v.", j.Issuer, err),
			Fix:   "Correct issuer or keys in the policy, or let the nodes reach the issuer. Until then no new node has its claims.",
		}
	}
	return finding{Level: ok, Text: fmt.Sprintf("%s has %s.", j.Issuer, english.Plural(keys, "key", ""))}
}

func checkLookup(ctx context.Context, l policy.Lookup) finding {
	start := time.Now()
	known, err := identity.Probe(ctx, l, "headgate-doctor-"+rand.Text())
	switch {
	case err != nil:
		return finding{
			Level: failure,
			Text:  fmt.Sprintf("The lookup %s got no answer from %s: %v.", l.Name, policy.PublicURL(l.URL), err),
			Fix:   fmt.Sprintf("The service must answer a POST within %s: 200 with a JSON object, or 404 for an unknown key.", l.Timeout),
		}
	case known:
		return finding{
			Level: warning,
			Text:  fmt.Sprintf("The lookup %s got 200 for an invented key, so such keys count as known callers.", l.Name),
			Fix:   "Answer 404 for an unknown key.",
		}
	}
	text := fmt.Sprintf("The lookup %s got 404 for an invented key in %s. A wrong path would too, so try a real key with ctl explain.",
		l.Name, formatDuration(time.Since(start)))
	return finding{Level: ok, Text: text}
}
