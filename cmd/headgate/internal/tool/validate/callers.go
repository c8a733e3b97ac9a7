package validate

import (
	"context"
	"fmt"
	"slices"

	"github.com/headgate-go/headgate/internal/identity"
	"github.com/headgate-go/headgate/policy"
)

// checkKeyFiles reads the files without which a node would not start. It asks no server.
func checkKeyFiles(ctx context.Context, p *policy.Policy) error {
	for _, j := range p.Spec().JWT {
		if !j.KeysAreFile() {
			continue
		}
		if _, err := identity.CountKeys(ctx, p, j); err != nil {
			return fmt.Errorf("keys of issuer %s: %w", j.Issuer, err)
		}
	}
	return nil
}

func (d *description) callers(s policy.Spec) {
	if len(s.JWT)+len(s.Lookups) == 0 {
		return
	}
	d.heading("Callers")
	for _, j := range s.JWT {
		audience := "any audience"
		if len(j.Audience) > 0 {
			audience = series(j.Audience, "or")
		}
		d.line(1, "jwt.*: the claims of a token in %s, issued by %s for %s.", j.From, quoteIfOdd(j.Issuer), audience)
		switch {
		case j.Keys == "":
			d.line(2, "The issuer's discovery document names its keys.")
		case j.KeysAreFile():
			d.line(2, "Its keys are in the file %s.", quoteIfOdd(j.Keys))
		default:
			d.line(2, "Its keys are at %s.", policy.PublicURL(j.Keys))
		}
		if j.Leeway > 0 {
			d.line(2, "A token counts until %s after its expiry.", j.Leeway)
		}
	}
	for _, l := range s.Lookups {
		d.line(1, "%s.*: what %s answers for %s, kept for %s.", l.Name, policy.PublicURL(l.URL), l.Key, l.TTL)
		d.line(2, "For an unknown key, or with no answer within %s, limits on these count by %s.", l.Timeout, l.Key)
	}
}

// callerOptions describes a limit's rate_from and ignore_case.
func (d *description) callerOptions(l policy.Limit) {
	if l.RateFrom != "" {
		d.line(2, "A caller whose %s holds a rate gets that instead.", l.RateFrom)
	}
	if l.IgnoreCase {
		d.line(2, "Letter case and surrounding space make no difference to %s.", series(l.Key, "or"))
	}
}

// sentInstead replaces each lookup's fields with its key, which a request must lack to lack them.
func (d *description) sentInstead(names []string) []string {
	var sent []string
	for _, name := range names {
		for _, l := range slices.Backward(d.lookups) {
			if l.Gives(name) {
				name = l.Key
			}
		}
		if !slices.Contains(sent, name) {
			sent = append(sent, name)
		}
	}
	return sent
}
