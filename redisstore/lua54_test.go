package redisstore

import (
	"bufio"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/valkey-io/valkey-go"

	"github.com/headgate-go/headgate/internal/store"
	"github.com/headgate-go/headgate/internal/testkit/redistest"
	"github.com/headgate-go/headgate/internal/testkit/storetest"
)

// lua54 runs scripts in a real Lua 5.4, and their commands on a real Redis.
type lua54 struct {
	mu     sync.Mutex
	server *redistest.Server
	in     io.Writer
	out    *bufio.Reader
}

func newLua54(t *testing.T, server *redistest.Server) *lua54 {
	t.Helper()
	program, err := exec.LookPath("lua5.4")
	if err != nil {
		program = "lua"
	}
	if version, err := exec.CommandContext(t.Context(), program, "-v").Output(); !strings.HasPrefix(string(version), "Lua 5.4") {
		t.Fatalf("these tests need Lua 5.4, and %s is %q: %v", program, version, err)
	}
	cmd := exec.CommandContext(t.Context(), program, "testdata/lua54.lua")
	cmd.Stderr = t.Output()
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() }) // the test's context has ended it
	return &lua54{server: server, in: in, out: bufio.NewReader(out)}
}

// eval returns a script's result as text.
func (l *lua54) eval(s *script, keys, args []string) (string, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	message := fmt.Sprintf("{%s,%s,%s}", luaString(s.source), luaList(keys, luaString), luaList(args, luaString))
	for {
		_, sendErr := fmt.Fprintln(l.in, message)
		line, err := l.out.ReadString('\n')
		if err := errors.Join(sendErr, err); err != nil {
			return "", err
		}
		words := strings.Split(strings.TrimSuffix(line, "\n"), " ")
		for i, word := range words[1:] {
			text, err := hex.DecodeString(word)
			if err != nil {
				return "", err
			}
			words[i+1] = string(text)
		}
		switch words[0] {
		case "return":
			return words[1], nil
		case "error":
			return "", errors.New(words[1])
		}
		reply, err := l.server.Try(words[1:]...)
		if err != nil {
			return "", err
		}
		message = luaReply(reply, words[1] == "HRANDFIELD")
	}
}

func luaString(text string) string {
	var quoted strings.Builder
	for _, b := range []byte(text) {
		quoted.WriteString(`\` + strconv.Itoa(int(b)))
	}
	return `"` + quoted.String() + `"`
}

func luaList[T any](items []T, expression func(T) string) string {
	expressions := make([]string, len(items))
	for i, item := range items {
		expressions[i] = expression(item)
	}
	return "{" + strings.Join(expressions, ",") + "}"
}

// luaReply writes a RESP3 reply as a script sees it in RESP2, which has no pairs.
func luaReply(reply valkey.ValkeyMessage, flatten bool) string {
	if items, err := reply.ToArray(); err == nil {
		return luaList(items, func(item valkey.ValkeyMessage) string {
			if flatten {
				return strings.Trim(luaReply(item, false), "{}")
			}
			return luaReply(item, false)
		})
	}
	if n, err := reply.ToInt64(); err == nil {
		return strconv.FormatInt(n, 10)
	}
	if f, err := reply.ToFloat64(); err == nil {
		return luaString(strconv.FormatFloat(f, 'f', -1, 64))
	}
	if text, err := reply.ToString(); err == nil {
		return luaString(text)
	}
	return "false"
}

func TestScriptsConformUnderLua54(t *testing.T) {
	t.Parallel()
	lua := newLua54(t, redistest.Start(t))
	for name, expectedKeys := range map[string]int64{"keys": 0, "packed": 10} {
		t.Run(name, func(t *testing.T) {
			storetest.Run(t, func(op store.Op) (store.Result, error) {
				op.ExpectedKeys = expectedKeys
				d := new(digestOf(op.ID))
				request, details := appendRequest(nil, nil, &op, d, false)
				args := []string{string(request), string(details)}
				reply, err := lua.eval(scriptFor(&op), []string{string(appendKey(nil, "", &op, d))}, args)
				if err != nil {
					return store.Result{}, err
				}
				call := store.Call{Op: op}
				err = decode(&call, doubles(reply))
				return call.Result, err
			})
		})
	}
}
