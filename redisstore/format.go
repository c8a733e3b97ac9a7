package redisstore

import (
	"cmp"
	"crypto/sha1"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/headgate-go/headgate/internal/bucket"
	"github.com/headgate-go/headgate/internal/store"
)

// Changing any of these, or how a key is made, needs a new format version.
const (
	// nameBytes of a digest name a bucket: 96 bits, so that two of a trillion
	// buckets are unlikely to meet.
	nameBytes = 12
	// fieldBytes of it name a bucket within its group, whose key has the limit's
	// 64 bits and was chosen by other bytes of the digest.
	fieldBytes = 8
	// groupSize is the mean number of buckets in a group at the expected keys.
	// Chance then never takes one past 128 fields, the least at which servers
	// are set to give up the compact encoding.
	groupSize = 64
)

// maxKey is room for the longest prefix and the longest name after it.
const maxKey = 128

// digest mixes the three words of an ID.
type digest [24]byte

func digestOf(id store.ID) digest {
	var words [24]byte
	binary.BigEndian.PutUint64(words[0:], id.Limit)
	binary.BigEndian.PutUint64(words[8:], id.Hi)
	binary.BigEndian.PutUint64(words[16:], id.Lo)
	sum := sha256.Sum256(words[:])
	return digest(sum[:])
}

func packed(op *store.Op) bool { return op.ExpectedKeys > 0 && op.Kind != store.Slots }

// appendKey appends the key of op's bucket, or of its group. It is printable,
// so that ordinary tools can list and delete it.
func appendKey(b []byte, prefix string, op *store.Op, d *digest) []byte {
	b = append(b, prefix...)
	switch {
	case packed(op):
		groups := uint64(op.ExpectedKeys-1)/groupSize + 1
		b = append(strconv.AppendUint(append(b, "g."...), op.ID.Limit, 36), '.')
		return strconv.AppendUint(b, binary.BigEndian.Uint64(d[16:])%groups, 36)
	case op.Kind == store.Slots:
		b = append(b, "s."...)
	}
	return base64.RawURLEncoding.AppendEncode(b, d[:nameBytes])
}

func scriptFor(op *store.Op) *script {
	switch {
	case op.Kind == store.Slots:
		return slotsScript
	case op.Kind == store.Reset && !op.Rule.KeepUsage:
		return resetScript
	case op.Rule.Algorithm == bucket.SlidingWindow:
		return slidingScript
	default:
		return counterScript
	}
}

// appendRequest packs op as its script unpacks it. Binary arguments cost Redis far
// less than a dozen numbers in text, and lose no digits.
//
// A rate operation has a request of a fixed size, and adds to details only if it needs
// more. Most do not, and each field takes Redis time to unpack.
func appendRequest(b, details []byte, op *store.Op, d *digest, onReplica bool) (_, _ []byte) {
	switch scriptFor(op) {
	case slotsScript:
		h := &op.Hold
		b = appendDoubles(b, float64(h.Seq), float64(h.Limit), float64(h.Keep), float64(h.Want),
			float64(h.TTL), float64(op.Now))
		b = append(binary.BigEndian.AppendUint64(b, h.Holder), bit(onReplica))
	case resetScript:
		if packed(op) {
			b = append(b, d[:fieldBytes]...)
		}
	default:
		r, c := &op.Rule, &op.Change
		var detailsAt int // counting from one
		if onReplica || needsDetails(op) {
			detailsAt = len(details) + 1
			details = appendDetails(details, op, d, onReplica)
		}
		b = appendDoubles(b, r.N, float64(r.Period), r.Capacity, c.Debit, c.Need)
		b = binary.LittleEndian.AppendUint16(append(b, byte(r.Algorithm), bit(c.Insist)), uint16(detailsAt))
	}
	return b, details
}

func needsDetails(op *store.Op) bool {
	r, c := &op.Rule, &op.Change
	return r.Origin != 0 || r.Months != 0 || c.Refund != 0 || c.Overdraft != 0 || c.Spare != 0 ||
		op.Now != 0 || packed(op) || op.ID.Quota != store.WholeBucket || op.Previous.Rate != 0 || needsCalendar(op)
}

func appendDetails(b []byte, op *store.Op, d *digest, onReplica bool) []byte {
	r, c := &op.Rule, &op.Change
	b = appendDoubles(b, float64(r.Origin), c.Refund, float64(c.RefundAt), c.Overdraft, c.Spare,
		float64(op.Now), op.Previous.Rate, float64(sinceChange(op)))
	b = binary.LittleEndian.AppendUint16(b, uint16(op.ID.Quota))
	b = append(b, d[:fieldBytes]...)
	b = append(b, r.Months, bit(onReplica), bit(packed(op)), bit(needsCalendar(op)))
	if needsCalendar(op) {
		b = appendCalendar(b, op)
	}
	return b
}

// needsCalendar reports whether op is about a fixed window's time zone or usage.
func needsCalendar(op *store.Op) bool {
	r := &op.Rule
	return r.Algorithm == bucket.FixedWindow && (r.Zone != nil || r.KeepUsage || op.Kind == store.Usage)
}

// appendCalendar packs the bounds of the last window, this one and the next two,
// since Redis knows no time zones. Redis's own clock then chooses among them.
func appendCalendar(b []byte, op *store.Op) []byte {
	start, _ := op.Rule.Window(cmp.Or(op.Now, time.Now().UnixMicro()))
	bound, _ := op.Rule.Window(start - 1)
	for range 5 {
		b = appendDoubles(b, float64(bound))
		bound = op.Rule.WindowEnd(bound)
	}
	return append(b, bit(op.Rule.KeepUsage), byte(op.Kind))
}

// sinceChange returns the microseconds since op's numbers changed. Unlike an
// instant, that means the same on Redis's clock.
func sinceChange(op *store.Op) int64 {
	if op.Previous.Rate == 0 {
		return 0
	}
	return max(cmp.Or(op.Now, time.Now().UnixMicro())-op.Previous.Until, 0)
}

func appendDoubles(b []byte, values ...float64) []byte {
	for _, v := range values {
		b = binary.LittleEndian.AppendUint64(b, math.Float64bits(v))
	}
	return b
}

func bit(set bool) byte {
	if set {
		return 1
	}
	return 0
}

var errReply = errors.New("malformed reply")

// doubles is a script's reply.
type doubles string

func (d doubles) len() int { return len(d) / 8 }

func (d doubles) at(i int) float64 {
	return math.Float64frombits(binary.LittleEndian.Uint64([]byte(d[8*i : 8*i+8])))
}

// decode fills in c.Result.
func decode(c *store.Call, reply doubles) error {
	c.Result = store.Result{}
	r := &c.Result
	switch c.Op.Kind {
	case store.Rate:
		const head = 4
		if reply.len() < head {
			return errReply
		}
		r.OK, r.Spare = reply.at(0) == 1, reply.at(1)
		r.State.Used, r.State.At = reply.at(2), int64(reply.at(3))
		if uses := (reply.len() - head) / 2; uses > 0 {
			r.State.Log = make([]bucket.Use, uses)
			for i := range uses {
				r.State.Log[i] = bucket.Use{At: int64(reply.at(head + 2*i)), Amount: reply.at(head + 2*i + 1)}
			}
		}
	case store.Usage:
		if reply.len() < 4 {
			return errReply
		}
		r.Previous, r.State.Used, r.State.At = reply.at(1), reply.at(2), int64(reply.at(3))
	case store.Slots:
		if reply.len() != 2 {
			return errReply
		}
		r.Held, r.Others = int64(reply.at(0)), int64(reply.at(1))
	}
	return nil
}

// granted reports whether an answered call gave its caller something to spend.
func granted(c *store.Call) bool {
	if c.Op.Kind == store.Slots {
		return c.Result.Held > c.Op.Hold.Keep
	}
	return c.Result.OK && c.Op.Change.Need > 0 || c.Result.Spare > 0
}

//go:embed lua
var luaFiles embed.FS

// script is a Lua program that touches only the keys that it is given.
type script struct{ source, sha string }

var (
	counterScript   = newScript("counter.lua")
	slidingScript   = newScript("sliding.lua")
	slotsScript     = newScript("slots.lua")
	resetScript     = newScript("reset.lua")
	heartbeatScript = newScript("heartbeat.lua")
	leaveScript     = newScript("leave.lua")
	loadScript      = newScript("load.lua")
	saveScript      = newScript("save.lua")
)

func newScript(name string) *script {
	source := readLua(name)
	sum := sha1.Sum([]byte(source))
	return &script{source, hex.EncodeToString(sum[:])}
}

// readLua replaces each line "--include FILE" by that file. Scripts share text
// and not functions, because Redis would build each function at every call.
func readLua(name string) string {
	text, err := luaFiles.ReadFile("lua/" + name)
	if err != nil {
		panic(err) // the files are compiled in
	}
	var source strings.Builder
	for line := range strings.Lines(string(text)) {
		if included, ok := strings.CutPrefix(strings.TrimSpace(line), "--include "); ok {
			line = readLua(included)
		}
		source.WriteString(line)
	}
	return source.String()
}
