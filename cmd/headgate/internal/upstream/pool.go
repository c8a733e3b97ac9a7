package upstream

import (
	"context"
	"net"
	"net/http"
	"sync/atomic"
	"time"
)

const (
	// maxResponseHeader is far above any set of cookies that a browser accepts.
	maxResponseHeader = 1 << 20
	// continueTimeout is how long a body is held back for a replica that
	// ignores Expect: 100-continue; curl waits as long.
	continueTimeout = time.Second
)

// pool is a replica's connections in net/http's Transport, whose timeouts cannot
// differ between requests or change while it is in use, and which has no greatest
// age. So there are two Transports, and both are replaced when they are too old or
// the replica announces that it keeps idle connections for less time.
type pool struct {
	replica   *replica
	protocols http.Protocols
	maxIdle   time.Duration
	// current is nil until a request comes.
	current atomic.Pointer[transports]
}

type transports struct {
	// timed gives up on a late response. untimed leaves that to its caller.
	timed, untimed *http.Transport
	retiresAt      time.Duration
}

func (r *replica) initPools() {
	r.http1.replica = r
	r.http1.maxIdle = writeIdleTimeout // It carries uploads and upgrades.
	r.http1.protocols.SetHTTP1(true)

	r.http2.replica = r
	r.http2.maxIdle = idleTimeout
	if r.tls != nil {
		r.http2.protocols.SetHTTP1(true)
		r.http2.protocols.SetHTTP2(true)
	} else {
		r.http2.protocols.SetUnencryptedHTTP2(true)
	}
}

// get returns transports that are not too old, and keep idle connections for at most idle.
func (p *pool) get(idle time.Duration) *transports {
	for {
		old := p.current.Load()
		idle = min(idle, p.maxIdle)
		if old != nil {
			if old.timed.IdleConnTimeout <= idle && now() < old.retiresAt {
				return old
			}
			idle = min(idle, old.timed.IdleConnTimeout)
		}
		next := &transports{
			timed:     p.newTransport(p.replica.options.Timeout, idle),
			untimed:   p.newTransport(0, idle),
			retiresAt: p.replica.retirement(),
		}
		if p.current.CompareAndSwap(old, next) {
			old.closeIdle() // and those in use, as they become idle
			return next
		}
	}
}

// newTransport leaves Proxy unset, so HTTP_PROXY in the environment has no effect.
func (p *pool) newTransport(headerTimeout, idle time.Duration) *http.Transport {
	options := p.replica.options
	return &http.Transport{
		Protocols:              &p.protocols,
		DialContext:            p.dial,
		TLSClientConfig:        options.TLS.Clone(),
		DisableCompression:     true,
		MaxIdleConnsPerHost:    maxIdle,
		IdleConnTimeout:        idle,
		TLSHandshakeTimeout:    min(options.Timeout, maxConnect),
		ResponseHeaderTimeout:  headerTimeout,
		ExpectContinueTimeout:  continueTimeout,
		MaxResponseHeaderBytes: maxResponseHeader,
	}
}

func (p *pool) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	tcp, err := p.replica.dialTCP(ctx, attemptOf(ctx).connectTimeout)
	if err != nil {
		return nil, err
	}
	return &transportConn{Conn: tcp, tcp: tcp, timeout: p.replica.options.Timeout}, nil
}

func (p *pool) closeIdle() { p.current.Load().closeIdle() }

func (t *transports) closeIdle() {
	if t != nil {
		t.timed.CloseIdleConnections()
		t.untimed.CloseIdleConnections()
	}
}

// transportConn gives up on a replica that has stopped reading. The Transport's
// own timeout starts only once the whole request is written.
type transportConn struct {
	net.Conn
	tcp     *net.TCPConn
	timeout time.Duration
}

func (c *transportConn) Write(p []byte) (int, error) {
	if err := c.SetWriteDeadline(time.Now().Add(c.timeout)); err != nil {
		return 0, err
	}
	return c.Conn.Write(p)
}

// CloseWrite lets a tunnel pass on the end of one direction.
func (c *transportConn) CloseWrite() error { return c.tcp.CloseWrite() }

// closeIfDead reports whether the replica has hung up. If so, nothing more can be written.
func (c *transportConn) closeIfDead() bool {
	raw, err := c.tcp.SyscallConn()
	if err == nil && stateOf(raw) != closed {
		return false
	}
	c.Close()
	return true
}
