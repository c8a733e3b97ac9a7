package sharing

import (
	"context"
	"errors"
	"net/http"

	"github.com/headgate-go/headgate/hotkey"
	"github.com/headgate-go/headgate/policy"
)

// Lookup is the hot-key stage of a call, between its Begin and its Admit. For a
// hot item it charges the call's rate limits, and then looks in cache.
//
// The result counts only if Admit allows the call. The front then serves the
// result if its Source is shared, and otherwise goes to the backend and ends the
// result's Fill, if there is one. An error is that of ctx, or of the fill for
// which the call waited.
func Lookup[V any, C Call](ctx context.Context, call C, cache *hotkey.Cache[V], req *Request) (found hotkey.Result[V], err error) {
	read := call.hotKeyRead()
	if read.Class.Pending {
		read.Identify(ctx) // Which rule matches, and who shares, may depend on the caller.
	}
	if read.Rule == nil || cache == nil {
		return found, nil
	}
	part := partOf(read.Partitions, cache)
	if part == nil {
		return found, nil
	}
	read.identity = read.Rule.appendTarget(append(read.identity[:0], read.Class.Sharers...), req)
	var query hotkey.Query // filled in place, since copying a literal is measurably slower
	query.Item = read.Item
	query.Scope = read.identity
	query.Partial = req.Partial
	key := part.Find(&query)
	if key.IsCold() {
		read.cold = key.Counter() // Admit takes its rates and slots in one round trip
		return found, nil
	}
	query.Variant = read.variantOf(req.Varying)
	// Only the readers of a hot key need their credentials worked out.
	read.identity = read.Rule.appendCredentials(read.identity, req, read.Attributes)
	query.Credentials = read.identity[len(query.Scope):]
	if !read.TakeRates(ctx, key.Peek(&query) == hotkey.Hit) {
		return found, nil
	}
	found, err = key.Lookup(ctx, &query)
	switch {
	case err != nil && found.Source != hotkey.Coalesced && errors.Is(err, hotkey.ErrBusy):
		read.Busy = true
	case err != nil || found.Source.Shared():
		read.Shared = true
	case found.Fill != nil:
		read.fill = found.Fill
	}
	return found, err
}

// Lead does work, a read that is no HTTP response, as fill. Other callers get only
// a value, "not found" or the backend's own failure, since any other status may be
// about the caller. A status of zero means that there was none.
func Lead[V any](fill *hotkey.Fill[V], work func(context.Context) (value V, status int, err error)) (V, error) {
	return fill.Run(func(ctx context.Context) hotkey.Answer[V] {
		value, status, err := work(ctx)
		backendFailed := err != nil && status >= http.StatusInternalServerError
		if status != 0 && status != http.StatusOK && status != http.StatusNotFound && !backendFailed {
			fill.Release()
			fill.Abandon()
		}
		return hotkey.Answer[V]{Value: value, Status: status, Err: err}
	})
}

// Call is a headgate.Call, which embeds a Handle.
type Call interface{ hotKeyRead() *Read }

// Handle gives this package, and no other, access to a call's Read.
type Handle struct{ read *Read }

// HandleOf returns the Handle of read.
func HandleOf(read *Read) Handle { return Handle{read} }

func (h Handle) hotKeyRead() *Read { return h.read }

// Read is what a call and its Lookup tell each other.
type Read struct {
	// Rule is nil unless the call names an Item and matches a hot_keys rule.
	Rule       *Rule
	Partitions *Partitions
	Item       string
	Class      *policy.Classification
	Attributes policy.Attributes
	// Identify waits for the call's token and lookups, and may then set Rule.
	Identify func(ctx context.Context)
	// TakeRates charges the call's rate limits. If cached, an answer is waiting.
	TakeRates func(ctx context.Context, cached bool) bool

	// Shared means that the call needs no backend, and Busy that too many wait already.
	Shared, Busy bool

	// identity is the read's target and then, unless it is cold, its credentials.
	identity []byte
	cold     hotkey.Counter
	fill     interface{ Abandon() }
	// variant asks varying. It is made once, since a method value would be allocated at each use.
	varying Varying
	variant func(vary string) string
}

func (r *Read) variantOf(v Varying) func(vary string) string {
	if v == nil {
		return nil
	}
	if r.variant == nil {
		r.variant = func(vary string) string { return r.varying.Variant(vary) }
	}
	r.varying = v
	return r.variant
}

// Decided ends the stage. A cold read within its rate limits counts even if the
// backend has no room for it, which is when a flood most needs to be found.
func (r *Read) Decided(admitted, withinRates bool) {
	if withinRates {
		r.cold.Count(r.Item, r.identity)
	}
	if r.fill != nil && !admitted {
		r.fill.Abandon()
	}
}

// Reset makes r ready for another call.
func (r *Read) Reset() {
	r.Rule = nil
	r.Attributes = nil
	r.Shared = false
	r.Busy = false
	r.cold = hotkey.Counter{}
	r.fill = nil
	r.varying = nil
}
