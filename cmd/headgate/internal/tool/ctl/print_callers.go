package ctl

import (
	"cmp"
	"fmt"
	"time"

	"github.com/headgate-go/headgate/cmd/headgate/internal/front/admin"
	"github.com/headgate-go/headgate/limit"
	"github.com/headgate-go/headgate/policy"
)

func printTop(p *page, top admin.Top) {
	p.line("Showing %s.", describeScope(top.Scope))
	if len(top.Callers) == 0 {
		p.section("Nobody has been limited in the last 5 minutes.")
	} else {
		p.section("Most limited callers (last 5 minutes)")
		table(p, row{"DENIALS", "LAST", "LIMIT", "REASON", "OVERRIDE", "FINGERPRINT", "KEY"}, top.Callers, func(c admin.Caller) row {
			return row{c.Denials, since(c.LastDenied).String() + " ago", c.Limit, reason(c), briefOverride(c.Override), c.Fingerprint, key(c.Identity)}
		})
	}
	if len(top.HotKeys) > 0 {
		p.section("Hot keys (now)")
		table(p, row{"READS/S", "RULE", "FINGERPRINT", "KEY"}, top.HotKeys, func(h admin.HotKey) row {
			return row{fmt.Sprintf("%.0f", h.PerSecond), h.Rule, h.Fingerprint, h.Key}
		})
	}
}

func reason(c admin.Caller) string { return string(c.Reason) + ifElse(c.Shadow, " (shadow)", "") }

func briefOverride(o *admin.Override) string {
	if o == nil {
		return ""
	}
	return fmt.Sprintf("%s for %v%s", o.Rule, time.Until(o.Expires).Round(time.Second), dormant(o.Dormant))
}

func printFound(p *page, found admin.Found) {
	p.line("Showing %s.", describeScope(found.Scope))
	if found.Waiting > 0 {
		p.line("Warning: denials may be missing, as %d of the nodes did not answer in time.", found.Waiting)
	}
	if len(found.Callers) == 0 {
		p.section("No caller was found. Give a whole key value or fingerprint, or each ATTR=VALUE of a key that has several.")
	}
	for _, c := range found.Callers {
		printCaller(p, c)
	}
}

func printCaller(p *page, c admin.FoundCaller) {
	name := cmp.Or(key(c.Identity), "whose key this node has not seen")
	p.section("Caller %s%s", name, ifElse(c.Fingerprint == limit.Key{}, "", ", fingerprint "+c.Fingerprint.String()))
	if !c.Seen {
		p.line("It has used none of its limits lately. If it should have, check the spelling.")
	}
	table(p, row{"LIMIT", "MODE", "RULE", "FROM", "REMAINING", "FULL IN", "VERDICT"}, c.Limits, func(b admin.Balance) row {
		return row{b.Name, b.Mode, b.Rule, b.Source, remaining(b.ExplainedLimit), milliseconds(b.ResetAfterMS), ifElse(b.Uncertain, "uncertain", verdict(b.ExplainedLimit))}
	})
	for _, b := range c.Limits {
		if b.Uncertain {
			p.line("Note: under %s the policy may give this caller other numbers, by attributes besides its key; explain takes those.", b.Name)
		}
	}
	if len(c.Denials) == 0 {
		p.line("No denial in the last 5 minutes.")
	}
	for _, d := range c.Denials {
		p.line("Last denied by %s %v ago%s: %s, %d in 5 minutes.", d.Limit, since(d.LastDenied), ifElse(d.LastNode != "", " on node "+d.LastNode, ""), reason(d), d.Denials)
	}
	for _, o := range c.Overrides {
		p.line("Override of %s: %s.", o.Limit, briefOverride(&o))
	}
}

func remaining(l admin.ExplainedLimit) string {
	return ifElse(l.Unlimited || l.Mode == policy.Off || l.Remaining < 0, "", fmt.Sprint(l.Remaining))
}
