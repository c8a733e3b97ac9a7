// Package engine decides rate and concurrency limits, in memory or against a
// store that a fleet shares. Package limit is its public face, and documents what
// it promises. The Gate uses it directly.
//
// # Parts
//
// A Limiter is a limit's numbers (config.go) and holds no state. A Charge is what
// one request takes from one bucket. Node.Take (take.go) decides a request's
// charges, and Charge.Settle (charge.go) corrects them afterwards. Without a
// store, both go straight to a store.Memory. With one, they go to the fleet:
//
//	fleet.go, rounds.go     send a request's calls together, and await the answers
//	entry.go                what the node knows and owes of one rate bucket
//	snapshot.go, lease.go   the store's last answer, which decides without a lock
//	ratecall.go             a call for the requests that the snapshot cannot decide
//	eventual.go             deciding before the store knows, and when to tell it
//	settle.go               debits and refunds on their way to the store
//	traffic.go              who uses a bucket, as learnt from the answers
//	share.go                the part of a bucket that the node enforces in an outage
//	debt.go                 what a share admitted, until the store has been told
//	usage.go                reading a window's usage, and keeping the last one's right
//	slot*.go                the same for concurrency limits
//	maintain.go             the one goroutine, which returns leases and retries
//	ticket*.go              charges that another node may settle
//	redemption.go           settling a ticket once, even in an outage
//	state.go                what the node remembers over a restart
//
// Times and durations of type int64 are in microseconds. The node's clock and the
// store's may differ, so each field says which one it is on.
//
// # Lock order
//
// A redemption's mutex comes first, then an entry's or a slotEntry's, and then
// either the maintainer's or the memory store's. Backend.Start is called with an
// entry locked. The answer comes on a goroutine of the store, and locks the entry.
//
// # What it gives up
//
// When it cannot know whether the store ran a call, it assumes that a refund was
// made and a debit was not, so an error can charge twice but never creates credit.
// The exception is a report under Eventual, which is never sent twice.
// Beyond Options.MaxKeys a key gets no lease, and what it is admitted in an
// outage is limited but not reported afterwards.
package engine
