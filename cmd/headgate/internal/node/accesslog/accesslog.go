// Package accesslog writes --access-log: a JSON line for each request.
//
// A request formats its own line (line.go) and copies it to a buffer, which one
// goroutine writes out. So a slow disk or pipe never holds a request up. The price
// is that lines are dropped, and counted, while the buffer is full.
package accesslog

import (
	"bytes"
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/headgate-go/headgate/internal/observe"
)

const (
	// maxPending holds about 20,000 lines.
	maxPending = 8 << 20
	// The buffer is written out when it reaches flushAt, and otherwise every flushEvery.
	flushAt    = 256 << 10
	flushEvery = 100 * time.Millisecond
	// closeTimeout is how long a stopping node waits for a reader that has stalled.
	closeTimeout = 5 * time.Second

	standardOutput = "-"
)

// Log is an open access log. It is safe for concurrent use.
type Log struct {
	path  string
	log   *slog.Logger
	lines sync.Pool

	// mu is held only to copy a line, or to swap the buffer.
	mu      sync.Mutex
	pending []byte

	written, dropped    atomic.Uint64
	full, stop, stopped chan struct{}

	// These belong to the writing goroutine.
	file *os.File
	// torn means that the file ends in part of a line.
	torn     bool
	warnedAt time.Time
	warnedOf uint64
}

// Open appends to the file at path, or to standard output if that is "-".
func Open(path string, log *slog.Logger) (*Log, error) {
	l := &Log{path: path, log: log, file: os.Stdout, full: make(chan struct{}, 1), stop: make(chan struct{}), stopped: make(chan struct{})}
	l.lines.New = func() any { return new([]byte) }
	if path == standardOutput {
		signal.Ignore(syscall.SIGPIPE) // A reader that leaves must not end the node.
	} else {
		var err error
		if l.file, err = openFile(path); err != nil {
			return nil, err
		}
	}
	go l.run()
	return l, nil
}

// openFile does not wait for a named pipe to get a reader.
func openFile(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE|syscall.O_NONBLOCK, 0o640)
}

// Write adds r's line. It is for observe.Observer.
func (l *Log) Write(r *observe.Record) {
	line := l.lines.Get().(*[]byte)
	defer l.lines.Put(line)
	*line = appendLine((*line)[:0], r)

	l.mu.Lock()
	size := len(l.pending) + len(*line)
	if size <= maxPending {
		l.pending = append(l.pending, *line...)
	}
	l.mu.Unlock()

	if size > maxPending {
		l.dropped.Add(1)
	} else if size >= flushAt {
		select {
		case l.full <- struct{}{}:
		default:
		}
	}
}

// Lines returns how many lines have been written, and how many were dropped.
func (l *Log) Lines() (written, dropped uint64) { return l.written.Load(), l.dropped.Load() }

// Close writes the lines that are still in the buffer.
func (l *Log) Close() {
	close(l.stop)
	select {
	case <-l.stopped:
	case <-time.After(closeTimeout):
		l.log.Warn("the access log's last lines were dropped, because nothing reads them")
	}
}

func (l *Log) run() {
	defer close(l.stopped)
	tick := time.Tick(flushEvery)
	var batch []byte
	for last := false; !last; {
		select {
		case <-tick:
		case <-l.full:
		case <-l.stop:
			last = true
		}
		l.mu.Lock()
		batch, l.pending = l.pending, batch[:0]
		l.mu.Unlock()
		l.warn(errors.Join(l.followRotation(), l.flush(batch)))
	}
	if l.path != standardOutput {
		l.file.Close()
	}
}

// followRotation opens the path again if its file has been moved or deleted, so
// logrotate need send no signal. If that fails, the old file stays in use.
func (l *Log) followRotation() error {
	if l.path == standardOutput {
		return nil
	}
	open, _ := l.file.Stat()
	if named, err := os.Stat(l.path); err == nil && os.SameFile(open, named) {
		return nil
	}
	file, err := openFile(l.path)
	if err != nil {
		return err
	}
	l.file.Close()
	l.file = file
	l.torn = false
	return nil
}

var newline = []byte{'\n'}

// flush writes whole lines, and counts as dropped those that did not fit on the disk.
func (l *Log) flush(batch []byte) (err error) {
	if len(batch) == 0 {
		return nil
	}
	if l.torn {
		_, err = l.file.Write(newline)
	}
	n := 0
	if err == nil {
		n, err = l.file.Write(batch)
		l.torn = n > 0 && batch[n-1] != '\n'
	}
	l.written.Add(uint64(bytes.Count(batch[:n], newline)))
	l.dropped.Add(uint64(bytes.Count(batch[n:], newline)))
	return err
}

// warn reports trouble at most once a minute.
func (l *Log) warn(err error) {
	dropped := l.dropped.Load()
	if err == nil && dropped == l.warnedOf || time.Since(l.warnedAt) < time.Minute {
		return
	}
	if err == nil {
		err = errors.New("lines come faster than they can be written")
	}
	l.log.Warn("the access log is in trouble", "error", err, "dropped_lines", dropped-l.warnedOf)
	l.warnedAt = time.Now()
	l.warnedOf = dropped
}
