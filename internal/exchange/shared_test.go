package exchange

import (
	"sync"
	"testing"
	"testing/synctest"
)

// stalledClient takes a body only once it is closed.
type stalledClient struct {
	Writer
	resume chan struct{}
}

func (c stalledClient) Write(p []byte) (int, error) {
	<-c.resume
	return len(p), nil
}

func TestBodiesThatSlowClientsKeepAliveAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out outbox
		var clients sync.WaitGroup
		client, body := stalledClient{resume: make(chan struct{})}, make([]byte, 1<<20)
		stall := func(r *response) {
			clients.Go(func() { _ = out.send(client, r, body) })
			synctest.Wait()
		}
		shared := new(response)
		for range maxOutbox / len(body) {
			stall(shared)
		}
		if !out.admits(smallBody + 1) {
			t.Error("one body was counted for each of its clients")
		}
		for range maxOutbox / len(body) {
			stall(new(response))
		}
		if out.admits(smallBody+1) || !out.admits(smallBody) {
			t.Error("a full outbox must refuse large bodies, and only those")
		}
		close(client.resume)
		clients.Wait()
		if n := out.bytes.Load(); n != 0 {
			t.Errorf("%d bytes are counted after all were sent", n)
		}
	})
}
