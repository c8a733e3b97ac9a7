package kv

import (
	"errors"
	"os"
	"time"
)

const (
	// blockSize is how much output is written at a time.
	blockSize = 64 << 10
	// paceAbove is the backlog above which a large reply is read no faster than its client takes it.
	paceAbove = 1 << 20
)

// output is the bytes that wait for a client. The replies' lock guards it.
//
// Whoever flushes writes what the socket takes at once, which is nearly always
// all. A goroutine is started for the rest, so no client can keep the reader of
// a shared connection waiting.
type output struct {
	// direct is nil under TLS, whose writes may always wait.
	direct *directSocket
	// full are older than open, to which bytes are added.
	full        [][]byte
	open, spare []byte
	// held is all that waits for the client, here or in requests.
	held    int
	account account
	// writing means that some goroutine is writing, and broken that nothing more will be.
	writing, broken bool
}

// holdLocked counts n more bytes. A client that has fallen too far behind is closed instead.
func (q *replies) holdLocked(n int) bool {
	if q.broken {
		return false
	}
	q.held += n
	if q.held <= q.session.server.config.MaxBytes && q.account.resize(q.held) {
		return true
	}
	q.noteTooSlow("more replies wait for it than --kv-max-client-bytes or --kv-max-total-bytes allows")
	q.breakLocked()
	return false
}

func (q *replies) noteTooSlow(cause string) {
	server := q.session.server
	server.counts.tooSlow.Add(1)
	server.config.Logger.Warn("closed a key-value client that does not keep up with its replies", "cause", cause)
}

func (q *replies) breakLocked() {
	q.broken = true
	q.full = nil
	q.open = nil
	q.account.resize(0)
	q.changed.Broadcast()
	go q.session.abort()
}

func (q *replies) writeLocked(p []byte) {
	for len(p) > 0 && !q.broken {
		if len(q.open) == blockSize {
			q.full = append(q.full, q.open)
			q.open = make([]byte, 0, blockSize)
		}
		n := min(len(p), blockSize-len(q.open))
		q.open = append(q.open, p[:n]...)
		p = p[n:]
	}
}

// Flush sends what is ready, without waiting for the client.
func (q *replies) Flush() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.flushLocked()
}

// flushLocked reports whether it released the lock meanwhile.
func (q *replies) flushLocked() (unlocked bool) {
	if q.writing || len(q.open) == 0 {
		return false
	}
	q.writing = true
	for block := q.takeBlockLocked(); block != nil; block = q.takeBlockLocked() {
		n := 0
		if q.direct != nil {
			q.mu.Unlock()
			n = q.direct.tryWrite(block)
			q.mu.Lock()
			unlocked = true
		}
		if n < len(block) {
			go q.writeSlowly(block, n)
			return unlocked
		}
		q.wroteLocked(block)
	}
	q.writing = false
	return unlocked
}

// takeBlockLocked returns the oldest bytes, or nil.
func (q *replies) takeBlockLocked() (block []byte) {
	switch {
	case len(q.full) > 0:
		block = q.full[0]
		q.full[0] = nil
		q.full = q.full[1:]
	case len(q.open) > 0:
		block = q.open
		q.open = q.spare
		q.spare = nil
	}
	return block
}

func (q *replies) wroteLocked(block []byte) {
	if !q.broken {
		q.held -= len(block)
		q.account.resize(q.held)
		q.spare = block[:0]
	}
	q.changed.Broadcast()
}

// writeSlowly writes the rest of a block, and all that follows, at the client's pace.
func (q *replies) writeSlowly(block []byte, written int) {
	socket := q.session.socket
	for block != nil {
		_ = socket.SetWriteDeadline(time.Now().Add(q.session.server.config.ClientTimeout)) // the write reports a closed socket
		_, err := socket.Write(block[written:])
		_ = socket.SetWriteDeadline(time.Time{})
		if errors.Is(err, os.ErrDeadlineExceeded) {
			q.noteTooSlow("it has read nothing for --client-timeout")
		}
		q.mu.Lock()
		if err != nil {
			q.breakLocked()
		}
		q.wroteLocked(block)
		block = q.takeBlockLocked()
		written = 0
		q.writing = block != nil
		q.mu.Unlock()
	}
}

// pace waits for the client to take most of its backlog. It stops if the session
// has more commands, since their client may read nothing until it has sent them all.
func (q *replies) pace() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.flushLocked()
	for q.held > paceAbove && q.writing && q.depth == 1 && !q.waiting && !q.broken {
		q.changed.Wait()
	}
}

// finish waits until all is written or nothing more can be, and then takes no more.
func (q *replies) finish() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.flushLocked()
	for q.writing && !q.broken {
		q.changed.Wait()
	}
	q.broken = true
	q.account.resize(0)
}
