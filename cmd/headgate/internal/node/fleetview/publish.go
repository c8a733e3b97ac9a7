package fleetview

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/headgate-go/headgate/cmd/headgate/internal/node/summary"
	"github.com/headgate-go/headgate/internal/store"
)

const (
	// beforeHeartbeat is how long after one heartbeat a summary is made for the
	// next, which follows in a second.
	beforeHeartbeat = 850 * time.Millisecond
	// recordEvery is the time between the recorder's exchanges.
	recordEvery = 3 * time.Second
	// overlap is how far a summary's samples reach back beyond the one before. The
	// recorded history lags by up to three exchanges, and the summaries cover the rest.
	overlap = 4 * recordEvery
)

// Run publishes this node's summaries, and takes its turn as the recorder, until ctx ends.
func (v *View) Run(ctx context.Context) {
	if v.config.Fleet == nil {
		return
	}
	var recorder sync.WaitGroup
	recorder.Go(func() {
		for sleep(ctx, recordEvery) {
			v.record(ctx)
		}
	})
	v.publish(ctx)
	recorder.Wait()
}

// AddSample takes this node's latest sample.
func (v *View) AddSample(s summary.Sample) {
	nodes := 1
	if v.config.Fleet != nil {
		nodes = v.config.Fleet.Nodes()
	}
	keep := int((overlap + period(nodes)) / time.Second)
	v.mu.Lock()
	defer v.mu.Unlock()
	v.recent = append(slices.Clone(v.recent[max(0, len(v.recent)-keep+1):]), s)
	if v.config.Fleet != nil {
		v.timeline.merge([][]summary.Sample{v.recent[max(0, len(v.recent)-2):]})
	}
}

func (v *View) publish(ctx context.Context) {
	fleet := v.config.Fleet
	var encoder summary.Encoder
	var due time.Time
	for {
		answered := fleet.NextHeartbeat()
		asked, news := v.hear(fleet.Question())
		if now := time.Now(); news || now.After(due) {
			due = now.Add(period(fleet.Nodes()) - time.Second/2)
			data, err := encoder.Encode(v.ownSummary(), asked)
			if err != nil {
				v.config.Logger.Debug("cannot publish this node's summary", "error", err)
			}
			fleet.PublishSummary(data)
		}
		select {
		case <-ctx.Done():
			return
		case <-answered:
		}
		if !sleep(ctx, beforeHeartbeat) {
			return
		}
	}
}

// record does the recorder's work, if this is the first of the nodes that report.
func (v *View) record(ctx context.Context) {
	members := v.config.Fleet.Members()
	first := slices.IndexFunc(members, func(m store.Member) bool { return m.Reports })
	if first < 0 || !members[first].Self {
		return
	}
	v.reading.Lock()
	defer v.reading.Unlock()
	if v.missedHistory() {
		v.exchange(ctx, nil) // so as not to overwrite what another recorder knew
		return
	}
	v.mu.Lock()
	changed := v.timeline.takeChangedPages()
	v.mu.Unlock()
	history := map[int][]byte{}
	for number, samples := range changed {
		if data, err := v.pages.Encode(summary.Summary{At: time.Now(), Samples: samples}, nil); err == nil {
			history[number] = data
		}
	}
	v.exchange(ctx, history)
}

func sleep(ctx context.Context, d time.Duration) (completed bool) {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
