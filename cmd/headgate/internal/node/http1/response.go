package http1

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"math"
	"net/http"
	"net/http/httputil"
	"net/textproto"

	"github.com/headgate-go/headgate/internal/header"
)

const (
	// MaxResponseHeader is far above any set of cookies that a browser accepts. It
	// bounds the heads of one exchange together, interim ones included.
	MaxResponseHeader = 1 << 20
	// readBuffer takes most responses in one read.
	readBuffer = 16 << 10
)

var (
	errHeaderTooLong  = errors.New("the response's header is too long")
	errTrailerTooLong = errors.New("the response's trailer is too long")
	errStatus         = errors.New("the response's status is below 100")
)

// Response reads the answer to one request: each head with ReadHead, and then the
// body with Whole or Read. It parses the usual heads itself, and gives the others to
// [http.ReadResponse]. After Reset it can read another.
type Response struct {
	Status int
	// ContentLength is that of the body that follows, or -1.
	ContentLength int64
	// Close means that the connection cannot be used again.
	Close bool
	// Trailer has the announced names after ReadHead, and all fields after the body.
	Trailer http.Header

	method string
	source io.LimitedReader
	reader *bufio.Reader
	fields fieldScanner

	// body is nil if the body has a stated length, of which left is still to come.
	body io.Reader
	left int64
	// parsed is set if net/http read the head.
	parsed *http.Response
}

// Reset makes r read from source the answer to a request with that method.
func (r *Response) Reset(source io.Reader, method string) {
	*r = Response{
		method: method,
		source: io.LimitedReader{R: source, N: MaxResponseHeader},
		reader: r.reader,
		fields: r.fields,
	}
	if r.reader == nil {
		r.reader = bufio.NewReaderSize(nil, readBuffer)
	}
	r.reader.Reset(&r.source)
}

// ReadHead reads the next head, and adds its fields to h as net/http would give
// them. After a status below 200 another head follows.
func (r *Response) ReadHead(h header.Fields) error {
	head, err := r.peekHead()
	switch {
	case err != nil:
	case head != nil && r.isUsual(head):
		r.takeHead(head, h)
	default:
		err = r.readAnyHead(h)
	}
	if err != nil && r.source.N <= 0 {
		return errHeaderTooLong
	}
	if err == nil && r.Status >= http.StatusOK {
		r.source.N = math.MaxInt64
	}
	return err
}

// peekHead waits for a whole head, and returns nil if that is irregular or too large.
func (r *Response) peekHead() ([]byte, error) {
	for seen := 0; seen < readBuffer; {
		if _, err := r.reader.Peek(seen + 1); err != nil {
			return nil, unexpected(err)
		}
		b, _ := r.reader.Peek(r.reader.Buffered())
		hasNewLine := bytes.IndexByte(b[seen:], '\n') >= 0
		seen = len(b)
		if !hasNewLine {
			continue
		}
		lineSize := bytes.IndexByte(b, '\n') + 1
		if r.Status = parseStatusLine(b[:lineSize]); r.Status == 0 {
			break
		}
		switch r.fields.scan(b, lineSize) {
		case complete:
			return b[:r.fields.size], nil
		case irregular:
			return nil, nil
		}
	}
	return nil, nil
}

func unexpected(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

// parseStatusLine returns zero unless the line is that of a final answer in HTTP/1.1.
func parseStatusLine(line []byte) int {
	rest, ok := bytes.CutPrefix(line, []byte("HTTP/1.1 "))
	if !ok || len(rest) < len("200 \r\n") || rest[3] != ' ' || lineEnd(rest, valueEnd(rest, 0)) != complete {
		return 0
	}
	if status := parseLength(rest[:3]); status >= http.StatusOK {
		return int(status)
	}
	return 0
}

// isUsual reports whether a head says where its body ends, and has nothing else
// that bears on the connection. It sets Close.
func (r *Response) isUsual(head []byte) bool {
	r.Close = false
	for _, f := range r.fields.spans {
		switch string(head[f.name:f.colon]) {
		case "Trailer":
			return false
		case "Connection":
			value := head[f.value:f.end]
			if bytes.EqualFold(value, []byte("close")) && len(value) == len("close") { // Unicode has a long s.
				r.Close = true
			} else if string(value) != "keep-alive" {
				return false
			}
		}
	}
	return r.fields.length >= 0 || r.fields.chunked || !r.hasBody()
}

func (r *Response) hasBody() bool { return r.method != http.MethodHead && AllowsBody(r.Status) }

// AllowsBody reports whether a response with that status may have a body.
func AllowsBody(status int) bool {
	return status >= http.StatusOK && status != http.StatusNoContent && status != http.StatusNotModified
}

func (r *Response) takeHead(b []byte, h header.Fields) {
	head := string(b)
	_, _ = r.reader.Discard(len(b)) // They are buffered.
	for _, f := range r.fields.spans {
		if name := head[f.name:f.colon]; name != "Transfer-Encoding" && name != "Connection" {
			header.Add(h, name, head[f.value:f.end])
		}
	}
	fixPragma(h)
	r.parsed = nil
	r.Trailer = nil
	r.body = nil
	r.ContentLength = 0
	if r.hasBody() {
		r.ContentLength = r.fields.length
	}
	r.left = r.ContentLength
	if r.ContentLength < 0 {
		r.body = httputil.NewChunkedReader(r.reader)
	}
}

func (r *Response) readAnyHead(h header.Fields) error {
	res, err := http.ReadResponse(r.reader, &http.Request{Method: r.method}) //nolint:bodyclose // Close would read a stream to its end.
	if err != nil {
		return err
	}
	if res.StatusCode < http.StatusContinue {
		return errStatus
	}
	for name, lines := range res.Header {
		header.Add(h, name, lines...)
	}
	r.parsed = res
	r.Status = res.StatusCode
	r.Close = res.Close
	r.Trailer = res.Trailer
	r.body = res.Body
	r.ContentLength = res.ContentLength
	if res.Body == http.NoBody {
		r.ContentLength = 0
	}
	return nil
}

// Whole returns the body if it has a stated length and has all arrived. That ends
// the response. The bytes are valid until Reset.
func (r *Response) Whole() (body []byte, ok bool) {
	if r.body != nil || r.left > int64(r.reader.Buffered()) {
		return nil, false
	}
	body, _ = r.reader.Peek(int(r.left))
	_, _ = r.reader.Discard(len(body))
	r.left = 0
	return body, true
}

// Read reads the body. It returns io.EOF only if that has ended properly, and must
// not be called again after an error.
func (r *Response) Read(p []byte) (int, error) {
	if r.body == nil {
		return r.readStated(p)
	}
	n, err := r.body.Read(p)
	switch {
	case err != io.EOF:
	case r.parsed != nil:
		r.Trailer = r.parsed.Trailer
	default:
		if err := r.readTrailer(); err != nil {
			return n, unexpected(err)
		}
	}
	return n, err
}

func (r *Response) readStated(p []byte) (n int, err error) {
	if r.left > 0 {
		n, err = r.reader.Read(p[:min(int64(len(p)), r.left)])
		r.left -= int64(n)
	}
	if r.left == 0 {
		return n, io.EOF
	}
	return n, unexpected(err)
}

// readTrailer reads what follows the last chunk, which must fit in the buffer.
func (r *Response) readTrailer() error {
	for size := len("\r\n"); ; size++ {
		b, err := r.reader.Peek(size)
		switch {
		case errors.Is(err, bufio.ErrBufferFull):
			return errTrailerTooLong
		case err != nil:
			return err
		case string(b) == "\r\n":
			_, err = r.reader.Discard(size)
			return err
		case bytes.HasSuffix(b, []byte("\r\n\r\n")):
			trailer, err := textproto.NewReader(r.reader).ReadMIMEHeader()
			r.Trailer = http.Header(trailer)
			return err
		}
	}
}

// HasSurplus reports whether more has arrived than has been read.
func (r *Response) HasSurplus() bool { return r.reader.Buffered() > 0 }
