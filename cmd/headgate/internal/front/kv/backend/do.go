package backend

import (
	"slices"
	"time"

	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/resp"
)

// Reply is a whole reply, for a caller that waits for it.
type Reply struct {
	// Value is the reply, which may be an error. It is nil if Err is set.
	Value resp.Value
	// Err, Unsent and Time are as in Result.
	Err    error
	Unsent bool
	Time   time.Duration
}

// Failed reports whether there is no reply, or it is an error.
func (r Reply) Failed() bool { return r.Err != nil || r.Value.IsError() }

// Pending is a reply that is being collected.
type Pending struct {
	exchange Exchange
	reply    Reply
	limit    int
	done     chan struct{}
}

// Start sends a command whose reply is to be collected. It sets x's Receiver.
func (c *Conn) Start(x Exchange) *Pending {
	p := &Pending{exchange: x, limit: c.login.store.config.MaxReply, done: make(chan struct{})}
	p.exchange.Receiver = (*collector)(p)
	if !c.Send(&p.exchange) {
		p.reply = Reply{Err: c.Cause(), Unsent: true}
		close(p.done)
	}
	return p
}

// Wait returns the reply once it has come. The store's timeout bounds the wait.
func (p *Pending) Wait() Reply {
	<-p.done
	return p.reply
}

// Do sends a command and waits for its reply.
func (c *Conn) Do(words ...string) Reply {
	return c.Start(Exchange{Request: resp.Encode(words...)}).Wait()
}

// collector is a Pending as a Receiver.
type collector Pending

func (c *collector) Part(p []byte) {
	if len(c.reply.Value)+len(p) > c.limit {
		c.reply = Reply{Err: ErrTooLarge}
	}
	if c.reply.Err == nil {
		c.reply.Value = append(c.reply.Value, p...)
	}
}

func (c *collector) End(r *Result) {
	switch {
	case r.Err != nil:
		c.reply = Reply{Err: r.Err, Unsent: r.Unsent}
	case r.Error != nil:
		c.reply.Value = slices.Clone(r.Error)
	}
	c.reply.Time = r.Time
	close(c.done)
}
