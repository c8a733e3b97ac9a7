//go:build unix && (!linux || !(amd64 || arm64))

package quicksocket

import "syscall"

// Peek copies what has arrived on a socket into p, and neither takes it nor waits.
func Peek(fd uintptr, p []byte) (int, error) {
	n, _, err := syscall.Recvfrom(int(fd), p, syscall.MSG_PEEK)
	return n, err
}

// Send writes as much of p, which must not be empty, as a socket takes at once.
// It leaves a failure for the next Write to report.
func Send(fd uintptr, p []byte) (written int) {
	n, _ := syscall.Write(int(fd), p)
	return max(n, 0)
}
