package backend

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/command"
	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/resp"
)

// relearnAfter is how often an unknown command may make the gateway ask for the
// table again, in case a module has been loaded.
const relearnAfter = 5 * time.Second

// commands is the part of a Store that knows its commands.
type commands struct {
	table atomic.Pointer[command.Table]

	// learning guards the rest, and is held while the store is asked.
	learning sync.Mutex
	// asked has the users that asked since askedSince.
	asked      map[string]bool
	askedSince time.Time
	warned     bool
}

// Commands returns the store's table, or nil if it has given none.
func (s *Store) Commands() *command.Table { return s.table.Load() }

// LearnCommands asks a server for its table, unless that was tried just now.
func (s *Store) LearnCommands(addr string, client Identity) {
	s.learning.Lock()
	defer s.learning.Unlock()
	if time.Since(s.askedSince) > relearnAfter {
		s.asked = map[string]bool{}
		s.askedSince = time.Now()
	}
	if s.asked[client.User] || len(s.asked) > 0 && s.table.Load() != nil {
		return
	}
	reply := s.Ask(addr, client, "COMMAND")
	if reply.Err != nil {
		return
	}
	s.asked[client.User] = true
	table, err := command.NewTable(reply.Value)
	switch {
	case err == nil:
		s.table.Store(table)
	case s.table.Load() == nil && !s.warned:
		s.warned = true
		s.config.Logger.Warn("the key-value store refuses COMMAND, so every command counts as both a read and a write, "+
			"every argument as a key, and nothing is cached or shared; give --kv-upstream a user with +command", "error", err)
	}
}

// Ask runs a command that only describes the store: as the gateway's own user
// if it has one that may, and otherwise as the client.
func (s *Store) Ask(addr string, client Identity, words ...string) Reply {
	ask := func(id Identity) Reply {
		login := s.Login(id)
		defer login.Release()
		return login.Shared(addr, 0).Start(Exchange{Request: resp.Encode(words...)}).Wait()
	}
	if own := s.OwnIdentity(); own.User != "" {
		if reply := ask(own); reply.Err == nil && !reply.Value.HasCode("NOPERM") {
			return reply
		}
	}
	return ask(client)
}
