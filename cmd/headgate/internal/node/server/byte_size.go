package server

import (
	"errors"

	"github.com/dustin/go-humanize"
)

// maxByteSize is far above any body that should be held in memory.
const maxByteSize = 1 << 30

// byteSize is a flag such as 16MiB.
type byteSize int64

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *byteSize) UnmarshalText(text []byte) error {
	size, err := humanize.ParseBytes(string(text))
	if err != nil || size == 0 || size > maxByteSize {
		return errors.New("expected a size from 1 byte to 1GiB, such as 16MiB")
	}
	*s = byteSize(size)
	return nil
}
