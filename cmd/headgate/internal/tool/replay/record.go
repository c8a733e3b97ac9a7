package replay

import (
	"context"
	"encoding/binary"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/headgate-go/headgate/cmd/headgate/internal/tool/replay/accesslog"
	"github.com/headgate-go/headgate/limit"
	"github.com/headgate-go/headgate/policy"
)

// appendRecord packs what the policy needs of a request, to wait for its turn.
func appendRecord(b []byte, r *accesslog.Request) []byte {
	b = binary.AppendUvarint(b, uint64(r.Status))
	b = binary.AppendUvarint(b, uint64(max(r.Bytes, 0)))
	b = binary.AppendUvarint(b, uint64(max(r.Duration.Microseconds(), 0)))
	for i := range r.Sent {
		b = appendSent(b, &r.Sent[i])
	}
	if r.Logged == nil {
		return b
	}
	b = appendBool(b, r.Logged.Refunded)
	b = appendBool(b, r.Logged.Preflight)
	b = binary.AppendUvarint(b, uint64(r.Logged.Backend))
	for _, rule := range r.Logged.Rules {
		b = appendText(b, rule.Scope)
		b = appendText(b, rule.Fingerprint)
		b = appendText(b, rule.Rate)
		b = binary.AppendUvarint(b, uint64(max(rule.Override, 0)))
		b = binary.AppendUvarint(b, math.Float64bits(min(max(rule.Units, 0), limit.MaxAmount)))
		b = appendBool(b, rule.Stated)
	}
	return b
}

func appendBool(b []byte, set bool) []byte {
	if set {
		return append(b, 1)
	}
	return append(b, 0)
}

// An attribute is packed as a number, which has these flags and above them how
// many values follow. With flagNotes, Ambiguous and Escaped follow those.
const (
	flagOptional = 1 << iota
	flagNotes
	flagBits = iota
)

func appendSent(b []byte, s *policy.Sent) []byte {
	head := uint64(len(s.Values)) << flagBits
	if s.Optional {
		head |= flagOptional
	}
	if s.Ambiguous != "" || s.Escaped != "" {
		head |= flagNotes
	}
	b = binary.AppendUvarint(b, head)
	for _, v := range s.Values {
		b = appendText(b, v)
	}
	if head&flagNotes != 0 {
		b = appendText(b, s.Ambiguous)
		b = appendText(b, s.Escaped)
	}
	return b
}

func appendText(b []byte, text string) []byte {
	return append(binary.AppendUvarint(b, uint64(len(text))), text...)
}

// request is a record, unpacked. It implements policy.Detailed.
type request struct {
	// at and end are in microseconds.
	at, end  int64
	status   int
	bytes    int64
	duration time.Duration
	names    []string
	sent     []policy.Sent
	// These are for Headgate's own log.
	logged     accesslog.Logged
	unitScopes map[string][]string
}

// each visits the requests in order of time. It may run on several goroutines.
func (t *logSet) each(ctx context.Context, visit func(*request)) error {
	q := &request{names: t.config.Attributes, sent: make([]policy.Sent, len(t.config.Attributes)), unitScopes: t.unitScopes}
	return t.sorter.Each(func(at int64, record []byte) error {
		q.unpack(record)
		inFlight := q.duration
		if !t.fractions {
			// Ten quick requests in the same second need not have overlapped at all.
			inFlight = inFlight.Truncate(time.Second)
		}
		q.at, q.end = at, at+inFlight.Microseconds()
		visit(q)
		return ctx.Err()
	})
}

func (r *request) unpack(record []byte) {
	text, at := string(record), 0
	number := func() int64 {
		n, size := binary.Uvarint(record[at:])
		at += size
		return int64(n)
	}
	r.status = int(number())
	r.bytes = number()
	r.duration = time.Duration(number()) * time.Microsecond
	next := func() string {
		size := int(number())
		at += size
		return text[at-size : at]
	}
	for i := range r.sent {
		head, s := number(), &r.sent[i]
		*s = policy.Sent{Values: s.Values[:0], Optional: head&flagOptional != 0}
		for range head >> flagBits {
			s.Values = append(s.Values, next())
		}
		if head&flagNotes != 0 {
			s.Ambiguous = next()
			s.Escaped = next()
		}
	}
	r.logged = accesslog.Logged{Rules: r.logged.Rules[:0]}
	if at == len(record) {
		return
	}
	r.logged.Refunded = number() != 0
	r.logged.Preflight = number() != 0
	r.logged.Backend = time.Duration(number())
	for at < len(record) {
		r.logged.Rules = append(r.logged.Rules, accesslog.Rule{
			Scope: next(), Fingerprint: next(), Rate: next(),
			Override: int(number()), Units: math.Float64frombits(uint64(number())), Stated: number() != 0,
		})
	}
}

func (r *request) Attribute(name string) (string, bool) {
	if i := slices.Index(r.names, name); i >= 0 {
		return r.sent[i].First()
	}
	return "", false
}

func (r *request) Detail(name string, into *policy.Sent) {
	if i := slices.Index(r.names, name); i >= 0 {
		values := append(into.Values, r.sent[i].Values...)
		*into = r.sent[i]
		into.Values = values
	} else {
		r.detailLogged(name, into)
	}
}

// amount reads a field that counts something, such as rows or tokens.
func (r *request) amount(name string) (float64, bool) {
	if rule := r.loggedAmount(name); rule != nil {
		return rule.Units, true
	}
	if text, ok := r.Attribute(name); ok {
		if n, err := strconv.ParseFloat(text, 64); err == nil && n >= 0 && n <= limit.MaxAmount {
			return n, true
		}
	}
	return 0, false
}
