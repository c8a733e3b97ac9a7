// Package quicksocket reads and writes a TCP connection with less work around each
// system call than package net does.
//
// Go treats every read and write as a call that may block. Its monitor thread then
// wakes thousands of times a second to move goroutines off threads that are in one.
// Calls on Go's sockets never block, so on Linux this package makes them without
// telling the scheduler. Waiting, deadlines and Close still go through package net.
package quicksocket

import (
	"errors"
	"net"
)

// Conn is a net.Conn for one reader and one writer at a time.
type Conn struct {
	net.Conn
	calls
}

// CloseWrite shuts down the writing side, if the connection can.
func (c *Conn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}
