package fleetview

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headgate-go/headgate/cmd/headgate/internal/node/summary"
	"github.com/headgate-go/headgate/internal/store"
)

// board keeps summaries as Redis does, on virtual time. Package redisstore tests the real one.
type board struct {
	mu                sync.Mutex
	members           []store.Member
	summaries         map[string]entry
	history           map[int]entry
	down              bool
	writes, exchanges int
}

type entry struct {
	data []byte
	at   time.Time
}

func (e entry) stored() store.Stored { return store.Stored{Data: e.data, Age: time.Since(e.at)} }

// link is one node's connection to the board.
type link struct {
	store.Fleet
	*board
	id string
	// skew is how far the node's clock is ahead.
	skew time.Duration
}

func (l link) Members() []store.Member {
	l.mu.Lock()
	defer l.mu.Unlock()
	members := slices.Clone(l.members)
	for i := range members {
		members[i].Self = members[i].ID == l.id
	}
	return members
}

func (l link) Nodes() int               { return len(l.Members()) }
func (l link) LastHeartbeat() time.Time { return time.Now() }
func (l link) Question() []byte         { return nil }

func (l link) NextHeartbeat() <-chan struct{} {
	answered := make(chan struct{})
	time.AfterFunc(time.Second-beforeHeartbeat, func() { close(answered) })
	return answered
}

func (l link) PublishSummary(data []byte) {
	if l.skew != 0 {
		s, _ := summary.Decode(data)
		s.Shift(l.skew)
		data, _ = new(summary.Encoder).Encode(*s, nil)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.writes++
	if !l.down {
		l.summaries[l.id] = entry{data, time.Now()}
	}
}

func (l link) ExchangeSummaries(_ context.Context, r store.SummaryRequest) (store.SummaryReply, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.exchanges++
	if l.down {
		return store.SummaryReply{}, store.ErrDown
	}
	reply := store.SummaryReply{Now: time.Now().UnixMicro(), Summaries: map[string]store.Stored{}}
	for id, e := range l.summaries {
		if e.at.UnixMicro() >= r.After {
			reply.Summaries[id] = e.stored()
		}
	}
	for page := range maps.Values(l.history) {
		if r.ReadHistory {
			reply.History = append(reply.History, page.stored())
		}
	}
	for number, page := range r.History {
		l.history[number] = entry{page, time.Now()}
	}
	return reply, nil
}

func newBoard() *board { return &board{summaries: map[string]entry{}, history: map[int]entry{}} }

func (b *board) change(f func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	f()
}

// join starts a node that allows ten requests each second.
func (b *board) join(t *testing.T, id string, skew time.Duration) (v *View, leave func()) {
	b.change(func() { b.members = append(b.members, store.Member{ID: id, Reports: true}) })
	own := func() summary.Summary { return summary.Summary{At: time.Now()} }
	v = New(Config{Fleet: link{board: b, id: id, skew: skew}, Own: own, Logger: slog.New(slog.DiscardHandler)})
	ctx, stop := context.WithCancel(t.Context())
	go v.Run(ctx)
	go func() {
		for sleep(ctx, time.Second) {
			v.AddSample(summary.Sample{At: time.Now(), Seconds: 1, Nodes: 1, Total: summary.Counts{Allowed: 10}})
		}
	}()
	return v, func() {
		stop()
		b.change(func() { b.members = slices.DeleteFunc(b.members, func(m store.Member) bool { return m.ID == id }) })
	}
}

// rates counts the seconds of the fleet's history by their requests.
func rates(v *View) map[uint64]int {
	seconds := map[uint64]int{}
	for _, s := range v.History(v.Look(), 0) {
		seconds[s.Total.Allowed]++
	}
	return seconds
}

func TestTheHistoryOutlivesItsRecorderAndIgnoresAWrongClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBoard()
		_, leave := b.join(t, "recorder", 0)
		b.join(t, "heir", 0)
		b.join(t, "ahead", time.Hour)
		viewer, _ := b.join(t, "viewer", 0)
		time.Sleep(40*time.Second + time.Second/2)
		leave()
		time.Sleep(40 * time.Second)

		if got := rates(viewer); len(got) != 2 || got[40] < 39 || got[30] < 38 {
			t.Errorf("seconds by their requests: %v, want 40 each of 40 and of 30", got)
		}
	})
}

func TestTheHistoryIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		line, places := newTimeline(), map[int]bool{}
		for range 2 * summary.HistoryLength / 10 {
			time.Sleep(10 * time.Second)
			line.merge([][]summary.Sample{{{At: time.Now(), Seconds: 1}}})
			for place := range line.takeChangedPages() {
				places[place] = true
			}
		}
		if len(line.seconds) != summary.HistoryLength/10+1 || len(places) != pages {
			t.Errorf("%d samples, in %d pages", len(line.seconds), len(places))
		}
	})
}

func TestWithoutRedisOtherNodesAreLateAndTheHistoryIsThisNodes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBoard()
		v, _ := b.join(t, "a", 0)
		b.join(t, "b", 0)
		time.Sleep(10*time.Second + time.Second/2)
		if f := v.Look(); f.LastKnown || f.Nodes[1].Late || f.Nodes[1].Age > time.Second {
			t.Errorf("with Redis: %+v", f)
		}
		b.change(func() { b.down = true })
		time.Sleep(30 * time.Second)
		f := v.Look()
		if other := f.Nodes[1]; !f.LastKnown || !other.Late || other.Age < 30*time.Second || f.Nodes[0].Late {
			t.Errorf("without: %+v", f)
		}
		if history := v.History(f, 0); len(history) != 40 || history[39].Nodes != 1 || history[0].Nodes != 2 {
			t.Errorf("history %+v", history)
		}
	})
}

func TestALargeFleetWritesNoMoreAndOnlyOneNodeReadsUnasked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const seconds = 6
		b := newBoard()
		for i := range 60 {
			b.join(t, fmt.Sprint(i), 0)
		}
		time.Sleep(1500 * time.Millisecond)
		b.change(func() { b.writes = 0 })
		time.Sleep(seconds * time.Second)
		b.change(func() {
			if b.writes == 0 || b.writes > seconds*summariesPerSecond || b.exchanges > int(seconds*time.Second/recordEvery) {
				t.Errorf("%d writes and %d exchanges in %d s", b.writes, b.exchanges, seconds)
			}
		})
	})
}
