//go:build unix && (!linux || !(amd64 || arm64))

package quicksocket

import "syscall"

// Peek copies what has arrived on a socket into p, and neither takes it nor waits.
func Peek(fd uintptr, p []byte) (int, error) {
	n, _, err := syscall.Recvfrom(int(fd), p, syscall.MSG_PEEK)
	return n, err
}
