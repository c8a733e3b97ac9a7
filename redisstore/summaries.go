package redisstore

import (
	"context"
	"encoding/binary"
	"math"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate/internal/store"
)

var summariesScript = newScript("summaries.lua")

// stampBytes is the size of the time that begins each value of summaries.lua.
const stampBytes = 8

// outbox holds a summary for the next heartbeat. Sharing that call spares Redis
// a round trip for each node.
type outbox struct {
	reports atomic.Bool
	next    atomic.Pointer[unsentSummary]
}

type unsentSummary struct {
	data string
	made time.Time
}

func (o *outbox) PublishSummary(summary []byte) {
	o.next.Store(&unsentSummary{string(summary), time.Now()})
	o.reports.Store(true)
}

// takeSummary drops a summary that has waited long, since Redis would date it now.
func (o *outbox) takeSummary() string {
	next := o.next.Swap(nil)
	if next == nil || time.Since(next.made) > heartbeatEvery {
		return ""
	}
	return next.data
}

func (m *membership) Question() []byte { return []byte(m.snapshot.Load().question) }

func (b *backend) ExchangeSummaries(ctx context.Context, r store.SummaryRequest) (store.SummaryReply, error) {
	args := []string{
		strconv.FormatInt(r.After, 10),
		strconv.FormatInt(store.SummaryLife.Microseconds(), 10),
		string(r.Question),
		strconv.Itoa(int(bit(r.ReadHistory))),
	}
	for number, page := range r.History {
		args = append(args, strconv.Itoa(number), string(page))
	}
	words, err := b.run(ctx, summariesScript, args...).AsStrSlice()
	if err != nil {
		return store.SummaryReply{}, err
	}
	return parseSummaries(words)
}

func parseSummaries(words []string) (store.SummaryReply, error) {
	if len(words)%2 != 1 {
		return store.SummaryReply{}, errReply
	}
	now, err := strconv.ParseInt(words[0], 10, 64)
	if err != nil {
		return store.SummaryReply{}, errReply
	}
	reply := store.SummaryReply{Now: now, Summaries: map[string]store.Stored{}}
	for i := 1; i < len(words); i += 2 {
		value := []byte(words[i+1])
		if len(value) < stampBytes {
			return store.SummaryReply{}, errReply
		}
		written := int64(math.Float64frombits(binary.BigEndian.Uint64(value)))
		stored := store.Stored{Data: value[stampBytes:], Age: time.Duration(now-written) * time.Microsecond}
		if id, ok := strings.CutPrefix(words[i], "summary:"); ok {
			reply.Summaries[id] = stored
		} else {
			reply.History = append(reply.History, stored)
		}
	}
	return reply, nil
}
