// Package headgate decides, for every request, whether a service should do the work.
//
// A [Gate] enforces a policy in three layers: limits on what each caller may use,
// shedding of the least important work when the backend is overloaded, and shared
// answers for hot keys. Packages limit, shed and hotkey are those layers, and each
// works alone. Packages httpgate and grpcgate put a gate in front of a server.
//
// Every request is one [Call]:
//
//	Begin   find its priority, its price and the limits that match
//	Limit   rate limits alone, before a cache lookup; optional
//	Admit   the remaining limits, then the shedder
//	Done    settle its real cost, and release its slots
//
// [Gate.Enter] is Begin and Admit. [Do] runs a function between them and Done, and
// adds hot keys. For work in another process, [Gate.Issue] and [Gate.Redeem] settle
// by ticket, and [Gate.Check] applies rate limits to work that is never heard of again.
//
// Buckets are kept in memory, unless [Options] names a store from package
// redisstore, through which any number of gates enforce the same limits.
//
// # What it gives up
//
// A cost that only the request's end reveals is estimated at admission, so a caller
// can pass its limit by the error of the estimates in flight, which it then repays.
// Shedding and hot keys are local to each gate, and need the work to pass through it.
//
// # Map of the source
//
//	call.go, call_state.go, pass.go        a request's whole path, and what it holds
//	do.go, check.go, ticket.go             the same with hot keys, unsettled, or settled elsewhere
//	together.go                            several calls that are admitted as one
//	identify.go, needs.go                  waiting for tokens and lookups, and which bodies to read
//	match.go, charges.go                   from the policy's matches to charges on buckets
//	describe.go, decision.go               from the charges' outcomes to a Decision
//	usage.go, cost.go, estimate.go         what a request costs, before and after its work
//	tokens.go                              the same for a language model's tokens
//	provisional.go, pending.go             debits that may be refunded, and who waits for them
//	rules.go, quota.go, rate_from.go       a policy made ready to enforce
//	shedding.go, upstream.go, backends.go  a shedder for each group, upstream and backend
//	controls.go, follow.go                 changes made at run time
//	explain.go, balance.go, key_usage.go   reading a caller's buckets without spending
//	stats.go, gaps.go                      counters, and limits that enforce nothing
//	observe.go                             a call's record, for the access log and traces
//
// Requests read the rules through one atomic pointer, and never take the gate's mutex.
package headgate
