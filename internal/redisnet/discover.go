package redisnet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/valkey-io/valkey-go"
)

const (
	// headStart is how long one server is waited for before the next is asked too,
	// so that a frozen one costs this much and not a timeout.
	headStart = 100 * time.Millisecond
	// maxExtraStart bounds what is added to that for distance.
	maxExtraStart = 500 * time.Millisecond
)

// Scout finds the layout, again and again. It keeps its connection to the
// server that answered last. It is for one goroutine.
type Scout struct {
	Deployment *Deployment
	// Limit bounds each connection attempt and each command.
	Limit time.Duration
	// Prefix is how the keys begin with which a server is tested.
	Prefix string
	// Passive leaves that test out, so that nothing is written and no Layout is Whole by it.
	Passive bool
	// Connected, if set, is called whenever a server has accepted a login. Several
	// goroutines may call it.
	Connected func()

	last *Conn
	// took is how long the last answer took, which a distant server gets on top
	// of its head start.
	took time.Duration
}

type report struct {
	conn   *Conn
	layout Layout
	took   time.Duration
	err    error
}

// Discover asks the server that answered last and then the candidates, in
// order, and returns the first answer or else the first error. Its connection
// stays open until ctx ends.
func (s *Scout) Discover(ctx context.Context, candidates []string) (Layout, error) {
	reports, over := make(chan report), make(chan struct{})
	defer close(over)
	pending := 0
	ask := func(addr string, conn *Conn) {
		pending++
		go func() {
			r := s.ask(ctx, addr, conn)
			select {
			case reports <- r:
			case <-over:
				if r.err == nil {
					r.conn.Close()
				}
			}
		}()
	}
	var failure error
	for {
		if s.last != nil {
			ask(s.last.Addr, s.last)
			s.last = nil
		} else if len(candidates) > 0 {
			ask(candidates[0], nil)
			candidates = candidates[1:]
		} else if pending == 0 {
			return Layout{}, failure
		}
		select {
		case r := <-reports:
			pending--
			if r.err == nil {
				s.last = r.conn
				s.took = r.took
				return r.layout, nil
			}
			failure = cmp.Or(failure, r.err)
		case <-time.After(headStart + min(s.took, maxExtraStart)):
		}
	}
}

// Forget makes the next Discover start with its candidates, for when the last
// server's view may be out of date.
func (s *Scout) Forget() {
	if s.last != nil {
		s.last.Close()
		s.last = nil
	}
}

func (s *Scout) ask(ctx context.Context, addr string, conn *Conn) (r report) {
	d := s.Deployment
	switch {
	case conn != nil && !conn.Closed():
		r.conn = conn
	case d.masterSet != "":
		r.conn, r.err = d.dialSentinel(ctx, addr, s.Limit)
	default:
		r.conn, r.err = d.Dial(ctx, addr, s.Limit)
	}
	if r.err == nil {
		if s.Connected != nil {
			s.Connected()
		}
		began := time.Now()
		if r.layout, r.err = s.describe(r.conn); r.err != nil {
			r.conn.Close()
		}
		r.took = time.Since(began)
	}
	if r.err != nil {
		r.err = fmt.Errorf("%s: %w", addr, r.err)
	}
	return r
}

// identity is what a server says about itself.
type identity struct {
	// mode is standalone, cluster or sentinel. A proxy may not say.
	mode    string
	primary bool
	// proxy is set if the server does not claim to be Redis or Valkey itself.
	proxy bool
}

// identify asks with HELLO, which needs no rights, or else with INFO.
func (c *Conn) identify(limit time.Duration) (identity, error) {
	// Redis 6.0 does not take HELLO without a version.
	reply := c.Do(limit, "HELLO", c.protocol)
	if err := reply.NonValkeyError(); err != nil && !errors.Is(err, errNotProxied) {
		return identity{}, err
	}
	if hello, err := reply.AsMap(); err == nil {
		return identity{
			mode:    text(hello["mode"]),
			primary: text(hello["role"]) != "replica",
			proxy:   !slices.Contains([]string{"redis", "valkey"}, text(hello["server"])),
		}, nil
	}
	// Envoy makes up an INFO that says "cluster", but names no process.
	info, _ := c.Info(limit, "default")
	if info["process_id"] == "" {
		return identity{primary: true, proxy: true}, nil
	}
	return identity{mode: cmp.Or(info["server_mode"], info["redis_mode"]), primary: info["role"] != "slave"}, nil
}

const (
	// markers is how many keys holdsEveryKey spreads. A proxy with two servers
	// sends them all to the same one once in 2^63 times.
	markers = 64

	setMarker    = `return redis.call('SET', KEYS[1], '', 'PX', '5000')`
	countMarkers = `return redis.call('DEL', (table.unpack or unpack)(KEYS))`
)

// holdsEveryKey reports whether one script finds the keys that many others
// wrote. A server's own word is not enough, since a proxy may pass HELLO and INFO
// on to one of several servers. The answer is kept for the life of the connection.
func (c *Conn) holdsEveryKey(limit time.Duration, prefix string) bool {
	if c.hasAllKeys != nil {
		return *c.hasAllKeys
	}
	count := []string{"EVAL", countMarkers, strconv.Itoa(markers)}
	var commands []valkey.Completed
	for range markers {
		key := ProbeKey(prefix)
		commands = append(commands, c.Command("EVAL", setMarker, "1", key))
		count = append(count, key)
	}
	replies := c.DoMulti(limit, append(commands, c.Command(count...))...)
	if slices.ContainsFunc(replies[:markers], func(r valkey.ValkeyResult) bool { return r.Error() != nil }) {
		return false // it may take writes later
	}
	found, _ := replies[markers].AsInt64() // a proxy may refuse keys of several servers
	c.hasAllKeys = new(found == markers)
	return *c.hasAllKeys
}
