package body

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"
)

const mib = 1 << 20

func randomBytes(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}

func TestAHeldBodyReadsAsItWasSent(t *testing.T) {
	b := newBudget(mib, 4*mib)
	for _, size := range []int{0, 1, unbudgeted - 1, unbudgeted, unbudgeted + 1, mib, mib + 1, 2 * mib} {
		for _, length := range []int64{int64(size), -1} {
			sent := randomBytes(size)
			h, err := b.Hold(t.Context(), iotest.HalfReader(bytes.NewReader(sent)), length)
			if size > mib && !errors.Is(err, ErrTooLarge) || size <= mib && (err != nil || len(h.Bytes()) != size) {
				t.Errorf("%d bytes, length %d: held %d, %v", size, length, len(h.Bytes()), err)
			}
			if got, err := io.ReadAll(h); err != nil || !bytes.Equal(got, sent) {
				t.Errorf("%d bytes, length %d: read %d, %v", size, length, len(got), err)
			}
			if b.free != 4*mib {
				t.Fatalf("%d bytes, length %d: %d are free once it has been read", size, length, b.free)
			}
		}
	}
}

// client sends a body in equal pieces with a pause before each but the first, until it is stopped.
type client struct {
	rest  []byte
	piece int
	pause time.Duration
	stop  <-chan struct{}
	ready int
	begun bool
}

func (c *client) Read(p []byte) (int, error) {
	if len(c.rest) == 0 {
		return 0, io.EOF
	}
	if c.ready == 0 && c.begun {
		select {
		case <-time.After(c.pause):
		case <-c.stop:
			return 0, io.ErrUnexpectedEOF
		}
	}
	if c.ready == 0 {
		c.begun = true
		c.ready = c.piece
	}
	n := copy(p[:min(len(p), c.ready)], c.rest)
	c.rest = c.rest[n:]
	c.ready -= n
	return n, nil
}

func TestHostileUploadsDoNotStarveOthers(t *testing.T) {
	large := randomBytes(mib)
	for name, c := range map[string]struct {
		hostile client
		length  int64
		healthy int
	}{
		"stalled before the last byte": {client{piece: mib - 1, pause: time.Hour}, mib, mib},
		"stalled, of unknown length":   {client{piece: mib - 1, pause: time.Hour}, -1, mib / 2},
		"dripping":                     {client{piece: unbudgeted + 1, pause: 2 * time.Second}, mib, mib},
		"just fast enough":             {client{piece: unbudgeted + 1, pause: 250 * time.Millisecond}, mib, mib / 8},
	} {
		synctest.Test(t, func(t *testing.T) {
			b := newBudget(mib, 4*mib+4)
			stop := make(chan struct{})
			var attack sync.WaitGroup
			for range 50 {
				attack.Go(func() {
					hostile := c.hostile
					hostile.rest = large
					hostile.stop = stop
					h, _ := b.Hold(t.Context(), &hostile, c.length)
					h.Release()
				})
			}
			time.Sleep(100 * time.Millisecond)
			for range 5 {
				began := time.Now()
				h, err := b.Hold(t.Context(), bytes.NewReader(large[:c.healthy]), int64(c.healthy))
				if waited := time.Since(began); err != nil || waited > 2*time.Second {
					t.Errorf("%s: %v after %s", name, err, waited)
				}
				h.Release()
			}
			close(stop)
			attack.Wait()
			if b.free != 4*mib+4 {
				t.Errorf("%s: %d bytes are free at the end", name, b.free)
			}
		})
	}
}

func TestHealthyUploadsTakeTurnsWithinTheBudget(t *testing.T) {
	sent := randomBytes(mib)
	for _, length := range []int64{mib, -1} {
		synctest.Test(t, func(t *testing.T) {
			b := newBudget(mib, 4*mib+4)
			whole := make(chan struct{}, 4)
			var uploads sync.WaitGroup
			for range 40 {
				uploads.Go(func() {
					h, err := b.Hold(t.Context(), &client{rest: sent, piece: mib / 8, pause: 10 * time.Millisecond}, length)
					defer h.Release()
					if err != nil {
						t.Errorf("length %d: %v", length, err)
						return
					}
					select {
					case whole <- struct{}{}:
						time.Sleep(100 * time.Millisecond)
						<-whole
					default:
						t.Error("more bodies are held than the budget has room for")
					}
				})
			}
			uploads.Wait()
		})
	}
}

func TestAnEvictedBodyCanStillBeForwarded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBudget(mib, mib+1)
		sent := randomBytes(mib)
		go func() {
			time.Sleep(time.Second)
			h, _ := b.Hold(t.Context(), bytes.NewReader(sent), mib)
			h.Release()
		}()
		h, err := b.Hold(t.Context(), &client{rest: sent, piece: mib / 2, pause: time.Minute}, mib)
		if !errors.Is(err, ErrTooSlow) {
			t.Errorf("got %v", err)
		}
		if got, err := io.ReadAll(h); err != nil || !bytes.Equal(got, sent) {
			t.Errorf("read %d bytes, %v", len(got), err)
		}
	})
}
