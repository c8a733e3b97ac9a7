package demo

import (
	"context"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate/cmd/headgate/internal/front/kv/resp"
)

const (
	// hashTime is how long the store takes to read a large hash.
	hashTime = 10 * time.Millisecond
	// maxCommandBytes is far more than the demo's commands need.
	maxCommandBytes = 64 << 10
)

// A store stands for Redis. It has only the commands that the demo and the gateway
// send, and holds no data. Like Redis it runs one command at a time, so a slow one
// delays every client.
type store struct {
	running sync.Mutex
	// busy is the time spent on slow commands, in nanoseconds.
	busy atomic.Int64
}

// serve closes the listener and all its connections when ctx ends.
func (s *store) serve(ctx context.Context, listener net.Listener) {
	context.AfterFunc(ctx, func() { listener.Close() })
	var conns sync.WaitGroup
	defer conns.Wait()
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		conns.Go(func() {
			defer conn.Close()
			stop := context.AfterFunc(ctx, func() { conn.Close() })
			defer stop()
			s.converse(conn)
		})
	}
}

func (s *store) converse(conn net.Conn) {
	parser := resp.Parser{MaxBytes: maxCommandBytes}
	buffer := make([]byte, maxCommandBytes)
	for held := 0; held < len(buffer); {
		n, err := conn.Read(buffer[held:])
		if err != nil {
			return
		}
		replies, rest, err := s.runAll(&parser, buffer[:held+n])
		if err != nil {
			return
		}
		if _, err := conn.Write(replies); err != nil {
			return
		}
		held = copy(buffer, rest)
	}
}

// runAll runs the commands of one read back to back, on which the gateway's timing relies.
func (s *store) runAll(parser *resp.Parser, input []byte) (replies, rest []byte, err error) {
	s.running.Lock()
	defer s.running.Unlock()
	var command resp.Command
	for {
		n, err := parser.Parse(input, &command)
		if n == 0 || err != nil {
			return replies, input, err
		}
		replies = append(replies, s.run(&command)...)
		input = input[n:]
	}
}

func (s *store) run(c *resp.Command) resp.Value {
	now := time.Now()
	switch strings.ToUpper(c.Arg(0)) {
	case "GET":
		return resp.Bulk("2 nights at the lighthouse")
	case "HGETALL":
		time.Sleep(hashTime)
		s.busy.Add(int64(time.Since(now)))
		return resp.Encode("order:1", "paid")
	case "TIME":
		return resp.Encode(strconv.FormatInt(now.Unix(), 10), strconv.Itoa(now.Nanosecond()/1000))
	case "COMMAND":
		return resp.Array(describeRead("get", "readonly", "fast"), describeRead("hgetall", "readonly"))
	case "HELLO":
		return append(resp.AppendMap(nil, 3, 1), append(resp.Bulk("proto"), resp.Int(3)...)...)
	case "AUTH", "CLIENT", "PING":
		return resp.OK
	}
	return resp.Error("ERR unknown command; the demo's store has only GET and HGETALL")
}

// describeRead returns the entry in COMMAND's reply for a command that takes one key.
func describeRead(name string, flags ...string) resp.Value {
	const arity, keyAt = 2, 1
	return resp.Array(resp.Bulk(name), resp.Int(arity), resp.Encode(flags...), resp.Int(keyAt), resp.Int(keyAt), resp.Int(1))
}
