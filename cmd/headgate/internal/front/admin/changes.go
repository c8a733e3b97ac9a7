package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/headgate-go/headgate/cmd/headgate/internal/node/summary"
	"github.com/headgate-go/headgate/internal/control"
	"github.com/headgate-go/headgate/limit"
	"github.com/headgate-go/headgate/policy"
)

const (
	// maxTTL keeps what is meant to be permanent in the policy, where it is reviewed.
	maxTTL = 366 * limit.Day
	// maxNoteBytes keeps the audit trail, which every node holds, small.
	maxNoteBytes = 300
)

// WarningHeader carries warnings about a backup, whose body is the file itself.
const WarningHeader = "Headgate-Warning"

func (c apiRequest) author(note string) (control.Author, error) {
	if len(note) > maxNoteBytes {
		return control.Author{}, fmt.Errorf("a note is at most %d bytes", maxNoteBytes)
	}
	host, _, _ := net.SplitHostPort(c.RemoteAddr) // A Unix socket has none.
	return control.Author{By: strings.TrimSuffix(string(c.role)+"@"+host, "@"), Note: note}, nil
}

// change makes a handler that first reads a request for a change, and who makes it.
func change[T interface{ note() string }](apply func(context.Context, control.Author, T) (control.Outcome, error)) func(apiRequest) (control.Outcome, error) {
	return func(c apiRequest) (none control.Outcome, err error) {
		request, err := decode[T](c)
		if err != nil {
			return none, err
		}
		author, err := c.author(request.note())
		if err != nil {
			return none, err
		}
		return apply(c.Context(), author, request)
	}
}

func (t Target) note() string      { return t.Note }
func (r ModeRequest) note() string { return r.Note }

func (a *Admin) setMode(ctx context.Context, author control.Author, request ModeRequest) (none control.Outcome, err error) {
	var mode policy.Mode
	if !strings.EqualFold(request.Mode, "policy") {
		if mode, err = policy.ParseMode(request.Mode); err != nil {
			return none, fmt.Errorf("%w (or policy, to follow the file again)", err)
		}
	}
	// A change can be undone even when its rule has left the policy.
	names := slices.Collect(maps.Keys(a.rules().modes))
	undoing := mode == "" && slices.ContainsFunc(a.control.State().Modes, func(m control.Mode) bool { return m.Name == request.Name })
	if !undoing && !slices.Contains(names, request.Name) {
		if request.Name == sheddingName {
			return none, refuse(http.StatusNotFound, "this node's policy has no shedding")
		}
		return none, unknown("limit or rule", request.Name, names)
	}
	return a.control.SetMode(ctx, author, request.Name, mode)
}

func (a *Admin) reset(ctx context.Context, author control.Author, target Target) (none control.Outcome, err error) {
	b, err := a.find(target)
	if err != nil {
		return none, err
	}
	if b.Concurrent > 0 {
		return none, fmt.Errorf("limit %q counts requests in flight, which free their own slots; to admit more, override it with --concurrent", b.Name)
	}
	// A misspelt value names a bucket too, and resetting that one helps nobody.
	if !slices.ContainsFunc(a.fleetCallers(), func(c summary.Caller) bool { return c.Limit == b.Name && c.Fingerprint == b.key }) {
		b.hints = append(b.hints, "that caller is not among those that "+b.Name+" has lately limited; if it should be, compare with top.")
	}
	for _, alias := range b.aliases {
		if _, err := a.control.Reset(ctx, author, b.Name, alias.key); err != nil && !errors.Is(err, control.ErrUnconfirmed) {
			return none, err
		}
	}
	outcome, err := a.control.Reset(ctx, author, b.Name, b.key)
	outcome.Hints = b.hints
	return outcome, err
}

func (a *Admin) setOverride(ctx context.Context, author control.Author, request OverrideRequest) (none control.Outcome, err error) {
	b, err := a.find(request.Target)
	if err != nil {
		return none, err
	}
	if request.TTLMS <= 0 || request.TTLMS > maxTTL.Milliseconds() {
		return none, errors.New("an override's ttl must be more than zero and at most a year; a permanent one belongs in the policy")
	}
	if err := checkOverrideKind(b.Limit, request.Numbers); err != nil {
		return none, err
	}
	expires := time.Now().Add(time.Duration(request.TTLMS) * time.Millisecond)
	var outcome control.Outcome
	for _, each := range append(b.aliases, b) {
		o := control.Override{Limit: b.Name, Key: each.key, Values: each.values, Numbers: request.Numbers, Expires: expires}
		if outcome, err = a.control.SetOverride(ctx, author, o); err != nil {
			return none, err
		}
	}
	outcome.Hints = append(b.hints, a.overrideHints(b)...)
	return outcome, err
}

// overrideHints describes the effects of an override that may surprise an operator.
func (a *Admin) overrideHints(b bucket) (hints []string) {
	mode := b.Mode
	for _, m := range a.control.State().Modes {
		if m.Name == b.Name {
			mode = m.Mode
		}
	}
	if mode != policy.Enforce {
		hints = append(hints, fmt.Sprintf("%s is in mode %s, so it denies nobody for now.", b.Name, mode))
	}
	return hints
}

// checkOverrideKind returns why a limit cannot take an override's numbers, or nil.
func checkOverrideKind(l policy.Limit, n control.Numbers) error {
	switch {
	case n.Unlimited:
	case l.Concurrent > 0 && n.Concurrent == 0:
		return fmt.Errorf("limit %q counts requests in flight, so an override needs --concurrent N or --unlimited", l.Name)
	case l.Concurrent == 0 && n.Rate == limit.Rate{}:
		return fmt.Errorf("limit %q is a rate, so an override needs --rate, such as --rate 500/s, or --unlimited", l.Name)
	}
	if err := n.Check(); err != nil {
		return err
	}
	_, err := l.With(policy.Override{Rate: n.Rate, Burst: n.Burst, Concurrent: n.Concurrent, Unlimited: n.Unlimited})
	return err
}

func (a *Admin) removeOverride(ctx context.Context, author control.Author, target Target) (none control.Outcome, err error) {
	var b bucket
	if target.Fingerprint != "" && len(target.Attributes) == 0 {
		b.key, err = a.resolveFingerprint(target.Fingerprint) // The limit may have left the policy.
		b.aliases = a.knownAliases(target.Limit, b.key)
	} else {
		b, err = a.find(target)
	}
	if err != nil {
		return none, err
	}
	for _, alias := range b.aliases {
		if _, err := a.control.RemoveOverride(ctx, author, target.Limit, alias.key); err != nil && !errors.Is(err, control.ErrNoOverride) {
			return none, err
		}
	}
	return a.control.RemoveOverride(ctx, author, target.Limit, b.key)
}

func (a *Admin) backup(c apiRequest) (json.RawMessage, error) {
	if err := a.control.Sync(c.Context()); err != nil {
		c.response.Header().Add(WarningHeader, fmt.Sprintf("the backup has what this node knows, and may lack the fleet's latest changes: %v", err))
	}
	b, err := a.control.Backup()
	if err != nil {
		return nil, err
	}
	if c.role != RoleAdmin {
		b.Policy = ""
		c.response.Header().Add(WarningHeader, "the backup leaves out the policy, which may hold key values; the admin token gets all of it")
		if a.control.ConcealBackup(&b) {
			c.response.Header().Add(WarningHeader, "without --secret, the overrides in a viewer's backup can be restored only to this fleet; the admin token's can be restored anywhere")
		}
	}
	return b.Encode()
}

func (a *Admin) restore(c apiRequest) (none control.Restored, err error) {
	query := c.URL.Query()
	author, err := c.author(query.Get("note"))
	if err != nil {
		return none, err
	}
	b, err := control.ReadBackup(c.Body)
	if err != nil {
		return none, err
	}
	return a.control.Restore(c.Context(), author, b, control.RestoreOptions{
		Overwrite: query.Get("overwrite") == "true", SkipOverrides: query.Get("skip_overrides") == "true",
	})
}
