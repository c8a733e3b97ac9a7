package summary

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
)

// A stored summary is one byte, the format's version, and then gzipped JSON.
// Fields may be added within a version, since readers ignore those they do not know.
const formatVersion = 1

const (
	// MaxBytes bounds a stored summary, and maxJSONBytes what it unpacks to.
	MaxBytes     = 16 << 10
	maxJSONBytes = 1 << 20
	// maxCallers and maxHotKeys are a few screens' worth.
	maxCallers, maxHotKeys = 50, 20
	// maxItems bounds each other list, until MaxBytes does.
	maxItems = 512
)

// ShortFingerprint is how many digits of a fingerprint people are shown, and must give.
const ShortFingerprint = 8

// A Tag stands for the callers whose fingerprints begin with certain digits. Nodes ask
// each other for tags, since what was typed as a fingerprint may be a key value.
type Tag uint16

// TagOf returns the tag of a fingerprint in lower case, or of its start.
func TagOf(fingerprint string) Tag {
	sum := sha256.Sum256([]byte(fingerprint[:min(len(fingerprint), ShortFingerprint)]))
	return Tag(binary.BigEndian.Uint16(sum[:]))
}

// Encoder packs summaries. Its zero value works, for one goroutine at a time.
type Encoder struct{ zip *gzip.Writer }

// Encode returns at most MaxBytes. It keeps the callers that have one of the tags
// asked for, and the most important part of everything else.
func (e *Encoder) Encode(s Summary, asked []Tag) ([]byte, error) {
	for items := maxItems; items > 0; items /= 2 {
		text, err := json.Marshal(s.bounded(items, asked))
		if err != nil {
			return nil, err
		}
		if data := e.pack(text); len(data) <= MaxBytes && len(text) <= maxJSONBytes {
			return data, nil
		}
	}
	return nil, errors.New("the summary is too large")
}

func (e *Encoder) pack(text []byte) []byte {
	packed := bytes.NewBuffer([]byte{formatVersion})
	if e.zip == nil {
		e.zip = gzip.NewWriter(packed)
	}
	e.zip.Reset(packed)
	_, _ = e.zip.Write(text) // A buffer takes everything.
	_ = e.zip.Close()
	return packed.Bytes()
}

// Decode reads what Encode wrote.
func Decode(data []byte) (*Summary, error) {
	if len(data) == 0 || data[0] != formatVersion {
		return nil, fmt.Errorf("the summary is not in format %d", formatVersion)
	}
	zip, err := gzip.NewReader(bytes.NewReader(data[1:]))
	if err != nil {
		return nil, fmt.Errorf("the summary is damaged: %w", err)
	}
	s := new(Summary)
	if err := json.NewDecoder(io.LimitReader(zip, maxJSONBytes)).Decode(s); err != nil {
		return nil, fmt.Errorf("the summary is damaged: %w", err)
	}
	return s, nil
}

// bounded returns s with at most n items in each list. It changes none of s's own.
func (s Summary) bounded(n int, asked []Tag) Summary {
	s.Limits = slices.DeleteFunc(slices.Clone(s.Limits), func(l Limit) bool { return l.Allowed+l.Denied+l.ShadowDenied == 0 && len(l.Gaps) == 0 })
	s.Truncated = max(len(s.Limits), len(s.Shedders), len(s.HotKeyRules), len(s.Backends)) > n
	s.Limits = heaviest(s.Limits, n, func(l Limit) uint64 { return l.Denied + l.ShadowDenied })
	s.Shedders = heaviest(s.Shedders, n, func(shedder Shedder) uint64 { return shedder.Shed })
	s.HotKeyRules = heaviest(s.HotKeyRules, n, func(r HotKeyRule) uint64 { return r.Fetched + r.Saved })
	s.Backends = heaviest(s.Backends, n, func(b Backend) uint64 { return b.Failures })
	s.HotKeys = heaviest(s.HotKeys, min(n, maxHotKeys), func(k HotKey) uint64 { return uint64(k.PerSecond) })

	s.Samples = slices.Clone(s.Samples)
	for i, sample := range s.Samples {
		s.Samples[i] = sample.Busiest(n)
	}

	kept := pickCallers(s.Callers, min(n, maxCallers), asked)
	s.MoreCallers = len(kept) < len(s.Callers)
	s.Callers = kept
	s.Answered = asked
	return s
}

func heaviest[T any](items []T, n int, weight func(T) uint64) []T {
	if len(items) <= n {
		return items
	}
	items = slices.Clone(items)
	slices.SortStableFunc(items, func(a, b T) int { return cmp.Compare(weight(b), weight(a)) })
	return items[:n]
}

// pickCallers takes callers, the most denied first. It keeps those asked for, the n
// most denied, and the first few of each limit, so that one limit's crowd hides no other's.
func pickCallers(callers []Caller, n int, asked []Tag) []Caller {
	const perLimit = 3
	var kept []Caller
	ofLimit := map[string]int{}
	for i, c := range callers {
		ofLimit[c.Limit]++
		leadsItsLimit := ofLimit[c.Limit] <= perLimit && len(kept) < 2*n
		if i < n || leadsItsLimit || len(asked) > 0 && slices.Contains(asked, TagOf(c.Fingerprint.String())) {
			kept = append(kept, c)
		}
	}
	return kept
}
