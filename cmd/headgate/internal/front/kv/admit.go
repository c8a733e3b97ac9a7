package kv

import (
	"fmt"
	"hash/maphash"
	"slices"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/headgate-go/headgate"
	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/cache"
	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/command"
	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/resp"
	"github.com/headgate-go/headgate/hotkey"
	"github.com/headgate-go/headgate/internal/sharing"
	"github.com/headgate-go/headgate/policy"
)

const (
	// A command is not quick, whatever its kind, from manyWords or manyBytes.
	manyWords = 128
	manyBytes = 16 << 10
	// maxFollowers is how many quick commands of a pipeline go under one place. To
	// the shedder, a place for each would make an ordinary pipeline look like a queue.
	maxFollowers = 31
)

var keySeed = maphash.MakeSeed()

// admission is what a session remembers for the Gate and the cache.
type admission struct {
	// class is that of the latest command that was admitted.
	class policy.Class
	// slotHolder is the serial of the latest request that took a slot.
	slotHolder uint64
	// leader is the latest pass that asked for a place, and followers counts those since.
	leader    headgate.Pass
	followers int

	// scope is the login's ID and the command, by which replies are shared.
	scope [2]string
	read  sharing.Request
	// These are serials of the latest writes: of any, of one that may touch any
	// key, and by a hash of the key. A read must not be cached past one in flight.
	lastWrite, lastWildWrite uint64
	lastWriteOf              [128]uint64
	// ranScript means that a script may have written keys that it did not name. Any goroutine may set it.
	ranScript atomic.Bool
}

// begin starts the Gate's call for a command that goes to a shard.
func (s *session) begin(r *request, addr, item string) headgate.Call {
	s.attributes.request = r
	s.attributes.commands = s.server.store.Commands()
	call := s.server.config.Gate.Begin(headgate.Request{Attributes: &s.attributes, Item: item})
	if s.server.namesBackends(s.layout) {
		call.SetBackend(addr)
	}
	return call
}

// admit puts a command through the Gate and the cache. It reports whether the
// command is to go to the store, and otherwise has answered it.
func (s *session) admit(r *request, addr string) bool {
	// A connection runs one command at a time, however deep its pipeline, so it needs one slot.
	s.replies.awaitSerial(s.slotHolder)
	item := s.sharedItem(r)
	call := s.begin(r, addr, item)
	var found hotkey.Result[resp.Value]
	var err error
	if item != "" {
		s.scope[1] = unsafe.String(unsafe.SliceData(r.command.Raw), len(r.command.Raw))
		s.read.Target = s.scope[:]
		found, err = sharing.Lookup(s.ctx, call, s.server.cache.Replies, &s.read)
	}
	follows := r.isQuick() && s.followers < maxFollowers && !s.replies.idle() && call.Follow(s.leader)
	d := call.Admit(s.ctx)
	if d.Delay > 0 {
		defer s.replies.Flush()
	}
	switch {
	case d.Reason == headgate.Shed && !s.replies.idle():
		s.drain() // the places that it waited for may be its own pipeline's
		return s.admit(r, addr)
	case !d.Allowed:
		s.answer(r, denial(&d))
		return false
	case err != nil: // the session has ended
		call.Done(headgate.Usage{Outcome: headgate.Abandoned})
		return false
	case found.Source.Shared():
		call.Done(headgate.Usage{Outcome: headgate.Served, Bytes: int64(len(r.command.Raw) + len(found.Value))})
		s.answer(r, found.Value)
		return false
	}
	s.class = d.Class
	r.pass = call.Pass
	s.followers++
	if !follows {
		s.leader = r.pass
		s.followers = 0
	}
	if takesSlot(&d) {
		s.slotHolder = s.replies.queued + 1
	}
	r.exchange.Timed = !r.isQuick() && r.pass.Timed()
	if found.Fill != nil {
		s.lead(r, &found)
	}
	return true
}

func takesSlot(d *headgate.Decision) bool {
	return slices.ContainsFunc(d.Limits(), func(l headgate.LimitStatus) bool { return l.Concurrent > 0 })
}

// isQuick reports whether a command takes the store only microseconds.
func (r *request) isQuick() bool {
	return r.info.Quick && r.command.Len() < manyWords && len(r.command.Raw) < manyBytes
}

// sharedItem returns the key under which a command's reply may be shared, or "".
func (s *session) sharedItem(r *request) string {
	if !r.info.Cacheable || len(r.keys) == 0 || s.watchedOn != nil || s.mustReadStore() {
		return ""
	}
	if answered := s.replies.answered.Load(); answered < s.lastWrite {
		if answered < s.lastWildWrite {
			return ""
		}
		for _, key := range r.keys {
			if answered < *s.lastWriteTo(key) {
				return ""
			}
		}
	}
	if s.ranScript.Load() {
		s.ranScript.Store(false)
		s.server.cache.CatchUp()
	}
	return r.keys[0]
}

func (s *session) lastWriteTo(key string) *uint64 {
	return &s.lastWriteOf[maphash.String(keySeed, key)%uint64(len(s.lastWriteOf))]
}

// noteWrite records a request that has just been given its serial.
func (s *session) noteWrite(r *request) {
	if r.info.Kind != command.Write {
		return
	}
	s.lastWrite = r.serial
	if r.info.Script || len(r.keys) == 0 {
		s.lastWildWrite = r.serial
	}
	for _, key := range r.keys {
		*s.lastWriteTo(key) = r.serial
	}
}

// lead makes r the read that fills the cache.
func (s *session) lead(r *request, found *hotkey.Result[resp.Value]) {
	r.fill = found.Fill
	r.ttl = cache.MaxTTL
	if found.Source == hotkey.Cold {
		return // shadow mode only measures
	}
	r.ttl = s.server.cache.Prepare(s.server.store, s.layout, s.login.Identity, r.keys)
	if r.ttl == 0 {
		r.abandonFill()
	}
}

// denial returns the error for a command that the Gate turned down.
func denial(d *headgate.Decision) resp.Value {
	wait := "waiting will not help"
	if d.RetryAfter > 0 {
		wait = fmt.Sprintf("retry in %d ms", (d.RetryAfter+time.Millisecond-1)/time.Millisecond)
	}
	var message string
	switch d.Reason {
	case headgate.Shed:
		message = fmt.Sprintf("OVERLOADED the store is overloaded, and %s commands are being shed; %s", d.Class, wait)
	case headgate.RateLimited, headgate.CostExceedsBurst:
		message = fmt.Sprintf("THROTTLED by limit %s; %s", d.Limit, wait)
	case headgate.ConcurrencyLimited:
		message = fmt.Sprintf("THROTTLED by limit %s; too many commands are in flight, so retry when one has ended", d.Limit)
	case headgate.MissingKey:
		message = fmt.Sprintf("THROTTLED by limit %s; the command or its connection lacks the limit's key", d.Limit)
	case headgate.Ambiguous:
		message = fmt.Sprintf("THROTTLED by limit %s; %s", d.Limit, d.Detail)
	default:
		message = fmt.Sprintf("THROTTLED by limit %s (%s); %s", d.Limit, d.Reason, wait)
	}
	return resp.Error(message)
}
