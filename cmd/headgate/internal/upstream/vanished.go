package upstream

import (
	"errors"
	"sync"
	"syscall"
	"time"
)

// A machine that loses power or its network closes no connection, so requests on
// the open ones would wait for the whole timeout. A replica that has gone silent
// is therefore dialled, to tell it from one that is only slow.
const (
	watchEvery = 500 * time.Millisecond
	// suspiciousSilence is how long it must have left all requests unanswered.
	suspiciousSilence = time.Second
	// recheckAfter spares a replica whose requests are all long, such as polls.
	recheckAfter = 5 * time.Second
)

// watchForSilence runs until the upstream is closed.
func (u *Upstream) watchForSilence() {
	for sleep(u.open, watchEvery) {
		available := u.current.Load().available
		if len(available) < 2 {
			continue // Its requests have nowhere else to go.
		}
		for _, r := range available {
			if at := now(); r.isSuspect(at) && at >= r.nextCheck {
				r.nextCheck = at + recheckAfter
				go r.checkReachable()
			}
		}
	}
}

func (r *replica) isSuspect(at time.Duration) bool {
	_, silence := r.waiting(at)
	return silence >= suspiciousSilence
}

func (r *replica) checkReachable() {
	conn, err := r.dialTCP(r.wanted, failoverConnect)
	if err == nil {
		conn.Close()
	} else if r.wanted.Err() == nil {
		r.unreachable(err)
	}
}

// rescueIfVanished ends the waits of requests that can be sent to another replica.
// One that refuses connections is still there, and may be finishing its work.
func (r *replica) rescueIfVanished(dialErr error) {
	noAnswer := isTimeout(dialErr) || errors.Is(dialErr, syscall.EHOSTUNREACH)
	if noAnswer && r.isSuspect(now()) && len(r.upstream.current.Load().available) > 0 {
		r.open.closeRepeatable()
	}
}

// openConns are a replica's connections, idle or not. The zero value is empty.
type openConns struct{ conns sync.Map }

func (o *openConns) add(c *Conn)    { o.conns.Store(c, struct{}{}) }
func (o *openConns) remove(c *Conn) { o.conns.Delete(c) }

func (o *openConns) closeRepeatable() {
	for key := range o.conns.Range {
		if c := key.(*Conn); c.repeatable.Load() && !c.answered.Load() {
			c.Close()
		}
	}
}
