package body

import (
	"context"
	"errors"
	"io"
	"sync"
)

const (
	// unbudgeted is how much of each body is read before it needs room in the budget.
	// Ordinary bodies therefore never wait, and a header alone reserves nothing.
	unbudgeted = 32 << 10
	// growth is the factor by which a buffer grows, and with it the reservation of a
	// body of unknown length.
	growth = 4
)

// Why a body was not read whole, unless its source failed.
var (
	ErrTooLarge = errors.New("the body is too large")
	ErrNoRoom   = errors.New("there is no room for the body")
	ErrTooSlow  = errors.New("the body was evicted to make room for others")
)

// Held is a body that was read ahead, whole or in part. Reading it gives the whole
// body, and frees its room in the budget as soon as the part in memory has been read.
type Held struct {
	source io.Reader
	room   *reservation
	// pending has the result of a read of source that Hold stopped waiting for.
	pending chan readResult
	// end is the error that source has returned, such as io.EOF.
	end error

	// mu guards content against Release, since a proxy may read after its handler has returned.
	mu       sync.Mutex
	content  []byte
	released bool
}

type readResult struct {
	content []byte
	err     error
}

// Hold reads a body of the given length, or of an unknown one if that is negative.
// It returns a Held even with an error. Call Release on it.
func (b *Budget) Hold(ctx context.Context, source io.Reader, length int64) (*Held, error) {
	h := &Held{source: source}
	if length > b.maxBody {
		return h, ErrTooLarge
	}
	// The byte to spare shows where the body ends.
	most := b.maxBody + 1
	if length >= 0 {
		most = length + 1
	}
	h.content = make([]byte, 0, min(most, unbudgeted))
	for h.end == nil && len(h.content) < cap(h.content) {
		n, err := source.Read(h.content[len(h.content):cap(h.content)])
		h.content = h.content[:len(h.content)+n]
		h.end = err
	}
	if h.end == nil && int64(len(h.content)) < most {
		h.room = b.newReservation()
		err := h.readRest(ctx, most, length >= 0)
		h.room.keep(int64(cap(h.content)))
		if err != nil {
			return h, err
		}
	}
	switch {
	case int64(len(h.content)) == most:
		return h, ErrTooLarge
	case errors.Is(h.end, io.EOF):
		return h, nil
	}
	return h, h.end
}

// readRest reads up to most bytes in all. A body of known length reserves them all
// at once, so that two half-read bodies cannot wait for each other.
func (h *Held) readRest(ctx context.Context, most int64, knownLength bool) error {
	chunk := make([]byte, unbudgeted)
	for h.end == nil && int64(len(h.content)) < most {
		if len(h.content) == cap(h.content) {
			size := growth * int64(cap(h.content))
			if 2*size > most {
				size = most
			}
			reserved := size
			if knownLength {
				reserved = most
			}
			if !h.room.grow(ctx, reserved, most) {
				return ErrNoRoom
			}
			h.content = append(make([]byte, 0, size), h.content...)
		}
		if !h.readChunk(chunk[:min(len(chunk), cap(h.content)-len(h.content))]) {
			return ErrTooSlow
		}
	}
	return nil
}

// readChunk reads on another goroutine, since an eviction cannot interrupt a read.
// That goroutine ends with the read, which the server ends with the request.
func (h *Held) readChunk(chunk []byte) (ok bool) {
	result := make(chan readResult, 1)
	source := h.source
	go func() {
		n, err := source.Read(chunk)
		result <- readResult{chunk[:n], err}
	}()
	select {
	case r := <-result:
		h.content = append(h.content, r.content...)
		h.end = r.err
		h.room.received(len(r.content))
		return true
	case <-h.room.evicted:
		h.pending = result
		return false
	}
}

// Bytes returns what was read ahead. It must come before any Read.
func (h *Held) Bytes() []byte { return h.content }

// Replace puts other content in the place of a whole body, before any Read.
func (h *Held) Replace(content []byte) { h.content = content }

func (h *Held) Read(p []byte) (int, error) {
	n, more, err := h.readContent(p)
	switch {
	case more || err != nil:
		return n, err
	case n > 0 && h.pending != nil:
		return n, nil
	case h.pending != nil:
		r := <-h.pending
		h.pending = nil
		h.end = r.err
		h.mu.Lock()
		h.content = r.content
		h.mu.Unlock()
		return h.Read(p)
	case n > 0 || h.end != nil:
		return n, h.end
	}
	return h.source.Read(p)
}

func (h *Held) readContent(p []byte) (n int, more bool, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.released {
		return 0, false, io.ErrClosedPipe
	}
	n = copy(p, h.content)
	h.content = h.content[n:]
	if len(h.content) == 0 {
		h.freeLocked()
	}
	return n, len(h.content) > 0, nil
}

// Release frees the body's memory. If any of it was unread, a later Read fails.
func (h *Held) Release() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.released = h.released || len(h.content) > 0
	h.freeLocked()
}

func (h *Held) freeLocked() {
	h.content = nil
	if h.room != nil {
		h.room.keep(0)
		h.room = nil
	}
}
