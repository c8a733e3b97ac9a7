package ctl

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/headgate-go/headgate/cmd/headgate/internal/front/admin"
	"github.com/headgate-go/headgate/internal/control"
	"github.com/headgate-go/headgate/policy"
)

func printOverrides(p *page, overrides []admin.Override) {
	if len(overrides) == 0 {
		p.section("No overrides are in force.")
		return
	}
	p.section("Overrides (with the key values that this node has seen)")
	table(p, row{"LIMIT", "RULE", "ENDS IN", "FINGERPRINT", "KEY"}, overrides, func(o admin.Override) row {
		return row{o.Limit, o.Rule + dormant(o.Dormant), time.Until(o.Expires).Round(time.Second), o.Fingerprint, key(o.Identity)}
	})
}

func printExplanation(p *page, e admin.Explanation) {
	var deniers []string
	for _, l := range e.Limits {
		if !l.Allowed && l.Mode == policy.Enforce {
			deniers = append(deniers, l.Name)
		}
	}
	p.line("This request has priority %s, and would be %s now.", e.Class, ifElse(e.Allowed, "allowed", "denied by "+strings.Join(deniers, " and ")))
	if e.Allowed && slices.ContainsFunc(e.Skipped, func(s admin.Skipped) bool { return len(s.Needs) > 0 }) {
		p.line("A real request may meet more limits, through the attributes that were not given.")
	}
	if e.Upstream == policy.DefaultUpstream {
		p.line("It matches none of the policy's upstreams, so the proxy sends it to --upstream, or answers 404.")
	} else if e.Upstream != "" {
		p.line("The proxy sends it to the upstream %s.", e.Upstream)
	}
	printWarnings(p, e.Warnings)
	if len(e.Limits) > 0 {
		p.section("Limits that apply")
		table(p, row{"NAME", "MODE", "RULE", "FROM", "REMAINING", "FULL IN", "VERDICT", "KEY"}, e.Limits, func(l admin.ExplainedLimit) row {
			return row{l.Name, l.Mode, l.Rule, l.Source, remaining(l), milliseconds(l.ResetAfterMS), verdict(l), key(l.Identity)}
		})
	}
	if len(e.Skipped) > 0 {
		p.section("Limits that do not")
		table(p, row{"NAME", "WHY"}, e.Skipped, func(s admin.Skipped) row { return row{s.Name, s.Why} })
	}
}

func verdict(l admin.ExplainedLimit) string {
	text := cmp.Or(string(l.Reason), "ok")
	if l.RetryAfterMS > 0 {
		text += ", retry in " + milliseconds(l.RetryAfterMS)
	}
	return text + ifElse(l.Degraded, " (without Redis)", "")
}

func printAudit(p *page, audit admin.Audit) {
	if len(audit.Entries) == 0 {
		p.line("Nothing has been changed at run time.")
		return
	}
	p.line("Run-time changes, newest first")
	table(p, row{"WHEN", "BY", "CHANGE", "NOTE"}, audit.Entries, func(e control.Entry) row {
		return row{e.At.Format(time.RFC3339), e.By, e.Summary, e.Note}
	})
}

func printOutcome(p *page, o control.Outcome) {
	p.line("Done: %s.", o.Summary)
	p.line("%s", ifElse(o.Reach == control.ReachFleet, "Every node will have it within 2 seconds.", "Warning: "+o.Warning))
	for _, hint := range o.Hints {
		p.line("Note: %s", hint)
	}
}

func printWarnings(p *page, warnings []string) {
	for _, w := range warnings {
		p.line("Warning: %s", w)
	}
}

func dormant(why string) string { return ifElse(why != "", " (dormant: "+why+")", "") }

// key writes a caller as the other subcommands take one.
func key(id admin.Identity) string {
	parts := make([]string, len(id.Key))
	for i, part := range id.Key {
		parts[i] = part.Attribute + "=" + part.Value
	}
	return strings.Join(parts, " ")
}

func since(t time.Time) time.Duration { return max(time.Since(t), 0).Round(time.Second) }

func milliseconds(ms int64) string {
	d := time.Duration(ms) * time.Millisecond
	if d > 10*time.Second {
		d = d.Round(time.Second)
	}
	return ifElse(ms > 0, d.String(), "")
}

func ifElse(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}
