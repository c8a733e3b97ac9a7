package fastpath

import (
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// watchAfter spares a round trip to Redis the goroutine and the read.
const watchAfter = 5 * time.Millisecond

// The states of a departure.
const (
	between int32 = iota // no handler is running
	unwatched
	watched
)

// departure is the context of a connection's requests, which ends when the client
// leaves. Only a read can tell that, and a read takes a goroutine. So it starts
// watchAfter after somebody has asked for Done, which a request that never waits
// does not do.
type departure struct {
	context.Context
	cancel context.CancelFunc
	conn   *conn
	state  atomic.Int32

	// mu orders the start of a watch and its end.
	mu    sync.Mutex
	timer *time.Timer
	// read carries what the watch has read: nothing, or the start of the next request.
	read chan []byte
}

// Done implements context.Context.
func (d *departure) Done() <-chan struct{} {
	if d.state.Load() == unwatched {
		d.scheduleWatch()
	}
	return d.Context.Done()
}

func (d *departure) begin() { d.state.Store(unwatched) }

func (d *departure) scheduleWatch() {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case !d.state.CompareAndSwap(unwatched, watched):
	case d.timer == nil:
		d.read = make(chan []byte, 1)
		d.timer = time.AfterFunc(watchAfter, d.watch)
	default:
		d.timer.Reset(watchAfter)
	}
}

// watch reads one byte. As in net/http, a client that sends more is taken to be there.
func (d *departure) watch() {
	socket := d.conn.socket
	d.mu.Lock()
	wanted := d.state.Load() == watched
	if wanted {
		_ = socket.SetReadDeadline(time.Time{}) // If that fails, so does the read.
	}
	d.mu.Unlock()
	if !wanted {
		d.read <- nil
		return
	}
	next := make([]byte, 1)
	n, err := socket.Read(next)
	if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
		d.cancel()
	}
	d.read <- next[:n]
}

// end stops any watch, and gives the connection what that has read.
func (d *departure) end() {
	if d.state.Swap(between) != watched {
		return
	}
	c := d.conn
	d.mu.Lock()
	started := !d.timer.Stop()
	if started {
		c.setReadDeadline(time.Unix(1, 0))
	}
	d.mu.Unlock()
	if !started {
		return
	}
	if next := <-d.read; len(next) > 0 {
		c.makeRoom()
		c.in = append(c.in, next...)
	}
}
