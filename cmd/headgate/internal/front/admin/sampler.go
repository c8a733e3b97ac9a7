package admin

import (
	"context"
	"time"
)

// sample does the work of each second, until ctx ends: the history, and the table
// of denials. It wakes as the second begins, so that all nodes' samples line up.
func (a *Admin) sample(ctx context.Context) {
	timer := time.NewTimer(untilNextSecond())
	defer timer.Stop()
	var marks []string
	script := a.config.Marks
	hash := a.config.Gate.Policy().Hash()
	concealment := a.control.ConcealmentID()
	for {
		select {
		case <-ctx.Done():
			a.config.Denials.tick(time.Now())
			return
		case mark, open := <-script:
			if open {
				marks = append(marks, mark)
			} else {
				script = nil
			}
			continue
		case <-timer.C:
		}
		if current := a.config.Gate.Policy().Hash(); current != hash {
			hash = current
			marks = append(marks, "policy "+current)
		}
		now := time.Now()
		a.view.AddSample(a.history.add(now, a.config.Gate.Stats(), marks))
		marks = nil
		a.config.Denials.tick(now)
		a.demoEnded.Store(a.config.Marks != nil && script == nil)
		// The fleet has a new key, so the table's fingerprints no longer match any caller.
		if current := a.control.ConcealmentID(); current != concealment {
			concealment = current
			a.config.Denials.clear()
		}
		timer.Reset(untilNextSecond())
	}
}

func untilNextSecond() time.Duration {
	return time.Second - time.Duration(time.Now().Nanosecond())
}
