package metrics

import "github.com/headgate-go/headgate"

var (
	jwtChecks    = describe("jwt_checks_total", "Tokens that were checked, and not found in the cache.", "result")
	jwtKeys      = describe("jwt_keys", "The issuer's keys that are in use.", "issuer")
	jwtKeysUp    = describe("jwt_keys_up", "Whether the last attempt to read the issuer's keys succeeded.", "issuer")
	lookupCalls  = describe("lookup_calls_total", "Calls to the lookup's service, and those skipped by its bound or breaker.", "lookup", "result")
	lookupCached = describe("lookup_cached_keys", "Known keys whose answers are in this node's memory.", "lookup")
	lookupUp     = describe("lookup_up", "Whether the lookup's service answers. It is 0 after five failures in a row.", "lookup")
)

func collectCallers(out sink, stats *headgate.CallerStats) {
	if len(stats.Issuers) > 0 {
		out.counter(jwtChecks, stats.Tokens.Valid, "valid")
		out.counter(jwtChecks, stats.Tokens.Invalid, "invalid")
		out.counter(jwtChecks, stats.Tokens.Unchecked, "unchecked")
	}
	for _, i := range stats.Issuers {
		out.gauge(jwtKeys, float64(i.Keys), i.Issuer)
		out.flag(jwtKeysUp, !i.Failing, i.Issuer)
	}
	for _, l := range stats.Lookups {
		out.counter(lookupCalls, l.Known, l.Name, "known")
		out.counter(lookupCalls, l.Unknown, l.Name, "unknown")
		out.counter(lookupCalls, l.Failed, l.Name, "failed")
		out.counter(lookupCalls, l.Skipped, l.Name, "skipped")
		out.gauge(lookupCached, float64(l.Cached), l.Name)
		out.flag(lookupUp, !l.Failing, l.Name)
	}
}
