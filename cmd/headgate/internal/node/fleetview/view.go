// Package fleetview lets any node show the whole fleet. Each node publishes a
// summary of its traffic through Redis, and reads the others' only while someone
// is looking. So that charts have a past, one node also records the fleet's history.
//
//	view.go      the nodes and their summaries, each with its age
//	publish.go   this node's summary, and the recording
//	timeline.go  the fleet's history
//	question.go  asking the nodes about a caller who is in no summary
//
// Lock order: reading, then mu.
//
// It gives up exactness for a cost that Redis does not notice. Other nodes'
// figures are a few seconds old, and a caller who is among no node's most denied
// is counted only by the node asked, until someone searches for them.
package fleetview

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/headgate-go/headgate/cmd/headgate/internal/node/summary"
	"github.com/headgate-go/headgate/internal/store"
)

const (
	// summariesPerSecond bounds what a fleet of any size writes to Redis.
	summariesPerSecond = 50
	// readTimeout is how long a frozen Redis can hold up someone who is looking.
	readTimeout = time.Second
	// heartbeatLate is the age from which the list of nodes is only the last known.
	heartbeatLate = 3 * time.Second
	// clockSlack is how far a node's clock may seem to move before that is corrected.
	clockSlack = time.Second
)

// period returns the time between a node's summaries, in a fleet of so many.
func period(nodes int) time.Duration {
	return time.Duration(1+max(nodes-1, 0)/summariesPerSecond) * time.Second
}

// lateAfter returns the age from which a summary no longer describes the present.
func lateAfter(nodes int) time.Duration { return 2*period(nodes) + 2*time.Second }

// Config is what a View needs.
type Config struct {
	// Fleet is nil on a node without Redis, whose View has that node alone.
	Fleet store.Fleet
	// Own returns this node's summary, without samples.
	Own    func() summary.Summary
	Logger *slog.Logger
}

// View is one node's knowledge of the fleet. It is safe for concurrent use.
type View struct {
	config Config

	// reading is held for an exchange with Redis, and guards the next four fields.
	reading sync.Mutex
	// triedAt is when the last exchange ended, and readAt the last that worked.
	triedAt, readAt time.Time
	// storeTime is the store's clock at readAt.
	storeTime int64
	pages     summary.Encoder

	mu sync.Mutex
	// reports are other nodes' latest summaries, by id, until store.SummaryLife.
	reports map[string]report
	// unreachable says that the last exchange failed.
	unreachable bool
	// recent are this node's last samples.
	recent   []summary.Sample
	timeline timeline
	// asking are the tags that this node wants, and heard those that any does.
	asking, heard tags
}

// report is another node's summary, on this node's clock. It is never modified.
type report struct {
	*summary.Summary
	// written is when Redis got it, and skew how far the node's clock is behind ours.
	written time.Time
	skew    time.Duration
}

// New returns a View. Its node publishes nothing until Run.
func New(c Config) *View {
	return &View{config: c, reports: map[string]report{}, timeline: newTimeline(), asking: tags{}, heard: tags{}}
}

// Fleet is what a node knows of the fleet at one moment.
type Fleet struct {
	// Nodes are those that were live at ListedAt. This node is always among them.
	Nodes    []Node
	ListedAt time.Time
	// LastKnown says that Redis does not answer, so that nodes may have come or gone.
	LastKnown bool
	// Gone are the last summaries of nodes that have lately left.
	Gone []*summary.Summary
}

// Node is a member of the fleet.
type Node struct {
	store.Member
	// Summary is nil if the node has published none. It must not be modified.
	Summary *summary.Summary
	Age     time.Duration
	// Late says that the summary is too old to describe the present.
	Late bool
}

// Look returns the fleet, after asking Redis unless that has just been done. It waits
// for at most readTimeout, and takes no context because callers share the answer.
func (v *View) Look() Fleet {
	own := v.ownSummary()
	if v.config.Fleet == nil {
		return Fleet{Nodes: []Node{{Member: store.Member{Self: true, Reports: true}, Summary: &own}}, ListedAt: own.At}
	}
	v.refresh()
	members := v.config.Fleet.Members()
	if !slices.ContainsFunc(members, func(m store.Member) bool { return m.Self }) {
		members = append(members, store.Member{Self: true})
	}

	v.mu.Lock()
	defer v.mu.Unlock()
	f := Fleet{ListedAt: v.config.Fleet.LastHeartbeat()}
	f.LastKnown = v.unreachable || time.Since(f.ListedAt) > heartbeatLate
	live := map[string]bool{}
	for _, m := range members {
		live[m.ID] = true
		node := Node{Member: m}
		if r, ok := v.reports[m.ID]; ok {
			node.Summary = r.Summary
			node.Age = time.Since(r.written)
			node.Late = node.Age > lateAfter(len(members))
		}
		if m.Self {
			node.Summary = own.From(m.ID)
		}
		f.Nodes = append(f.Nodes, node)
	}
	for id, r := range v.reports {
		if !live[id] {
			f.Gone = append(f.Gone, r.Summary)
		}
	}
	return f
}

func (v *View) ownSummary() summary.Summary {
	own := v.config.Own()
	v.mu.Lock()
	defer v.mu.Unlock()
	own.Samples = v.recent
	return own
}

// refresh reads the summaries at most twice in a period, however many are looking.
func (v *View) refresh() {
	v.reading.Lock()
	defer v.reading.Unlock()
	if time.Since(v.triedAt) >= period(v.config.Fleet.Nodes())/2 {
		v.exchange(context.Background(), nil)
	}
}

// exchange makes one call to Redis. The caller holds reading.
func (v *View) exchange(ctx context.Context, history map[int][]byte) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	reply, err := v.config.Fleet.ExchangeSummaries(ctx, store.SummaryRequest{
		After: v.storeTime, Question: v.question(), ReadHistory: v.missedHistory(), History: history,
	})
	now := time.Now()
	v.triedAt = now
	if err == nil {
		v.readAt = now
		v.storeTime = reply.Now
	}
	reports, pages := v.decode(reply, now)

	v.mu.Lock()
	defer v.mu.Unlock()
	v.unreachable = err != nil
	for _, page := range pages {
		v.timeline.load(page.Samples)
	}
	v.adoptLocked(reports, now)
}

// missedHistory reports whether the summaries may not reach back to the last exchange.
func (v *View) missedHistory() bool { return time.Since(v.readAt) > 2*recordEvery }

// decode leaves out this node's own summary, and any that it cannot read.
func (v *View) decode(reply store.SummaryReply, now time.Time) (reports map[string]report, pages []report) {
	members := v.config.Fleet.Members()
	if self := slices.IndexFunc(members, func(m store.Member) bool { return m.Self }); self >= 0 {
		delete(reply.Summaries, members[self].ID)
	}
	reports = map[string]report{}
	for id, stored := range reply.Summaries {
		v.mu.Lock()
		skew := v.reports[id].skew
		v.mu.Unlock()
		r, err := readReport(stored, now, skew)
		if err != nil {
			v.config.Logger.Debug("cannot read a node's summary", "node", id, "error", err)
			continue
		}
		r.From(id)
		reports[id] = r
	}
	for _, stored := range reply.History {
		if page, err := readReport(stored, now, 0); err == nil {
			pages = append(pages, page)
		}
	}
	return reports, pages
}

// readReport corrects the writer's clock by whole seconds, and only when it has
// clearly moved from the known skew, so that each sample keeps to one second.
func readReport(stored store.Stored, now time.Time, skew time.Duration) (report, error) {
	s, err := summary.Decode(stored.Data)
	if err != nil {
		return report{}, err
	}
	written := now.Add(-stored.Age)
	if seen := written.Sub(s.At); (seen - skew).Abs() > clockSlack {
		skew = seen.Round(time.Second)
	}
	s.Shift(skew)
	return report{s, written, skew}, nil
}

// adoptLocked keeps new reports, forgets old ones, and adds up the recent samples.
func (v *View) adoptLocked(reports map[string]report, now time.Time) {
	maps.Copy(v.reports, reports)
	samples := [][]summary.Sample{v.recent}
	for id, r := range v.reports {
		if now.Sub(r.written) > store.SummaryLife {
			delete(v.reports, id)
		} else {
			samples = append(samples, r.Samples)
		}
	}
	v.timeline.merge(samples)
}
