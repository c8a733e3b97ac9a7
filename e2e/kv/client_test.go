// Package kv tests the key-value gateway through the binary, on real stores.
package kv

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/headgate-go/headgate/internal/testkit/nodetest"
	"github.com/headgate-go/headgate/internal/testkit/redistest"
)

const (
	// patience bounds each read and write, so that a hang fails its test.
	patience = 30 * time.Second

	noRules = "limits: []"
	// cacheAll makes every key hot at its second read.
	cacheAll = "hot_keys: [{name: all, shared: true, threshold: 1/s}]\n"
)

// gateway starts a node in front of a store.
func gateway(t *testing.T, policy, storeURL string, flags ...string) *nodetest.Node {
	t.Helper()
	return nodetest.Start(t, policy, append([]string{"--kv-upstream", storeURL}, flags...)...)
}

// addUser adds a user whose password is its name.
func addUser(store *redistest.Server, name string, rules ...string) {
	if len(rules) == 0 {
		rules = []string{"~*", "&*", "+@all"}
	}
	store.Do(append([]string{"ACL", "SETUSER", name, "on", ">" + name}, rules...)...)
}

// calls returns how often a store has run a command, named in lower case.
func calls(store *redistest.Server, command string) int {
	info, _ := store.Do("INFO", "commandstats").ToString()
	_, rest, _ := strings.Cut(info, "cmdstat_"+command+":calls=")
	count, _, _ := strings.Cut(rest, ",")
	n, _ := strconv.Atoi(count)
	return n
}

// client speaks RESP with no library in between, so that tests see exactly what was sent.
type client struct {
	t *testing.T
	net.Conn
	reader *bufio.Reader
}

func dial(t *testing.T, addr string) *client {
	t.Helper()
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	return newClient(t, conn)
}

func newClient(t *testing.T, conn net.Conn) *client {
	t.Cleanup(func() { conn.Close() })
	return &client{t, conn, bufio.NewReader(conn)}
}

// dialAs logs in as a user that addUser made.
func dialAs(t *testing.T, addr, user string) *client {
	t.Helper()
	c := dial(t, addr)
	c.expect("AUTH "+user+" "+user, "+OK")
	return c
}

func encode(words ...string) string {
	var text strings.Builder
	fmt.Fprintf(&text, "*%d\r\n", len(words))
	for _, word := range words {
		fmt.Fprintf(&text, "$%d\r\n%s\r\n", len(word), word)
	}
	return text.String()
}

// write sends bytes as they are. A failure shows in the next read.
func (c *client) write(text string) {
	_ = c.SetWriteDeadline(time.Now().Add(patience))
	_, _ = io.WriteString(c.Conn, text)
}

// send writes commands, whose words have no spaces, at once.
func (c *client) send(commands ...string) {
	var text strings.Builder
	for _, command := range commands {
		text.WriteString(encode(strings.Fields(command)...))
	}
	c.write(text.String())
}

// closed is what read returns once the connection has ended.
const closed = "(closed)"

// read returns a reply on one line: a type's byte and the text, or for an
// aggregate its byte and the elements in brackets.
func (c *client) read() string {
	_ = c.SetReadDeadline(time.Now().Add(patience))
	line, err := c.reader.ReadString('\n')
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return "(timeout)"
	} else if err != nil {
		return closed
	}
	line = strings.TrimSuffix(line, "\r\n")
	n, _ := strconv.Atoi(line[1:])
	switch kind := line[:1]; {
	case n < 0 || !strings.Contains("$=*~>%", kind):
		return line
	case kind == "$" || kind == "=":
		body := make([]byte, n+2)
		if _, err := io.ReadFull(c.reader, body); err != nil {
			return closed
		}
		return kind + string(body[:n])
	case kind == "%":
		n *= 2
	}
	elements := make([]string, n)
	for i := range elements {
		elements[i] = c.read()
	}
	return line[:1] + "[" + strings.Join(elements, " ") + "]"
}

func (c *client) do(command string) string {
	c.send(command)
	return c.read()
}

func (c *client) doWords(words ...string) string {
	c.write(encode(words...))
	return c.read()
}

// expect runs a command. A wanted reply that ends in "..." is a prefix.
func (c *client) expect(command, want string) {
	c.t.Helper()
	c.check(command, c.do(command), want)
}

func (c *client) check(what, got, want string) {
	c.t.Helper()
	if prefix, open := strings.CutSuffix(want, "..."); got != want && (!open || !strings.HasPrefix(got, prefix)) {
		c.t.Fatalf("%s: got %.300q, want %.300q", what, got, want)
	}
}

// next checks the next replies or messages.
func (c *client) next(wanted ...string) {
	c.t.Helper()
	for i, want := range wanted {
		c.check(fmt.Sprint("reply ", i+1), c.read(), want)
	}
}

// pipeline sends all commands at once, each written as "COMMAND => REPLY".
func (c *client) pipeline(steps ...string) {
	c.t.Helper()
	var commands []string
	for _, step := range steps {
		command, _, _ := strings.Cut(step, " => ")
		commands = append(commands, command)
	}
	c.send(commands...)
	for _, step := range steps {
		command, want, _ := strings.Cut(step, " => ")
		c.check(command, c.read(), want)
	}
}

// inTurn is pipeline, but waits for each reply.
func (c *client) inTurn(steps ...string) {
	c.t.Helper()
	for _, step := range steps {
		c.pipeline(step)
	}
}

// heat repeats a read until the cache answers it.
func (c *client) heat(node *nodetest.Node, command string) {
	c.t.Helper()
	before := hits(node)
	nodetest.Eventually(c.t, command+" is cached", func() bool {
		for range 5 {
			c.do(command)
		}
		return hits(node) > before
	})
}

// hits counts the reads that cacheAll has answered.
func hits(node *nodetest.Node) float64 {
	return node.Metrics()[`headgate_hot_key_requests_total{result="hit",rule="all"}`]
}

// busyScript keeps the store busy for ARGV[1] microseconds.
const busyScript = `local function now() local t = redis.call('TIME') return t[1] * 1e6 + t[2] end
local done = now() + ARGV[1] repeat until now() >= done return 1`
