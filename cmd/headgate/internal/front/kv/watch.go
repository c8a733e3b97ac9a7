package kv

import (
	"strings"

	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/backend"
)

// watch puts watches on the connection that the session's next transaction will use.
func (s *session) watch(r *request) {
	s.drain()
	command := string(r.command.Raw)
	call := s.begin(r, s.primary(s.shardOf(r)), "")
	d := call.Admit(s.ctx)
	reply := backend.Reply{Value: denial(&d)}
	if d.Allowed {
		reply = s.watchAtStore(r)
		usage := r.usage(0, len(reply.Value), 0)
		usage.Outcome = outcomeOf(reply)
		call.Done(usage)
	}
	switch {
	case !d.Allowed || reply.Value.HasCode("CROSSSLOT") || reply.Value.HasCode("TRYAGAIN"):
		s.failedWatch = command
		s.watchFailure = reply.Value
	case command == s.failedWatch:
		s.watchFailure = nil
	}
	s.fail(r, reply)
}

func (s *session) watchAtStore(r *request) backend.Reply {
	s.forgetLost()
	return s.perform(&task{keys: r.keys, repeatable: s.watchedOn == nil, try: func(addr string, asking bool) backend.Reply {
		if s.watchedOn != nil && addr != s.watchedOn.Addr {
			return backend.Reply{Value: errCrossSlot}
		}
		conn := s.ownConn(addr)
		reply := conn.Start(backend.Exchange{Request: r.command.Raw, Asking: asking}).Wait()
		if !reply.Failed() {
			s.watchedOn = conn
			s.watchedKey = strings.Clone(r.command.Arg(1))
			s.stateful.Store(true)
		}
		return reply
	}})
}

func (s *session) unwatch(r *request) {
	if s.watchedOn == nil {
		s.forgetWatches()
		s.pass(r)
		return
	}
	s.drain()
	reply := s.watchedOn.Do(r.command.Words()...)
	if !reply.Failed() {
		s.forgetWatches()
	}
	s.fail(r, reply)
}
