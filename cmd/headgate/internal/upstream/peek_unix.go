//go:build unix

package upstream

import (
	"errors"
	"syscall"

	"github.com/headgate-go/headgate/cmd/headgate/internal/quicksocket"
)

const canCheckIdle = true

// peek does not wait, since Go's sockets are non-blocking.
func peek(fd uintptr, scratch []byte) socketState {
	n, err := quicksocket.Peek(fd, scratch)
	switch {
	case errors.Is(err, syscall.EAGAIN):
		return silent
	case err == nil && n > 0:
		return readable
	}
	return closed
}
