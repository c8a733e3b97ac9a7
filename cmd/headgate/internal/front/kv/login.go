package kv

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/backend"
	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/resp"
)

// AUTH, HELLO and SELECT move a session to the connections of another identity.
// Each is first run on one of those, where it can change nothing, so the store
// checks every password and gives every error itself.

var (
	errWrongPass = resp.Error("WRONGPASS invalid username-password pair or user is disabled.")
	errSyntax    = resp.Error("ERR syntax error")
)

func logsIn(c *resp.Command) bool { return c.Is(0, "AUTH") || c.Is(0, "HELLO") }

func wrongArity(name string) resp.Value {
	return resp.Error("ERR wrong number of arguments for '" + strings.ToLower(name) + "' command")
}

func (s *session) setLogin(login *backend.Login) {
	if s.login != nil {
		s.login.Release()
	}
	s.login = login
	s.attributes.user = cmp.Or(login.User, "default")
	s.attributes.db = strconv.Itoa(login.DB)
	s.scope[0] = strconv.FormatUint(login.ID, 10)
	s.multiAllowed = false
	clear(s.shared)
}

// verify asks the store whether it takes commands from a client that has not
// authenticated. If not, it answers r.
func (s *session) verify(r *request) bool {
	if !s.followLayout(r) {
		return false
	}
	reply := s.perform(&task{repeatable: true, try: func(addr string, _ bool) backend.Reply { return s.login.CheckAnonymous(addr) }})
	if reply.Failed() {
		s.fail(r, reply)
		return false
	}
	s.verified = true
	return true
}

// tryLogin runs a command as an identity, whose login it returns if that succeeds.
func (s *session) tryLogin(id backend.Identity, words []string) (*backend.Login, backend.Reply) {
	login := s.server.store.Login(id)
	reply := s.perform(&task{repeatable: true, try: func(addr string, _ bool) backend.Reply {
		return login.Shared(addr, 0).Do(words...)
	}})
	if refusal, ok := refusalIn(reply); ok {
		reply = backend.Reply{Value: refusal.Reply}
	}
	if reply.Failed() {
		login.Release()
		return nil, reply
	}
	return login, reply
}

// become moves the session to an identity, by a command. If that fails, it answers r.
func (s *session) become(r *request, id backend.Identity, words []string) (reply resp.Value, ok bool) {
	s.drain()
	login, answer := s.tryLogin(id, words)
	if login == nil {
		s.fail(r, answer)
		return nil, false
	}
	if s.stateful.Load() {
		s.pin()
		for _, conn := range s.ownConns() {
			if answer = conn.Do(words...); answer.Failed() {
				s.end() // it must not go on as two users
			}
			conn.SetProtocol(id.Protocol)
		}
	} else if login != s.login {
		s.releaseOwn()
	}
	s.setLogin(login)
	s.verified = true
	s.server.store.Offer(id)
	return s.explain(answer), true
}

// withCredentials copies the strings, which point into a command.
func withCredentials(id backend.Identity, user, password string) backend.Identity {
	id.User = strings.Clone(user)
	id.Password = strings.Clone(password)
	return id
}

func (s *session) auth(r *request) {
	c := &r.command
	id := withCredentials(s.login.Identity, "default", c.Arg(1))
	if c.Len() == 3 {
		id = withCredentials(id, c.Arg(1), c.Arg(2))
	}
	switch {
	case c.Len() == 1:
		s.answer(r, wrongArity("auth"))
	case c.Len() > 3:
		s.answer(r, errSyntax)
	case id.User == "":
		s.answer(r, errWrongPass)
	default:
		if reply, ok := s.become(r, id, c.Words()); ok {
			s.answer(r, reply)
		}
	}
}

func (s *session) hello(r *request) {
	h, problem := parseHello(&r.command, s.login.Identity)
	if problem != nil {
		s.answer(r, problem)
		return
	}
	words := []string{"HELLO", strconv.Itoa(h.identity.Protocol)}
	if h.authenticates {
		words = append(words, "AUTH", h.identity.User, h.identity.Password)
	} else if !s.verified && !s.verify(r) {
		return
	}
	reply, ok := s.become(r, h.identity, words)
	if !ok {
		return
	}
	if h.renames {
		s.setName(h.name)
	}
	s.answer(r, asStandalone(reply, h.identity.Protocol))
}

type hello struct {
	identity               backend.Identity
	name                   string
	authenticates, renames bool
}

func parseHello(c *resp.Command, current backend.Identity) (h hello, problem resp.Value) {
	h.identity = current
	if c.Len() > 1 {
		version, ok := parseInt(c.Arg(1))
		if !ok {
			return h, resp.Error("ERR Protocol version is not an integer or out of range")
		}
		if version != 2 && version != 3 {
			return h, resp.Error("NOPROTO unsupported protocol version")
		}
		h.identity.Protocol = version
	}
	for i := 2; i < c.Len(); i++ {
		switch {
		case c.Is(i, "AUTH") && i+2 < c.Len():
			if c.Arg(i+1) == "" {
				return h, errWrongPass
			}
			h.identity = withCredentials(h.identity, c.Arg(i+1), c.Arg(i+2))
			h.authenticates = true
			i += 2
		case c.Is(i, "SETNAME") && i+1 < c.Len():
			if !isValidName(c.Arg(i + 1)) {
				return h, errBadName
			}
			h.name = c.Arg(i + 1)
			h.renames = true
			i++
		default:
			return h, resp.Error("ERR Syntax error in HELLO option '" + c.Arg(i) + "'")
		}
	}
	return h, nil
}

// parseInt takes only the spelling that Redis does.
func parseInt(text string) (int, bool) {
	n, err := strconv.Atoi(text)
	return n, err == nil && strconv.Itoa(n) == text
}

// asStandalone makes the reply to HELLO describe one server.
func asStandalone(reply resp.Value, protocol int) resp.Value {
	fields := reply.Elements()
	mode := slices.IndexFunc(fields, func(v resp.Value) bool { return v.Text() == "mode" })
	if mode < 0 || mode+1 == len(fields) {
		return reply
	}
	fields[mode+1] = resp.Bulk("standalone")
	return append(resp.AppendMap(nil, protocol, len(fields)/2), slices.Concat(fields...)...)
}

// parseSelect returns the identity that a SELECT asks for.
func (s *session) parseSelect(c *resp.Command) (id backend.Identity, problem resp.Value) {
	id = s.login.Identity
	var ok bool
	id.DB, ok = parseInt(c.Arg(1))
	switch {
	case c.Len() != 2:
		return id, wrongArity("select")
	case !ok:
		return id, resp.Error("ERR value is not an integer or out of range")
	}
	return id, nil
}

func (s *session) selectDB(r *request) {
	id, problem := s.parseSelect(&r.command)
	if problem != nil {
		s.answer(r, problem)
	} else if reply, ok := s.become(r, id, r.command.Words()); ok {
		s.answer(r, reply)
	}
}

// reset makes the session as new.
func (s *session) reset(r *request) {
	if s.transaction != nil {
		s.queueAtStore()
	}
	s.drain()
	s.dropState()
	s.setLogin(s.server.store.Login(backend.Identity{Protocol: 2}))
	s.verified = false
	s.attributes.client = ""
	r.silent = false
	s.answer(r, resp.Value("+RESET\r\n"))
}

// dropState gives up all that a session with nothing in flight has at the store and in the Gate.
func (s *session) dropState() {
	if s.transaction != nil {
		s.transaction.release()
	}
	s.releaseOwn()
	s.transactionState = transactionState{}
	s.clientState = clientState{}
}
