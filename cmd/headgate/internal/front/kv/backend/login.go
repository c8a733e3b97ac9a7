package backend

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/resp"
)

const (
	// Lanes is how many connections a login may share to one server. Commands in
	// different lanes do not wait for each other on the way.
	Lanes = 4
	// maxIdle bounds a login's spare connections to one server.
	maxIdle = 64
	// connectTimeout bounds a connection's setup.
	connectTimeout = 3 * time.Second
	// idleTimeout closes a connection that nobody uses.
	idleTimeout = time.Minute
	// retiredTimeout is how long a retired connection is kept for WAIT.
	retiredTimeout = 10 * time.Second
	// maxLogins is how many logins there may be before unused ones are closed at once.
	maxLogins = 1024
)

// Identity is all that clients must have in common to share a connection.
type Identity struct {
	// User is empty for a client that has not authenticated.
	User, Password string
	DB             int
	// Protocol is 2 or 3.
	Protocol int
}

// Login is the connections of one Identity.
type Login struct {
	Identity
	// ID is never given to another Login.
	ID uint64

	store *Store
	// users and conns are guarded by the store's mu.
	users, conns int
	// lacksClock means that the user may not run TIME.
	lacksClock atomic.Bool
	// open means that the store last took commands without a password.
	open atomic.Bool

	mu    sync.Mutex
	pools map[string]*pool
}

// pool is a login's connections to one server.
type pool struct {
	shared [Lanes]*Conn
	idle   []*Conn
}

// Refusal is the store's error for a login.
type Refusal struct{ Reply resp.Value }

func (r *Refusal) Error() string { return r.Reply.Text() }

// Login returns the connections of an identity, which the caller must Release.
// It checks nothing.
func (s *Store) Login(id Identity) *Login {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.logins[id]
	if l == nil {
		s.lastLogin++
		l = &Login{Identity: id, ID: s.lastLogin, store: s, pools: map[string]*pool{}}
		s.logins[id] = l
	}
	l.users++
	return l
}

// Release ends a use of the login. It is kept for as long as it has a
// connection, since some programs connect anew for every request.
func (l *Login) Release() {
	l.store.mu.Lock()
	defer l.store.mu.Unlock()
	l.users--
	l.dropIfUnusedLocked()
	if l.users == 0 && l.conns > 0 && len(l.store.logins) > maxLogins {
		for c := range l.store.conns {
			if c.login == l {
				c.Close()
			}
		}
	}
}

func (l *Login) dropIfUnusedLocked() {
	if l.users == 0 && l.conns == 0 {
		delete(l.store.logins, l.Identity)
	}
}

func (l *Login) poolLocked(addr string) *pool {
	p := l.pools[addr]
	if p == nil {
		p = new(pool)
		l.pools[addr] = p
	}
	return p
}

// Shared returns the connection that the login's clients share in a lane.
// Nothing that is sent on it may change its state or block it.
func (l *Login) Shared(addr string, lane int) *Conn {
	l.mu.Lock()
	defer l.mu.Unlock()
	p := l.poolLocked(addr)
	if p.shared[lane] == nil || !p.shared[lane].Usable() {
		p.shared[lane] = l.dial(addr)
	}
	return p.shared[lane]
}

// Borrow returns a connection for one user, who must Close or Return it.
func (l *Login) Borrow(addr string, user Listener) *Conn {
	l.mu.Lock()
	defer l.mu.Unlock()
	p := l.poolLocked(addr)
	for len(p.idle) > 0 {
		last := len(p.idle) - 1
		c := p.idle[last]
		p.idle = slices.Delete(p.idle, last, last+1)
		c.Listen(user)
		if c.Usable() {
			return c
		}
	}
	c := l.dial(addr)
	c.Listen(user)
	return c
}

// Return gives back a borrowed connection that is as it was when it was new.
func (c *Conn) Return() {
	c.Listen(nil)
	l := c.login
	l.mu.Lock()
	defer l.mu.Unlock()
	if p := l.poolLocked(c.Addr); len(p.idle) < maxIdle && c.Usable() {
		p.idle = append(p.idle, c)
	} else {
		c.Close()
	}
}

// CheckAnonymous asks a server whether a new connection could do without a password.
// A shared connection may be older than the password, so it proves nothing by itself.
func (l *Login) CheckAnonymous(addr string) Reply {
	c := l.Shared(addr, 0)
	// PING first, so that clients without a password do not fill the ACL log.
	if !l.open.Load() {
		if reply := c.Do("PING"); reply.Err != nil || reply.Value.HasCode("NOAUTH") {
			return reply
		}
	}
	// A default user that needs no password takes any.
	reply := c.Do("AUTH", "default", rand.Text())
	if reply.Err != nil {
		return reply
	}
	locked := reply.Value.HasCode("WRONGPASS")
	l.open.Store(!locked)
	if locked {
		return Reply{Value: resp.Error("NOAUTH Authentication required.")}
	}
	return Reply{Value: resp.OK}
}

func (l *Login) dial(addr string) *Conn {
	c := &Conn{Addr: addr, login: l, wake: make(chan struct{}, 1)}
	c.life, c.end = context.WithCancelCause(l.store.life)
	c.SetProtocol(l.Protocol)
	l.store.remember(c)
	go c.run()
	return c
}

// Cause returns why the connection takes no commands.
func (c *Conn) Cause() error {
	if err := context.Cause(c.life); err != nil {
		return err
	}
	return errClosed
}

// connect opens the socket and logs in. No client's command is written before
// that has succeeded, or it could run as another user.
func (c *Conn) connect() (net.Conn, error) {
	l := c.login
	timeout := time.AfterFunc(connectTimeout, func() { c.end(ErrSilent) })
	defer timeout.Stop()
	began := time.Now()
	socket, err := l.store.deployment.Connect(c.life, c.Addr)
	c.server.note(c.life, err)
	if err != nil {
		return nil, err
	}
	c.roundTrip.Store(int64(time.Since(began)))
	// A server that is busy with a script accepts, but answers late.
	timeout.Reset(l.store.config.Timeout)

	var setup [][]string
	if l.User != "" {
		setup = append(setup, []string{"AUTH", l.User, l.Password})
	}
	if l.Protocol != 2 {
		setup = append(setup, []string{"HELLO", strconv.Itoa(l.Protocol)})
	}
	if l.DB != 0 {
		setup = append(setup, []string{"SELECT", strconv.Itoa(l.DB)})
	}
	for _, words := range setup {
		if err := converse(socket, words); err != nil {
			return nil, err
		}
	}
	return socket, nil
}

// converse sends one command on a socket that nothing else uses yet, and reads its reply.
func converse(socket net.Conn, words []string) error {
	if _, err := socket.Write(resp.Encode(words...)); err != nil {
		return err
	}
	var scanner resp.Scanner
	reply := make(resp.Value, 0, minReadBuffer)
	for scanned, done := 0, false; !done; {
		if len(reply) == cap(reply) {
			return errors.New("the reply to " + words[0] + " is too long")
		}
		n, err := socket.Read(reply[len(reply):cap(reply)])
		if err != nil {
			return err
		}
		reply = reply[:len(reply)+n]
		if n, done, err = scanner.Scan(reply[scanned:]); err != nil {
			return err
		}
		scanned += n
	}
	if reply.IsError() {
		return &Refusal{slices.Clone(reply)}
	}
	return nil
}
