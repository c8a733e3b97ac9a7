package backend

import (
	"strings"
	"sync/atomic"

	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/resp"
)

// Stream names a command after which the store sends messages unasked, or stops
// doing so. For Pub/Sub it is the word with which the store confirms each channel.
type Stream string

// The commands that begin or end a stream.
const (
	NoStream     Stream = ""
	Monitor      Stream = "monitor"
	Subscribe    Stream = "subscribe"
	Unsubscribe  Stream = "unsubscribe"
	PSubscribe   Stream = "psubscribe"
	PUnsubscribe Stream = "punsubscribe"
	SSubscribe   Stream = "ssubscribe"
	SUnsubscribe Stream = "sunsubscribe"
)

// streams tells a connection's messages from its replies. RESP2 does not mark
// messages, and in RESP3 a subscription's confirmations look like them.
type streams struct {
	channels, patterns, shardChannels int64
	monitoring                        bool
	subscribed, sharded, resp3        atomic.Bool
}

// Subscribed reports whether the connection had a subscription at its latest reply.
func (c *Conn) Subscribed() bool { return c.streams.subscribed.Load() }

// HasShardChannels is Subscribed for SSUBSCRIBE alone.
func (c *Conn) HasShardChannels() bool { return c.streams.sharded.Load() }

// SetProtocol says that HELLO has changed the connection's protocol.
func (c *Conn) SetProtocol(version int) { c.streams.resp3.Store(version == 3) }

func (s *streams) open() bool { return s.monitoring || s.subscribed.Load() }

// classify reports whether a value is a message, and otherwise whether it is the
// last that answers x, which may be nil.
func (s *streams) classify(v resp.Value, x *Exchange) (message, last bool) {
	asked := NoStream
	if x != nil && x.before == 0 {
		asked = x.Stream
	}
	switch {
	case v[0] == '+' && s.monitoring:
		return '0' <= v[1] && v[1] <= '9', true // a monitored command begins with its time
	case v[0] == '+':
		s.monitoring = asked == Monitor
		return false, true
	case v[0] != '>' && (v[0] != '*' || s.resp3.Load() || asked == NoStream && !s.subscribed.Load()):
		return false, true
	}
	kind := Stream(v.At(0).Text())
	if !strings.HasSuffix(string(kind), "subscribe") {
		return kind != "pong", true
	}
	left := s.count(kind, v.At(2).Int())
	switch {
	case kind != asked:
		return true, false // as when a slot moves, and takes its channels along
	case x.Channels == 0:
		return false, left == 0
	}
	x.Channels--
	return false, x.Channels == 0
}

// count takes the total from a confirmation, and returns how many subscriptions of its kind are left.
func (s *streams) count(kind Stream, total int64) (left int64) {
	switch kind {
	case Subscribe, Unsubscribe:
		s.channels = total - s.patterns
		left = s.channels
	case PSubscribe, PUnsubscribe:
		s.patterns = total - s.channels
		left = s.patterns
	default:
		s.shardChannels = total
		s.sharded.Store(total > 0)
		left = total
	}
	s.subscribed.Store(s.channels+s.patterns+s.shardChannels > 0)
	return left
}
