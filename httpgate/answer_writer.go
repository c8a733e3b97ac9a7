package httpgate

import (
	"bufio"
	"context"
	"net"
	"net/http"

	"github.com/headgate-go/headgate/internal/exchange"
	"github.com/headgate-go/headgate/internal/header"
	"github.com/headgate-go/headgate/internal/llm"
)

// answerWriter passes a model's answer through the reader of its usage.
type answerWriter struct {
	http.ResponseWriter
	call   *llm.Call
	client context.Context

	begun bool
	// answer is nil if the body is not needed.
	answer *llm.Answer
}

func (w *answerWriter) begin(status int) {
	if !w.begun && !exchange.IsInterim(status) {
		w.begun = true
		w.answer = w.call.Answer(status, header.Map(w.Header()))
	}
}

func (w *answerWriter) WriteHeader(status int) {
	w.begin(status)
	w.ResponseWriter.WriteHeader(status)
}

func (w *answerWriter) Write(p []byte) (int, error) {
	w.begin(http.StatusOK)
	if w.answer == nil {
		return w.ResponseWriter.Write(p)
	}
	if _, err := w.ResponseWriter.Write(w.answer.Filter(p)); err != nil {
		return 0, err
	}
	return len(p), nil
}

// close follows a handler that has returned.
func (w *answerWriter) close() {
	if w.answer == nil {
		return
	}
	if rest := w.answer.Close(); len(rest) > 0 {
		_, _ = w.ResponseWriter.Write(rest) // It fails only if the client has gone.
	}
}

func (w *answerWriter) Flush() { _ = w.FlushError() }

func (w *answerWriter) FlushError() error {
	w.begin(http.StatusOK)
	return http.NewResponseController(w.ResponseWriter).Flush()
}

func (w *answerWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return http.NewResponseController(w.ResponseWriter).Hijack()
}

// CloseNotify serves frameworks that assert http.CloseNotifier, as Gin does to stream.
func (w *answerWriter) CloseNotify() <-chan bool {
	closed := make(chan bool, 1)
	context.AfterFunc(w.client, func() { closed <- true })
	return closed
}

// Unwrap serves http.ResponseController.
func (w *answerWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
