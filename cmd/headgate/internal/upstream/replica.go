package upstream

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"time"
)

const (
	// maxConnect allows three lost SYNs, however long a response may take.
	maxConnect = 10 * time.Second
	// failoverConnect is how long a connection may take while another replica could
	// have the request instead. A TLS handshake gets handshakeFactor times as long.
	failoverConnect = time.Second
	handshakeFactor = 3
	// maxHangUps is how many requests in a row a replica may drop before it is set
	// aside. One or two may have crossed the closing of an idle connection.
	maxHangUps = 3
	// A replica that is set aside is tried after firstBackoff, and then ever more
	// rarely until it has answered a request.
	firstBackoff = 250 * time.Millisecond
	maxBackoff   = 4 * time.Second
	// probeHold is how long a probe's connection must stay open. A port forwarder
	// with nothing behind it accepts, and then hangs up.
	probeHold = 100 * time.Millisecond
)

// replica is one address of an upstream.
type replica struct {
	endpoint
	load
	upstream *Upstream
	options  *Options
	// tls is nil for plain text.
	tls *tls.Config

	open         openConns
	idle         idleConns
	http1, http2 pool

	// aside means that it gets requests only if no other replica can.
	aside   atomic.Bool
	hangUps atomic.Int32
	backoff atomic.Int64
	// nextCheck belongs to watchForSilence.
	nextCheck time.Duration
	// attempts and failed count since the replica was added.
	attempts, failed atomic.Uint64

	// wanted is done once the replica is retired.
	wanted context.Context
	stop   context.CancelFunc
}

func newReplica(u *Upstream, e endpoint) *replica {
	r := &replica{endpoint: e, upstream: u, options: &u.router.options}
	r.wanted, r.stop = context.WithCancel(u.open)
	if e.url.Scheme == "https" {
		r.tls = cmp.Or(r.options.TLS.Clone(), &tls.Config{MinVersion: tls.VersionTLS12})
		r.tls.ServerName = e.url.Hostname
		r.tls.NextProtos = []string{"http/1.1"}
	}
	r.initPools()
	return r
}

// retire lets the requests in flight finish, and keeps no connection after them.
func (r *replica) retire() {
	r.stop()
	r.idle.shut()
	r.closeIdle()
}

func (r *replica) closeIdle() {
	r.idle.closeAll()
	r.http1.closeIdle()
	r.http2.closeIdle()
}

func (r *replica) dialTCP(ctx context.Context, timeout time.Duration) (*net.TCPConn, error) {
	dialer := net.Dialer{Timeout: timeout, Resolver: r.options.Resolver}
	conn, err := dialer.DialContext(ctx, "tcp", r.address)
	if err != nil {
		return nil, err
	}
	return conn.(*net.TCPConn), nil
}

// responded learns from a response that began after latency.
func (r *replica) responded(status int, latency, at time.Duration) {
	const tooManyRequests = 429
	goodNews := r.answered(at)
	if status >= 500 || status == tooManyRequests {
		r.failures.add(1, goodNews)
	} else {
		r.failures.add(0, goodNews)
	}
	// Errors are often quick, and must not make a replica look fast.
	if status < 400 {
		r.addLatency(latency, goodNews)
	}
	if r.hangUps.Load() != 0 || r.backoff.Load() != 0 {
		r.hangUps.Store(0)
		r.backoff.Store(0)
	}
}

// dropped learns from a request that was sent and got no response.
func (r *replica) dropped(cause error) {
	r.failed.Add(1)
	r.failures.add(1, 0)
	if r.hangUps.Add(1) >= maxHangUps {
		r.setAside(cause, false)
	}
}

// unreachable learns from a connection that could not be made.
func (r *replica) unreachable(cause error) {
	r.setAside(cause, true)
	r.rescueIfVanished(cause)
}

func (r *replica) setAside(cause error, wasDown bool) {
	if r.aside.Swap(true) {
		return
	}
	r.upstream.publish()
	r.upstream.askToResolve()
	r.upstream.log.Warn("a replica is set aside", "replica", r.address, "error", cause)
	go func() {
		r.closeIdle()
		r.restoreWhenReachable(wasDown)
	}()
}

// restoreWhenReachable probes in the background, so that no request has to wait for a dead host.
func (r *replica) restoreWhenReachable(wasDown bool) {
	for {
		backoff := min(max(2*time.Duration(r.backoff.Load()), firstBackoff), maxBackoff)
		r.backoff.Store(int64(backoff))
		if !sleep(r.wanted, backoff) {
			return
		}
		if r.acceptsConnections() {
			break
		}
		wasDown = true
	}
	if wasDown {
		// It has probably restarted, so its past says nothing.
		r.latency.set(0)
		r.failures.set(0)
		r.hangUps.Store(0)
	}
	r.aside.Store(false)
	r.upstream.publish()
	r.upstream.log.Info("a replica is back", "replica", r.address)
}

func (r *replica) acceptsConnections() bool {
	conn, err := r.dial(r.wanted, min(r.options.Timeout, maxBackoff))
	if err != nil {
		return false
	}
	defer conn.Close()
	if conn.SetReadDeadline(time.Now().Add(probeHold)) != nil {
		return false
	}
	// An HTTP/2 server speaks first.
	_, err = io.CopyN(io.Discard, conn, maxResponseHeader)
	return isTimeout(err) && !errors.Is(r.wanted.Err(), context.Canceled)
}
