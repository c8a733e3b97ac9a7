package store

import (
	"context"
	"time"
)

// Summaries is how nodes show each other their traffic. The store keeps each
// node's latest summary and the fleet's history, and reads neither.
type Summaries interface {
	// PublishSummary has the next heartbeat carry summary, if that is within a
	// second. From the first call on, the node's Member says that it Reports.
	PublishSummary(summary []byte)
	// Question returns what a node has lately asked of all, as of the last
	// answered heartbeat.
	Question() []byte
	// ExchangeSummaries makes one call to the store.
	ExchangeSummaries(ctx context.Context, r SummaryRequest) (SummaryReply, error)
}

// SummaryLife is how long the store keeps the last summary of a node that has gone.
const SummaryLife = 5 * time.Minute

// SummaryRequest says what to read and write. Each field is optional.
type SummaryRequest struct {
	// After is the Now of an earlier reply, whose summaries are not sent again.
	After int64
	// Question is passed to every node, for a few seconds or until the next one.
	Question []byte
	// ReadHistory asks for every page of the history.
	ReadHistory bool
	// History replaces pages of the history, by number.
	History map[int][]byte
}

// SummaryReply is what the store holds.
type SummaryReply struct {
	// Now is the store's clock, in microseconds.
	Now int64
	// Summaries are by node id.
	Summaries map[string]Stored
	History   []Stored
}

// Stored is a summary or a page of the history. Its age is by the store's clock,
// so it is right however the nodes' clocks differ.
type Stored struct {
	Data []byte
	Age  time.Duration
}
