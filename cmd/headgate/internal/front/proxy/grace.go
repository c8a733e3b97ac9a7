package proxy

import (
	"context"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/headgate-go/headgate/internal/header"
	"github.com/headgate-go/headgate/internal/httprules"
	"github.com/headgate-go/headgate/internal/meter"
)

const (
	// bodyGrace is the most grace for a response that has begun, since it may be
	// a stream that never ends.
	bodyGrace = 4 * time.Second
	// maxDiscard bounds what is read of a response that nobody wants. An upstream
	// that sends more is busy sending, and stops when its connection closes.
	maxDiscard = 8 << 20
	// maxDetached bounds the work that outlives its handlers. More is cancelled at once.
	maxDetached = 10_000
)

// work is the upstream's work on a request whose end matters to a limit, and is the
// context in which the request is sent.
//
// Many servers work on after their connection closes, and nothing tells when they
// finish. So when the client leaves or the upstream times out, the connection is
// kept until the response ends or the grace runs out. Until then the request
// keeps its slots, what it reports is charged, and its status decides count_status.
type work struct {
	context.Context
	cancel  context.CancelFunc
	client  context.Context
	unwatch func() bool
	meter   *meter.Meter
	proxy   *Proxy
	// statusOnly means that no limit cares for more than the response's status.
	statusOnly bool
	// detached is set, by the handler's goroutine, once another will end the work.
	detached bool

	mu sync.Mutex
	// abandoned means that nobody waits for the response, and responding that it has begun.
	abandoned, responding bool
}

type workKey struct{}

// watch returns the work of the request of ctx, or nil if no limit cares how it ends.
func (p *Proxy) watch(ctx context.Context) *work {
	m := meter.From(ctx, meter.HTTP)
	if p.config.Grace <= 0 || m == nil {
		return nil
	}
	statusOnly := !m.Pass.Holds() && !m.Pass.Metered()
	if statusOnly && !m.Pass.CountsStatus() {
		return nil
	}
	w := &work{client: ctx, meter: m, proxy: p, statusOnly: statusOnly}
	w.Context, w.cancel = context.WithCancel(context.WithoutCancel(ctx))
	w.unwatch = context.AfterFunc(ctx, w.abandon)
	return w
}

// workOf returns nil for a request that is not watched.
func workOf(r *http.Request) *work {
	w, _ := r.Context().Value(workKey{}).(*work)
	return w
}

func (w *work) Value(key any) any {
	if key == (workKey{}) {
		return w
	}
	return w.Context.Value(key)
}

// handlerReturned ends the work, unless it is detached.
func (w *work) handlerReturned() {
	w.unwatch()
	if !w.detached {
		w.cancel()
	}
}

// abandon starts the grace period.
func (w *work) abandon() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.abandoned {
		return
	}
	w.abandoned = true
	w.cancelAfter(w.proxy.config.Grace)
	if w.responding {
		w.cancelAfter(bodyGrace)
	}
}

// respond notes that the response has begun.
func (w *work) respond() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.responding = true
	if w.abandoned {
		w.cancelAfter(bodyGrace)
	}
}

// cancelAfter cancels the work after d, or when the Proxy is closed.
func (w *work) cancelAfter(d time.Duration) {
	expiry, stop := context.WithTimeout(w.proxy.open, d)
	context.AfterFunc(expiry, w.cancel)
	context.AfterFunc(w.Context, stop)
}

// follow notes that the response is about to be copied to the client.
func (w *work) follow() {
	if w.statusOnly {
		w.endWithClient()
	} else {
		w.respond()
	}
}

// endWithClient is for work from which there is nothing more to learn.
func (w *work) endWithClient() {
	stop := context.AfterFunc(w.client, w.cancel)
	context.AfterFunc(w.Context, func() { stop() })
}

// forward is follow for a response from a Transport.
func (w *work) forward(res *http.Response) {
	if res.StatusCode == http.StatusSwitchingProtocols {
		w.endWithClient() // A tunnel has no end to wait for, and no reports.
		return
	}
	w.follow()
	if !w.statusOnly && res.Body != http.NoBody {
		res.Body = &forwardedBody{ReadCloser: res.Body, response: res, work: w}
	}
}

// detach abandons the work, and calls finish on a goroutine that holds the
// request's slots. The handler can then return, and free its connection.
func (w *work) detach(finish func()) {
	w.detached = true
	w.abandon()
	if w.proxy.detached.Add(1) > maxDetached || w.statusOnly {
		w.cancel()
	}
	release := w.meter.Hold()
	go func() {
		defer release()
		defer w.proxy.detached.Add(-1)
		defer w.cancel()
		finish()
	}()
}

// awaitLateResponse goes on waiting for a response that has timed out.
func (w *work) awaitLateResponse(receive func() (*http.Response, error)) {
	w.detach(func() {
		res, err := receive()
		if err != nil {
			return
		}
		defer res.Body.Close()
		w.respond()
		httprules.TakeReports(header.Map(res.Header), w.meter)
		w.meter.Model.Answer(res.StatusCode, header.Map(res.Header))
		if res.StatusCode != http.StatusSwitchingProtocols {
			w.discard(res.Body, &res.Trailer)
		}
	})
}

// discard reads the rest of a response's body, for a model's usage and the
// reports in its trailer.
func (w *work) discard(body io.Reader, trailer *http.Header) {
	if _, err := io.CopyN(w.meter.Model.Rest(), body, maxDiscard); err == io.EOF { //nolint:errorlint // CopyN returns it as it is.
		httprules.TakeReports(header.Map(*trailer), w.meter)
	}
}

// forwardedBody is read to its end even if the client stops taking it.
type forwardedBody struct {
	io.ReadCloser
	response *http.Response
	work     *work
	ended    bool
}

func (b *forwardedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.ended = err != nil
	return n, err
}

func (b *forwardedBody) Close() error {
	if b.ended {
		// The trailer is lost with the rest if the last write to the client fails.
		httprules.TakeReports(header.Map(b.response.Trailer.Clone()), b.work.meter)
		return b.ReadCloser.Close()
	}
	b.work.detach(func() {
		defer b.ReadCloser.Close()
		b.work.discard(b.ReadCloser, &b.response.Trailer)
	})
	return nil
}
