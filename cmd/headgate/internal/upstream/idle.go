package upstream

import (
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	// maxIdle connections are kept to each replica, so that a busy proxy does not
	// dial for each request and run out of ports.
	maxIdle = 4096
	// idleTimeout is under the 60 to 75 s after which most servers hang up.
	idleTimeout = 50 * time.Second
	// idleMargin is how much sooner than the replica we give up an idle
	// connection. It covers the response's way here and the next request's way back.
	idleMargin = time.Second
	// writeIdleTimeout is how long a connection may have been idle for a request that
	// cannot be sent twice. Some servers hang up early without announcing it:
	// gunicorn after 2 s, and uvicorn after 5 s.
	writeIdleTimeout = time.Second
)

// IdleLimit returns how long a connection may be idle after a response with these
// Keep-Alive lines. A request that crosses the replica's hanging up would be lost.
func IdleLimit(keepAlive []string) time.Duration {
	limit := idleTimeout
	for _, line := range keepAlive {
		for parameter := range strings.SplitSeq(line, ",") {
			name, value, _ := strings.Cut(parameter, "=")
			if !strings.EqualFold(strings.TrimSpace(name), "timeout") {
				continue
			}
			if seconds, err := strconv.ParseUint(strings.Trim(value, `" `), 10, 16); err == nil {
				// Servers round down, so zero is under a second. To net/http it would be for ever.
				announced := max(time.Duration(seconds)*time.Second, 100*time.Millisecond)
				limit = min(limit, max(announced-idleMargin, announced/2))
			}
		}
	}
	return limit
}

// idleConns hands out the most recently used connection, so that those which a
// burst left behind grow old and are closed. The zero value is empty.
type idleConns struct {
	mu sync.Mutex
	// conns has the longest idle first.
	conns  []*Conn
	isShut bool
}

// take returns nil if no connection is fit for the request.
func (p *idleConns) take(at time.Duration, idempotent bool) *Conn {
	for c := p.pop(); c != nil; c = p.pop() {
		switch {
		case at >= c.expiresAt:
			c.Close()
		case !idempotent && at-c.idleSince >= writeIdleTimeout:
			c.Close() // A new connection takes its place, and the others have been idle for longer still.
			return nil
		default:
			return c
		}
	}
	return nil
}

func (p *idleConns) pop() *Conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	last := len(p.conns) - 1
	if last < 0 {
		return nil
	}
	c := p.conns[last]
	p.conns[last] = nil
	p.conns = p.conns[:last]
	return c
}

func (p *idleConns) put(c *Conn, limit time.Duration) {
	c.reused = true
	c.repeatable.Store(false)
	c.answered.Store(false)
	c.idleSince = now()
	c.expiresAt = min(c.idleSince+limit, c.retiresAt)
	if c.idleSince >= c.expiresAt || !p.push(c) {
		c.Close()
	}
}

func (p *idleConns) push(c *Conn) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.isShut || len(p.conns) == maxIdle {
		return false
	}
	p.conns = append(p.conns, c)
	return true
}

// shut has put close every connection from now on.
func (p *idleConns) shut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.isShut = true
}

func (p *idleConns) closeAll() { p.closeIf(func(*Conn) bool { return true }) }

func (p *idleConns) closeExpired() {
	at := now()
	p.closeIf(func(c *Conn) bool { return at >= c.expiresAt })
}

func (p *idleConns) closeIf(unwanted func(*Conn) bool) {
	var old []*Conn
	p.mu.Lock()
	p.conns = slices.DeleteFunc(p.conns, func(c *Conn) bool {
		if !unwanted(c) {
			return false
		}
		old = append(old, c)
		return true
	})
	p.mu.Unlock()
	for _, c := range old {
		c.Close()
	}
}
