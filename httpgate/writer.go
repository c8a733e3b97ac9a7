package httpgate

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"

	"github.com/headgate-go/headgate/internal/exchange"
	"github.com/headgate-go/headgate/internal/meter"
	"github.com/headgate-go/headgate/internal/nethttp"
)

// responseWriter is the handler's. It writes to the exchange, which writes to a client.
type responseWriter struct {
	exchange.Writer
	admitted *admitted
	// ctx is the handler's.
	ctx context.Context
}

func (w *responseWriter) Header() http.Header { return w.Unwrap().Header() }

// Unwrap serves http.ResponseController.
func (w *responseWriter) Unwrap() http.ResponseWriter { return w.admitted.client.ResponseWriter }

// CloseNotify serves frameworks that assert http.CloseNotifier, as Gin does to stream.
func (w *responseWriter) CloseNotify() <-chan bool {
	closed := make(chan bool, 1)
	context.AfterFunc(w.ctx, func() { closed <- true })
	return closed
}

func (w *responseWriter) Flush() { _ = w.FlushError() }

// Hijack fails with http.ErrNotSupported over HTTP/2.
func (w *responseWriter) Hijack() (conn net.Conn, buffered *bufio.ReadWriter, err error) {
	a := w.admitted
	release, err := a.x.Hijack(func() (err error) {
		conn, buffered, err = http.NewResponseController(w.Unwrap()).Hijack()
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	a.releaseConn = release
	return &hijackedConn{Conn: conn, release: release, cancel: a.cancel}, buffered, nil
}

// client is the server's ResponseWriter, as the exchange sees it.
type client struct {
	nethttp.Writer
	x *request
}

func (c *client) WriteHeader(status int) {
	// HTTP/1.0 would take an interim header for the response.
	if !exchange.IsInterim(status) || c.x.incoming.ProtoAtLeast(1, 1) {
		c.Writer.WriteHeader(status)
	}
}

func (c *client) FlushError() error {
	c.x.bodyWait.serverSent()
	return c.Writer.FlushError()
}

// requestBody meters a request's body.
type requestBody struct {
	io.ReadCloser
	meter *meter.Meter
}

func (b *requestBody) Read(p []byte) (int, error) {
	b.meter.Pause()
	n, err := b.ReadCloser.Read(p)
	b.meter.Resume(n)
	return n, err
}
