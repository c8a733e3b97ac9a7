package extproc

import (
	"net/http"
	"time"

	"github.com/headgate-go/headgate/internal/exchange"
	"github.com/headgate-go/headgate/internal/header"
	"github.com/headgate-go/headgate/internal/httprules"
	"github.com/headgate-go/headgate/internal/meter"
)

// slowTransfer is how long others wait for a body of known length, once it has begun.
// Envoy sends it to us at the pace of the leader's client.
const slowTransfer = time.Second

// fill collects the response to a request that leads a read of a hot key. Its
// methods do nothing unless there is a recording.
type fill struct {
	recording *exchange.Recording
	// patience is how long the waiters stay for a body that comes in parts, and timer ends it.
	patience time.Duration
	timer    *time.Timer
}

// lead starts the recording, if x is to have one. Envoy lets us neither change a
// method nor ask twice, so a request is forwarded as it came, and a HEAD cannot lead.
func (f *fill) lead(x *exchange.Exchange) {
	switch {
	case x.Cached.Fill == nil:
	case x.Request.Method == http.MethodHead:
		x.Cached.Fill.Abandon()
	default:
		f.recording = x.NewRecording(nil)
	}
}

func (f *fill) begin(status int, h header.Map) {
	if f.recording == nil {
		return
	}
	f.patience = meter.StreamAfter
	if httprules.ContentLength(h) >= 0 {
		f.patience = slowTransfer
	}
	switch {
	case f.recording.Begin(status, h):
	case status == http.StatusPartialContent || status == http.StatusNotModified:
		f.abandon() // The whole may well be shareable.
	default:
		f.giveUp()
	}
}

func (f *fill) append(chunk []byte, last bool) {
	switch {
	case f.recording == nil:
	case !f.recording.Append(chunk):
		f.giveUp()
	case !last && f.timer == nil:
		f.timer = time.AfterFunc(f.patience, f.recording.Fill.Release)
	}
}

// share gives the waiters the response, which has ended with the header and trailers in h.
func (f *fill) share(h header.Map) {
	if f.recording != nil {
		f.recording.Share(h)
		f.abandon()
	}
}

// giveUp sends the waiters to the backend.
func (f *fill) giveUp() {
	if f.recording != nil {
		f.recording.Fill.Release()
		f.abandon()
	}
}

// abandon has one of the waiters take the lead.
func (f *fill) abandon() {
	if f.recording == nil {
		return
	}
	if f.timer != nil {
		f.timer.Stop()
	}
	f.recording.Fill.Abandon()
	f.recording = nil
}
