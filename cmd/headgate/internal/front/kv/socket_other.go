//go:build !unix

package kv

import "net"

// directSocket is a client's TCP connection. Here every write goes through a goroutine.
type directSocket struct{ net.Conn }

func newDirectSocket(conn net.Conn) *directSocket { return &directSocket{conn} }

func (*directSocket) tryWrite([]byte) int { return 0 }

func (*directSocket) hungUp() bool { return false }
