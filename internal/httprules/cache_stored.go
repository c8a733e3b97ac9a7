package httprules

import (
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/headgate-go/headgate/hotkey"
	"github.com/headgate-go/headgate/internal/header"
)

// MarkSource says in h's Cache-Status (RFC 9211) where the answer to a read of a
// hot key came from. ttl is how much longer the cache keeps a hit.
func MarkSource(h header.Fields, source hotkey.Source, ttl time.Duration) {
	switch source {
	case hotkey.Hit:
		text := append(make([]byte, 0, 48), "headgate; hit; ttl="...)
		header.Add(h, "Cache-Status", header.Text(h, strconv.AppendInt(text, int64(ttl/time.Second), 10)))
	case hotkey.Coalesced:
		header.Add(h, "Cache-Status", "headgate; fwd=miss; collapsed")
	default:
		header.Add(h, "Cache-Status", "headgate; fwd=miss")
	}
}

func wholeSeconds(d time.Duration) string { return strconv.FormatInt(int64(d/time.Second), 10) }

// Stored is a complete response that any number of callers share.
type Stored struct {
	Body []byte
	// set and added are what the backend did to the header. What the front had put
	// there before, such as a request ID, was for the first caller alone.
	set, added []storedField
	age        time.Duration // as the backend gave it
}

type storedField struct {
	name  string
	lines []string
}

// NewStored starts a response from the header as it was before the backend
// answered, which may be nil, and as it is now.
func NewStored(before header.Map, now header.Fields) Stored {
	s := Stored{age: parseSeconds(header.Get(now, "Age"))}
	after := header.Clone(now)
	for name := range before {
		if _, kept := after[name]; !kept {
			s.set = append(s.set, storedField{name, nil})
		}
	}
	for name, lines := range after {
		earlier := before[name]
		switch {
		case isPerCaller(name):
		case len(earlier) == 0 || len(earlier) > len(lines) || !slices.Equal(earlier, lines[:len(earlier)]):
			s.set = append(s.set, storedField{name, lines})
		case len(lines) > len(earlier):
			s.added = append(s.added, storedField{name, lines[len(earlier):]})
		}
	}
	return s
}

// isPerCaller reports whether a header is about one caller's connection, cost or
// quota, and not about the content.
func isPerCaller(name string) bool {
	name = strings.ToLower(strings.TrimPrefix(name, http.TrailerPrefix))
	switch name {
	case "connection", "keep-alive", "transfer-encoding", "trailer", "content-length", "age":
		return true
	}
	return IsReserved(name) || IsRateLimitHeader(name)
}

// Size returns about how many bytes of memory s takes.
func (s *Stored) Size() int {
	const fieldOverhead = 64 // beyond its text
	size := cap(s.Body)
	for _, f := range slices.Concat(s.set, s.added) {
		size += fieldOverhead + len(f.name)
		for _, line := range f.lines {
			size += len(line)
		}
	}
	return size
}

// SetHeaders makes h the header of s, which has been in the cache for cachedFor.
func (s *Stored) SetHeaders(h header.Fields, cachedFor time.Duration) {
	_, copiesLines := h.(*header.List)
	var copies []string
	if !copiesLines {
		// The lines are copied, into one array, because a middleware may edit them in place.
		copies = make([]string, 0, len(s.set))
	}
	for _, f := range s.set {
		if !copiesLines {
			start := len(copies)
			copies = append(copies, f.lines...)
			f.lines = slices.Clip(copies[start:])
		}
		h.Set(f.name, f.lines...)
	}
	for _, f := range s.added {
		header.Add(h, f.name, f.lines...)
	}
	header.SetEach(h, "Content-Length", header.Number(h, int64(len(s.Body))), "Age", wholeSeconds(s.age+cachedFor))
}

// ContentLength returns -1 if h has none.
func ContentLength(h header.Fields) int64 {
	n, err := strconv.ParseInt(header.Get(h, "Content-Length"), 10, 64)
	if err != nil || n < 0 {
		return -1
	}
	return n
}

// maxWasted is the largest response that is read for the sake of one client's
// range. For a larger one that cannot be cached, the range itself is fetched.
const maxWasted = 1 << 20

// NeedsOwnRequest reports whether r should go to the backend as it came, given
// that the response to a plain GET has this status and length, and cannot be shared.
func (r *Request) NeedsOwnRequest(status int, length int64) bool {
	switch status {
	case http.StatusOK:
		return header.Has(r.Header, "Range") && (length < 0 || length > maxWasted)
	case http.StatusForbidden, http.StatusMethodNotAllowed, http.StatusNotImplemented:
		return r.Method == http.MethodHead // HEAD may be allowed, or signed for, where GET is not.
	}
	return false
}

// Part is what a request gets of the whole response to a GET.
type Part struct {
	Status int
	// Offset and Length select bytes of the body. A Length of -1 means all.
	Offset, Length int64
}

// SelectPart applies r's method, conditions and range to a whole response, and
// edits its header h to match. length is that of its body, or -1.
func (r *Request) SelectPart(h header.Fields, status int, length int64) Part {
	if length >= 0 {
		h.Set("Content-Length", strconv.FormatInt(length, 10))
	}
	part := Part{Status: status, Length: -1}
	if status == http.StatusOK {
		part = r.applyConditions(h, length)
	}
	if r.Method == http.MethodHead {
		part.Length = 0
	}
	return part
}

// applyConditions borrows the logic of http.ServeContent, by giving it a HEAD
// for a body that is never read.
func (r *Request) applyConditions(h header.Fields, length int64) Part {
	conditions := http.Header{}
	for _, name := range partHeaders {
		conditions[name] = r.Header.Values(name)
	}
	if !r.mayGetRange(h, length) {
		delete(conditions, "Range")
	}
	result := headerRecorder{header: header.Map{"Etag": linesOf(h, "Etag"), "Content-Type": nil}}
	modified, _ := http.ParseTime(header.Get(h, "Last-Modified")) // The zero time is unknown.
	body := io.NewSectionReader(nil, 0, max(length, 0))
	http.ServeContent(&result, &http.Request{Method: http.MethodHead, Header: conditions}, "", modified, body)

	if span := result.header["Content-Range"]; span != nil {
		h.Set("Content-Range", span...)
	}
	if result.status == http.StatusOK {
		return Part{Status: result.status, Length: -1}
	}
	h.Del("Content-Digest")
	h.Del("Content-Md5")
	if result.status == http.StatusPartialContent {
		offset, _ := body.Seek(0, io.SeekCurrent)
		h.Set("Content-Length", result.header["Content-Length"]...)
		return Part{Status: result.status, Offset: offset, Length: ContentLength(h)}
	}
	h.Del("Content-Type")
	h.Del("Content-Length")
	h.Del("Content-Encoding")
	if result.status != http.StatusNotModified {
		h.Set("Cache-Control", "no-store")
	}
	return Part{Status: result.status}
}

// mayGetRange reports whether r is for one range, of a response from which it is
// safe to cut one. Otherwise it gets the whole, as HTTP allows. Without a strong
// ETag, a client could join ranges of two versions of a page.
func (r *Request) mayGetRange(h header.Fields, length int64) bool {
	if length < 0 || customRange(r.Header) != "" || strings.Contains(header.Get(r.Header, "Range"), ",") {
		return false
	}
	if units := linesOf(h, "Accept-Ranges"); len(units) > 0 {
		return hasToken(units, "bytes")
	}
	tags := linesOf(h, "Etag")
	return len(tags) == 1 && strings.HasPrefix(tags[0], `"`)
}

// headerRecorder takes the answer of http.ServeContent, and drops its body.
type headerRecorder struct {
	header header.Map
	status int
}

func (w *headerRecorder) Header() http.Header         { return http.Header(w.header) }
func (w *headerRecorder) WriteHeader(status int)      { w.status = status }
func (w *headerRecorder) Write(p []byte) (int, error) { return len(p), nil }
