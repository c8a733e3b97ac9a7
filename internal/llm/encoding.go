package llm

import (
	"bufio"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"io"
	"iter"
	"strings"

	"github.com/headgate-go/headgate/internal/header"
)

// NarrowAcceptEncoding removes from a request's header the codings in which usage
// could not be read, such as br and zstd.
func NarrowAcceptEncoding(h header.Fields) {
	lines := h.Values("Accept-Encoding")
	var kept []string
	narrowed := false
	for _, line := range lines {
		for member := range strings.SplitSeq(line, ",") {
			coding, _, _ := strings.Cut(member, ";")
			if isReadable(normalCoding(coding)) {
				kept = append(kept, strings.TrimSpace(member))
			} else {
				narrowed = true
			}
		}
	}
	switch {
	case !narrowed:
	case len(kept) == 0:
		h.Set("Accept-Encoding", "identity")
	default:
		h.Set("Accept-Encoding", strings.Join(kept, ", "))
	}
}

// normalCoding returns "" for no coding.
func normalCoding(coding string) string {
	switch coding = strings.ToLower(strings.TrimSpace(coding)); coding {
	case "identity":
		return ""
	case "x-gzip":
		return "gzip"
	}
	return coding
}

func isReadable(coding string) bool { return coding == "" || coding == "gzip" || coding == "deflate" }

// inflater decompresses what is pushed into it. The standard decompressors pull
// their input, so one runs as a coroutine that pauses when its input runs out.
type inflater struct {
	input  []byte
	pause  func(struct{}) bool
	resume func() (struct{}, bool)
	// stop ends the coroutine, and must be called.
	stop func()
}

// newInflater returns an inflater that gives its output to emit. It ignores all
// that follows corrupt input.
func newInflater(coding string, emit func([]byte)) *inflater {
	f := new(inflater)
	f.resume, f.stop = iter.Pull(func(pause func(struct{}) bool) {
		f.pause = pause
		text, err := decompress(coding, bufio.NewReader(f))
		buffer := make([]byte, 8<<10)
		for err == nil {
			var n int
			n, err = text.Read(buffer)
			emit(buffer[:n])
		}
	})
	return f
}

func decompress(coding string, from *bufio.Reader) (io.Reader, error) {
	if coding == "gzip" {
		return newGzipMembers(from)
	}
	// Deflate means zlib's format, but some servers leave its header out.
	if start, err := from.Peek(2); err == nil && start[0]&0x0f == 8 && (int(start[0])<<8|int(start[1]))%31 == 0 {
		return zlib.NewReader(from)
	}
	return flate.NewReader(from), nil
}

// gzipMembers reads one gzip member after another. Left to itself, a gzip.Reader
// keeps the end of one until the next has begun.
type gzipMembers struct {
	member *gzip.Reader
	from   *bufio.Reader
	ended  bool
}

func newGzipMembers(from *bufio.Reader) (io.Reader, error) {
	member, err := gzip.NewReader(from)
	return &gzipMembers{member: member, from: from}, err
}

func (g *gzipMembers) Read(p []byte) (int, error) {
	if g.ended {
		if err := g.member.Reset(g.from); err != nil {
			return 0, err
		}
	}
	g.member.Multistream(false)
	n, err := g.member.Read(p)
	g.ended = errors.Is(err, io.EOF)
	if g.ended {
		return n, nil
	}
	return n, err
}

// write returns when all that p completes has been emitted.
func (f *inflater) write(p []byte) {
	f.input = p
	f.resume()
	f.input = nil
}

// Read is the decompressor's input.
func (f *inflater) Read(p []byte) (int, error) {
	for len(f.input) == 0 {
		if !f.pause(struct{}{}) {
			return 0, io.ErrUnexpectedEOF
		}
	}
	n := copy(p, f.input)
	f.input = f.input[n:]
	return n, nil
}
