//go:build !linux || !(amd64 || arm64)

package quicksocket

import "net"

type calls struct{}

// New returns a Conn that passes each call on to conn.
func New(conn net.Conn) *Conn { return &Conn{Conn: conn} }
