package demo

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/resp"
)

// storeClients keep a pool of connections to the key-value gateway for each user,
// as applications do.
type storeClients struct {
	gateway string

	mu   sync.Mutex
	idle map[string][]net.Conn
}

// send runs a stream's command as its caller.
func (c *storeClients) send(ctx context.Context, s stream) outcome {
	conn, err := c.take(ctx, s.caller)
	if err != nil {
		return failed
	}
	reply, err := exchange(conn, s.command...)
	if err != nil {
		conn.Close()
		return failed
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.idle[s.caller] = append(c.idle[s.caller], conn)
	switch {
	case reply.HasCode("THROTTLED"):
		return limited
	case reply.HasCode("OVERLOADED"):
		return shed
	case reply.IsError():
		return failed
	}
	return served
}

// take returns an idle connection of a user's, or else a new one.
func (c *storeClients) take(ctx context.Context, user string) (net.Conn, error) {
	c.mu.Lock()
	if idle := c.idle[user]; len(idle) > 0 {
		c.idle[user] = idle[1:]
		c.mu.Unlock()
		return idle[0], nil
	}
	c.mu.Unlock()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", c.gateway)
	if err != nil {
		return nil, err
	}
	if _, err := exchange(conn, "AUTH", user, "demo"); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

func (c *storeClients) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, idle := range c.idle {
		for _, conn := range idle {
			conn.Close()
		}
	}
}

// exchange sends one command and reads its reply.
func exchange(conn net.Conn, words ...string) (reply resp.Value, err error) {
	_ = conn.SetDeadline(time.Now().Add(clientTimeout)) // If this fails, so does the write.
	if _, err := conn.Write(resp.Encode(words...)); err != nil {
		return nil, err
	}
	var part [512]byte
	for done := false; !done; {
		n, err := conn.Read(part[:])
		if err != nil {
			return nil, err
		}
		reply = append(reply, part[:n]...)
		if _, done, err = new(resp.Scanner).Scan(reply); err != nil {
			return nil, err
		}
	}
	return reply, nil
}
