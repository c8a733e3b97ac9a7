//go:build unix

package upstream

import (
	"errors"
	"syscall"
)

const canCheckIdle = true

// peek does not wait, since Go's sockets are non-blocking.
func peek(fd uintptr, scratch []byte) socketState {
	n, _, err := syscall.Recvfrom(int(fd), scratch, syscall.MSG_PEEK)
	switch {
	case errors.Is(err, syscall.EAGAIN):
		return silent
	case err == nil && n > 0:
		return readable
	}
	return closed
}
